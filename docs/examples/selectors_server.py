"""Many TCP clients on one thread, with `selectors` and the bare engine. Usage: selectors_server.py [PORT]"""

import selectors
import socket
import sys
from contextlib import suppress

from sansio_mcp import Application, EndOfInput, Protocol, Reply, Request, Server, ServerInfo, Tool, ToolResult

BACKLOG = 64 * 1024  # With more than this unsent, a client is neither read nor sent reports.


class Shout(Application):
    """Its tools run on the loop's only thread, so they must be quick."""

    def tools(self):
        schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        return [Tool("shout", "Returns the text in capitals.", schema)]

    def call_tool(self, request, reporter, context):
        return ToolResult.text(request.arguments["text"].upper())


class Client:
    def __init__(self, server, connection, selector):
        self.server, self.connection, self.selector = server, connection, selector
        self.protocol = Protocol(server)
        self.unsent = bytearray()
        self.ended = self.broken = False
        connection.setblocking(False)
        selector.register(connection, selectors.EVENT_READ, self.on_ready)

    def on_ready(self, events):
        if events & selectors.EVENT_READ:
            self.read()
        self.write()
        self.answer()
        if self.broken or (self.ended and not self.unsent):
            self.selector.unregister(self.connection)
            self.connection.close()
        else:
            wanted = selectors.EVENT_WRITE if self.unsent else selectors.EVENT_READ
            self.selector.modify(self.connection, wanted, self.on_ready)

    def read(self):
        try:
            self.protocol.receive_bytes(self.connection.recv(64 * 1024))
        except BlockingIOError:
            pass
        except OSError:
            self.give_up()

    def answer(self):
        events = self.protocol.events()  # Whatever is not taken now stays in the engine.
        while len(self.unsent) < BACKLOG and (event := next(events, None)):
            match event:
                case Reply():
                    self.send(event)
                case Request():
                    self.send(self.server.handle(event, self.report))
                case EndOfInput():
                    self.ended = True

    def report(self, notification):
        if len(self.unsent) < BACKLOG:
            self.send(notification)

    def send(self, outgoing):
        self.unsent += self.protocol.send(outgoing)
        self.write()

    def write(self):
        try:
            if self.unsent:
                del self.unsent[: self.connection.send(self.unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self.give_up()

    def give_up(self):
        self.broken = True
        self.protocol.close()
        self.unsent.clear()


def run(selector):
    while selector.get_map():
        for key, events in selector.select():
            key.data(events)


def main(port):
    server = Server(ServerInfo("shout", "1.0.0"), Shout())
    selector = selectors.DefaultSelector()
    listener = socket.create_server(("127.0.0.1", port))
    listener.setblocking(False)

    def accept(events):
        with suppress(BlockingIOError, ConnectionError):  # The client may have left already.
            Client(server, listener.accept()[0], selector)

    selector.register(listener, selectors.EVENT_READ, accept)
    print("Listening on port", listener.getsockname()[1], flush=True)
    run(selector)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
