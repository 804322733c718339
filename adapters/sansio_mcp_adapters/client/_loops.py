"""How the async client waits, under asyncio or trio."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import copy_context
from inspect import isawaitable
from typing import IO, Any, TypeVar

from .._io.files import pipe_reader
from .._io.runtime import Runtime, Signal, ThreadCall, current_runtime
from .._io.workers import Workers
from ._waiting import Job, Receive, Waiting, contained

_T = TypeVar("_T")

_WORKERS = Workers(sys.maxsize)  # A client needs three at most, and must never wait for another client's.
_CAN_POLL_PIPES = os.name == "posix"


def current_loop() -> "Loop":
    runtime = current_runtime()
    return _Trio(runtime) if runtime.cancellation.__module__.startswith("trio") else _Asyncio(runtime)


class Loop(Waiting):
    """Its tasks belong to no nursery or cancel scope of the caller's, so any task may close the client."""

    is_async = True

    def __init__(self, runtime: Runtime, current_task: Callable[[], object]) -> None:
        self._runtime = runtime
        self._current_task = current_task
        self._cancellers: dict[object, Callable[[], object]] = {}
        self._task_ended = self.signal()

    def signal(self) -> Signal:
        return Signal(self._runtime)

    def soon(self, function: Callable[[], object]) -> None:
        self._runtime.call_soon(function)

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = function(*arguments)
        return await result if isawaitable(result) else result

    async def block(self, function: Callable[[], _T]) -> _T:
        result: _T = await ThreadCall(self._runtime, _WORKERS, function).result()
        return result

    def shielded(self) -> AbstractContextManager[object]:
        return self._runtime.shielded()

    async def finish(self) -> None:
        while others := self._cancellers.keys() - {self._current_task()}:
            for task in others:
                self._cancellers[task]()
            while others & self._cancellers.keys() and await self._task_ended.wait(1):
                pass  # After a second's silence they are cancelled again, in case one swallowed it.

    def reading(self, pipe: IO[bytes]) -> AbstractContextManager[Receive]:
        if not _CAN_POLL_PIPES:
            return super().reading(pipe)
        return self._runtime.reading(pipe.fileno(), pipe_reader(pipe))

    async def write(self, pipe: IO[bytes], data: bytes) -> None:
        if not _CAN_POLL_PIPES:
            return await super().write(pipe, data)
        os.set_blocking(pipe.fileno(), False)
        rest = memoryview(data)
        while rest := rest[pipe.write(rest) or 0 :]:
            await self._runtime.wait_writable(pipe.fileno())

    def _forget(self, task: object) -> None:
        del self._cancellers[task]
        self._task_ended.set()


class _Asyncio(Loop):
    def __init__(self, runtime: Runtime) -> None:
        import asyncio

        super().__init__(runtime, asyncio.current_task)
        self._loop = asyncio.get_running_loop()

    def spawn(self, job: Job, *arguments: Any) -> Callable[[], object]:
        # Not `create_task`: a loop's factory may start tasks eagerly, in the middle of the spawner's own step.
        task = sys.modules["asyncio"].Task(contained(job, *arguments), loop=self._loop)
        task.add_done_callback(self._forget)
        self._cancellers[task] = task.cancel
        return self._cancellers[task]


class _Trio(Loop):
    def __init__(self, runtime: Runtime) -> None:
        self._trio = sys.modules["trio"]
        super().__init__(runtime, self._trio.lowlevel.current_task)

    def spawn(self, job: Job, *arguments: Any) -> Callable[[], object]:
        async def run() -> None:
            try:
                with scope:
                    await contained(job, *arguments)
            finally:
                self._forget(task)

        scope = self._trio.CancelScope()
        task = self._trio.lowlevel.spawn_system_task(run, name=job, context=copy_context())
        self._cancellers[task] = scope.cancel
        return self._cancellers[task]
