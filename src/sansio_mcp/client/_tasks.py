"""The tasks extension: a tool call is answered with a task, which the client polls for the result."""

from collections.abc import Generator
from contextlib import suppress
from typing import Any

from .._base.errors import ErrorCode, RpcError
from .._base.json import JsonObject
from .._values.results import ToolResult
from ._calls import Call, PlannedCall
from ._errors import InvalidResult, is_temporary, retry_after
from ._requests import answer_rounds, ask, sleep
from ._results import read_tool_result, request
from ._settings import Extension
from ._state import Flow, Run

_USUAL_PAUSE_MS, _SHORTEST_PAUSE_MS = 1000, 20
_TRIES = 60  # A second apart: time for a server, or its store, to restart.


def _steps(created: JsonObject, call: Call[Any]) -> Generator[Call[Any], JsonObject, JsonObject]:
    return (yield PlannedCall("", {}, {}, "follow_new_task", created, call))


TASKS = Extension(
    "io.modelcontextprotocol/tasks",
    results={"task": _steps},
    name_members=dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
)
"""With this extension, a server may answer a tool call with a task, which the call then follows to its result."""


def start(run: Run, params: JsonObject) -> Flow[str | ToolResult]:
    result = yield from request(run, "tools/call", params, resolves=False)
    result = yield from answer_rounds(run, "tools/call", params, result)
    if result.get("resultType") == "task":
        return str(_member(result, "taskId", str))
    return read_tool_result(run, params["name"], result)


def follow(run: Run, task_id: str) -> Flow[ToolResult]:
    return read_tool_result(run, "", _result_of((yield from _Poller(run, task_id).until_final())))


def cancel(run: Run, task_id: str) -> Flow[None]:
    yield from request(run, "tasks/cancel", {"taskId": task_id})


def follow_new(run: Run, created: JsonObject, call: Call[Any]) -> Flow[JsonObject]:
    """The caller never sees this task's id, so nobody else could stop it if the call is given up."""
    if call.method != "tools/call":  # Tasks, "Capability Negotiation".
        raise InvalidResult(f"The server answered {call.method} with a task, which only a tool call can be", created)
    task_id = _member(created, "taskId", str)
    call.cleanup = Call.cancel_task(task_id)
    try:
        task = yield from _Poller(run, task_id).until_final()
    except Exception:  # `cleanup` is only for a call that is cancelled or times out.
        with suppress(Exception):
            yield from cancel(run, task_id)
        raise
    call.cleanup = None
    return _result_of(task)


class _Poller:
    def __init__(self, run: Run, task_id: str) -> None:
        self._run, self._id = run, task_id
        self._active_at = run.state.now  # When the task last showed progress, or was answered.
        self._answered: set[str] = set()
        self._message: str | None = None
        self._reports = self._rounds = 0

    def until_final(self) -> Flow[JsonObject]:
        self._run.is_polling = True
        try:
            while True:
                task = yield from self._request("tasks/get")
                if _member(task, "status", str) in ("completed", "failed", "cancelled"):
                    return task
                self._report(task.get("statusMessage"))
                if task["status"] == "input_required":
                    yield from self._answer(_member(task, "inputRequests", dict))
                wanted = task.get("pollIntervalMs")
                yield from self._pause(wanted if isinstance(wanted, int | float) else _USUAL_PAUSE_MS)
        finally:
            self._run.is_polling = False
            self._run.extend()

    def _request(self, method: str, **params: Any) -> Flow[JsonObject]:
        """Repeats it through an outage. That is safe: a server ignores an answer that it already has."""
        tries = 0
        while True:
            try:
                return (yield from request(self._run, method, {"taskId": self._id, **params}))
            except (ConnectionError, RpcError, TimeoutError) as error:
                if (tries := tries + 1) == _TRIES or not is_temporary(error):
                    raise
                wait = retry_after(error)
            yield from self._pause(_USUAL_PAUSE_MS, at_least=wait)

    def _answer(self, questions: JsonObject) -> Flow[None]:
        """A question may stay listed for a while after its answer, but the user sees it once."""
        if new := {key: each for key, each in questions.items() if key not in self._answered}:
            self._answered.update(new)
            self._rounds += 1
            answers = yield from ask(self._run, new, self._rounds)
            self._active_at = self._run.state.now
            yield from self._request("tasks/update", inputResponses=answers)

    def _report(self, message: object) -> None:
        """A task has a message and no figures, so `done` counts the messages."""
        if isinstance(message, str) and message != self._message:
            self._message, self._active_at = message, self._run.state.now
            self._reports += 1
            self._run.report_progress(self._reports, None, message)

    def _pause(self, wanted_ms: float, at_least: float = 0) -> Flow[None]:
        state = self._run.state
        seconds = min(max(wanted_ms, _SHORTEST_PAUSE_MS), state.settings.limits.poll_ms) / 1000
        # Only a timeout given to this very call counts. The client's usual one is too short for long work.
        if (timeout := self._run.options.get("timeout")) is not None:
            if state.now + at_least >= self._active_at + timeout:
                raise TimeoutError(f"The task showed no progress for {timeout} seconds.")
            seconds = min(seconds, timeout)
        return sleep(self._run, max(seconds, at_least))


def _result_of(task: JsonObject) -> JsonObject:
    if task["status"] == "cancelled":
        raise RpcError(ErrorCode.INVALID_REQUEST, "The task was cancelled")
    if task["status"] == "failed":
        error = _member(task, "error", dict)
        raise RpcError(_member(error, "code", int), _member(error, "message", str), error.get("data"))
    return dict(_member(task, "result", dict))


def _member(shape: JsonObject, name: str, kind: type) -> Any:
    if type(shape.get(name)) is not kind:
        raise InvalidResult(f"The server sent a task without a valid {name!r}", shape)
    return shape[name]
