"""Runs a work method inside its scope, and turns whatever comes of it into a `Reply`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from inspect import isasyncgenfunction, isawaitable, unwrap
from types import CoroutineType
from typing import Any

from .._base.errors import ErrorCode, LocalProtocolError, RpcError, ToolError
from .application import Application, Reporter
from .events import NOTHING, Reply, Request, Round

Scope = Callable[[Request, Any], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
ToThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class _ErrorResult(ToolError):
    """Carries a result with `isError` through the scope, which must not commit."""

    def __init__(self, reply: Reply) -> None:
        super().__init__("The tool returned a result with is_error=True")
        self.reply = reply


def is_known_async(scope: Scope | None) -> bool:
    """True of `@asynccontextmanager` functions and async classes. Of other callables, only their result tells."""
    return scope is not None and (isasyncgenfunction(unwrap(scope)) or hasattr(scope, "__aenter__"))


def run(application: Application, scope: Scope | None, request: Request, reporter: Reporter, context: Any) -> Reply:
    try:
        if scope is None:
            reply = _reply(request, getattr(application, request._work_method)(request, reporter, context))
        else:
            reply = _within(scope(request, context), application, request, reporter)
        if not reply._is_overtaken:
            return reply
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # SystemExit too: a tool that parses a command line may raise it.
        return failed(request, error)
    return run(application, scope, request, reporter, context)


async def run_async(
    application: Application,
    scope: Scope | None,
    request: Request,
    reporter: Reporter,
    context: Any,
    to_thread: ToThread | None,
) -> Reply:
    try:
        method = getattr(application, request._work_method)
        if to_thread is not None and application.blocks(request):
            reply = await _in_thread(application, scope, request, reporter, context, to_thread)
        elif scope is None:
            result = method(request, reporter, context)
            reply = _reply(request, await result if isawaitable(result) else result)
        else:
            async with _Entered(scope(request, context)) as entered:
                result = method(request, reporter, entered.context)
                reply = _settle(request, await result if isawaitable(result) else result)
        if not reply._is_overtaken:
            return reply
    except (Exception, SystemExit) as error:  # Any other may be a runtime's way to cancel.
        return failed(request, error)
    return await run_async(application, scope, request, reporter, context, to_thread)


def failed(request: Request, error: BaseException) -> Reply:
    if not isinstance(request, Request):  # Checked only here, where it costs a good call nothing.
        raise LocalProtocolError(f"The server handles a Request, not {request!r}. A Reply goes to Protocol.send().")
    if isinstance(cause := _only_member(error), ToolError | RpcError):
        error = cause
    try:
        return error.reply if isinstance(error, _ErrorResult) else request.fail(error)
    except LocalProtocolError as unsendable:
        return request.fail(unsendable)


def _only_member(error: BaseException) -> BaseException:
    """A task group, in the scope or the method, wraps whatever passes through it."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _reply(request: Request, result: object) -> Reply:
    if isinstance(result, CoroutineType):
        result.close()
        raise LocalProtocolError(
            f"{request._work_method}() returned a coroutine where nothing can await it. Use an async adapter or "
            "Server.handle_async(); if the method is a plain def, make blocks() return False for this request."
        )
    reply = request.reply(result)
    if reply._round is not None:
        reply._is_overtaken = _goes_on_at_once(request, reply, reply._round)
    return reply


def _settle(request: Request, result: object) -> Reply:
    """The reply, if the scope may commit. It must not when the client is told of an error, or of nothing."""
    reply = _reply(request, result)
    if request.cancelled:
        raise RpcError(ErrorCode.INVALID_REQUEST, "The request was cancelled")
    if reply.error is not None:
        raise reply.error
    if reply._tool_failed:
        raise _ErrorResult(reply)
    return reply


def _goes_on_at_once(request: Request, reply: Reply, round: Round) -> bool:
    """Whether the next round can start without the client, and if so starts it.

    Answers that came with no state could not be checked until now, when their questions are known.
    A round with no question goes to the client only where it is a result of its own.
    """
    answers, request._early_answers = request._early_answers, NOTHING
    if not (round.questions.keys() <= answers.keys() if round.questions else reply._response is None):
        return False
    request._resume(round, answers, "inputResponses.")
    return True


def _within(manager: Any, application: Application, request: Request, reporter: Reporter) -> Reply:
    if not hasattr(manager, "__enter__"):
        raise LocalProtocolError(
            f"The scope returned {manager!r}. It must return a context manager, and only async adapters "
            "and Server.handle_async() can enter an async one."
        )
    with manager as context:
        try:
            return _settle(request, getattr(application, request._work_method)(request, reporter, context))
        except BaseException as error:
            failure = error
            raise
    raise failure  # The scope swallowed it, but there is still no result.


class _Entered:
    """A scope of either kind, entered on the event loop. It cannot swallow a failure."""

    may_leave = True

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._is_async = hasattr(manager, "__aenter__")

    async def __aenter__(self) -> "_Entered":
        self.context = await self._manager.__aenter__() if self._is_async else self._manager.__enter__()
        return self

    async def __aexit__(self, *details: Any) -> None:
        if not self._is_async:
            self._manager.__exit__(*details)
        elif self.may_leave:
            await self._manager.__aexit__(*details)


async def _in_thread(
    application: Application,
    scope: Scope | None,
    request: Request,
    reporter: Reporter,
    context: Any,
    to_thread: ToThread,
) -> Reply:
    method = getattr(application, request._work_method)

    def whole_run() -> Any:
        """A plain scope is made here too: what it opens may belong to the thread that opened it."""
        if scope is None:
            return _reply(request, method(request, reporter, context))
        manager = scope(request, context)
        return manager if hasattr(manager, "__aenter__") else _within(manager, application, request, reporter)

    outcome = scope(request, context) if scope and is_known_async(scope) else await to_thread(whole_run)
    if isinstance(outcome, Reply):
        return outcome

    from queue import Empty, SimpleQueue  # As a lock: whoever holds the one token may use the scope.

    token: SimpleQueue[None] = SimpleQueue()
    token.put(None)

    def method_alone() -> Any:
        token.get_nowait()
        try:
            return method(request, reporter, entered.context)
        finally:
            token.put(None)

    async with _Entered(outcome) as entered:
        try:
            return _settle(request, await to_thread(method_alone))
        finally:
            try:
                token.get_nowait()
            except Empty:
                # `to_thread` was cancelled, and the method runs on. If this wait is cut short too, the
                # scope is never left, which is safer than leaving it under the method's feet.
                entered.may_leave = False
                await to_thread(token.get)
                entered.may_leave = True
