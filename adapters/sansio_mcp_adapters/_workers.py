"""A bounded set of threads for work that blocks."""

import threading
from collections import OrderedDict
from collections.abc import Callable

Job = Callable[[], None]


class Workers:
    """At most `size` threads, started as needed. Streams that are not given their own share one set of 40.

    They are daemons: unlike an executor's, a stuck one does not hold up the process's exit.
    """

    def __init__(self, size: int) -> None:
        if size < 1:
            raise ValueError(f"Workers needs at least one thread, not {size!r}.")
        self._unstarted = size
        self._idle = 0
        self._jobs: OrderedDict[Job, None] = OrderedDict()
        self._arrival = threading.Condition(threading.Lock())

    def _submit(self, job: Job) -> None:
        with self._arrival:
            if self._idle <= len(self._jobs) and self._unstarted:
                threading.Thread(target=self._work, name="sansio-mcp worker", daemon=True).start()
                self._unstarted -= 1
            self._jobs[job] = None
            self._arrival.notify()

    def _withdraw(self, job: Job) -> bool:
        """True if it had not started, and now never will."""
        with self._arrival:
            was_queued = job in self._jobs
            self._jobs.pop(job, None)
            return was_queued

    def _work(self) -> None:
        while True:
            self._next_job()()

    def _next_job(self) -> Job:
        with self._arrival:
            self._idle += 1
            while not self._jobs:
                self._arrival.wait()
            self._idle -= 1
            return self._jobs.popitem(last=False)[0]


SHARED_WORKERS = Workers(40)
