"""Full servers, slow readers and loud tools, under asyncio and trio."""

from stream_rig import FOR_EVER, each_kind, each_runtime, in_thread, progress, served, text, until

from conversation import call, cancel, initialize, line, ping

pytestmark = each_runtime


@each_kind
def test_a_burst_far_past_the_limit_is_answered_and_not_refused(adapter, lab, kind):
    with served(adapter, lab.server(in_flight=3), patience=FOR_EVER) as wire:
        in_thread(wire.send, *(call(id, f"{kind}echo", {"text": str(id)}) for id in range(500)))
        assert {id: text(reply) for id, reply in wire.replies(500).items()} == {id: str(id) for id in range(500)}


@each_kind
def test_a_full_server_refuses_new_calls_to_reach_a_cancellation(adapter, lab, kind):
    with served(adapter, lab.server(in_flight=2), patience=0.01) as wire:
        wire.send(call(1, f"{kind}wait"), call(2, f"{kind}wait"))
        until(lambda: len(lab.journal) == 2)
        wire.send(call(3, "echo"), call(4, "echo"), cancel(1))
        assert all("Too many requests" in each["error"]["message"] for each in wire.replies(2).values())
        until(lambda: "1 cancelled" in lab.journal)
        assert text(wire.ask(call(5, "echo", {"text": "room again"}))) == "room again"
        lab.gate.set()
        assert wire.read()["id"] == 2


def test_a_full_server_still_hears_the_answer_to_a_question(adapter, lab):
    with served(adapter, lab.server(in_flight=2), patience=0.01) as wire:
        wire.ask(initialize())
        question = wire.ask(call(1, "ask"))
        wire.send(call(2, "wait"), call(3, "wait"), call(4, "echo"), line(id=question["id"], result={"roots": []}))
        replies = wire.replies(2)
        assert (text(replies[1]), replies[4]["error"]["code"]) == ("answered", -32600)
        lab.gate.set()


def test_a_full_server_still_sees_the_end_of_input(adapter, lab):
    with served(adapter, lab.server(in_flight=1), patience=0.01, grace=0) as wire:
        wire.ask(call(1, "async_wait", _meta=progress(1)))
        wire.end()
        assert wire.rest() == []
    assert lab.journal == ["1 began", "1 cancelled"]


@each_kind
def test_a_tool_that_reports_in_a_tight_loop_to_a_stalled_reader_keeps_only_its_latest(adapter, lab, kind):
    with served(adapter, lab.server()) as wire:
        wire.ask(initialize())
        wire.ask(line(id=0, method="logging/setLevel", params={"level": "debug"}))
        wire.send(call(1, f"{kind}flood", {"count": 10_000}, _meta=progress(1)))  # Over 20 MB.
        until(lambda: "flooded" in lab.journal)
        reports = []
        while "method" in (message := wire.read()):
            reports.append(message["params"])
    steps = [each["progress"] for each in reports if "progress" in each]
    assert steps == sorted(set(steps))
    assert steps[-1] == 9999
    assert len(reports) < 3000  # What is being written, what waits, and the socket's own buffer.


def test_reports_that_still_wait_when_their_call_is_cancelled_are_not_written(adapter, lab):
    with served(adapter, lab.server()) as wire:
        wire.send(call(1, "echo", {"text": "x", "times": 2_000_000}))
        assert wire.reader.peek(1)
        wire.send(call(2, "async_wait", _meta=progress(2)))
        until(lambda: "2 began" in lab.journal)
        wire.send(cancel(2))
        until(lambda: "2 cancelled" in lab.journal)
        assert wire.read()["id"] == 1
        wire.assert_quiet()


def test_a_reader_that_stalls_after_the_end_of_input_is_given_up_on(adapter, lab):
    with served(adapter, lab.server(), grace=0.05, patience=0.05) as wire:
        wire.send(call(1, "echo", {"text": "x", "times": 2_000_000}))
        assert wire.reader.peek(1)
        wire.end()
        wire.served.result(60)
        assert b"\n" not in wire.reader.read()


def test_a_reader_that_is_only_late_gets_everything_after_the_end_of_input(adapter, lab):
    with served(adapter, lab.server(), grace=0, patience=FOR_EVER) as wire:
        wire.send(call(1, "echo", {"text": "x", "times": 2_000_000}))
        assert wire.reader.peek(1)
        wire.send(call(2, "async_wait"), ping(3))
        until(lambda: "2 began" in lab.journal)
        wire.end()
        until(lambda: "2 cancelled" in lab.journal)  # So the grace time is over.
        assert [each["id"] for each in wire.rest()] == [1, 3]
