"""The server's questions, in both eras."""

import pytest
from client_script import FORM, NEW, OLD, ROOTS, Script, greeting, opened, text

from conversation import CAPABILITIES, line
from sansio_mcp import ElicitationAnswer, FormQuestion, LocalProtocolError, RootsAnswer, RootsQuestion, RpcError
from sansio_mcp.client import Asked, Call, InvalidResult, Limits, Withdrawn

URL = {"method": "elicitation/create", "params": {"mode": "url", "message": "Go", "url": "https://example.com"}}
DECLINED = ElicitationAnswer("decline")


def decline(question):
    return DECLINED


def needs(**questions):
    return {"resultType": "input_required", "inputRequests": questions}


def asking(revision, posed=FORM, **options):
    script = opened(revision, **{"answer": decline, **options})
    call = script.start(Call.call_tool("work"))
    script.replies(needs(q=posed)) if revision == NEW else script.says(id="q", **posed)
    return script, call


def answer_sent(script):
    return script.sent[-1].get("result") or script.params["inputResponses"]["q"]


def test_a_round_is_answered_in_a_new_request_that_echoes_only_its_own_state():
    script = opened(answer=decline)
    call = script.start(Call.call_tool("work", {"a": 1}))
    script.replies({**needs(who=FORM, where=ROOTS), "requestState": "\udce9"})
    assert isinstance(script.asked.question, FormQuestion) and script.asked.call is call
    script.answer(script.asked, script.asked.deliver())
    assert (script.asked.question, script.asked.posed) == (RootsQuestion(), {**ROOTS, "params": {}})
    script.answer(script.asked, RootsAnswer([]))
    assert script.params["inputResponses"] == {"who": {"action": "decline"}, "where": {"roots": []}}
    assert (script.last.id, script.params["arguments"], script.params["requestState"]) == (2, {"a": 1}, "\udce9")
    script.replies({"resultType": "input_required"})
    assert "requestState" not in script.params
    script.replies(text("done"))
    assert script.result(call).joined_text == "done"


def test_a_round_can_be_taken_unresolved():
    result = {**needs(q=FORM), "requestState": "s", "_meta": {"k": 1}}
    assert opened().outcome(Call.request("tools/call", {"name": "a"}, resolve=False), result) == result


@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize(
    ("answer", "options", "content"),
    [
        (ElicitationAnswer("accept", content={"name": "Bo"}), {}, {"name": "Bo", "sure": False}),
        ({"action": "accept"}, {}, {"name": "Ann", "sure": False}),
        ({"action": "accept"}, {"fill_defaults": False}, None),
        (DECLINED, {}, None),
    ],
)
def test_an_accepted_form_gets_its_defaults(revision, answer, options, content):
    fields = {"name": {"type": "string", "default": "Ann"}, "sure": {"default": False}, "age": {}, "odd": True}
    posed = {**FORM, "params": {"message": "?", "requestedSchema": {"type": "object", "properties": fields}}}
    script, _ = asking(revision, posed, **options)
    script.answer(script.asked, answer)
    assert answer_sent(script).get("content") == content


@pytest.mark.parametrize("revision", [OLD, NEW])
def test_time_spent_answering_does_not_count(revision):
    script = opened(revision, answer=decline, max_timeout=60)
    call = script.start(Call.call_tool("work"))
    script.wait(50)
    script.replies(needs(q=FORM)) if revision == NEW else script.says(id="q", **FORM)
    script.wait(10_000)
    script.answer(script.asked, DECLINED)
    script.wait(9)
    assert not script.is_done(call)
    script.wait(1)
    assert script.is_done(call)


def test_a_question_of_no_known_call_stops_every_clock_until_the_last_is_answered():
    script = opened(OLD, answer=decline)
    calls = [script.start(Call.call_tool("work")) for _ in range(2)]
    for id in (1, 2):
        script.says(id=id, **FORM)
    for asked in script.all(Asked):
        assert asked.call is None
        script.wait(1000)
        script.answer(asked, DECLINED)
    assert not any(map(script.is_done, calls))
    script.wait(60)
    assert all(map(script.is_done, calls))


def test_a_call_may_have_its_own_answer():
    script = opened()
    script.start(Call.call_tool("work", answer=decline))
    assert "elicitation" in script.params["_meta"][CAPABILITIES]
    script.replies(needs(q=URL))
    assert script.asked.handler is decline

    script = opened(OLD, answer=print, http=True)
    call = script.start(Call.call_tool("work", answer=decline))
    request = script.last
    script.start(Call.call_tool("work"))
    script.receive_message(line(id=1, **FORM), request)
    assert (script.asked.call, script.asked.handler) == (call, decline)


