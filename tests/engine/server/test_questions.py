"""Asking the client, with one application for both eras."""

import pytest

from conversation import (
    ANYTHING,
    BOTH_ERAS,
    CAPABILITIES,
    INFO,
    MODERN,
    OneTool,
    answers_to,
    call,
    cancel,
    client_of,
    events_of,
    initialize,
    line,
    parse,
    request,
    server_of,
)
from sansio_mcp import (
    ALL_REVISIONS,
    AudioContent,
    Catalog,
    ElicitationAnswer,
    EndOfInput,
    FormQuestion,
    InputRequired,
    Limits,
    LocalProtocolError,
    ModelHint,
    ModelPreferences,
    Peer,
    Prompt,
    PromptResult,
    Protocol,
    Reply,
    Resource,
    ResourceResult,
    Root,
    RootsAnswer,
    RootsQuestion,
    RpcError,
    SamplingAnswer,
    SamplingMessage,
    SamplingQuestion,
    Sealer,
    Server,
    ServerInfo,
    TextContent,
    Tool,
    ToolChoice,
    ToolResult,
    ToolResultContent,
    ToolUseContent,
    UrlQuestion,
)
from sansio_mcp.testing import Client


def form(**properties):
    return FormQuestion("Fill in", {"type": "object", "properties": properties, "required": list(properties)[:1]})


NAME = form(name={"type": "string"}, age={"type": "integer"})
URL = UrlQuestion("Sign in", "https://example.com/login")
SAMPLE = SamplingQuestion([SamplingMessage("user", "Hi")], 10)
ROOTS = RootsQuestion()
ANN = {"action": "accept", "content": {"name": "Ann"}}
USE, USED = ToolUseContent("1", "t", {}), ToolResultContent("1", [TextContent("ok")], structured_content={"a": 1})
WITH_TOOLS = SamplingQuestion(
    [SamplingMessage("assistant", [TextContent("So"), USE]), SamplingMessage("user", USED)],
    10,
    tools=[Tool("t", "T", ANYTHING)],
    tool_choice=ToolChoice("auto"),
    include_context="thisServer",
    model_preferences=ModelPreferences(hints=[ModelHint("small")], cost_priority=1),
)


def asking(heard=None, **questions):
    def work(request, reporter):
        if not request.answers:
            return InputRequired(questions, state=("kept",))
        if heard is not None:
            heard.append((dict(request.answers), request.state))
        return ToolResult.text("done")

    return work


def put(question, answer, revision):
    """The question as the client saw it, and the answer as the application did."""
    seen, heard = [], []
    client_of(asking(heard, q=question), revision, answer=lambda each: seen.append(each) or answer).call_tool("work")
    assert heard[0][1] == ["kept"]
    return seen[0], heard[0][0]["q"]


@pytest.mark.parametrize("revision", BOTH_ERAS)
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (NAME, ElicitationAnswer("accept", content={"name": "Ann"})),
        (NAME, ElicitationAnswer("decline")),
        (
            form(tags={"type": "array", "items": {"type": "string", "enum": ["a"]}}),
            ElicitationAnswer("accept", content={"tags": ["a"]}),
        ),
        (URL, ElicitationAnswer("accept")),
        (SAMPLE, SamplingAnswer("assistant", "Hello", "m", stop_reason="endTurn")),
        (WITH_TOOLS, SamplingAnswer("assistant", [TextContent("So"), USE], "m")),
        (ROOTS, RootsAnswer([Root("file:///a", name="a")])),
    ],
)
def test_every_question_and_answer_arrives_equal(revision, question, answer):
    assert put(question, answer, revision) == (question, answer)


def test_a_sampling_answers_text():
    assert SamplingAnswer("assistant", [TextContent("a"), USE, TextContent("b")], "m").text == "ab"


