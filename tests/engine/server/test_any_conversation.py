"""The engine's promises, under any mix of splits, requests, cancellations, questions and answers."""

import gc
import weakref

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import initialize as at_start

from conversation import ANSWERS_ALL, MODERN, call, cancel, initialize, line, parse, request, server_of
from sansio_mcp import (
    ALL_REVISIONS,
    EndOfInput,
    InputRequired,
    Limits,
    ListChanged,
    Protocol,
    Reply,
    Request,
    RequestCancelled,
    RootsQuestion,
    RpcError,
    ToolResult,
)

SERVER = server_of(limits=Limits(in_flight=3, rounds=2, subscriptions=2), capabilities={"tools": {"listChanged": True}})
ACTS = st.sampled_from(["ask", "reply", "fail", "progress", "time out", "cancel"])
PICK = st.integers(0, 1000)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["", "work", "\udce9", "2026-07-28"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "arguments", "_meta", "uri", "cursor", "roots", *MODERN]), inner, max_size=3
        )
    ),
    max_leaves=6,
)
METHODS = st.sampled_from(
    ["tools/call", "tools/list", "resources/read", "prompts/get", "completion/complete", "ping", "x"]
)


class Conversation(RuleBasedStateMachine):
    @at_start(revision=st.sampled_from(ALL_REVISIONS))
    def start(self, revision):
        self.protocol = Protocol(SERVER)
        self.meta = MODERN if revision == "2026-07-28" else {}
        self.batches = revision == "2025-03-26"
        self.unsent = b"" if self.meta else initialize(revision, ANSWERS_ALL)
        self.asked = [] if self.meta else ["init"]
        self.answered, self.cancelled, self.listens, self.withdrawn_listens = set(), set(), set(), set()
        self.requests, self.owed, self.questions, self.states = [], [], [], []
        self.ended = False

    # The client

    def new_id(self):
        self.asked.append(len(self.asked))
        return self.asked[-1]

    def new_call(self, **params):
        id = self.new_id()
        return call(id, _meta={**self.meta, "progressToken": id}, **params)

    def client_rule(**strategies):
        return lambda method: precondition(lambda self: not self.ended)(rule(**strategies)(method))

    @client_rule(acts=st.lists(ACTS, max_size=3))
    def call_and_deliver(self, acts):
        self.unsent += self.new_call()
        self.deliver(len(self.unsent))
        for act in acts if self.requests else ():
            self.act(0, act)

    @client_rule(method=METHODS, params=JSON)
    def send_anything(self, method, params):
        self.unsent += line(id=self.new_id(), method=method, params=params)

    @client_rule(junk=st.binary(max_size=6))
    def send_junk(self, junk):
        self.unsent += junk + b"\n"

    @client_rule()
    def send_batch(self):
        if self.batches:
            self.unsent += b"[%b,%b]\n" % (self.new_call().strip(), self.new_call().strip())
            self.deliver(len(self.unsent))

    @client_rule()
    def listen(self):
        self.listens.add(id := self.new_id())
        self.unsent += request(id, "subscriptions/listen", _meta=MODERN, notifications={"toolsListChanged": True})

    @client_rule(pick=PICK)
    def send_cancellation(self, pick):
        if self.asked:
            self.unsent += cancel(id := self.asked[pick % len(self.asked)])
            self.withdrawn_listens |= self.listens & {id}

    @client_rule(pick=PICK, result=st.just({"roots": []}) | JSON, refuse=st.booleans())
    def answer_question(self, pick, result, refuse):
        if self.questions:
            self.unsent += line(
                id=self.questions[pick % len(self.questions)], **{"error" if refuse else "result": result}
            )
        elif self.states:
            self.unsent += self.new_call(requestState=self.states[-1], inputResponses={"a": result, "b": {"roots": []}})
        self.deliver(len(self.unsent))

    @client_rule(size=st.integers(1, 400))
    def deliver(self, size):
        if self.unsent:
            self.protocol.receive_bytes(self.unsent[:size])
            self.unsent = self.unsent[size:]
            self.take_events()

    @client_rule(pick=PICK)
    def maybe_end_input(self, pick):
        if pick % 4 == 0:
            self.end_input()

    def end_input(self):
        self.deliver(len(self.unsent))
        self.protocol.receive_bytes(b"")
        self.take_events()
        assert self.ended

    # The embedder

    def take_events(self):
        for event in self.protocol.events():
            match event:
                case Reply():
                    self.write(self.protocol.send(event))
                case Request():
                    assert event not in self.owed and not event.cancelled
                    self.owed.append(event)
                    self.requests.append(event)
                case RequestCancelled(request):
                    assert request.cancelled and request.id not in self.answered
                    self.cancelled.add(request.id)
                case EndOfInput():
                    assert not self.ended
                    self.ended = True

    @precondition(lambda self: self.requests)
    @rule(pick=PICK, act=ACTS)
    def act(self, pick, act):
        """On any request ever seen, in flight or not."""
        event = self.requests[-1 - pick % len(self.requests)]
        if act == "progress":
            self.write(self.protocol.send(event.progress(pick)))
        elif act in ("time out", "cancel"):
            (self.protocol.time_out if act == "time out" else self.protocol.cancel)(event)
        else:
            result = (
                InputRequired({"a": RootsQuestion(), "b": RootsQuestion()}) if act == "ask" else ToolResult.text("")
            )
            self.write(self.protocol.send(event.fail(RpcError(1, "no")) if act == "fail" else event.reply(result)))
            self.owed = [each for each in self.owed if each is not event]
        self.take_events()

    @rule()
    def announce(self):
        self.write(self.protocol.notify(ListChanged("tools")))

    # The promises

    def write(self, data):
        for message in (each for one in parse(data) for each in (one if isinstance(one, list) else [one])):
            params = message.get("params", {})
            about = params.get("progressToken", params.get("_meta", {}).get("io.modelcontextprotocol/subscriptionId"))
            assert about not in self.answered | self.cancelled
            if "method" in message and "id" in message:
                assert message["id"] not in self.questions
                self.questions.append(message["id"])
            elif message.get("id") is not None:
                assert message["id"] in self.asked and message["id"] not in self.answered | self.cancelled
                assert message.get("error", {}).get("message") != "Internal error"
                self.answered.add(message["id"])
                self.states += filter(None, [message.get("result", {}).get("requestState")])

    @invariant()
    def stays_within_its_limits(self):
        assert 0 <= self.protocol.in_flight + self.protocol.waiting <= 3 + 3 + 2

    @invariant()
    def holds_nothing_for_a_request_that_is_over(self):
        over = self.answered | self.cancelled
        assert not any(self.protocol.awaits_answers(each) for each in self.requests if each.id in over)

    def teardown(self):
        if not hasattr(self, "protocol"):
            return
        if not self.ended:
            self.end_input()
        while self.owed:
            self.write(self.protocol.send(self.owed.pop().reply(ToolResult.text(""))))
        assert set(self.asked) - self.answered <= self.cancelled | self.withdrawn_listens
        assert (self.protocol.in_flight, self.protocol.waiting) == (0, 0)
        left = list(map(weakref.ref, self.requests))
        self.requests.clear()
        if any(each() for each in left):
            gc.collect()
        assert not any(each() for each in left)


TestConversation = Conversation.TestCase
TestConversation.settings = settings(
    derandomize=True, max_examples=150, stateful_step_count=40, deadline=None, suppress_health_check=list(HealthCheck)
)
