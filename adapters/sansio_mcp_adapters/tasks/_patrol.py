"""A thread that looks at the store a few times a second, on behalf of running tasks or of subscribers."""

import os
import threading
import time
from collections.abc import Callable

from .._io.files import log_failure
from ._stores import Unavailable

Visit = Callable[[], None]

PAUSE_SECONDS = 0.2


class Patrol:
    """Calls each of its functions in turn, over and over. It has a thread only while it has any."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._visits: dict[Visit, None] = {}
        self._lock = threading.Lock()
        self._runs_in: int | None = None  # A process id: a forked child has neither the thread nor its duties.

    def add(self, visit: Visit) -> None:
        with self._lock:
            if self._runs_in != os.getpid():
                self._visits.clear()
                threading.Thread(target=self._go_round, name=self._name, daemon=True).start()
                self._runs_in = os.getpid()
            self._visits[visit] = None

    def discard(self, visit: Visit) -> None:
        with self._lock:
            self._visits.pop(visit, None)

    def _go_round(self) -> None:
        while True:
            time.sleep(PAUSE_SECONDS)
            with self._lock:
                if not (visits := list(self._visits)):
                    self._runs_in = None
                    return
            for visit in visits:
                try:
                    visit()
                except Unavailable:
                    break
                except Exception as error:
                    self.discard(visit)
                    log_failure(error, "looking after a task")
