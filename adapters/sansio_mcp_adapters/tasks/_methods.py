"""What a client can do with tasks: create, get, update and cancel. Each method waits for the store."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from sansio_mcp import (
    REVISIONS,
    CallTool,
    ErrorCode,
    ExtensionResult,
    Received,
    Reporter,
    Request,
    RpcError,
    read_answer,
)

from .._io.forks import PerProcess
from ._celery import Broker, CeleryWorkers
from ._origin import Origin
from ._run import RunSettings
from ._runner import TaskRunner
from ._table import Update
from ._task import NOBODY, TASKS, Task

_LOG_LEVEL = "io.modelcontextprotocol/logLevel"


def takes_tasks(request: Request | Received) -> bool:
    """The extension is not defined for handshake revisions."""
    return request.declares(TASKS) and request.revision is not None and REVISIONS[request.revision].stateless


def require_tasks(request: Request | Received) -> None:
    if not takes_tasks(request):
        message = f"The request needs the extension {TASKS}, which a client of revision 2026-07-28 or later can declare"
        raise RpcError(ErrorCode.MISSING_CAPABILITY, message, {"requiredCapabilities": {"extensions": {TASKS: {}}}})


class Methods:
    def __init__(
        self, settings: RunSettings, save_context: Callable[[Any], Any] | None, workers: CeleryWorkers | None
    ) -> None:
        self._runner = PerProcess(lambda: TaskRunner(settings))
        self._settings, self._table, self._save_context = settings, settings.table, save_context
        self._broker = None if workers is None else Broker(workers, settings.server.info.name, self._runner)

    def create(self, request: CallTool, origin: Origin) -> ExtensionResult:
        require_tasks(request)
        hints = request.tool.annotations
        meta = {name: value for name, value in request.meta.items() if name != _LOG_LEVEL} | {"progressToken": 1}
        # Answers that came with the call go with it. Its state is sealed for the client, so it stays behind.
        call = {name: request.params[name] for name in ("arguments", "inputResponses") if name in request.params}
        task = self._table.create(
            request.caller,
            {"name": request.name, **call, "_meta": meta | self._settings.tracing.tracer.carrier()},
            context=self._save_context and _saved(self._save_context(origin.context)),
            has_context=self._save_context is not None,
            creators_scopes=sorted(request.scopes) if self._save_context else [],
            needed_scopes=list(request.tool.scopes),
            holder=self._next_holder(),
            retries=self._table.limits.retries if hints and hints.idempotent_hint else 0,
        )
        self._start(task, origin)
        return ExtensionResult("task", self.shown(task))

    def get(self, request: Request, reporter: Reporter, origin: Origin) -> dict[str, Any]:
        return self.shown(self._serve(request, _task_id(request), partial(self._recover, origin), origin))

    def update(self, request: Request, reporter: Reporter, origin: Origin) -> dict[str, Any]:
        id, answers = _task_id(request), request.params.get("inputResponses")
        if not isinstance(answers, dict):
            raise RpcError(ErrorCode.INVALID_PARAMS, "'inputResponses' must be an object")

        def take_answers(task: Task, now: float) -> Task:
            # The engine would refuse a bad answer too, but only in the next run, and that would end the task.
            validator = self._settings.server.validator
            for key in answers.keys() & task.questions.keys():
                read_answer(task.questions[key], answers[key], validator, path=f"inputResponses.{key}")
            task = task.answered(now, answers, self._next_holder())
            self._table.check_size(task.call.get("inputResponses"), "The answers are")
            return task

        self._serve(request, id, take_answers, origin)
        return {}

    def cancel(self, request: Request, reporter: Reporter, origin: Origin) -> dict[str, Any]:
        task = self._serve(request, _task_id(request), lambda task, now: task.after("cancel", now), origin)
        self._runner.get().interrupt(task)
        return {}

    def current(self, caller: str | None, id: str, origin: Origin) -> Task | None:
        return self._change(caller, id, partial(self._recover, origin), origin)

    def shown(self, task: Task) -> dict[str, Any]:
        return task.shown(self._table.limits.poll_ms)

    def _recover(self, origin: Origin, task: Task, now: float) -> Task:
        """Whoever first sees that a task's process has gone deals with that."""
        runner = self._runner.get()
        if runner.is_draining or runner.holds(task) or not self._table.is_abandoned(task, now):
            return task
        if not origin.scopes.issuperset(task.needed_scopes):  # A subscriber that is told nothing of the task.
            return task
        can_start = self._broker or origin.has_context or (task.has_context and self._settings.load_context)
        return task.recovered(now, self._next_holder() if can_start else NOBODY)

    def _serve(self, request: Request, id: str, update: Update, origin: Origin) -> Task:
        def if_allowed(task: Task, now: float) -> Task:
            request.require_scopes(task.needed_scopes)
            return update(task, now)

        if (task := self._change(request.caller, id, if_allowed, origin)) is None:
            raise RpcError(ErrorCode.INVALID_PARAMS, "Task not found: 'taskId' is unknown, or the task has expired")
        return task

    def _change(self, caller: str | None, id: str, update: Update, origin: Origin) -> Task | None:
        """Applies the update, and starts the task if that has queued it."""
        changed: Task | None = None

        def noted(task: Task, now: float) -> Task:
            nonlocal changed
            after = update(task, now)
            changed = None if after is task else after
            return after

        try:
            return self._table.change(caller, id, noted)
        finally:  # The write may have succeeded although its reply was lost. If it failed, so will the run's claim.
            if changed is not None and changed.state == "queued" and changed.holder != NOBODY:
                self._start(changed, origin)

    def _next_holder(self) -> str | None:
        return None if self._broker else self._runner.get().queue_holder()

    def _start(self, task: Task, origin: Origin) -> None:
        if self._broker is None:
            self._runner.get().start(task, origin.for_run())
        else:
            self._broker.send(task)


def _saved(context: Any) -> Any:
    try:
        json.dumps(context)
    except (TypeError, ValueError) as error:
        raise TypeError(f"save_context must return JSON data, such as the user's id: {error}") from None
    return context


def _task_id(request: Request) -> str:
    require_tasks(request)
    if not isinstance(id := request.params.get("taskId"), str):
        raise RpcError(ErrorCode.INVALID_PARAMS, "'taskId' must be a string")
    return id