@pytest.mark.parametrize("revision", ALL_REVISIONS)
def test_tools_resources_and_prompts_all_ask_for_several_rounds(revision):
    def counting(finish):
        def work(self, request, reporter, context):
            if (request.state or 0) < 2:
                return InputRequired({"roots": ROOTS}, state=(request.state or 0) + 1)
            return finish(str(request.state))

        return work

    class Curious(Catalog):
        call_tool = counting(ToolResult.text)
        get_prompt = counting(PromptResult.text)
        read_resource = counting(lambda text: ResourceResult.text("x:a", text, ttl_ms=50))

    application = Curious(tools=[Tool("a", "", ANYTHING)], resources=[Resource("x:a", "a")], prompts=[Prompt("a")])
    client = Client(server_of(application), revision=revision, answer=lambda question: RootsAnswer([]))
    assert client.call_tool("a") == ToolResult.text("2")
    assert client.get_prompt("a") == PromptResult.text("2")
    assert client.read_resource("x:a") == ResourceResult.text("x:a", "2", ttl_ms=0)


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_each_round_gets_the_arguments_as_they_were_sent(revision):
    def work(request, reporter):
        taken = request.arguments.pop("a")
        return ToolResult.text(taken) if request.state else InputRequired({}, state=True)

    assert client_of(work, revision).call_tool("work", {"a": "b"}) == ToolResult.text("b")


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_rounds_are_capped(revision):
    asked = []
    server = server_of(OneTool(lambda *_: InputRequired({"q": ROOTS})), limits=Limits(rounds=3))
    with pytest.raises(RpcError, match="limit of 3 rounds"):
        Client(server, revision=revision, answer=lambda each: asked.append(each) or RootsAnswer([])).call_tool("work")
    assert len(asked) == 3


@pytest.mark.parametrize(("revision", "code"), [("2025-11-25", -32600), ("2026-07-28", -32021)])
@pytest.mark.parametrize(
    ("question", "declared", "missing"),
    [
        (NAME, {"elicitation": None}, {"elicitation": {"form": {}}}),
        (NAME, {"elicitation": {"url": {}}}, {"elicitation": {"form": {}}}),
        (URL, {"elicitation": {}}, {"elicitation": {"url": {}}}),
        (SAMPLE, {}, {"sampling": {}}),
        (WITH_TOOLS, {"sampling": {}}, {"sampling": {"tools": {}}}),
    ],
)
def test_no_question_is_sent_unless_the_client_can_answer_all(revision, code, question, declared, missing):
    client = client_of(asking(roots=ROOTS, q=question), revision, capabilities={"roots": {}, **declared})
    with pytest.raises(RpcError) as caught:
        client.call_tool("work")
    assert (caught.value.code, caught.value.data) == (code, {"requiredCapabilities": missing})


@pytest.mark.parametrize(
    ("question", "revision", "lacking"),
    [
        (NAME, "2025-03-26", "FormQuestion"),
        (URL, "2025-06-18", "UrlQuestion"),
        (
            form(tags={"type": "array", "items": {"anyOf": [{"const": "a", "title": "A"}]}}),
            "2025-06-18",
            "multiple choice",
        ),
        (WITH_TOOLS, "2025-06-18", "sampling with tools"),
        (SamplingQuestion([SamplingMessage("user", AudioContent(b"", "audio/wav"))], 1), "2024-11-05", "AudioContent"),
    ],
)
def test_nor_one_that_the_revision_cannot_put(question, revision, lacking):
    with pytest.raises(RpcError, match=f"{revision} cannot ask this: it has no {lacking}"):
        put(question, None, revision)


@pytest.mark.parametrize(
    ("revision", "declared", "verdict"),
    [
        ("2026-07-28", {"elicitation": {}}, "True"),
        ("2025-06-18", {"elicitation": {}}, "True"),
        ("2026-07-28", {"roots": {}}, "False"),
        ("2025-03-26", {"elicitation": {}}, "False"),
    ],
)
def test_a_work_method_can_find_out_before_it_asks(revision, declared, verdict):
    def work(request, reporter):
        with pytest.raises(LocalProtocolError, match="takes an InputRequired"):
            request.can_ask(NAME)
        return ToolResult.text(str(request.can_ask(InputRequired({"name": NAME}))))

    assert client_of(work, revision, capabilities=declared).call_tool("work").joined_text == verdict


def test_older_revisions_get_the_nearest_form_of_a_question():
    titled = form(size={"type": "string", "oneOf": [{"const": "s", "title": "Small"}]}, note={"type": "string"})
    seen, _ = put(titled, ElicitationAnswer("cancel"), "2025-06-18")
    assert seen == form(size={"type": "string", "enum": ["s"], "enumNames": ["Small"]}, note={"type": "string"})
    several = SamplingQuestion([SamplingMessage("user", [TextContent("a"), TextContent("b")])], 1)
    seen, _ = put(several, SamplingAnswer("assistant", "", "m"), "2025-06-18")
    assert seen.messages == (SamplingMessage("user", "a"), SamplingMessage("user", "b"))


