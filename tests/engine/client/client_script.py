"""A client's engine, with the test playing its server."""

import json

from conversation import line
from sansio_mcp.client import Asked, Call, Fault, Finished, Outgoing, Protocol

NEW, OLD = "2026-07-28", "2025-11-25"
DISCOVERED = {"supportedVersions": [NEW], "capabilities": {"tools": {}}}
FORM = {
    "method": "elicitation/create",
    "params": {"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}},
}
ROOTS = {"method": "roots/list"}


def greeting(revision=OLD, **members):
    return {"protocolVersion": revision, "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}, **members}


def text(words, **members):
    return {"content": [{"type": "text", "text": words}], **members}


def tool(name, **members):
    return {"name": name, "inputSchema": {"type": "object"}, **members}


class Script:
    """Any method of `Protocol` can be called on it, and the events are then taken."""

    def __init__(self, **options):
        self.protocol = Protocol(**options)
        self.now = 0
        self.events = []

    def __getattr__(self, name):
        def act(*arguments, **options):
            result = getattr(self.protocol, name)(*arguments, **options)
            self.events += self.protocol.events(self.now)
            return result

        return act

    def wait(self, seconds):
        """Wakes the engine only when it asked to be woken."""
        until = self.now + seconds
        while self.protocol.deadline <= until:
            self.now = max(self.now, self.protocol.deadline)
            self.events += self.protocol.events(self.now)
        self.now = until

    def all(self, kind):
        return [each for each in self.events if isinstance(each, kind)]

    @property
    def sent(self):
        return [json.loads(each.data) for each in self.all(Outgoing)]

    @property
    def methods(self):
        return [each.method for each in self.all(Outgoing)]

    @property
    def last(self):
        """The last request."""
        return [each for each in self.all(Outgoing) if each.id is not None][-1]

    @property
    def params(self):
        return json.loads(self.last.data)["params"]

    @property
    def faults(self):
        return [each.reason for each in self.all(Fault)]

    @property
    def asked(self):
        return self.all(Asked)[-1]

    def says(self, **members):
        self.receive_bytes(line(**members))

    def replies(self, result, to=None):
        self.says(id=(to or self.last).id, result=result)

    def refuses(self, code, message="No", to=None, **data):
        self.says(id=(to or self.last).id, error={"code": code, "message": message, "data": data})

    def notifies(self, method, **params):
        self.says(method=f"notifications/{method}", params=params)

    def is_done(self, call):
        return any(each.call is call for each in self.all(Finished))

    def result(self, call):
        (finished,) = (each for each in self.all(Finished) if each.call is call)
        return finished.result()

    def outcome(self, call, *results):
        self.start(call)
        for result in results:
            self.replies(result)
        return self.result(call)


def opened(revision=NEW, **options):
    script = Script(revision=revision, **options)
    script.outcome(Call.open(), *[greeting(revision)] * (revision != NEW))
    script.events.clear()
    return script
