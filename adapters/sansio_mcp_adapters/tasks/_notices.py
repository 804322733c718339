"""Sends `notifications/tasks`. The process that holds a subscription watches the store, wherever the task runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sansio_mcp import Notice, Outcome, Received

from .._changes import Changes
from ._methods import Methods, require_tasks
from ._patrol import PAUSE_SECONDS, Patrol

TOPIC = "taskIds"


class Notices:
    def __init__(self, methods: Methods, changes: Changes | None, has_lists: bool) -> None:
        self._methods, self._changes, self._has_lists = methods, changes, has_lists
        self._patrol = Patrol("sansio-mcp task notices")

    def observe(self, received: Received) -> Callable[[Outcome], None] | None:
        wanted = received.params.get("notifications") if received.method == "subscriptions/listen" else None
        if received.revision is None or not isinstance(wanted, dict) or wanted.get(TOPIC) is None:
            return None
        require_tasks(received)
        if self._changes is None or not isinstance(wanted[TOPIC], list):
            return None
        watch = _Watch(self._methods, self._changes, received.caller, wanted[TOPIC])
        if self._has_lists:  # The subscription is acknowledged only when they have run.
            received.surround(watch.begun_after)
        else:
            watch.begin()
        self._patrol.add(watch.look)
        return lambda outcome: self._patrol.discard(watch.look)


class _Watch:
    """One subscription. It is first told how each task stands, since that may have ended already."""

    def __init__(self, methods: Methods, changes: Changes, caller: str | None, ids: list[Any]) -> None:
        self._methods, self._changes, self._caller = methods, changes, caller
        self._told: dict[str, float | None] = {id: None for id in ids if isinstance(id, str)}
        self._begins = float("inf")

    def begin(self) -> None:
        self._begins = time.monotonic() + PAUSE_SECONDS  # A notice that came before the acknowledgement would be lost.

    @contextmanager
    def begun_after(self) -> Iterator[None]:
        yield
        self.begin()

    def look(self) -> None:
        if time.monotonic() < self._begins:
            return
        for id, told in list(self._told.items()):
            task = self._methods.look(self._caller, id, None)
            if task is not None and task.updated_at != told:
                self._told[id] = task.updated_at
                shown = self._methods.shown(task)
                self._changes.announce(Notice("notifications/tasks", shown, topic=TOPIC, key=id, caller=self._caller))
            if task is None or task.is_final:
                del self._told[id]
