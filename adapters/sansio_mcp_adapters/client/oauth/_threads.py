"""Runs a blocking function for a task of asyncio or trio."""

import inspect
import math
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

import anyio.from_thread  # httpx2 depends on anyio.
import anyio.lowlevel

_Result = TypeVar("_Result")
Resolve = Callable[[object], object]


class _CallerLeft(BaseException):
    """Unwinds the thread. It is no `Exception`, because nothing failed: another caller may start afresh."""


async def in_thread(function: Callable[[Resolve], _Result]) -> _Result:
    """The function is given another, which has the calling task await a value if that is awaitable.

    A cancelled caller leaves the thread to finish: a refresh that stopped halfway would lose the new tokens.
    The thread is a daemon, unlike anyio's own, so that a sign-in that nobody completes does not hold up the exit.
    """
    loop = anyio.lowlevel.current_token()
    to_task, from_thread = anyio.create_memory_object_stream[tuple[Awaitable[Any], Future[Any]] | None](math.inf)
    outcome: Future[_Result] = Future()
    caller_left: Future[Any] = Future()

    def tell_task(message: tuple[Awaitable[Any], Future[Any]] | None) -> None:
        with suppress(anyio.ClosedResourceError, RuntimeError):  # The task has ended, or the loop has.
            anyio.from_thread.run_sync(to_task.send_nowait, message, token=loop)

    def resolve(value: object) -> object:
        if not inspect.isawaitable(value):
            return value
        answer: Future[Any] = Future()
        tell_task((value, answer))
        if answer in wait([answer, caller_left], return_when=FIRST_COMPLETED).done:
            return answer.result()
        if inspect.iscoroutine(value):
            value.close()  # It may never have been started.
        raise _CallerLeft

    def work() -> None:
        try:
            outcome.set_result(function(resolve))
        except BaseException as error:
            outcome.set_exception(error)
        tell_task(None)

    with to_task, from_thread:
        threading.Thread(target=copy_context().run, args=[work], name="sansio-mcp sign-in", daemon=True).start()
        try:
            while message := await from_thread.receive():
                awaitable, answer = message
                try:
                    answer.set_result(await awaitable)
                except Exception as error:
                    answer.set_exception(error)
        finally:
            caller_left.set_result(None)
    return outcome.result()
