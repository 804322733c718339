"""MCP inside a fixed-tick loop, as in a game or an editor, with no thread. Usage: tick_loop.py [PORT]"""

import socket
import sys
import time
from contextlib import suppress

from sansio_mcp import Request
from sansio_mcp_adapters.pump import Pump


def work(server, pump, jobs):
    """Each call is a coroutine that takes one step a tick. One that never awaits is answered in its first."""
    for event in pump.events(time.monotonic()):
        if isinstance(event, Request):
            jobs[event] = server.handle_async(event, pump.report)
        else:
            jobs.pop(event.request).close()
            pump.finish(event.request)
    for request, job in list(jobs.items()):
        try:
            job.send(None)
        except StopIteration as done:
            del jobs[request]
            pump.finish(request, done.value)


def converse(server, connection, **options):
    """A generator that never waits. It yields True at the end of each tick, until its client is done with."""
    connection.setblocking(False)
    pump, jobs = Pump(server, **options), {}
    while not pump.is_done:
        try:
            with suppress(BlockingIOError):
                if pump.wants_input:
                    pump.receive(connection.recv(64 * 1024))
            work(server, pump, jobs)
            with suppress(BlockingIOError):
                while data := pump.output():
                    pump.written(connection.send(data))
        except OSError:
            pump.close()
        yield True
    connection.close()


if __name__ == "__main__":
    from sample_servers import editor

    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0))
    listener.setblocking(False)
    print("Listening on port", listener.getsockname()[1], flush=True)
    clients = []
    while True:
        with suppress(BlockingIOError, ConnectionError):
            clients.append(converse(editor, listener.accept()[0]))
        clients = [client for client in clients if next(client, False)]
        time.sleep(1 / 60)  # Where a real program would draw its frame.
