"""The only thing in which the blocking client differs from the async one: how it waits.

The client's logic is written once, as coroutines. An event loop runs them as tasks (`loop`). `Threads` runs
each in a thread: a wait hands the thread a function that blocks. One lock is held from each wait to the next, so under
both, nothing changes between two `await`s.
"""

import threading
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from inspect import iscoroutine
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import IO, Any, Protocol, TypeVar, cast

from .files import log_failure, pipe_reader, write_all
from .interrupts import defer_ctrl_c, is_main_thread, longest_wait
from .threads import start_thread

_T = TypeVar("_T")

Receive = Callable[[], Awaitable[bytes]]
Send = Callable[[bytes], Awaitable[object]]
Job = Callable[..., Coroutine[Any, Any, None]]


class Signal(Protocol):
    """Wakes the task that waits, or else lets the next wait return at once."""

    def set(self) -> None: ...

    async def wait(self, timeout: float | None = None) -> bool:
        """False if the time ran out."""


class Waiting(ABC):
    is_async: bool

    @abstractmethod
    def spawn(self, job: Job, *arguments: Any) -> Callable[[], object]:
        """Starts a task, and returns how to cancel it. A thread cannot be cancelled: give it a reason to end too."""

    @abstractmethod
    def signal(self) -> Signal: ...

    @abstractmethod
    def soon(self, function: Callable[[], object]) -> None:
        """Calls it among the tasks, from any thread."""

    @abstractmethod
    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls someone else's function, which waits in the client's own way, or not at all."""

    @abstractmethod
    async def block(self, function: Callable[[], _T]) -> _T:
        """Calls a function that blocks."""

    @abstractmethod
    def shielded(self) -> AbstractContextManager[object]:
        """A block that may still wait after its task was cancelled."""

    @abstractmethod
    async def finish(self) -> None:
        """Cancels the other tasks."""

    def reading(self, pipe: IO[bytes]) -> AbstractContextManager[Receive]:
        return nullcontext(partial(self.block, pipe_reader(pipe)))

    async def write(self, pipe: IO[bytes], data: bytes) -> None:
        await self.block(partial(write_all, pipe, data))


async def log_errors(job: Job, *arguments: Any) -> None:
    """Nobody waits for a spawned task, so nobody could catch what it raises."""
    try:
        await job(*arguments)
    except Exception as error:
        log_failure(error, "running a task of the client")


class Threads(Waiting):
    is_async = False

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._closers: set[int] = set()

    def run(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        """Runs it to its end, in this thread."""
        try:
            self._lock.release()
        except RuntimeError:  # This thread does not hold it, which is the usual case.
            pass
        else:  # An observer or a signal handler uses the client. While it waits, the other threads need the lock.
            try:
                return self.run(coroutine)
            finally:
                self._lock.acquire()
        return cast(_T, self._step_through(coroutine))

    def run_close(self, close: Job) -> None:
        """Like `run`. But a signal handler cannot wait for the step or the `close` that it has interrupted."""
        with suppress(RuntimeError):
            if threading.get_ident() not in self._closers:
                threading.Condition(self._lock).notify(0)  # It raises unless this thread holds the lock.
            self.spawn(close)
            return
        try:
            self._closers.add(threading.get_ident())
            self.run(close())
        finally:
            self._closers.discard(threading.get_ident())

    def _step_through(self, coroutine: Any) -> Any:
        """Ctrl-C can come between any two lines. The lock is held only within a step."""
        blocking: Callable[[], object] = lambda: None  # noqa: E731
        while True:
            try:
                while True:
                    outcome = _attempt(blocking)
                    with self._lock:
                        blocking = coroutine.send(outcome if coroutine.cr_suspended else None)
            except StopIteration as done:
                return done.value
            except BaseException as error:
                with suppress(RuntimeError):  # On Python 3.14 it can come after `with` has the lock, before the block.
                    self._lock.release()
                if not coroutine.cr_suspended:
                    coroutine.close()
                    raise
                blocking = partial(_raise, error)  # It came between two steps, and the coroutine must unwind.

    def spawn(self, job: Job, *arguments: Any) -> Callable[[], object]:
        with defer_ctrl_c():  # Within `Thread.start`, it can turn into a RuntimeError about a lock.
            start_thread("client", copy_context().run, self.run, log_errors(job, *arguments))
        return lambda: None

    def signal(self) -> Signal:
        return _ThreadSignal()

    def soon(self, function: Callable[[], object]) -> None:
        with self._lock:
            function()

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        result = await self.block(partial(function, *arguments))
        if iscoroutine(result):
            result.close()
            raise TypeError(f"connect cannot wait for {function!r}, which is async. Use def, or connect_async.")
        return result

    async def block(self, function: Callable[[], _T]) -> _T:
        return await _without_lock(function)

    def shielded(self) -> AbstractContextManager[object]:
        return nullcontext()

    async def finish(self) -> None:
        pass


def _attempt(function: Callable[[], object]) -> list[Any]:
    try:
        return [function(), None]
    except BaseException as error:
        return [None, error]


def _raise(error: BaseException) -> None:
    raise error


@types.coroutine
def _without_lock(function: Callable[[], _T]) -> Generator[Callable[[], _T], list[Any], _T]:
    outcome = yield function
    if outcome[1] is not None:
        raise outcome.pop()  # Left in the list, it would form a cycle with its own traceback.
    value: _T = outcome[0]
    return value


class _ThreadSignal:
    def __init__(self) -> None:
        self._is_set = False
        self._waiters: list[SimpleQueue[bool]] = []

    def set(self) -> None:
        self._is_set = True
        for waiter in self._waiters:
            waiter.put(True)

    async def wait(self, timeout: float | None = None) -> bool:
        deadline = inf if timeout is None else monotonic() + timeout
        was_woken = False
        waiter: SimpleQueue[bool] = SimpleQueue()
        self._waiters.append(waiter)
        try:
            if timeout is None and not (self._is_set or is_main_thread()):  # Quicker than the loop below.
                was_woken = await _without_lock(waiter.get)
            while not (was_woken or self._is_set) and (seconds := deadline - monotonic()) > 0:
                with suppress(Empty):
                    was_woken = await _without_lock(partial(waiter.get, timeout=min(seconds, longest_wait())))
        finally:
            self._waiters.remove(waiter)
        was_set, self._is_set = was_woken or self._is_set or not waiter.empty(), False
        return was_set
