"""A bounded set of threads for work that blocks."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from weakref import WeakSet

Job = Callable[[], None]

_IDLE_SECONDS = 10.0  # Or a set that is no longer used would keep its threads for ever.


class Workers:
    """At most `size` threads, started as needed and ended when idle. By default all streams share one set of 40.

    They are daemons: unlike an executor's, a stuck one does not hold up the process's exit.
    """

    def __init__(self, size: int) -> None:
        if not isinstance(size, int) or size < 1:
            raise ValueError(f"Workers takes a number of threads, 1 or more, not {size!r}.")
        self._size = size
        self.reset()
        _ALL.add(self)

    def reset(self) -> None:
        self._unstarted = self._size
        self._idle = 0
        self._jobs: OrderedDict[Job, None] = OrderedDict()
        self._arrival = threading.Condition(threading.Lock())

    def submit(self, job: Job) -> None:
        with self._arrival:
            if self._idle <= len(self._jobs) and self._unstarted:
                threading.Thread(target=self._work, name="sansio-mcp worker", daemon=True).start()
                self._unstarted -= 1
            self._jobs[job] = None
            self._arrival.notify()

    def withdraw(self, job: Job) -> bool:
        """True if it had not started, and now never will."""
        with self._arrival:
            was_queued = job in self._jobs
            self._jobs.pop(job, None)
            return was_queued

    def _work(self) -> None:
        while job := self._next_job():
            job()
            del job  # It holds a request and its result.

    def _next_job(self) -> Job | None:
        with self._arrival:
            self._idle += 1
            has_job = self._arrival.wait_for(lambda: bool(self._jobs), _IDLE_SECONDS)
            self._idle -= 1
            if has_job:
                return self._jobs.popitem(last=False)[0]
            self._unstarted += 1
            return None


_ALL: WeakSet[Workers] = WeakSet()


def _forget_threads() -> None:
    """A forked child has none of its parent's, and a job left to an idle one would never run."""
    for workers in _ALL:
        workers.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)

SHARED_WORKERS = Workers(40)
