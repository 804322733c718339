"""Extensions, steps and observers."""

import pytest
from client_script import OLD, ROOTS, Script, opened, text, tool

from conversation import CAPABILITIES
from sansio_mcp import LocalProtocolError, RootsAnswer, RpcError
from sansio_mcp.client import Call, Cancelled, Extension, InvalidResult, Progress

QUEUED = {"resultType": "job", "job": "j1"}


def follow_job(result, call):
    call.cleanup = Call.request("jobs/drop", {"job": result["job"]})
    while "result" not in result:
        yield Call.sleep(100)
        result = yield Call.request("jobs/get", {"job": "j1"})
        yield Call.report(1, 2, "half")
    return result["result"]


JOBS = Extension("com.example/jobs", settings={"v": 1}, results={"job": follow_job}, name_members={"jobs/get": "job"})


def test_an_extension_is_declared_in_both_eras_beside_the_callers_own():
    options = {"extensions": [JOBS], "capabilities": {"extensions": {"com.example/other": {}}}}
    declared = {"extensions": {"com.example/jobs": {"v": 1}, "com.example/other": {}}}
    script = opened(**options)
    script.start(Call.list_tools())
    assert script.params["_meta"][CAPABILITIES] == declared
    script = Script(revision=OLD, **options)
    script.start(Call.open())
    assert script.params["capabilities"] == declared


def test_an_extensions_result_is_followed_and_then_checked_as_the_tools():
    script = opened(extensions=[Extension("com.example/other"), JOBS], http=True)
    script.outcome(Call.list_tools(), {"tools": [tool("a", outputSchema={"type": "object"})]})
    call = script.start(Call.call_tool("a", meta={"k": 1}))
    script.replies(QUEUED)
    script.wait(100)
    assert (script.last.method, script.last.name, script.params["_meta"]["k"]) == ("jobs/get", "j1", 1)
    script.replies({"result": text("done")})
    with pytest.raises(InvalidResult, match="output schema"):
        script.result(call)
    (progress,) = script.all(Progress)
    assert (progress.call, progress.done, progress.total, progress.message) == (call, 1, 2, "half")
    assert progress.deliver() is call.cleanup is None


@pytest.mark.parametrize("error", [Cancelled, TimeoutError])
def test_a_call_that_is_given_up_cleans_up(error):
    script = opened(extensions=[JOBS])
    call = script.start(Call.call_tool("a", max_timeout=90))
    script.replies(QUEUED)
    script.cancel(call) if error is Cancelled else script.wait(90)
    with pytest.raises(error):
        script.result(call)
    assert script.methods == ["tools/call", "jobs/drop"]
    script.wait(60)
    assert not script.awaits(script.last)


def test_a_raw_request_gives_a_result_that_no_extension_follows():
    assert opened().outcome(Call.request("tools/call"), QUEUED) == QUEUED


def test_steps_get_values_and_errors():
    def steps():
        with pytest.raises(RpcError):
            yield Call.request("x/y")
        assert (yield Call.ask({"q": ROOTS})) == {"q": {"roots": []}}
        return (yield Call.tool_result("a", text("hi"))).joined_text

    script = opened(answer=print)
    call = script.start(Call.steps(steps()))
    script.refuses(-32601)
    script.answer(script.asked, RootsAnswer([]))
    assert script.result(call) == "hi"
    with pytest.raises(LocalProtocolError, match="must be a Call"):
        script.outcome(Call.steps(step for step in ["tools/list"]))


def test_steps_that_fail_as_they_are_stopped_are_logged(caplog):
    def steps():
        try:
            yield Call.sleep(1)
        finally:
            raise KeyError("bug")

    script = opened()
    script.cancel(call := script.start(Call.steps(steps())))
    with pytest.raises(Cancelled):
        script.result(call)
    assert "bug" in caplog.text


def test_an_interrupt_in_a_step_is_raised_and_finishes_its_call():
    def steps():
        yield Call.report(1)
        raise KeyboardInterrupt

    script, call = opened(), Call.steps(steps())
    with pytest.raises(KeyboardInterrupt):
        script.start(call)
    script.close()
    assert script.is_done(call)


def test_an_observer_adds_to_meta_and_sees_each_outcome_once(caplog):
    seen = []

    def trace(call):
        call.meta["traceparent"] = call.method
        return seen.append

    script = opened(observers=[lambda call: None, lambda call: lambda finished: 1 / 0, trace])
    seen.clear()
    script.outcome(Call.list_tools(), {"nextCursor": "1"}, {})
    assert [each["params"]["_meta"]["traceparent"] for each in script.sent] == ["tools/list"] * 2
    script.cancel(script.start(Call.call_tool("a")))
    assert [(each.call.method, each.value, type(each.error)) for each in seen] == [
        ("tools/list", [], type(None)),
        ("tools/call", None, Cancelled),
    ]
    assert "ZeroDivisionError" in caplog.text