def test_context_is_asked_for_only_where_it_was_declared():
    (answer,) = answers_to(call(1, _meta=MODERN), server_of(OneTool(asking(q=WITH_TOOLS))))
    assert "includeContext" not in answer["result"]["inputRequests"]["q"]["params"]


@pytest.mark.parametrize("revision", BOTH_ERAS)
def test_the_application_sees_only_what_the_schema_checked(revision):
    stuffed = {"name": "Ann", "age": None, "admin": True}
    assert put(NAME, ElicitationAnswer("accept", content=stuffed), revision)[1].content == {"name": "Ann"}
    assert put(NAME, ElicitationAnswer("decline", content=stuffed), revision)[1].content == {}
    with pytest.raises(RpcError, match=r"q\.content' does not fit the form: 'age'.*-32602"):
        put(NAME, ElicitationAnswer("accept", content={"name": "Ann", "age": "old"}), revision)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: FormQuestion("", {"type": "object"}), '"properties"'),
        (lambda: form(address={"type": "object"}), "'address'"),
        (lambda: form(anything=True), "'anything'"),
        (lambda: form(id={"type": "string", "format": "uuid"}), "no format but"),
        (lambda: form(id={"type": "string", "default": None}), "no keyword of None"),
        (lambda: form(tags={"type": "array", "items": {"anyOf": [{"const": "a"}]}}), "'tags'"),
        (lambda: form(tags={"type": "array", "items": {"type": "string"}}), "fixed strings"),
        (lambda: UrlQuestion("", "/login"), "absolute"),
        (lambda: SamplingQuestion(["Hi"], 1), "SamplingMessage"),
        (lambda: SamplingQuestion([SamplingMessage("assistant", USE)], 1), "one ToolResultContent for each"),
        (
            lambda: SamplingQuestion(
                [SamplingMessage("assistant", USE), SamplingMessage("user", [USED, TextContent("")])], 1
            ),
            "nothing else",
        ),
        (lambda: Sealer([b"short"]), "32 bytes"),
        (
            lambda: client_of(asking(q=ROOTS), capabilities={"roots": {}}).call_tool("work"),
            "must return an ElicitationAnswer, .* not None",
        ),
    ],
)
def test_a_mistake_in_asking_says_what_to_do(make, words):
    with pytest.raises((TypeError, ValueError, LocalProtocolError), match=words):
        make()


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (InputRequired([ROOTS]), "by name"),
        (InputRequired({}, state={1}), "no JSON type"),
        (InputRequired({}, state="x" * 1_000_000), "too large"),
    ],
)
def test_a_bad_input_required_is_the_applications_failure(asked, words, caplog):
    assert answers_to(call(1, _meta=MODERN), server_of(OneTool(lambda *_: asked)))[0]["error"]["code"] == -32603
    assert words in caplog.text


