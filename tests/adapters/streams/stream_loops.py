"""Puts the contract kit to an example's loop, in a process of its own: stream_loops.py LOOP"""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3] / "docs" / "examples"))


def check(serve, **options):
    from sansio_mcp_adapters import contract  # Late, for gevent's patches.

    return contract.check(serve, with_options=True, **options)


def check_beside(run_loop, stop_loop, serve, **options):
    """The loop has the main thread, so the kit takes another."""
    with ThreadPoolExecutor() as threads:
        breaches = threads.submit(check, serve, **options)
        breaches.add_done_callback(lambda _: stop_loop())
        run_loop()
    return breaches.result()


def tick():
    from tick_loop import converse

    def serve(server, connection, **options):
        for _ in converse(server, connection, **options):
            time.sleep(0.0005)

    return check(serve, one_thread=True)


def selectors():
    from selectors_server import DefaultSelector, add_client, step

    def serve(server, connection, **options):
        with DefaultSelector() as selector:
            add_client(selector, server, connection, **options)
            while selector.get_map():
                step(selector)

    return check(serve, one_thread=True)


def twisted():
    from twisted.internet import protocol, reactor
    from twisted_server import Connection

    def serve(server, connection, **options):
        lost = threading.Event()

        class Watched(Connection):
            def connectionLost(self, reason):
                super().connectionLost(reason)
                lost.set()

        factory = protocol.Factory.forProtocol(lambda: Watched(server, patience=1, **options))
        connection.setblocking(False)
        reactor.callFromThread(reactor.adoptStreamConnection, connection.fileno(), connection.family, factory)
        lost.wait()

    return check_beside(reactor.run, lambda: reactor.callFromThread(reactor.stop), serve)


def gevent():
    from gevent import monkey

    monkey.patch_all()
    from gevent_server import converse

    return check(lambda server, connection, **options: converse(server, connection, patience=1, **options))


def qt():
    from PySide6.QtCore import QTimer
    from qt_server import Client, QApplication

    application = QApplication()

    def serve(server, connection, **options):
        gone = threading.Event()
        QTimer.singleShot(0, application, lambda: Client(server, connection, **options).destroyed.connect(gone.set))
        gone.wait()

    def stop():
        QTimer.singleShot(0, application, application.quit)

    return check_beside(application.exec, stop, serve, one_thread=True)


if __name__ == "__main__":
    sys.exit("\n".join(map(str, globals()[sys.argv[1]]())) or 0)