@pytest.mark.parametrize(
    ("posed", "options", "code"),
    [
        (FORM, {"answer": None}, -32601),
        (FORM, {"capabilities": {"roots": {}}}, -32601),
        (URL, {"capabilities": {"elicitation": {}}}, -32602),
        ({"method": "x/y"}, {}, -32601),
        ({**FORM, "params": [1]}, {}, -32602),
        ({**FORM, "params": {"message": 5}}, {}, -32602),
    ],
)
def test_a_question_that_cannot_be_answered_never_reaches_the_user(posed, options, code):
    script, call = asking(OLD, posed, **options)
    assert script.sent[-1]["error"]["code"] == code
    assert not script.is_done(call) and not script.all(Asked)
    script, call = asking(NEW, posed, **options)
    with pytest.raises(InvalidResult, match="cannot be answered"):
        script.result(call)


@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize(
    ("answer", "raised"),
    [(KeyError("secret"), KeyError), (KeyboardInterrupt(), KeyboardInterrupt), ("yes", LocalProtocolError)],
)
def test_a_failing_callback_fails_its_call_and_the_server_learns_nothing_of_why(revision, answer, raised):
    script, call = asking(revision)
    script.answer(script.asked, answer)
    with pytest.raises(raised):
        script.result(call)
    assert script.methods[1:] == ([None, "notifications/cancelled"] if revision == OLD else [])
    assert "secret" not in str(script.sent)


def test_a_refusal_goes_to_a_server_that_asked_in_a_request():
    script, call = asking(OLD)
    script.answer(script.asked, RpcError(-1, "The user said no"))
    assert script.sent[-1]["error"] == {"code": -1, "message": "The user said no"}
    assert not script.is_done(call)


def test_a_failing_callback_of_no_call_is_reported():
    script = opened(OLD, answer=decline)
    script.says(id=1, **ROOTS)
    script.answer(script.asked, KeyError("bug"))
    assert script.sent[0]["error"]["code"] == -32603 and "bug" in script.faults[0]


@pytest.mark.parametrize("revision", [OLD, NEW])
def test_a_withdrawn_question_is_not_answered(revision):
    script, call = asking(revision)
    script.cancel(call) if revision == NEW else script.notifies("cancelled", requestId="q")
    assert script.all(Withdrawn)[0].asked is script.asked
    script.answer(script.asked, DECLINED)
    assert script.methods == ["tools/call"]


def test_a_server_cannot_cancel_our_call():
    script = opened(OLD)
    call = script.start(Call.call_tool("work"))
    script.notifies("cancelled", requestId=script.last.id)
    assert not script.is_done(call)


def test_a_server_may_ask_before_the_handshake_ends():
    script = Script(revision=OLD, answer=decline)
    script.start(Call.open())
    script.says(id=1, **ROOTS)
    script.answer(script.asked, RootsAnswer([]))
    script.replies(greeting())
    assert script.methods == ["initialize", None, "notifications/initialized"]


def test_questions_have_limits():
    script = opened(OLD, answer=decline, limits=Limits(questions=2))
    for id in (1, 1, 2, 3):
        script.says(id=id, **ROOTS)
    assert len(script.all(Asked)) == 2 and "still open" in script.faults[0]
    assert [(each["id"], "limit is 2" in each["error"]["message"]) for each in script.sent] == [(3, True)]

    script = opened(answer=decline, limits=Limits(questions=1, rounds=2))
    with pytest.raises(InvalidResult, match="limit of 1 questions"):
        script.outcome(Call.call_tool("work"), needs(a=ROOTS, b=ROOTS))
    with pytest.raises(InvalidResult, match="limit of 2 times"):
        script.outcome(Call.call_tool("work"), *[needs()] * 3)


@pytest.mark.parametrize(("sampling", "is_asked"), [({}, False), ({"tools": {}}, True)])
def test_sampling_with_tools_needs_its_capability(sampling, is_asked):
    script = opened(OLD, answer=decline, capabilities={"sampling": sampling})
    script.says(id="q", method="sampling/createMessage", params={"messages": [], "maxTokens": 1, "tools": []})
    assert bool(script.all(Asked)) == is_asked
    assert [each["error"]["code"] for each in script.sent] == [-32602] * (not is_asked)