class TestHandshakeEra:
    def ask(self, protocol=None, id=1, **questions):
        if protocol is None:
            protocol = Protocol(server_of(limits=Limits(in_flight=1)))
            events_of(protocol, initialize("2025-11-25"))
        (event,) = events_of(protocol, call(id))
        return protocol, event, parse(protocol.send(event.reply(InputRequired(questions))))

    def test_answers_are_gathered_in_any_order_and_the_same_request_comes_again(self):
        protocol, event, (first, second) = self.ask(a=NAME, b=URL)
        assert (protocol.in_flight, protocol.waiting, protocol.awaits_answers(event)) == (0, 1, True)
        assert second["params"].keys() == {"mode", "message", "url", "elicitationId"}
        assert events_of(protocol, line(id=second["id"], result={"action": "cancel"}, error=None) * 2) == []
        assert events_of(protocol, line(id=first["id"], result=ANN)) == [event]
        assert [each.action for each in event.answers.values()] == ["accept", "cancel"]
        protocol.time_out(event)
        assert (protocol.in_flight, protocol.waiting, list(protocol.events())) == (1, 0, [])

    def test_no_questions_come_again_at_once(self):
        protocol, event, sent = self.ask()
        assert (sent, list(protocol.events())) == ([], [event])

    @pytest.mark.parametrize(
        ("end", "words"),
        [
            (lambda protocol, event, id: protocol.receive_bytes(line(id=id, error={"message": "No way"})), "No way"),
            (lambda protocol, event, id: protocol.receive_bytes(line(id=id, error=7)), "refused the question 'a'"),
            (lambda protocol, event, id: protocol.receive_bytes(b""), "input has ended"),
            (lambda protocol, event, id: protocol.time_out(event), "in time"),
        ],
    )
    def test_a_request_that_cannot_be_answered_fails_and_its_questions_are_withdrawn(self, end, words):
        protocol, event, (first, second) = self.ask(a=NAME, b=ROOTS)
        end(protocol, event, first["id"])
        *_, withdrawn, failure = parse(
            b"".join(protocol.send(each) for each in protocol.events() if isinstance(each, Reply))
        )
        assert withdrawn["params"] == {"requestId": second["id"]}
        assert (failure["id"], failure["error"]["code"], words in failure["error"]["message"]) == (1, -32600, True)
        assert (protocol.in_flight, protocol.waiting) == (0, 0)

    def test_a_cancellation_withdraws_them_too(self):
        protocol, event, (question,) = self.ask(a=NAME)
        cancelled, reply = events_of(protocol, cancel(1) + line(id=question["id"], result=ANN))
        assert cancelled.request is event
        assert parse(protocol.send(reply))[0]["params"] == {"requestId": question["id"]}

    def test_so_does_an_answer_from_the_embedder(self):
        protocol, event, _ = self.ask(a=NAME)
        sent = parse(protocol.send(event.reply(ToolResult.text("never mind"))))
        assert [each.get("method") for each in sent] == ["notifications/cancelled", None]

    def test_those_that_wait_block_no_work_and_are_capped_themselves(self):
        protocol, _, _ = self.ask(a=NAME)
        _, _, (failure,) = self.ask(protocol, 2, a=NAME)
        assert "limit is 1 requests that wait" in failure["error"]["message"]

    def test_a_question_after_the_end_of_input_fails_at_once(self):
        protocol = Protocol(server_of())
        _, event = events_of(protocol, initialize() + call(1))
        assert isinstance(events_of(protocol, b"")[0], EndOfInput)
        assert b"input has ended" in protocol.send(event.reply(InputRequired({"a": NAME})))

    def test_with_no_way_back_it_says_why(self):
        assert "sessions" in self.ask(Protocol(server_of()), a=NAME)[2][0]["error"]["message"]
        protocol = Protocol(server_of(), replies_only=True)
        events_of(protocol, initialize())
        assert "no event stream" in self.ask(protocol, a=NAME)[2][0]["error"]["message"]

    def test_an_answer_may_come_by_another_exchange(self):
        server, peer = server_of(), Peer()
        asker, other = Protocol(server, peer=peer), Protocol(server, peer=peer)
        events_of(other, initialize())
        _, first, (question,) = self.ask(asker, 1, a=NAME)
        assert events_of(other, line(id=question["id"], result=ANN)) == []
        assert list(asker.events()) == [first]
        _, second, (question,) = self.ask(asker, 2, a=NAME)
        events_of(other, line(id=question["id"], result=ANN) + cancel(2))
        assert [each.request for each in asker.events()] == [second]

    @pytest.mark.parametrize(
        ("question", "result", "words"),
        [
            (NAME, None, "'answers.a' must be an object"),
            (NAME, {"action": "maybe"}, "'answers.a.action' must be 'accept' or 'decline' or 'cancel'"),
            (ROOTS, {"roots": {}}, "'answers.a.roots' must be an array"),
            (ROOTS, {"roots": [{"uri": "file:///", "_meta": []}]}, "'answers.a.roots.0._meta' must be an object"),
            (
                SAMPLE,
                {"role": "user", "model": "m", "content": {"type": ["text"]}},
                "content.0.type' must be 'text' or",
            ),
            (SAMPLE, {"role": "user", "model": "m", "content": {"type": "image", "data": "?"}}, "data' must be base64"),
            (SAMPLE, {"role": "user", "model": "m", "content": [], "stopReason": 1}, "stopReason' must be a string"),
            (SAMPLE, {"role": "user", "content": {"type": "text", "text": "", "annotations": {"priority": 7}}}, "<= 1"),
        ],
    )
    def test_a_malformed_answer_is_named_as_the_wire_spells_it(self, question, result, words):
        protocol, _, (sent,) = self.ask(a=question)
        (reply,) = events_of(protocol, line(id=sent["id"], result=result))
        assert (reply.error.code, words in reply.error.message) == (-32602, True), reply.error.message


KEY, OTHER_KEY = b"k" * 32, b"o" * 32


