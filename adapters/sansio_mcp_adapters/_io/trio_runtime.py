"""The driver's binding to trio."""

from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from threading import get_ident
from typing import Any, Self, TypeVar

import trio

from .runtime import Event, Runtime

_T = TypeVar("_T")


def _is_scope_left_open(error: BaseException) -> bool:
    """What trio says of a task that abandoned a stuck thread inside a cancel scope or a nursery. That was logged."""
    return isinstance(error, RuntimeError) and "stack corrupted" in str(error)


class Binding(Runtime):
    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._thread = get_ident()
        self._scopes: set[trio.CancelScope] = set()
        self._opener = trio.open_nursery()

    async def __aenter__(self) -> Self:
        self._nursery = await self._opener.__aenter__()
        return self

    async def __aexit__(self, *details: Any) -> None:
        for scope in self._scopes:
            scope.cancel()
        try:
            # The block's own exception goes on as it is, not wrapped in a group.
            await self._opener.__aexit__(None, None, None)
        except BaseExceptionGroup as group:
            if group.subgroup(KeyboardInterrupt):  # Ctrl-C lands in whichever task happens to be running.
                raise KeyboardInterrupt from group
            if group.split(_is_scope_left_open)[1] is not None:
                raise

    def spawn(self, function: Callable[..., Coroutine[Any, Any, None]], *arguments: Any) -> Callable[[], object]:
        async def run() -> None:
            with scope:
                await function(*arguments)
            self._scopes.remove(scope)

        self._scopes.add(scope := trio.CancelScope(shield=True))
        self._nursery.start_soon(run, name=function)
        return scope.cancel

    def event(self) -> Event:
        return trio.Event()

    def call_soon(self, function: Callable[[], object]) -> None:
        if get_ident() == self._thread:
            function()
        else:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(function)

    def sleep(self, seconds: float) -> Awaitable[None]:
        return trio.sleep(seconds)

    async def within(self, seconds: float, coroutine: Coroutine[Any, Any, _T]) -> _T:
        with trio.move_on_after(seconds):
            return await coroutine
        raise TimeoutError

    @contextmanager
    def shielded(self) -> Iterator[None]:
        self._scopes.add(scope := trio.CancelScope(shield=True))
        try:
            with scope:
                yield
        finally:
            self._scopes.remove(scope)

    def reading(
        self, descriptor: int, read: Callable[[], bytes]
    ) -> AbstractContextManager[Callable[[], Awaitable[bytes]]]:
        async def receive() -> bytes:
            await trio.lowlevel.wait_readable(descriptor)
            return read()

        return nullcontext(receive)

    async def wait_writable(self, descriptor: int) -> None:
        await trio.lowlevel.wait_writable(descriptor)
