"""Many TCP clients on one thread, with `selectors`. Tools must be quick. Usage: selectors_server.py [PORT]"""

import socket
import sys
from contextlib import suppress
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector
from time import monotonic

from sansio_mcp import Request
from sansio_mcp_adapters.pump import Pump


def turn(pump, connection):
    try:
        with suppress(BlockingIOError):
            if pump.wants_input:
                pump.receive(connection.recv(64 * 1024))
        for event in pump.events(monotonic()):
            if isinstance(event, Request):
                pump.run(event)
        with suppress(BlockingIOError):
            while data := pump.output():
                pump.written(connection.send(data))
    except OSError:
        pump.close()


def add_client(selector, server, connection, **options):
    connection.setblocking(False)
    selector.register(connection, EVENT_READ, Pump(server, **options))


def step(selector):
    """Waits until there is something to do, and gives a turn to each client that needs one."""
    clients = {key.fileobj: key.data for key in selector.get_map().values() if key.data}
    for connection, pump in clients.items():
        selector.modify(connection, EVENT_WRITE if pump.output() else EVENT_READ, pump)
    waits = {pump.seconds_to_wait(monotonic()) for pump in clients.values()} - {None}
    ready = {key.fileobj for key, _ in selector.select(min(waits, default=None))}
    for connection, pump in clients.items():
        if connection in ready or pump.seconds_to_wait(monotonic()) == 0:
            turn(pump, connection)
        if pump.is_done:
            selector.unregister(connection)
            connection.close()


if __name__ == "__main__":
    from sample_servers import shouter

    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0))
    listener.setblocking(False)
    selector = DefaultSelector()
    selector.register(listener, EVENT_READ)
    print("Listening on port", listener.getsockname()[1], flush=True)
    while True:
        step(selector)
        with suppress(BlockingIOError, ConnectionError):
            add_client(selector, shouter, listener.accept()[0])
