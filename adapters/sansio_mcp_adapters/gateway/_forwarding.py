"""Sends calls to one upstream, and finds the caller that each question or log message is for.

A 2026-07-28 upstream asks in its result, so its questions pass through and nothing is kept. An older one asks
with a request of its own while the call stays open. That call is *held* here until its caller comes back.
"""

import math
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from typing import Any

from sansio_mcp import (
    REVISIONS,
    ErrorCode,
    InputRequired,
    Question,
    Reporter,
    Request,
    RpcError,
    read_question,
    to_wire,
)
from sansio_mcp.client import Call, InvalidResult, Notification, Options

from .._io.loop import Loop
from ..client import AsyncClient
from ._host import without_tasks
from ._isolation import RecentCallers

_TURN_SECONDS = 3.0
# For how long after a call has ended the upstream may still send a message about it.
_LATE_QUESTION_SECONDS, _LATE_UNNAMED_SECONDS = 0.5, 1.0
_LOG = "notifications/message"
_MAX_HELD = 1024
_MAX_MISSED = 16
_NOT_FORWARDED = {"_meta", "inputResponses", "requestState", "task"}
_RESERVED = "io.modelcontextprotocol/"
_LOG_LEVEL = _RESERVED + "logLevel"

Response = dict[str, Any] | InputRequired


class _Forwarded:
    """One call on its way through. If it is held, several requests of its caller share it."""

    cancel_task: Callable[[], object] | None = None  # It has a task of its own only if its caller can be asked.
    result: dict[str, Any] | Exception | None = None  # What that task ended with.

    def __init__(self, request: Request, reporter: Reporter, caller: object) -> None:
        self.request = request
        self.reporter: Reporter | None = reporter  # None while no request of the caller's waits for it.
        self.caller = caller

    def make_askable(self, loop: Loop) -> None:
        """Few calls can be held, so the others do not pay for this."""
        self.questions: dict[str, Question] = {}  # Those that have no answer yet.
        self.answers: dict[str, Any] = {}
        self.changed = loop.signal()
        self.missed: deque[Callable[[], None]] = deque(maxlen=_MAX_MISSED)  # Reports that came while it was held.

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self.reporter:
            self.reporter.progress(done, total, message)
        elif self.cancel_task:
            self.missed.append(partial(self.progress, done, total, message))

    def notify(self, notification: Notification) -> None:
        params: Any = notification.params
        if self.reporter and notification.method == _LOG:
            self.reporter.log(params.get("level"), params.get("data"), logger=params.get("logger"))
        elif self.reporter:
            self.reporter.notify(notification.method, params)
        elif self.cancel_task:
            self.missed.append(partial(self.notify, notification))

    async def ask(self, question: Question) -> Any:
        if self.cancel_task is None or not self.request.can_ask(InputRequired({"question": question})):
            raise RpcError(ErrorCode.METHOD_NOT_FOUND, "The client cannot answer this kind of question")
        self.questions[key := secrets.token_hex(4)] = question
        self.changed.set()
        try:
            while key in self.questions:
                await self.changed.wait()
        finally:
            self.questions.pop(key, None)
        if key not in self.answers:
            raise RpcError(ErrorCode.INVALID_REQUEST, "The client left without answering")
        return self.answers.pop(key)


