"""The pump by itself. The test is its loop and its clock, so nothing here waits."""

from math import inf

import pytest
from stream_rig import progress, text

from conversation import call, cancel, initialize, line, parse, ping, request
from sansio_mcp import CallTool, ListChanged, Request, RequestCancelled, ToolResult
from sansio_mcp_adapters.pump import Pump

DONE = ToolResult.text("done")


def feed(pump, *lines, now=0):
    assert pump.wants_input
    pump.receive(b"".join(lines))
    return list(pump.events(now))


def drain(pump):
    data = b""
    while piece := pump.output():
        pump.written(len(piece))
        data += piece
    return parse(data)


def ids(events):
    return [each.id for each in events]


def heavy(id):
    """It weighs between 0.9 and 1 MB."""
    return call(id, "echo", {"text": "x" * 450_000})


def test_a_call_from_bytes_in_to_bytes_out(lab):
    wakes = []
    pump = Pump(lab.server(), wake=lambda: wakes.append(None), context="alice")
    (work,) = feed(pump, call(1, "where"))
    assert (pump.output(), pump.seconds_to_wait(0), wakes) == (b"", None, [])
    pump.run(work)
    assert wakes
    whole = pump.output()
    pump.written(5)
    assert pump.output() == whole[5:]
    pump.written(len(whole) - 5)
    assert (pump.output(), pump.is_done) == (b"", False)
    assert "alice" in text(*parse(whole))


def test_whole_messages_come_out_one_at_a_time_and_an_empty_one_is_no_end(lab):
    pump = Pump(lab.server(), whole_messages=True)
    assert feed(pump, b"") + feed(pump, ping(1)) == []
    assert b"-32700" in pump.output() and b"\n" not in pump.output()
    pump.written(len(pump.output()))
    assert parse(pump.output())[0]["id"] == 1


def test_only_running_work_is_told_to_stop(lab):
    pump = Pump(lab.server())
    (asking,) = feed(pump, initialize(), call(1, "ask"))
    pump.run(asking)
    (running,) = feed(pump, call(2, "echo"))
    (stop,) = feed(pump, cancel(1), cancel(2))
    assert isinstance(stop, RequestCancelled) and stop.request is running


def test_work_is_finished_once_and_without_a_reply_it_is_left_unanswered(lab):
    pump = Pump(lab.server())
    (work,) = feed(pump, call(1, "echo"))
    pump.finish(work)
    assert (work.cancelled, list(pump.events(0)), drain(pump)) == (True, [], [])
    with pytest.raises(ValueError, match="is not running"):
        pump.finish(work)


def test_a_turn_is_due_at_once_when_a_reply_has_made_an_event(lab):
    pump = Pump(lab.server(lists=lambda request, reporter, context: lab))
    (finding,) = feed(pump, call(1, "echo"))
    pump.end_input()
    assert list(pump.events(0)) == []
    pump.run(finding)
    assert (pump.seconds_to_wait(0), pump.is_done) == (0, False)
    (work,) = pump.events(0)
    assert [isinstance(each, CallTool) for each in (finding, work)] == [False, True]


def test_reading_stops_while_the_peer_is_behind(lab):
    pump = Pump(lab.server())
    (work,) = feed(pump, call(1, "echo", {"text": "x", "times": 300_000}))
    pump.run(work)
    assert feed(pump, call(2, "echo")) == []
    assert (pump.wants_input, pump.seconds_to_wait(0)) == (False, None)
    assert len(pump.output()) == 64 * 1024
    assert pump.seconds_to_wait(0) == 0
    assert (ids(pump.events(0)), pump.wants_input) == ([2], True)


def test_a_full_server_pauses_for_as_long_as_calls_keep_ending_and_then_refuses(lab):
    pump = Pump(lab.server(in_flight=2), patience=5)
    first, _ = feed(pump, *(call(id, "echo") for id in range(4)))
    assert (pump.wants_input, pump.seconds_to_wait(1)) == (False, 4)
    pump.run(first)
    assert (ids(pump.events(4)), pump.seconds_to_wait(4)) == ([2], 5)
    assert (list(pump.events(8.9)), ids_of(drain(pump))) == ([], [0])
    assert (list(pump.events(9)), pump.wants_input) == ([], True)
    assert "Too many requests" in drain(pump)[0]["error"]["message"]


def ids_of(messages):
    return [each["id"] for each in messages]


def test_cancelled_work_that_runs_on_lets_in_only_one_more_call_for_each_wait(lab):
    """The engine no longer counts such work, so it would admit any number."""
    pump = Pump(lab.server(in_flight=1), patience=5)
    assert ids(feed(pump, *(call(id, "echo") + cancel(id) for id in range(5)))) == [0]
    for id in range(1, 5):
        assert list(pump.events(5 * id - 0.1)) == []
        stop, start = pump.events(5 * id)
        assert (stop.request.id, start.id) == (id - 1, id)


def test_heavy_calls_wait_for_memory_and_none_is_refused(lab):
    pump = Pump(lab.server(held_bytes=3_000_000))
    running = feed(pump, *map(heavy, range(10)))
    while running:
        assert len(running) <= 2
        pump.finish(work := running.pop(0), work.reply(DONE))
        running += pump.events(0)
    assert list(map(text, drain(pump))) == ["done"] * 10


