"""Runs one `Protocol`'s requests concurrently. Streams and ASGI both stand on this."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sansio_mcp import Protocol, Reply, Request, RequestCancelled, Server

from ._io.runtime import Runtime, Signal, ThreadCall
from ._io.workers import SHARED_WORKERS, Workers
from ._outbox import Outbox

QUESTION_TIMEOUT = 600.0  # A person may be reading the question.
_UNWIND_SECONDS = 1.0  # For cancelled work to notice and leave its scope, before its thread is abandoned.


class _Call:
    """One run of a work method."""

    __slots__ = ("calls", "cancel_task", "has_started", "thread", "was_cancelled")
    cancel_task: Callable[[], object]

    def __init__(self, calls: "Calls") -> None:
        self.calls = calls
        self.has_started = False  # asyncio would cancel a task that has not, without running its `finally`.
        self.was_cancelled = False
        self.thread: ThreadCall | None = None

    async def to_thread(self, function: Callable[[], Any]) -> Any:
        if self.calls.abandoned:
            raise RuntimeError(
                "The stream ended while this method ran on in its thread, so its async scope was not left. "
                "A long method should return once reporter.cancelled is true."
            )
        if self.was_cancelled:  # trio would deliver that only once the thread had its work.
            await self.calls.runtime.sleep(0)
        self.thread = ThreadCall(self.calls.runtime, self.calls.workers, function)
        try:
            return await self.thread.result()
        except BaseException as error:
            # A deadline in the request's scope cancels every wait within it, and the scope must outlast the thread.
            if not self.calls.abandoned and not _is_interrupt(error):
                await self.thread.outlast()
            raise
        finally:
            self.thread = None

    def cancel(self) -> None:
        """A running thread cannot be interrupted. It has `reporter.cancelled`, and its task waits for it."""
        if self.has_started and (self.thread is None or self.thread.withdraw()):
            self.was_cancelled = True
            self.cancel_task()


def _is_interrupt(error: BaseException) -> bool:
    """Ctrl-C comes in a group if it lands in one of a tool's own tasks."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(KeyboardInterrupt) is not None
    return isinstance(error, KeyboardInterrupt)


class Calls:
    def __init__(
        self,
        runtime: Runtime,
        server: Server,
        protocol: Protocol,
        context: Any,
        workers: Workers | None,
        question_timeout: float,
    ) -> None:
        self.runtime = runtime
        self.workers = workers or SHARED_WORKERS
        self.news = Signal(runtime)
        """There is output, or some work has ended."""
        self.finished = Signal(runtime)
        """Some work has ended."""
        self.outbox = Outbox(protocol, partial(runtime.call_soon, self.news.set))
        self.abandoned = False
        self._server = server
        self._protocol = protocol
        self._context = context
        self._question_timeout = question_timeout
        self._running: dict[Request, _Call] = {}
        self._timers: dict[Request, Callable[[], object]] = {}
        self._paused = False

    @property
    def is_working(self) -> bool:
        return bool(self._running)

    @property
    def running(self) -> int:
        """Work that was cancelled counts until it has unwound."""
        return len(self._running)

    def take_events(self, until: Callable[[], bool] | None = None) -> bool:
        """Acts on the protocol's events. False if `until()` stopped it, and it must be called again."""
        self._paused = True
        if until is not None and until():
            return False
        with self.outbox.lock:
            for event in self._protocol.events():
                if isinstance(event, Request):
                    self._stop_timer(event)
                    call = self._running[event] = _Call(self)
                    call.cancel_task = self.runtime.spawn(self._run, event, call)
                elif isinstance(event, Reply):
                    self._stop_timer(event.request)
                    self.outbox.put(event)
                elif isinstance(event, RequestCancelled):
                    self._stop_timer(event.request)
                    if event.request in self._running:
                        self._running[event.request].cancel()
                if until is not None and until():
                    return False
        self._paused = False
        return True

    async def _run(self, request: Request, call: _Call) -> None:
        call.has_started = True
        try:
            if not request.cancelled:
                reply = await self._server.handle_async(
                    request, self.outbox.put, self._context, to_thread=call.to_thread
                )
                self._answer(request, reply)
        except BaseException as error:
            if _is_interrupt(error):
                raise
            if not request.cancelled:
                # A closing asyncio loop cancels all tasks at once. Let the stream's own cancel the request.
                await self.runtime.sleep(0)
            if not request.cancelled:  # So this is of the tool's own making.
                self._answer(request, request.fail(error))
        finally:
            del self._running[request]
            self.finished.set()
            self.news.set()

    def _answer(self, request: Request, reply: Reply) -> None:
        self.outbox.put(reply)
        if self._protocol.awaits_answers(request):
            self._timers[request] = self.runtime.spawn(self._time_out, request)

    async def _time_out(self, request: Request) -> None:
        await self.runtime.sleep(self._question_timeout)
        del self._timers[request]
        with self.outbox.lock:
            self._protocol.time_out(request)
        if not self._paused:  # Or the reader will come to it, and must keep its own pace.
            self.take_events()

    def _stop_timer(self, request: Request | None) -> None:
        if request in self._timers:
            self._timers.pop(request)()

    def cancel_all(self) -> None:
        with self.outbox.lock:
            self._protocol.close()
        self.take_events()

    async def until_idle(self, timeout: float, unless: Callable[[], bool] = bool) -> None:
        async def wait() -> None:
            while self._running and not unless():
                await self.finished.wait()

        with suppress(TimeoutError):
            await self.runtime.within(timeout, wait())

    async def close(self) -> None:
        try:
            if self._running:
                self.cancel_all()
                with self.runtime.shielded():
                    await self.until_idle(_UNWIND_SECONDS)
        finally:
            self.abandoned = True