class Forwarder:
    def __init__(self, loop: Loop, question_timeout: float, shares_stream: bool, has_single_caller: bool) -> None:
        self._loop = loop
        self._question_timeout = question_timeout
        self._shares_stream = shares_stream
        self._has_single_caller = has_single_caller
        self._is_stateless = False
        self.declared: Mapping[str, Any] | None = None  # The capabilities that the client sends by itself, if known.
        self._questions, self._logs, self._notifications = RecentCallers(), RecentCallers(), RecentCallers()
        self.open_calls: dict[_Forwarded, None] = {}
        self._held: dict[str, tuple[_Forwarded, Callable[[], object]]] = {}  # Each with how to stop its timer.
        self._call_ended = loop.signal()

    async def forward(
        self, client: AsyncClient, request: Request, reporter: Reporter, changed: Mapping[str, Any]
    ) -> Response:
        """The upstream's result as JSON, or its questions. `changed` has the params that differ upstream."""
        state = request.state or {}
        if "held" in state:
            return await self._resume(state["held"], request, reporter)
        params = {**request.params, **changed}
        for name in params.keys() & _NOT_FORWARDED:
            del params[name]
        caller = "" if self._has_single_caller else request.caller or object()  # An unnamed caller may be anyone.
        call, capabilities = _Forwarded(request, reporter, caller), request.client_capabilities
        self._is_stateless = REVISIONS[str(client.revision)].stateless
        if self._is_stateless:
            if request.answers:
                params["inputResponses"] = {key: to_wire(each) for key, each in request.answers.items()}
            if state.get("sealed") is not None:
                params["requestState"] = state["sealed"]
            own = None if capabilities == self.declared else without_tasks(capabilities)
            result = await self._send(client, call, params, own)
            return _questions_in(result) if result.get("resultType") == "input_required" else result
        if not capabilities.keys() & {"elicitation", "sampling", "roots"}:
            return await self._send(client, call, params, None)
        if self._shares_stream and not self._has_single_caller:
            await self._wait_for_turn(caller)
        self.open_calls[call] = None  # Before its task starts, or the next caller would find the turn free too.
        call.make_askable(self._loop)
        call.cancel_task = self._loop.spawn(self._send_in_task, client, call, params)
        return await self._next_response(call)

    async def _wait_for_turn(self, caller: object) -> None:
        """A question can be delivered only while it can be no other caller's, so callers take turns."""
        deadline = monotonic() + _TURN_SECONDS
        while (seconds := deadline - monotonic()) > 0:
            if all(each.caller == caller for each in self.open_calls):
                if not (in_doubt := self._questions.seconds_in_doubt(caller)):
                    return
                seconds = min(seconds, in_doubt)
            await self._call_ended.wait(seconds)

    async def _send(
        self, client: AsyncClient, call: _Forwarded, params: dict[str, Any], capabilities: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        meta = call.request.meta
        forwarded = {key: meta[key] for key in meta if key != "progressToken" and not key.startswith(_RESERVED)}
        options: Options = {"meta": forwarded, "progress": call.progress}
        if capabilities is not None:
            options["capabilities"] = capabilities
        if self._is_stateless:
            forwarded[_LOG_LEVEL] = call.request.log_level  # None asks for no logs.
        if not self._shares_stream:  # Otherwise the client could only guess the call, so `owner` decides.
            options |= {"answer": call.ask, "on_notification": call.notify}
        self.open_calls[call] = None
        try:
            result = await client.perform(
                Call.request(call.request.method, params, resolve=not self._is_stateless, **options)
            )
        except BaseException as error:
            was_given_up = isinstance(error, TimeoutError) or not isinstance(error, Exception)
            self._abandon(call) if was_given_up else self._close(call)
            raise
        self._close(call)
        return result

    async def _send_in_task(self, client: AsyncClient, call: _Forwarded, params: dict[str, Any]) -> None:
        try:
            call.result = await self._send(client, call, params, None)
        except Exception as error:
            call.result = error
        call.changed.set()

    def _close(self, call: _Forwarded, may_run_on: float = 0) -> None:
        self.open_calls.pop(call, None)
        if self._has_single_caller:
            return
        self._call_ended.set()
        end = monotonic() + may_run_on
        # One unnamed client's calls in a row look like several clients'. Each would have to wait, and lose its logs.
        is_named = call.request.caller is not None
        late = math.inf if is_named else _LATE_UNNAMED_SECONDS  # Work that a call started may log at any time.
        self._questions.add(call.caller, end + _LATE_QUESTION_SECONDS * is_named)
        self._notifications.add(call.caller, end + late)
        if not self._is_stateless or call.request.log_level:  # Logging: on 2026-07-28, only if a request asks for it.
            self._logs.add(call.caller, end + late)

    def _abandon(self, call: _Forwarded) -> None:
        call.reporter = None
        if call.cancel_task:
            call.questions.clear()
            call.changed.set()
            call.cancel_task()
        self._close(call, _TURN_SECONDS)

    def owner(self, recent: RecentCallers | None = None) -> _Forwarded | None:
        """The call that a message goes with. There is none unless all that it may be about are one caller's."""
        callers = {each.caller for each in self.open_calls}
        if len(callers) != 1 or (recent or self._questions).seconds_in_doubt(callers.pop()):
            return None
        return next((each for each in reversed(self.open_calls) if each.reporter), None) or next(iter(self.open_calls))

    def notify_owner(self, notification: Notification) -> None:
        if call := self.owner(self._logs if notification.method == _LOG else self._notifications):
            call.notify(notification)

    async def _next_response(self, call: _Forwarded) -> Response:
        """Waits for the call's result, or for questions. With questions, the call is held."""
        try:
            while not call.questions and call.result is None:
                await call.changed.wait()
            if call.questions and len(self._held) >= _MAX_HELD:
                raise RpcError(ErrorCode.INVALID_REQUEST, f"Too many calls wait for answers: the limit is {_MAX_HELD}")
        except BaseException:
            self._abandon(call)
            raise
        if not call.questions:
            if isinstance(call.result, Exception):
                raise call.result
            return call.result or {}
        call.reporter, key = None, secrets.token_hex(16)
        self._held[key] = call, self._loop.spawn(self._expire, key)
        if not REVISIONS[call.request.revision].stateless:  # That request stays open, and may yet be cancelled.
            call.request.on_end(lambda outcome: self._release(key))
        return InputRequired(dict(call.questions), state={"held": key})

    async def _resume(self, key: str, request: Request, reporter: Reporter) -> Response:
        if key not in self._held:
            raise RpcError(ErrorCode.INVALID_PARAMS, "The question has expired, or was answered. Make the call again")
        call, stop_timer = self._held.pop(key)
        stop_timer()
        call.request, call.reporter = request, reporter
        while call.missed:
            call.missed.popleft()()
        for name in request.answers.keys() & call.questions.keys():
            del call.questions[name]
            call.answers[name] = request.answers[name]
        call.changed.set()
        return await self._next_response(call)

    async def _expire(self, key: str) -> None:
        await self._loop.runtime.sleep(self._question_timeout)
        self._release(key)

    def _release(self, key: str) -> None:
        if key in self._held:
            call, stop_timer = self._held.pop(key)
            stop_timer()
            self._abandon(call)


def _questions_in(result: dict[str, Any]) -> InputRequired:
    try:
        questions = {key: read_question(each) for key, each in (result.get("inputRequests") or {}).items()}
    except (AttributeError, RpcError) as error:
        raise InvalidResult(f"The upstream asked a malformed question: {error!r:.300}") from None
    return InputRequired(questions, state={"sealed": result.get("requestState")})
