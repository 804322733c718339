"""Each duty, and a conversation that shows whether it is done.

Where one waits a fixed time, a slow machine can only let a fault pass. It cannot make one up.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial
from time import sleep
from typing import Any

from sansio_mcp import ListChanged

from ._specimen import FLOOD_REPORTS, IN_FLIGHT, LONGEST_ID
from ._trial import Broken, Message, Trial

_QUIET_SECONDS = 0.3
_FLOOD_PINGS = 1024


def _line(**members: Any) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **members}, ensure_ascii=False).encode() + b"\n"


def _ping(id: int | str) -> bytes:
    return _line(id=id, method="ping")


def _call(id: int, name: str, *, text: str = "", progress: bool = False) -> bytes:
    meta = {"progressToken": id} if progress else {}
    return _line(id=id, method="tools/call", params={"name": name, "arguments": {"text": text}, "_meta": meta})


def _cancel(id: int) -> bytes:
    return _line(method="notifications/cancelled", params={"requestId": id})


def _replies(trial: Trial, ids: Iterable[int | str | None]) -> dict[Any, Message]:
    """Reads one reply to each of these, in any order, and no other."""
    owed, replies = dict.fromkeys(ids), {}
    while owed:
        message = trial.read(f"the reply to request {next(iter(owed))!r:.20}")
        if "method" not in message:
            if (id := message.get("id")) not in owed:
                raise Broken(f"a reply came that was not owed: {message!r:.120}")
            del owed[id]
            replies[id] = message
    return replies


def _expect_text(reply: Message, text: str) -> None:
    if reply.get("result", {}).get("content") != [{"type": "text", "text": text}]:
        raise Broken(f"a call that returned {text!r:.20} got {reply!r:.160}")


def _expect_method(trial: Trial, method: str, awaited: str) -> Message:
    if (message := trial.read(awaited)).get("method") != method:
        raise Broken(f"in place of {awaited} came {message!r:.120}")
    return message


def _shake_hands(trial: Trial) -> None:
    client = {"protocolVersion": "2025-06-18", "capabilities": {"roots": {}}, "clientInfo": {"name": "", "version": ""}}
    trial.write(_line(id="hello", method="initialize", params=client))
    _replies(trial, ["hello"])


def _passes_input(trial: Trial) -> None:
    data = _ping("é") + b"\xff not JSON\r\n\n" + _ping(2)
    middle = data.index("é".encode()) + 1
    trial.write(_ping(1) + data[:middle])
    _replies(trial, [1])
    trial.write(data[middle:])
    _replies(trial, ["é", None, 2])


def _answers_requests(trial: Trial) -> None:
    trial.write(_call(1, "refuse") + _call(2, "echo", text="after"))
    replies = _replies(trial, [1, 2])
    if replies[1].get("error", {}).get("code") != 1:
        raise Broken(f"a call that raised RpcError(1, ...) got {replies[1]!r:.160}")
    _expect_text(replies[2], "after")
    trial.write(_ping(3))
    _replies(trial, [3])


def _sends_reports(trial: Trial, tool: str = "hold") -> None:
    trial.write(_call(1, tool, progress=True))
    for step in 1, 2:
        message = trial.read("the progress of a running call")
        if message.get("params", {}).get("progress") != step:
            raise Broken(f"in place of progress {step} came {message!r:.120}")
        trial.specimen.release.set()
    _replies(trial, [1])


def _writes_everything(trial: Trial) -> None:
    trial.connection.longest_write = 4000
    texts = {1: "a" * 500_000, 2: "b" * 500_000, 3: "c"}  # More than a socket's buffer holds.
    trial.write(b"".join(_call(id, "echo", text=text) for id, text in texts.items()))
    for id, reply in _replies(trial, texts).items():
        _expect_text(reply, texts[id])
    if trial.sent_lines.is_set():
        raise Broken("the adapter sent lines where the transport takes one message, with no line ending")


def _holds_no_reply_back(trial: Trial) -> None:
    trial.write(_call(1, "echo") + _call(2, "hold"))
    _replies(trial, [1])


def _holds_no_reply_back_for_a_question(trial: Trial) -> None:
    _shake_hands(trial)
    trial.write(_call(1, "ask") + _call(2, "echo"))
    _replies(trial, [2])


def _stops_reading(trial: Trial) -> None:
    ids = [str(number).ljust(LONGEST_ID) for number in range(_FLOOD_PINGS)]
    for count, id in enumerate(ids, 1):
        trial.write(_ping(id))
        if not trial.is_taken(_QUIET_SECONDS):
            _replies(trial, ids[:count])
            return
    raise Broken("the adapter read 16 MiB of requests from a peer that took no reply")


def _bounds_reports(trial: Trial) -> None:
    trial.write(_call(1, "flood", progress=True))
    specimen, reported = trial.specimen, 0
    trial.wait_until(lambda: specimen.flooded or trial.has_output(), "the call was not started")
    sleep(_QUIET_SECONDS)
    while reported < (reported := specimen.flooded) < FLOOD_REPORTS and trial.time_left():
        sleep(_QUIET_SECONDS)
    reports = 0
    while "method" in trial.read("the reply to a call that reported much"):
        reports += 1
    if reported == reports == FLOOD_REPORTS:
        raise Broken("the adapter kept 16 MiB of progress for a peer that took none")


def _pauses_at_the_limit(trial: Trial) -> None:
    burst = range(IN_FLIGHT * 25)
    trial.write(b"".join(_call(id, "echo") for id in burst))
    for reply in _replies(trial, burst).values():
        _expect_text(reply, "")
    _shake_hands(trial)
    trial.write(b"".join(_call(id, "ask") for id in range(IN_FLIGHT)))
    questions = [trial.read("a call's question") for _ in range(IN_FLIGHT)]
    trial.write(b"".join(_line(id=question.get("id"), result={"roots": []}) for question in questions))
    for reply in _replies(trial, range(IN_FLIGHT)).values():
        _expect_text(reply, "")


def _finishes_at_the_end(trial: Trial, tool: str = "hold") -> None:
    trial.write(_call(1, tool) + _call(2, "echo").rstrip())
    trial.end_input()
    sleep(_QUIET_SECONDS / 3)  # So that the end is seen while a call runs.
    trial.specimen.release.set()
    _replies(trial, [1, 2])
    trial.wait_for_return("the end of input")


def _stops_after_a_failure(trial: Trial) -> None:
    specimen = trial.specimen
    trial.break_output()
    trial.write(_call(1, "chatter", progress=True))
    trial.wait_until(
        lambda: specimen.report_error or trial.connection.failed_writes > 1 or any(c.cancelled for c in specimen.held),
        "the call in flight was not cancelled",
    )
    if specimen.report_error is None and trial.connection.failed_writes <= 1:
        trial.wait_for_return("a write had failed")
    if specimen.report_error is not None:
        raise Broken(f"the tool's reporter raised {specimen.report_error!r}")
    if trial.connection.failed_writes > 1:
        raise Broken("the adapter wrote again")


def _stops_after_a_failure_between_calls(trial: Trial) -> None:
    trial.break_output()
    trial.write(_call(1, "count", progress=True) + _ping(2))
    trial.wait_for_return("a write had failed")
    if trial.connection.failed_writes > 1:
        raise Broken("the adapter wrote again")


def _hears_cancellations(trial: Trial) -> None:
    held = trial.specimen.held
    trial.write(b"".join(_call(id, "hold") for id in range(IN_FLIGHT)))
    trial.wait_until(lambda: held, "no call was started")
    victim = held[0]
    assert isinstance(victim.id, int)
    trial.write(_cancel(victim.id))
    trial.wait_until(lambda: victim.cancelled, "a running call of a full server was not cancelled")
    trial.specimen.release.set()
    _replies(trial, set(range(IN_FLIGHT)) - {victim.id})


def _hears_the_cancellation_of_a_question(trial: Trial) -> None:
    _shake_hands(trial)
    trial.write(_call(1, "ask"))
    _expect_method(trial, "roots/list", "a call's question")
    trial.write(_cancel(1))
    _expect_method(trial, "notifications/cancelled", "the withdrawal of a cancelled call's question")
    trial.write(_ping(2))
    _replies(trial, [2])


def _times_questions_out(trial: Trial) -> None:
    _shake_hands(trial)
    trial.write(_call(1, "ask"))
    _expect_method(trial, "roots/list", "a call's question")
    if "error" not in (reply := _replies(trial, [1])[1]):
        raise Broken(f"a call whose question was never answered got {reply!r:.160}")


def _sends_notices(trial: Trial) -> None:
    _shake_hands(trial)
    sleep(_QUIET_SECONDS / 3)  # So that the loop has gone to sleep, and must be woken.
    trial.specimen.changes.announce(ListChanged("tools"))
    _expect_method(trial, "notifications/tools/list_changed", "the notice of a change")


def _sends_a_tools_notices(trial: Trial) -> None:
    _shake_hands(trial)
    trial.write(_call(1, "announce"))
    while trial.read("the notice of a change").get("method") != "notifications/tools/list_changed":
        pass


def _takes_events_after_a_reply(trial: Trial) -> None:
    trial.write(_call(1, "echo", text="found"))
    _expect_text(_replies(trial, [1])[1], "found")


CHECKS: dict[int, tuple[str, Callable[[Trial], None]]] = {
    1: ("Give the engine every byte as it came, and send every `Reply` that it yields.", _passes_input),
    2: ("Answer every `Request` once, whatever became of the others.", _answers_requests),
    3: ("Send a call's reports while it runs, before its reply.", _sends_reports),
    4: ("Write every byte, in order: continue a partial write.", _writes_everything),
    5: ("Never keep a finished reply waiting for another call's work.", _holds_no_reply_back),
    6: ("Stop reading while the peer takes no replies, and lose none.", _stops_reading),
    7: ("While the peer is behind, drop reports or make their tool wait.", _bounds_reports),
    8: ("Stop taking events at `Limits.in_flight`, but never for requests that wait.", _pauses_at_the_limit),
    9: ("At the end of input, finish accepted work, write its replies, and return.", _finishes_at_the_end),
    10: ("After a failed write, close the `Protocol`, write no more, and return quietly.", _stops_after_a_failure),
    11: ("Go on reading while calls run, so that a cancellation reaches even a full server.", _hears_cancellations),
    12: ("Time out a question that the client does not answer.", _times_questions_out),
    13: ("Send the notices of changes that the application announces.", _sends_notices),
    14: ("Take events again after each reply.", _takes_events_after_a_reply),
}

# In place of those whose tools block, or that call the adapter from another thread.
ONE_THREAD_CHECKS: dict[int, Callable[[Trial], None]] = {
    3: partial(_sends_reports, tool="count"),
    5: _holds_no_reply_back_for_a_question,
    9: partial(_finishes_at_the_end, tool="count"),
    10: _stops_after_a_failure_between_calls,
    11: _hears_the_cancellation_of_a_question,
    13: _sends_a_tools_notices,
}