class TestSealedState:
    def send(self, keys=(KEY,), now=1000, caller="ann", info=INFO, method="tools/call", question=NAME, **params):
        """Each to a new server, as to another worker."""

        class Both(OneTool):
            def prompts(self):
                return [Prompt("work")]

        server = Server(info, Both(asking(q=question)), sealer=Sealer(keys, lifetime=60, clock=lambda: now))
        protocol = Protocol(server, caller=caller)
        (event,) = events_of(
            protocol,
            request(1, method, **{"name": "work", "arguments": {"a": "1", "b": "2"}, "_meta": MODERN, **params}),
        )
        reply = server.handle(event, print) if protocol.in_flight else event
        (message,) = parse(protocol.send(reply))
        return message.get("result") or message["error"]

    def retry(self, **changes):
        return self.send(
            **{"requestState": self.send()["requestState"], "inputResponses": {"q": ANN, "extra": 1}, **changes}
        )

    @pytest.mark.parametrize(
        "changes", [{}, {"now": 1059}, {"keys": [OTHER_KEY, KEY]}, {"arguments": {"b": "2", "a": "1"}}]
    )
    def test_any_worker_with_the_key_goes_on(self, changes):
        assert self.retry(**changes)["content"] == [{"type": "text", "text": "done"}]

    @pytest.mark.parametrize(
        "changes",
        [
            {"now": 1060},
            {"keys": [OTHER_KEY]},
            {"caller": "bob"},
            {"caller": None},
            {"arguments": {"a": "1"}},
            {"method": "prompts/get"},
            {"info": ServerInfo("other", "1")},
            {"requestState": ""},
        ],
    )
    def test_expired_or_foreign_state_is_refused(self, changes):
        error = self.retry(**changes)
        assert (error["code"], error["message"].startswith("'requestState'")) == (-32602, True)

    def test_a_client_may_spell_the_same_arguments_another_way(self):
        state = self.send(arguments={"a": 1.0, "b": [2.5]})["requestState"]
        retry = {"requestState": state, "inputResponses": {"q": ANN}}
        assert self.send(arguments={"b": [2.5], "a": 1}, **retry)["resultType"] == "complete"
        assert self.send(arguments={"b": [2], "a": 1}, **retry)["code"] == -32602

    def test_any_altered_character_is_refused(self):
        state = self.send()["requestState"]
        for at in [*range(0, len(state), 7), len(state) - 1]:
            assert self.send(requestState=state[:at] + chr(ord(state[at]) ^ 1) + state[at + 1 :])["code"] == -32602

    def test_format_1_opens_for_ever(self):
        state = (
            "1.WzEwNjAsWzAseyJxIjp7Im1ldGhvZCI6ImVsaWNpdGF0aW9uL2NyZWF0ZSIsInBhcmFtcyI6eyJtZXNzYWdlIjoiRmlsbCBpbi"
            "IsInJlcXVlc3RlZFNjaGVtYSI6eyJ0eXBlIjoib2JqZWN0IiwicHJvcGVydGllcyI6eyJuYW1lIjp7InR5cGUiOiJzdHJpbmcifS"
            "wiYWdlIjp7InR5cGUiOiJpbnRlZ2VyIn19LCJyZXF1aXJlZCI6WyJuYW1lIl19fX19LFsia2VwdCJdXV0.t7Pk6SJhvha0wGQ10o"
            "Q-i12sbWl9TGeM3BVPtAXexKs"
        )
        assert self.send(requestState=state, inputResponses={"q": ANN})["resultType"] == "complete"

    @pytest.mark.parametrize("question", [NAME, SAMPLE])
    def test_a_missing_answer_is_asked_for_again(self, question):
        first = self.send(question=question)
        assert self.send(question=question, requestState=first["requestState"], inputResponses={"q": None}) == first

    def test_but_not_of_a_client_that_no_longer_declares_it(self):
        assert self.retry(inputResponses={}, _meta={**MODERN, CAPABILITIES: {}})["code"] == -32021

    def test_answers_without_state_are_checked_against_the_questions_that_follow(self):
        assert self.send(inputResponses={"q": ANN})["resultType"] == "complete"
        assert self.send(inputResponses={"other": ANN})["resultType"] == "input_required"
        assert self.send(inputResponses={"q": {"action": "accept", "content": {"name": 5}}})["code"] == -32602

    def test_a_bare_elicitation_capability_means_forms(self):
        assert self.send(_meta={**MODERN, CAPABILITIES: {"elicitation": {}}})["resultType"] == "input_required"

    def test_keys_stay_out_of_logs(self):
        assert "kkkk" not in repr(server_of(sealer=Sealer([KEY])))
