"""MCP inside a fixed-tick loop, as in a game or an editor, with no thread. Usage: tick_loop.py [PORT]

Each tool is a generator. One that never yields is answered in the tick in which it arrives.
"""

import socket
import sys
import time
from contextlib import suppress

from sansio_mcp import (
    CallTool,
    Catalog,
    EndOfInput,
    Protocol,
    Reply,
    RequestCancelled,
    Server,
    ServerInfo,
    Tool,
    ToolResult,
)

TICK = 1 / 60
BACKLOG = 64 * 1024  # With more than this unsent, a client is neither read nor sent progress.

CUBES = {"type": "object", "properties": {"cubes": {"type": "integer", "minimum": 0}}, "required": ["cubes"]}
TOOLS = [Tool("count", "Counts the cubes.", {"type": "object"}), Tool("build", "Adds cubes, one a tick.", CUBES)]
SERVER = Server(ServerInfo("editor", "1.0.0"), Catalog(tools=TOOLS))


def work(request, scene):
    """Yields progress to end its turn, and returns the result."""
    if request.name == "build":
        total = int(request.arguments["cubes"])
        for done in range(1, total + 1):
            scene.append("cube")
            yield request.progress(done, total)
    return ToolResult.text(f"{len(scene)} cubes")


class Client:
    def __init__(self, connection, scene):
        connection.setblocking(False)
        self.connection, self.scene = connection, scene
        self.protocol = Protocol(SERVER)
        self.jobs = {}
        self.unsent = bytearray()
        self.ended = False

    def tick(self):
        """Never waits. Returns False once the client is done with."""
        try:
            # Read only when all earlier input has been taken, so that it cannot pile up.
            if self.take_events() and not self.ended:
                with suppress(BlockingIOError):
                    self.protocol.receive_bytes(self.connection.recv(64 * 1024))
                self.take_events()
            for request in list(self.jobs):
                self.step(request)
            if self.unsent:
                with suppress(BlockingIOError):
                    del self.unsent[: self.connection.send(self.unsent)]
            if not self.ended or self.jobs or self.unsent:
                return True
        except OSError:
            self.protocol.close()
        self.connection.close()
        return False

    def take_events(self):
        """Returns whether it took them all. Past `Limits.in_flight` long calls, the engine refuses more."""
        events = self.protocol.events()
        while len(self.unsent) < BACKLOG:
            match next(events, None):
                case None:
                    return True
                case Reply() as reply:
                    self.unsent += self.protocol.send(reply)
                case CallTool() as request:
                    self.jobs[request] = work(request, self.scene)
                    if request.name != "build":
                        self.step(request)
                case RequestCancelled(request):
                    self.jobs.pop(request).close()
                case EndOfInput():
                    self.ended = True
        return False

    def step(self, request):
        try:
            progress = next(self.jobs[request])
        except StopIteration as done:
            self.finish(request, request.reply(done.value))
        except Exception as error:
            self.finish(request, request.fail(error))
        else:
            if len(self.unsent) < BACKLOG:
                self.unsent += self.protocol.send(progress)

    def finish(self, request, reply):
        del self.jobs[request]
        self.unsent += self.protocol.send(reply)


def main(port):
    listener = socket.create_server(("127.0.0.1", port))
    listener.setblocking(False)
    print("Listening on port", listener.getsockname()[1], flush=True)
    scene, clients = [], []
    while True:
        with suppress(BlockingIOError, ConnectionError):
            clients.append(Client(listener.accept()[0], scene))
        clients = [client for client in clients if client.tick()]
        time.sleep(TICK - time.monotonic() % TICK)  # Where a real program would draw its frame.


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
