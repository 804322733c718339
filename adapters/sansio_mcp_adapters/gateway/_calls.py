"""The calls in flight at one upstream, and whose each question or log message is.

A 2026-07-28 upstream asks in its result, so its questions pass through and nothing is kept. An older one asks
with a request of its own while the call stays open. That call is *held* here until its caller comes back.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from sansio_mcp import (
    REVISIONS,
    ErrorCode,
    FormQuestion,
    InputRequired,
    Question,
    Reporter,
    Request,
    RootsQuestion,
    RpcError,
    SamplingQuestion,
    UrlQuestion,
    from_wire,
    to_wire,
)
from sansio_mcp.client import InvalidResult, Notification, Options

from ..client import AsyncClient

when_request_ends: ContextVar[list[Callable[[], object]] | None] = ContextVar("when_request_ends", default=None)
"""Functions to call at the end of a request that stays open while its client is asked."""

_TURN_SECONDS = 3.0
_MOST_HELD = 1024
_MOST_MISSED = 16
_OF_ONE_HOP = ("_meta", "inputResponses", "requestState", "task")
_RESERVED = "io.modelcontextprotocol/"
_TASKS = "io.modelcontextprotocol/tasks"
_QUESTIONS = {
    "elicitation/create": FormQuestion,
    "sampling/createMessage": SamplingQuestion,
    "roots/list": RootsQuestion,
}

Outcome = dict[str, Any] | InputRequired


class _Call:
    def __init__(self, request: Request, reporter: Reporter) -> None:
        self.request = request
        self.reporter: Reporter | None = reporter  # None while no request of the caller's waits for it.
        self.caller = object() if request.caller is None else request.caller  # An unnamed caller may be anyone.
        self.task: asyncio.Task[dict[str, Any]] | None = None  # Only if its caller can be asked.
        self.questions: dict[str, tuple[Question, asyncio.Future[Any]]] = {}
        self.news = asyncio.Event()
        self.missed: deque[Callable[[], None]] = deque(maxlen=_MOST_MISSED)  # Reports that came while it was held.

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self.reporter:
            self.reporter.progress(done, total, message)
        else:
            self.missed.append(partial(self.progress, done, total, message))

    def tell(self, notification: Notification) -> None:
        params: Any = notification.params
        if not self.reporter:
            self.missed.append(partial(self.tell, notification))
        elif notification.method == "notifications/message":
            self.reporter.log(params.get("level"), params.get("data"), logger=params.get("logger"))
        else:
            self.reporter.notify(notification.method, params)

    async def ask(self, question: Question) -> Any:
        if self.task is None or not self.request.can_ask(InputRequired({"question": question})):
            raise RpcError(ErrorCode.METHOD_NOT_FOUND, "The client cannot answer this kind of question")
        key, answer = secrets.token_hex(4), asyncio.get_running_loop().create_future()
        self.questions[key] = question, answer
        self.news.set()
        try:
            return await answer
        finally:
            self.questions.pop(key, None)

    def abandon(self) -> None:
        assert self.task
        self.reporter = None
        self.task.cancel()
        while self.questions:
            _, (_, answer) = self.questions.popitem()
            if not answer.done():
                answer.set_exception(RpcError(ErrorCode.INVALID_REQUEST, "The client left without answering"))


class Calls:
    def __init__(self, question_timeout: float, *, shares_stream: bool) -> None:
        self._question_timeout = question_timeout
        self._shares_stream = shares_stream  # Over HTTP, each call has a stream of its own.
        self._open: dict[_Call, None] = {}
        self._held: dict[str, tuple[_Call, asyncio.TimerHandle]] = {}
        self._one_ended = asyncio.Event()

    async def forward(
        self, client: AsyncClient, request: Request, reporter: Reporter, changed: Mapping[str, Any]
    ) -> Outcome:
        """The upstream's result as JSON, or its questions. `changed` has the params that differ upstream."""
        state = request.state or {}
        if "held" in state:
            return await self._resume(state["held"], request, reporter)
        params = {name: each for name, each in request.params.items() if name not in _OF_ONE_HOP} | dict(changed)
        call, capabilities = _Call(request, reporter), request.client_capabilities
        if REVISIONS[str(client.revision)].stateless:
            if request.answers:
                params["inputResponses"] = {key: to_wire(each) for key, each in request.answers.items()}
            if state.get("sealed") is not None:
                params["requestState"] = state["sealed"]
            result = await self._send(client, call, params, _without_tasks(capabilities))
            return _questions_in(result) if result.get("resultType") == "input_required" else result
        if not capabilities.keys() & {"elicitation", "sampling", "roots"}:
            return await self._send(client, call, params, None)
        await self._wait_for_turn(call)
        self._open[call] = None  # Now, or the next caller would find the turn free too.
        call.task = asyncio.create_task(self._send(client, call, params, None))
        call.task.add_done_callback(partial(self._end_task, call))
        return await self._next_outcome(call)

    async def _send(
        self, client: AsyncClient, call: _Call, params: dict[str, Any], capabilities: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        meta = call.request.meta
        options: Options = {
            "meta": {key: meta[key] for key in meta if key != "progressToken" and not key.startswith(_RESERVED)},
            "capabilities": capabilities,
            "progress": call.progress,
            # On a shared stream the client can only guess the call, and it knows nothing of those that were given up.
            "answer": None if self._shares_stream else call.ask,
            "on_notification": None if self._shares_stream else call.tell,
        }
        self._open[call] = None
        is_over = True
        try:
            return await client.request(call.request.method, params, resolve=capabilities is None, **options)
        except (asyncio.CancelledError, TimeoutError):
            is_over = False
            raise
        finally:
            if is_over:
                self._close(call)
            else:  # The upstream may go on with it for a while, and what it then says is still this caller's.
                call.reporter = None
                asyncio.get_running_loop().call_later(_TURN_SECONDS, self._close, call)

    def _close(self, call: _Call) -> None:
        self._open.pop(call, None)
        self._one_ended.set()

    def _end_task(self, call: _Call, task: asyncio.Task[dict[str, Any]]) -> None:
        call.news.set()
        if task.cancelled():  # Perhaps before it had begun.
            asyncio.get_running_loop().call_later(_TURN_SECONDS, self._close, call)
        else:
            task.exception()  # Its caller may never come back for it, and asyncio would log that.

    # Whose is it?

    async def _wait_for_turn(self, call: _Call) -> None:
        """A question can be delivered only while one caller alone has calls open, so callers take turns."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_TURN_SECONDS):
                while self._shares_stream and any(each.caller != call.caller for each in self._open):
                    self._one_ended.clear()
                    await self._one_ended.wait()

    def _owner(self) -> _Call | None:
        """If all open calls are one caller's, the newest of them that has not been given up."""
        caller = next(iter(self._open)).caller if self._open else None
        if any(each.caller != caller for each in self._open):
            return None
        live = (each for each in reversed(self._open) if each.reporter)
        return next(live, None) or next((call for call, _ in self._held.values() if call in self._open), None)

    async def ask_owner(self, question: Question) -> Any:
        if (call := self._owner()) is None:
            raise RpcError(ErrorCode.INVALID_REQUEST, "The gateway cannot tell which client this question is for")
        return await call.ask(question)

    def tell_owner(self, notification: Notification) -> None:
        if call := self._owner():
            call.tell(notification)

    # Held calls

    async def _next_outcome(self, call: _Call) -> Outcome:
        assert call.task
        try:
            while not (call.questions or call.task.done()):
                call.news.clear()
                await call.news.wait()
        except BaseException:
            call.abandon()
            raise
        if not call.questions:
            return call.task.result()
        if len(self._held) >= _MOST_HELD:
            call.abandon()
            raise RpcError(ErrorCode.INVALID_REQUEST, f"Too many calls wait for answers: the limit is {_MOST_HELD}")
        call.reporter, key = None, secrets.token_hex(16)
        self._held[key] = call, asyncio.get_running_loop().call_later(self._question_timeout, self._release, key)
        if (endings := when_request_ends.get()) is not None:
            endings.append(partial(self._release, key))
        return InputRequired({name: question for name, (question, _) in call.questions.items()}, state={"held": key})

    async def _resume(self, key: str, request: Request, reporter: Reporter) -> Outcome:
        if key not in self._held:
            raise RpcError(ErrorCode.INVALID_PARAMS, "The question has expired, or was answered. Make the call again")
        call, timer = self._held.pop(key)
        timer.cancel()
        call.request, call.reporter = request, reporter
        while call.missed:
            call.missed.popleft()()
        for name in request.answers.keys() & call.questions.keys():
            if not (answer := call.questions.pop(name)[1]).done():
                answer.set_result(request.answers[name])
        return await self._next_outcome(call)

    def _release(self, key: str) -> None:
        if key in self._held:
            call, timer = self._held.pop(key)
            timer.cancel()
            call.abandon()


def _without_tasks(capabilities: Mapping[str, Any]) -> Mapping[str, Any]:
    """The gateway has no `tasks/get`, so its caller could not follow a task."""
    if not isinstance(extensions := capabilities.get("extensions"), dict):
        return capabilities
    return {**capabilities, "extensions": {name: each for name, each in extensions.items() if name != _TASKS}}


def _questions_in(result: dict[str, Any]) -> InputRequired:
    questions: dict[str, Any] = {}
    try:
        for key, posed in (result.get("inputRequests") or {}).items():
            params = posed.get("params") or {}
            questions[key] = from_wire(
                params, UrlQuestion if params.get("mode") == "url" else _QUESTIONS[posed["method"]]
            )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidResult(f"The upstream asked a malformed question: {error!r:.300}") from None
    return InputRequired(questions, state={"sealed": result.get("requestState")})
