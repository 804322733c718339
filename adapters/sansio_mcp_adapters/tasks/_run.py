"""One run of one task: claims it, calls its tool, and stores what comes of that."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from attrs import define, evolve, field

from sansio_mcp import Server

from .._io import forks
from .._io.files import log_failure
from .._io.workers import Workers
from .._run_tracing import HasRuns
from ._call import ToolCall
from ._origin import Origin
from ._poller import POLL_SECONDS
from ._stores import Unavailable
from ._table import TaskTable, Update
from ._task import NOBODY, RECORD_SECONDS, Task, failure


class RunSettings(NamedTuple):
    server: Server
    table: TaskTable
    load_context: Callable[[Any], Any] | None
    tracing: HasRuns


@define(eq=False)
class Run:
    """A task from when it is queued until it ends, or asks a question. No thread waits for the answer."""

    _settings: RunSettings
    _tool_threads: Workers
    caller: str | None
    id: str
    turn: int
    _origin: Origin
    _on_start: Callable[["Run"], str]
    _on_end: Callable[["Run"], None]
    seen_expiry: float | None = field(default=None, init=False)
    _renewed_at: float = field(factory=time.monotonic, init=False)
    _call: ToolCall | None = field(default=None, init=False)
    _stored_message: str | None = field(default=None, init=False)
    _is_cancelled: bool = field(default=False, init=False)

    def execute(self) -> None:
        try:
            if task := self._claim():
                self._change_with_retries(self._outcome(task))
        except Exception as error:  # Nothing renews its record now, so the task is not stranded for good.
            log_failure(error, "running a task")
        finally:
            self._on_end(self)
            self.cancel()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._call is not None:
            self._call.cancel()

    def _claim(self) -> Task | None:
        """The claim names this process, so that a retry after a lost reply knows it from another worker's."""
        name = None

        def start(task: Task, now: float) -> Task:
            nonlocal name
            name = self._on_start(self)
            return task if self._is_cancelled else task.after("start", now, holder=name)

        task = self._change_with_retries(start)
        return task if task and name and (task.state, task.turn, task.holder) == ("running", self.turn, name) else None

    def _outcome(self, task: Task) -> Update:
        forks_before = forks.count
        try:
            with self._settings.tracing.tracer.trace_run(task.call) as record:
                response, outcome = self._call_tool(task)
                record(response)
                return outcome
        except BaseException as error:
            forks.exit_if_child(forks_before, error)
            log_failure(error, "running a task")
            return lambda task, now: task.ended(now, failure("Internal error"))
        finally:
            forks.exit_if_child(forks_before)

    def _call_tool(self, task: Task) -> tuple[dict[str, Any] | None, Update]:
        """The tool's last response, and the change to the task that follows from it."""
        settings, origin, params = self._settings, self._origin, task.call
        is_creators_context = task.turn == 0 or origin.context is None  # With none, another poll would do no better.
        if settings.load_context and (task.has_context or not origin.has_context):
            context, is_creators_context = settings.load_context(task.context), True
            origin = evolve(origin, context=context, scopes=frozenset(task.creators_scopes))
        call = self._call = ToolCall(settings.server, self.caller, origin, settings.table.limits, self._tool_threads)
        while not self._is_cancelled and (response := call.run(params)) is not None:
            if not is_creators_context and call.refused_caller(params["name"], response):
                return response, partial(Task.refused, response=response, ttl=settings.table.limits.ttl_ms / 1000)
            if (result := response.get("result", {})).get("resultType") != "input_required":
                return response, partial(Task.ended, response=response)
            params = {**params, "requestState": result["requestState"], "inputResponses": {}}
            if questions := result.get("inputRequests"):
                return response, partial(Task.asked, questions=questions, call=params)
        return None, lambda task, now: task.after("renew", now, holder=NOBODY)  # As if its process had died.

    @property
    def needs_renewal(self) -> bool:
        return time.monotonic() >= self._renewed_at + RECORD_SECONDS / 2

    @property
    def has_new_progress(self) -> bool:
        return self._call is not None and self._call.progress() != self._stored_message

    def refresh(self, *, renew: bool = False) -> bool:
        """Stores the latest progress. False if the task is no longer this run's, as after a cancellation."""
        message = self._call.progress() if self._call else None

        def update(task: Task, now: float) -> Task:
            if task.holder is None or (not renew and message in (None, task.message)):
                return task
            return task.after("renew", now, holder=task.holder, message=message or task.message)

        task = self._change(update)
        self._stored_message = message
        if renew:
            self._renewed_at = time.monotonic()
        return task is not None and task.turn == self.turn and task.is_working

    def _change(self, update: Update) -> Task | None:
        def on_my_turn(task: Task, now: float) -> Task:
            return update(task, now) if task.turn == self.turn else task

        return self._settings.table.change(self.caller, self.id, on_my_turn)

    def _change_with_retries(self, update: Update) -> Task | None:
        """Waits out an outage of the store, for as long as the task can still be there."""
        limits = self._settings.table.limits
        gives_up = time.monotonic() + RECORD_SECONDS + (limits.lease_ms + limits.ttl_ms) / 1000
        while time.monotonic() < gives_up:
            try:
                return self._change(update)
            except Unavailable:
                time.sleep(POLL_SECONDS)
        return None
