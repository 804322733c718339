"""Lets a task's thread run a coroutine on the event loop that its request came from."""

import sys
from collections.abc import Callable, Coroutine
from threading import get_ident
from typing import Any, NamedTuple

Work = Callable[[], Coroutine[Any, Any, None]]


class Origin(NamedTuple):
    """What a run takes from the request that started it."""

    context: Any
    loop: "AsyncioLoop | TrioLoop | None" = None


class AsyncioLoop:
    def __init__(self, loop: Any = None) -> None:
        self._loop = loop

    def apart(self) -> "AsyncioLoop":
        return AsyncioLoop()

    def run(self, work: Work) -> None:
        """Blocks until the work has ended, or the loop. With no loop, it makes one."""
        import asyncio
        from concurrent.futures import wait

        if self._loop is None or self._loop.is_closed():
            return asyncio.run(work())
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        while not future.done() and not self._loop.is_closed():
            wait([future], timeout=1)
        if future.done() and not future.cancelled():
            future.result()


class TrioLoop:
    def __init__(self, token: Any = None) -> None:
        self._token = token

    def apart(self) -> "TrioLoop":
        return TrioLoop()

    def run(self, work: Work) -> None:
        import trio

        if self._token is None:
            return trio.run(work)
        try:
            trio.from_thread.run(work, trio_token=self._token)
        except (trio.Cancelled, trio.RunFinishedError):
            return


class Arrival:
    """The scope of the requests that create and poll tasks, in place of the server's own.

    Their handlers wait for the store, so they run in threads. An async adapter enters this on its loop
    first, and that is how the loop is found.
    """

    def __init__(self, context: Any) -> None:
        self._context = context
        self._loop: AsyncioLoop | TrioLoop | None = None

    def __enter__(self) -> "Arrival":
        return self

    def __exit__(self, *details: object) -> None:
        pass

    async def __aenter__(self) -> "Arrival":
        self._loop, self._thread = _running_loop(), get_ident()
        return self

    async def __aexit__(self, *details: object) -> None:
        pass

    def origin(self) -> Origin:
        if self._loop is not None and self._thread == get_ident():
            # No adapter blocks its own loop. This is `testing.Client`, whose loop ends with the request.
            return Origin(self._context, self._loop.apart())
        return Origin(self._context, self._loop)


def _running_loop() -> AsyncioLoop | TrioLoop | None:
    if (trio := sys.modules.get("trio")) and trio.lowlevel.in_trio_task():
        return TrioLoop(trio.lowlevel.current_trio_token())
    import asyncio

    try:
        return AsyncioLoop(asyncio.get_running_loop())
    except RuntimeError:
        return None
