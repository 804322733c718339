"""TCP clients inside a Qt program. Tools run on the GUI thread, so they may use widgets. Usage: qt_server.py [PORT]"""

import socket
import sys
from contextlib import suppress
from time import monotonic

from PySide6.QtCore import QObject, QSocketNotifier, Qt, QTimer, Signal
from PySide6.QtWidgets import QApplication

from sansio_mcp import Request
from sansio_mcp_adapters.pump import Pump


class Client(QObject):
    woken = Signal()

    def __init__(self, server, connection, **options):
        super().__init__(QApplication.instance())
        connection.setblocking(False)
        self.connection, self.pump = connection, Pump(server, wake=self.woken.emit, **options)
        self.woken.connect(self.turn, Qt.QueuedConnection)
        self.timer = QTimer(self, singleShot=True, timeout=self.turn)
        self.readable = QSocketNotifier(connection.fileno(), QSocketNotifier.Read, self, activated=self.turn)
        self.writable = QSocketNotifier(connection.fileno(), QSocketNotifier.Write, self, activated=self.turn)

    def turn(self):
        pump = self.pump
        try:
            with suppress(BlockingIOError):
                if pump.wants_input:
                    pump.receive(self.connection.recv(64 * 1024))
            for event in pump.events(monotonic()):
                if isinstance(event, Request):
                    pump.run(event)
            with suppress(BlockingIOError):
                while data := pump.output():
                    pump.written(self.connection.send(data))
        except OSError:
            pump.close()
        self.readable.setEnabled(pump.wants_input)
        self.writable.setEnabled(bool(pump.output()))
        if pump.is_done:
            self.connection.close()
            self.deleteLater()
        elif (seconds := pump.seconds_to_wait(monotonic())) is not None:
            self.timer.start(int(seconds * 1000) + 1)


if __name__ == "__main__":
    from sample_servers import shouter

    application = QApplication()
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0))
    arrivals = QSocketNotifier(listener.fileno(), QSocketNotifier.Read)
    arrivals.activated.connect(lambda: Client(shouter, listener.accept()[0]))
    print("Listening on port", listener.getsockname()[1], flush=True)
    application.exec()
