"""One worker thread for a series of blocking calls, since what one of them opens may belong to its thread."""

from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from .main_thread import MainThreadWorkers
from .runtime import ThreadCall, current_runtime
from .workers import Job, Workers, request_workers


class PinnedThread(Workers):
    """Takes an adapter's worker at its first call, and keeps it until `release()`. No later call waits for one."""

    def __init__(self, caller: str | None) -> None:
        self._caller = caller
        self._workers = request_workers.get()
        self._jobs: SimpleQueue[Job | None] | None = None
        self._is_cleanup = False

    async def call(self, function: Callable[[], Any], *, is_cleanup: bool = False) -> Any:
        """If this is cancelled, it still waits for a function that has started, or that is a cleanup."""
        self._is_cleanup = is_cleanup
        try:
            call = ThreadCall(current_runtime(), self, function)
        except RuntimeError:  # Neither asyncio nor trio runs here, so nothing could wake this task.
            pass
        else:
            try:
                return await call.result()
            finally:
                await call.outlast()
        return function()

    def submit(self, job: Job, caller: str | None = None) -> None:
        if isinstance(self._workers, MainThreadWorkers):  # It is one thread already, and must not be kept waiting.
            return self._workers.submit(job)
        if self._jobs is None:
            jobs = self._jobs = SimpleQueue()
            self._serve = lambda: [each() for each in iter(jobs.get, None)]
            self._workers.submit(self._serve, self._caller)
        self._jobs.put(job)

    def withdraw(self, job: Job, caller: str | None = None) -> bool:
        if isinstance(self._workers, MainThreadWorkers):
            return not self._is_cleanup and self._workers.withdraw(job)
        if self._jobs is None:  # Otherwise only the first call can be waiting, as a later one has its thread.
            return False
        if was_waiting := self._workers.withdraw(self._serve, self._caller):
            self._jobs = None
        return was_waiting

    def release(self) -> None:
        if self._jobs is not None:
            self._jobs.put(None)
            self._jobs = None
