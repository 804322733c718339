"""Our client against our server, under any mix of splits, delays, cancellations, questions and noise."""

import gc
import weakref
from math import inf

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import sansio_mcp
from conversation import ANYTHING, server_of
from sansio_mcp import (
    ALL_REVISIONS,
    Catalog,
    InputRequired,
    ListChanged,
    Reply,
    Request,
    Root,
    RootsAnswer,
    RootsQuestion,
    RpcError,
    Tool,
    ToolResult,
)
from sansio_mcp.client import Asked, Call, Cancelled, Fault, Finished, Outgoing, Progress, Protocol

TOOLS = [Tool(name, name, ANYTHING) for name in ("a", "b", "work")]
PICK = st.integers(0, 1000)
TIMEOUT = 10


class Conversation(RuleBasedStateMachine):
    @initialize(revision=st.sampled_from(ALL_REVISIONS), is_pinned=st.booleans(), is_open=st.booleans())
    def connect(self, revision, is_pinned, is_open):
        capabilities = {"tools": {"listChanged": True}}
        server = server_of(Catalog(tools=TOOLS), revisions=[revision], page_size=2, capabilities=capabilities)
        self.server = sansio_mcp.Protocol(server)
        self.client = Protocol(
            revision=revision if is_pinned else None, answer=print, timeout=TIMEOUT, startup_timeout=inf
        )
        self.revision, self.now, self.noise, self.faults = revision, 0, 0, 0
        self.to_server, self.to_client = b"", b""
        self.open, self.owed, self.questions, self.references = {}, [], [], []
        self.replies, self.first_runs, self.cancelled = {}, [], set()
        if is_open:
            self.start(Call.open())
            self.flush()

    # The client

    def start(self, call):
        self.open[self.client.start(call)] = self.now
        self.references.append(weakref.ref(call))
        self.take_events()

    @rule()
    def call_tool(self):
        self.start(Call.call_tool("work", {"n": len(self.references)}))

    @rule(make=st.sampled_from([Call.list_tools, Call.subscribe]))
    def call_another(self, make):
        self.start(make())

    @precondition(lambda self: self.open)
    @rule(pick=PICK)
    def cancel(self, pick):
        call = list(self.open)[pick % len(self.open)]
        self.cancelled.add(id(call))
        self.client.cancel(call)
        self.take_events()
        assert call not in self.open

    @precondition(lambda self: self.questions)
    @rule(pick=PICK)
    def answer(self, pick):
        self.client.answer(self.questions.pop(pick % len(self.questions)), RootsAnswer([Root("file:///a")]))
        self.take_events()

    @rule(seconds=st.sampled_from([1, 6]))
    def wait(self, seconds):
        self.now += seconds
        deadline = self.client.deadline
        assert not self.take_events() or deadline <= self.now

    def take_events(self):
        events = list(self.client.events(self.now))
        for event in events:
            match event:
                case Outgoing():
                    self.to_server += self.client.send(event)
                case Asked():
                    self.questions.append(event)
                case Progress():
                    assert event.call in self.open and event.message in (None, str(event.call.params["arguments"]))
                case Fault():
                    self.faults += 1
                case Finished():
                    self.check(event, self.open.pop(event.call))
        return events

    def check(self, finished, started_at):
        call, error = finished.call, finished.error
        if isinstance(error, Cancelled):
            self.cancelled.remove(id(call))
        elif isinstance(error, TimeoutError):
            assert self.now >= started_at + TIMEOUT
        elif call.method == "tools/call":
            assert (finished.value or error.data) == self.replies[call.params["arguments"]["n"]]
        else:
            assert finished.result() == (TOOLS if call.method == "tools/list" else None)

    # The wire

    @rule(size=st.integers(1, 600))
    def carry_to_server(self, size):
        chunk, self.to_server = self.to_server[:size], self.to_server[size:]
        self.server.receive_bytes(chunk) if chunk else None
        self.serve()

    @rule(size=st.integers(1, 600))
    def carry_to_client(self, size):
        chunk, self.to_client = self.to_client[:size], self.to_client[size:]
        self.client.receive_bytes(chunk) if chunk else None
        self.take_events()

    @rule()
    def flush(self):
        while self.to_server or self.to_client:
            self.carry_to_server(10**6)
            self.carry_to_client(10**6)

    # The server

    def serve(self):
        for event in self.server.events():
            if isinstance(event, Reply):
                self.to_client += self.server.send(event)
            elif isinstance(event, Request):
                self.owed.append(event)
                self.first_runs += [] if event.answers else [event.arguments["n"]]

    @precondition(lambda self: self.owed)
    @rule(pick=PICK, act=st.sampled_from(["ask", "reply", "fail", "progress"]))
    def work(self, pick, act):
        request = self.owed[pick % len(self.owed)]
        number = request.arguments["n"]
        if act == "progress":
            outgoing = request.progress(self.now, None, str(request.arguments))
        elif act == "ask":
            outgoing = request.reply(InputRequired({"q": RootsQuestion()}))
        elif act == "fail":
            self.replies[number] = number
            outgoing = request.fail(RpcError(1, "No", number))
        else:
            self.replies[number] = ToolResult.text(f"é{number}")
            outgoing = request.reply(self.replies[number])
        if act != "progress":
            self.owed.remove(request)
        self.to_client += self.server.send(outgoing)
        self.serve()

    @rule()
    def announce(self):
        self.to_client += self.server.notify(ListChanged("tools"))

    @rule(noise=st.sampled_from([b"Ready\n", b'{"error": 1, "id": 2}\n', b"\xff\n"]))
    def print_noise(self, noise):
        self.noise += 1
        self.to_client += noise

    # The promises

    @invariant()
    def no_tool_call_is_sent_twice(self):
        assert len(self.first_runs) == len(set(self.first_runs))

    def teardown(self):
        if not hasattr(self, "client"):
            return
        self.flush()
        while self.owed or self.questions:
            self.work(0, "reply") if self.owed else self.answer(0)
            self.flush()
        assert not self.open and not self.cancelled
        assert self.faults == self.noise
        assert self.client.revision == self.revision or not self.references
        self.client.start(Call.unsubscribe(lists=True))
        self.to_server += b"".join(self.client.send(e) for e in self.client.events(self.now) if isinstance(e, Outgoing))
        self.flush()
        assert (self.server.in_flight, self.server.waiting) == (0, 0)
        self.now += 10**6
        assert not self.take_events() and self.client.deadline == inf
        if any(each() for each in self.references):
            gc.collect()
        assert not any(each() for each in self.references)


TestClientConversation = Conversation.TestCase
TestClientConversation.settings = settings(
    derandomize=True, max_examples=120, stateful_step_count=50, deadline=None, suppress_health_check=list(HealthCheck)
)
