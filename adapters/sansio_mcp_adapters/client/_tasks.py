"""Follows a task to its result. The blocking client runs these coroutines too: there, each `await` blocks."""

from typing import Any, Protocol

from sansio_mcp import ErrorCode, RpcError

TASKS = "io.modelcontextprotocol/tasks"

_USUAL_PAUSE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 0.02, 60.0
_LONGEST_OUTAGE = 60.0  # Seconds of failing polls: time for a server, or its store, to restart.


class Link(Protocol):
    """What a follower needs of a client, for one call."""

    @property
    def timeout(self) -> float | None:
        """Seconds to wait for the whole task, if the call set a limit."""

    @property
    def is_http(self) -> bool:
        """Whether a request can succeed after a `ConnectionError`."""

    def now(self) -> float: ...
    def abandon(self, method: str, params: dict[str, Any]) -> None: ...
    async def request(self, method: str, params: dict[str, Any]) -> dict[str, Any]: ...
    async def sleep(self, seconds: float) -> None: ...
    async def answer(self, question: dict[str, Any]) -> dict[str, Any]: ...
    async def progress(self, done: float, total: float | None, message: str | None) -> None: ...


def id_of(task: dict[str, Any]) -> str:
    task_id: str = _member(task, "taskId", str)
    return task_id


async def follow_or_cancel(created: dict[str, Any], link: Link) -> dict[str, Any]:
    """The result of a task whose id the caller never sees, so that nobody else could stop it."""
    task_id = id_of(created)
    try:
        return await follow(task_id, link)
    except BaseException:
        link.abandon("tasks/cancel", {"taskId": task_id})
        raise


async def follow(task_id: str, link: Link) -> dict[str, Any]:
    """Polls a task and answers its questions. Returns its result, or raises its error."""
    follower = _Follower(task_id, link)
    while True:
        task = await follower.request("tasks/get")
        match _member(task, "status", str):
            case "completed":
                return dict(_member(task, "result", dict))
            case "failed":
                error = _member(task, "error", dict)
                raise RpcError(_member(error, "code", int), _member(error, "message", str), error.get("data"))
            case "cancelled":
                raise RpcError(ErrorCode.INVALID_REQUEST, "The task was cancelled", {"taskId": task_id})
            case "input_required":
                await follower.answer(_member(task, "inputRequests", dict))
        await follower.report(task.get("statusMessage"))
        wanted = task.get("pollIntervalMs")
        await follower.pause(wanted / 1000 if isinstance(wanted, int | float) else _USUAL_PAUSE)


class _Follower:
    def __init__(self, task_id: str, link: Link) -> None:
        self._id, self._link = task_id, link
        self._deadline = float("inf") if link.timeout is None else link.now() + link.timeout
        self._answered: set[str] = set()
        self._message: str | None = None
        self._reports = 0

    async def request(self, method: str, **params: Any) -> dict[str, Any]:
        """Repeats it through an outage. That is safe: a server ignores an answer that it already has."""
        gives_up = self._link.now() + _LONGEST_OUTAGE
        while True:
            try:
                return await self._link.request(method, {"taskId": self._id, **params})
            except (ConnectionError, RpcError) as error:
                if not self._may_pass(error) or self._link.now() >= gives_up:
                    raise
            await self.pause(_USUAL_PAUSE)

    def _may_pass(self, error: ConnectionError | RpcError) -> bool:
        if isinstance(error, RpcError):
            return error.code == ErrorCode.INTERNAL_ERROR
        return self._link.is_http and getattr(error, "status", 500) >= 500

    async def answer(self, questions: dict[str, Any]) -> None:
        """A question stays listed until the server has taken in its answer, but the user sees it once."""
        began = self._link.now()
        answers = {key: await self._link.answer(each) for key, each in questions.items() if key not in self._answered}
        self._deadline += self._link.now() - began  # The user's time is not the server's.
        if answers:
            self._answered.update(answers)
            await self.request("tasks/update", inputResponses=answers)

    async def report(self, message: object) -> None:
        """A task has a message and no figures, so `done` counts the messages."""
        if isinstance(message, str) and message != self._message:
            self._message = message
            self._reports += 1
            await self._link.progress(self._reports, None, message)

    async def pause(self, seconds: float) -> None:
        left = self._deadline - self._link.now()
        if left <= 0:
            raise TimeoutError(f"The task {self._id!r:.100} did not end within {self._link.timeout} seconds.")
        await self._link.sleep(min(max(seconds, _SHORTEST_PAUSE), _LONGEST_PAUSE, left))


def _member(shape: dict[str, Any], name: str, kind: type) -> Any:
    if type(shape.get(name)) is not kind:
        raise RpcError(ErrorCode.INTERNAL_ERROR, f"The server sent a task without a valid {name!r}")
    return shape[name]