def test_cancelled_work_that_runs_on_still_holds_its_memory(lab):
    pump = Pump(lab.server(held_bytes=3_000_000), patience=1)
    events = feed(pump, *(heavy(id) + cancel(id) for id in range(10)))
    events += [event for now in range(20) for event in pump.events(now)]
    running = [each for each in events if isinstance(each, Request)]
    assert (ids(running), ids_of(refusals := drain(pump))) == ([0, 1, 2], list(range(3, 10)))
    assert "3000000 bytes" in refusals[0]["error"]["message"]
    pump.finish(running[0])
    assert ids(feed(pump, heavy(10), now=20)) == [10]


def test_a_question_times_out_from_when_it_was_asked(lab):
    pump = Pump(lab.server(), question_timeout=60, deadline=1)
    (work,) = feed(pump, initialize(), call(1, "ask"))
    pump.run(work)
    assert (pump.seconds_to_wait(100), list(pump.events(100)), pump.seconds_to_wait(100)) == (0, [], 60)
    assert drain(pump)[-1]["method"] == "roots/list"
    assert (list(pump.events(159)), drain(pump)) == ([], [])
    assert list(pump.events(160)) == []
    assert "did not answer a question in time" in drain(pump)[-1]["error"]["message"]


def test_each_round_has_a_deadline_of_its_own(lab):
    pump = Pump(lab.server(), deadline=10)
    (work,) = feed(pump, initialize(), call(1, "ask"))
    pump.run(work)
    assert feed(pump, line(id=drain(pump)[-1]["id"], result={"roots": []}), now=50) == [work]
    assert (list(pump.events(59)), len(list(pump.events(60)))) == ([], 1)


def test_at_the_deadline_the_client_is_told_though_the_server_is_full(lab):
    pump = Pump(lab.server(in_flight=1), deadline=10, patience=inf)
    (work,) = feed(pump, call(1, "echo"), call(2, "echo"))
    assert pump.seconds_to_wait(3) == 7
    (stop,) = pump.events(10)
    assert stop.request is work and work.cancelled
    (told,) = drain(pump)
    assert (told["id"], told["result"]["isError"], "deadline" in text(told)) == (1, True, True)
    pump.finish(work, work.reply(DONE))
    assert (ids(pump.events(11)), drain(pump)) == ([2], [])


def test_a_function_gives_each_request_its_deadline(lab, caplog):
    pump = Pump(lab.server(), deadline=lambda request: {1: None, 2: 5, 3: "soon"}[request.id])
    read = request(2, "resources/read", uri="lab://a")
    assert ids(feed(pump, call(1, "echo"), read, call(3, "echo"), call(4, "echo"))) == [1, 2]
    assert [(each["id"], each["error"]["code"]) for each in drain(pump)] == [(3, -32603), (4, -32603)]
    assert "deadline= takes seconds" in caplog.text
    assert [each.request.id for each in pump.events(1e9)] == [2]
    assert "deadline" in drain(pump)[0]["error"]["message"]


def test_work_has_the_grace_time_after_the_end_of_input(lab):
    pump = Pump(lab.server(), grace=5)
    quick, slow = feed(pump, call(1, "echo"), call(2, "echo"))
    assert (feed(pump, b"", now=10), pump.wants_input, pump.seconds_to_wait(10)) == ([], False, 5)
    pump.run(quick)
    assert list(pump.events(14)) == []
    assert [each.request for each in pump.events(15)] == [slow]
    assert not pump.is_done
    assert (ids_of(drain(pump)), pump.is_done) == ([1], True)


def test_after_the_end_a_peer_is_waited_for_only_while_it_takes_something(lab):
    pump = Pump(lab.server(), grace=5, patience=2)
    assert feed(pump, ping(1)) + feed(pump, b"") == []
    pump.output()
    pump.written(1)
    assert (list(pump.events(4)), list(pump.events(8)), pump.is_done) == ([], [], False)
    assert (list(pump.events(9)), pump.is_done, pump.output()) == ([], True, b"")


def test_closing_stops_the_work_the_output_and_the_notices(lab):
    pump = Pump(lab.server(), changes=lab.changes)
    (work,) = feed(pump, initialize(), call(1, "echo", _meta=progress(1)))
    pump.report(work.progress(1))
    lab.changes.announce(ListChanged("tools"))
    assert pump.output().count(b"\n") == 3
    pump.close()
    assert (pump.output(), pump.wants_input, pump.is_done, lab.changes._listeners) == (b"", False, False, {})
    assert [each.request for each in pump.events(0)] == [work]
    assert pump.is_done


def test_a_foreign_loops_way_to_stop_its_task_passes_through_unlogged(lab, caplog):
    class Stop(BaseException):
        pass

    def be_stopped(request, reporter, context):
        feed(pump, cancel(1))
        raise Stop

    lab.do_echo = be_stopped
    pump = Pump(lab.server(in_flight=2))
    with pytest.raises(Stop):
        pump.run(*feed(pump, call(1, "echo")))
    assert (ids(feed(pump, call(2, "echo"), call(3, "echo"))), drain(pump), caplog.messages) == ([2, 3], [], [])


@pytest.mark.parametrize("deadline", [-1, "5", float("nan")])
def test_a_mistaken_deadline_is_refused_at_the_start(lab, deadline):
    with pytest.raises(ValueError, match="deadline= takes seconds"):
        Pump(lab.server(), deadline=deadline)
