"""Follows a task to its result. These generators do no I/O, so every client shares them."""

from collections.abc import Generator, Mapping
from contextlib import suppress
from typing import Any, TypeVar, Unpack

from sansio_mcp import ErrorCode, RpcError, ToolResult
from sansio_mcp.client import Call, Extension, InvalidResult, Options

from ._http_rules import may_pass

_T = TypeVar("_T")
_Steps = Generator[Call[Any], Any, _T]
_Json = Mapping[str, Any]

_USUAL_PAUSE_MS, _SHORTEST_PAUSE_MS, _LONGEST_PAUSE_MS = 1000, 20, 60_000
_TRIES = 60  # A second apart: time for a server, or its store, to restart.


def _follow_new(created: _Json, call: Call[Any]) -> _Steps[_Json]:
    """The caller never sees this task's id, so nobody else could stop it if the call is given up."""
    if call.method != "tools/call":  # Tasks, "Capability Negotiation".
        raise InvalidResult(f"The server answered {call.method} with a task, which only a tool call can be", created)
    task_id = _member(created, "taskId", str)
    call.cleanup = Call.request("tasks/cancel", {"taskId": task_id})
    try:
        task = yield from _Follower(task_id, call.options.get("timeout")).until_final()
    except Exception:  # The client makes the cleanup only when it ends the call itself.
        with suppress(Exception):
            yield Call.request("tasks/cancel", {"taskId": task_id})
        raise
    call.cleanup = None
    return _result_of(task)


TASKS = Extension(
    "io.modelcontextprotocol/tasks",
    results={"task": _follow_new},
    name_members=dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
)


def start(name: str, arguments: _Json | None, rounds: int, **options: Unpack[Options]) -> Call[str | ToolResult]:
    def steps() -> _Steps[Any]:
        params = call = {"name": name, "arguments": arguments or {}}
        for _ in range(rounds + 1):
            result = yield Call.request("tools/call", params, resolve=False)
            if result.get("resultType") == "task":
                return _member(result, "taskId", str)
            if result.get("resultType") != "input_required":
                return (yield Call.tool_result(name, result))
            state = {"requestState": result["requestState"]} if "requestState" in result else {}
            params = {**call, **state, "inputResponses": (yield Call.ask(result.get("inputRequests") or {}))}
        raise InvalidResult(f"The server asked for input more than the limit of {rounds} times")

    return Call.steps(steps(), **options)


def resume(task_id: str, **options: Unpack[Options]) -> Call[ToolResult]:
    def steps() -> _Steps[Any]:
        task = yield from _Follower(task_id, options.get("timeout")).until_final()
        return (yield Call.tool_result("", _result_of(task)))

    if not isinstance(task_id, str):
        raise TypeError(
            f"A task's id is a string, not {task_id!r:.100}. If start_task() gave a result, no task was made."
        )
    return Call.steps(steps(), **options)


def cancel(task_id: str, **options: Unpack[Options]) -> Call[None]:
    def steps() -> _Steps[None]:
        yield Call.request("tasks/cancel", {"taskId": task_id})

    return Call.steps(steps(), **options)


class _Follower:
    """`patience` is a timeout given to this very call. The client's usual one is too short for long work."""

    def __init__(self, task_id: str, patience: float | None) -> None:
        self._id, self._patience = task_id, patience
        self._quiet_seconds = 0.0
        self._answered: set[str] = set()
        self._message: str | None = None
        self._reports = 0

    def until_final(self) -> _Steps[_Json]:
        while True:
            task = yield from self._request("tasks/get")
            if _member(task, "status", str) in ("completed", "failed", "cancelled"):
                return task
            yield from self._report(task.get("statusMessage"))
            if task["status"] == "input_required":
                yield from self._answer(_member(task, "inputRequests", dict))
            wanted = task.get("pollIntervalMs")
            yield from self._pause(wanted if isinstance(wanted, int | float) else _USUAL_PAUSE_MS)

    def _request(self, method: str, **params: Any) -> _Steps[_Json]:
        """Repeats it through an outage. That is safe: a server ignores an answer that it already has."""
        tries = 0
        while True:
            try:
                return dict((yield Call.request(method, {"taskId": self._id, **params})))
            except (ConnectionError, RpcError) as error:
                tries += 1
                if tries == _TRIES or not _may_pass(error):
                    raise
            yield from self._pause(_USUAL_PAUSE_MS)

    def _answer(self, questions: _Json) -> _Steps[None]:
        """A question may stay listed for a while after its answer, but the user sees it once."""
        if new := {key: each for key, each in questions.items() if key not in self._answered}:
            self._answered.update(new)
            self._quiet_seconds = 0
            yield from self._request("tasks/update", inputResponses=(yield Call.ask(new)))

    def _report(self, message: object) -> _Steps[None]:
        """A task has a message and no figures, so `done` counts the messages."""
        if isinstance(message, str) and message != self._message:
            self._message, self._quiet_seconds = message, 0
            self._reports += 1
            yield Call.report(self._reports, None, message)

    def _pause(self, wanted_ms: float) -> _Steps[None]:
        seconds = min(max(wanted_ms, _SHORTEST_PAUSE_MS), _LONGEST_PAUSE_MS) / 1000
        if self._patience is not None:
            if self._quiet_seconds >= self._patience:
                raise TimeoutError(f"The task showed no progress for {self._patience} seconds.")
            seconds = min(seconds, self._patience)
        self._quiet_seconds += seconds
        yield Call.sleep(seconds)


def _may_pass(error: ConnectionError | RpcError) -> bool:
    if isinstance(error, RpcError):
        return error.code == ErrorCode.INTERNAL_ERROR and not isinstance(error, InvalidResult)
    return may_pass(error)


def _result_of(task: _Json) -> _Json:
    if task["status"] == "cancelled":
        raise RpcError(ErrorCode.INVALID_REQUEST, "The task was cancelled")
    if task["status"] == "failed":
        error = _member(task, "error", dict)
        raise RpcError(_member(error, "code", int), _member(error, "message", str), error.get("data"))
    return dict(_member(task, "result", dict))


def _member(shape: _Json, name: str, kind: type) -> Any:
    if type(shape.get(name)) is not kind:
        raise InvalidResult(f"The server sent a task without a valid {name!r}", shape)
    return shape[name]
