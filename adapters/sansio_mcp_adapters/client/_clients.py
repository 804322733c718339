"""The two faces of a session: one blocks, and one is awaited."""

from collections.abc import Generator, Mapping
from typing import Any, Self, TypeVar, Unpack

from sansio_mcp import LocalProtocolError, ToolResult
from sansio_mcp.client import AsyncMethods, Call, Methods, ServerDescription
from sansio_mcp.client import Options as CallOptions

from . import _tasks
from ._session import Session
from ._targets import Options, Target, make_session
from ._waiting import Threads

_T = TypeVar("_T")


def connect(target: Target, **options: Unpack[Options]) -> "Client":
    """Connects to a server, and returns a blocking client. Use it in a `with` block, or call its `close`.

    `target` is a command as a list, a URL, a `Server`, or a pair `(receive, send)` of functions or binary files.
    A server's error is raised as `RpcError`, a lost server as `ConnectionError`, and a late one as `TimeoutError`.
    """
    return Client(target, **options)


def connect_async(target: Target, **options: Unpack[Options]) -> "AsyncClient":
    """Like `connect`, for asyncio and trio. Use it in an `async with` block, or await it and later its `aclose`."""
    return AsyncClient(target, **options)


class _Connected:
    _session: Session

    @property
    def revision(self) -> str | None:
        """The revision of the protocol that is in use, such as "2026-07-28"."""
        return self._session.protocol.revision

    @property
    def server(self) -> ServerDescription | None:
        """What the server said of itself. It is not asked if you gave `revision="2026-07-28"`."""
        return self._session.protocol.server


class Client(_Connected, Methods):
    """What `connect` returns. It needs no event loop, and any number of threads may use it at once."""

    def __init__(self, target: Target, **options: Unpack[Options]) -> None:
        self._threads = Threads()
        self._session = make_session(target, options, self._threads)
        self._threads.run(self._session.open())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        """Fails the calls that are waiting, and stops the child or ends the session. Any thread may call it."""
        self._threads.run(self._session.close())

    def reconnect(self) -> None:
        """Starts the child again, or opens a new session. Calls that are waiting fail, and subscriptions go on."""
        self.perform(Call.reconnect())

    def perform(self, call: Call[_T]) -> _T:
        """Makes any `Call`, and returns its value."""
        return self._threads.run(self._session.perform(call))

    def start_task(
        self, name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]
    ) -> str | ToolResult:
        """Calls a tool, and returns its task's id without waiting. If the server made no task, returns the result."""
        return self.perform(_tasks.start(name, arguments, self._session.protocol.limits.rounds, **options))

    def follow_task(self, task_id: str, **options: Unpack[CallOptions]) -> ToolResult:
        """Waits for a task's result. Giving up leaves the task running."""
        return self.perform(_tasks.resume(task_id, **options))

    def cancel_task(self, task_id: str, **options: Unpack[CallOptions]) -> None:
        """Asks the server to stop a task."""
        self.perform(_tasks.cancel(task_id, **options))


class AsyncClient(_Connected, AsyncMethods):
    """What `connect_async` returns. Any number of tasks may use it at once, and cancelling a call tells the server."""

    def __init__(self, target: Target, **options: Unpack[Options]) -> None:
        self._target, self._options = target, options
        self._opened: Session | None = None

    @property
    def _session(self) -> Session:  # type: ignore[override]
        if self._opened is None:
            raise LocalProtocolError("The client is not connected yet. Write `async with connect_async(...)`.")
        return self._opened

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        from ._loops import current_loop

        if self._opened is None:
            self._opened = make_session(self._target, self._options, current_loop())
            await self._opened.open()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Fails the calls that are waiting, and stops the child or ends the session. Any task may call it."""
        if self._opened is not None:
            await self._opened.close()

    async def reconnect(self) -> None:
        """Starts the child again, or opens a new session. Calls that are waiting fail, and subscriptions go on."""
        await self.perform(Call.reconnect())

    async def perform(self, call: Call[_T]) -> _T:
        """Makes any `Call`, and returns its value."""
        return await self._session.perform(call)

    async def start_task(
        self, name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]
    ) -> str | ToolResult:
        """Calls a tool, and returns its task's id without waiting. If the server made no task, returns the result."""
        return await self.perform(_tasks.start(name, arguments, self._session.protocol.limits.rounds, **options))

    async def follow_task(self, task_id: str, **options: Unpack[CallOptions]) -> ToolResult:
        """Waits for a task's result. Giving up leaves the task running."""
        return await self.perform(_tasks.resume(task_id, **options))

    async def cancel_task(self, task_id: str, **options: Unpack[CallOptions]) -> None:
        """Asks the server to stop a task."""
        await self.perform(_tasks.cancel(task_id, **options))
