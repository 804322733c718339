"""Runs a work method inside its scope, and turns whatever comes of it into a `Reply`."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack
from inspect import isasyncgenfunction, isawaitable, iscoroutinefunction, unwrap
from types import CoroutineType
from typing import Any

from .._base.errors import ErrorCode, LocalProtocolError, RpcError, ToolError, contain
from .._values.results import InputRequired
from .application import Application, Emit, Reporter
from .call import Response
from .events import Reply, Request, call_of, step_of
from .requests import WORK_METHODS

Scope = Callable[[Request, Any], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
ToThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class _ErrorResult(ToolError):
    """Carries a result with `isError` through the scope, which must not commit."""

    def __init__(self, reply: Reply) -> None:
        super().__init__("The tool returned a result with is_error=True")
        self.reply = reply


def is_async(function: object) -> bool:
    return iscoroutinefunction(function) or (callable(function) and iscoroutinefunction(type(function).__call__))


def is_async_scope(scope: Scope | None) -> bool:
    """True of `@asynccontextmanager` functions and async classes. Of other callables, only their result tells."""
    return scope is not None and (isasyncgenfunction(unwrap(scope)) or hasattr(scope, "__aenter__"))


class Work:
    """One request's work. Each run of it gives a `Reply`, or None if the next round can start at once."""

    __slots__ = ("_application", "_call", "_context", "_process", "_reporter", "_request", "_scope")

    def __init__(
        self, application: Application, scope: Scope | None, request: Request, emit: Emit, context: Any
    ) -> None:
        if not isinstance(request, Request):
            raise LocalProtocolError(f"The server handles a Request, not {request!r}. A Reply goes to Protocol.send().")
        self._application = application
        self._scope = scope
        self._request = request
        self._call = call_of(request)
        self._reporter = Reporter(request, emit)
        self._context = context
        self._process = os.getpid()

    def run(self) -> Reply:
        try:
            if not self._call.surroundings:
                return self._run_here() or self.run()
            with self._surroundings():
                reply = self._run_here()
        except BaseException as error:  # SystemExit too: a tool that parses a command line may raise it.
            if _is_order_to_stop(error, self._request):
                raise
            return self._failed(error)
        return reply or self.run()

    async def run_async(self, to_thread: ToThread | None) -> Reply:
        try:
            run = self._run_in_thread(to_thread) if to_thread and self._blocks() else self._run_on_loop()
            if not self._call.surroundings:
                reply = await run
            else:
                with self._surroundings():
                    reply = await run
        except (Exception, SystemExit) as error:  # Any other may be an event loop's way to cancel.
            return self._failed(error)
        return reply or await self.run_async(to_thread)

    def _surroundings(self) -> ExitStack:
        with ExitStack() as stack:
            for make in self._call.surroundings:
                manager = make()
                manager.__enter__()
                stack.push(_without_swallowing(manager))
            return stack.pop_all()

    def _blocks(self) -> bool:
        handler = self._call.handler
        return self._application.blocks(self._request) if handler is None else not is_async(handler)

    def _call_method(self, context: Any) -> Any:
        method = self._call.handler or getattr(self._application, WORK_METHODS[type(self._request)])
        return method(self._request, self._reporter, context)

    # Three places to run it: this thread, the event loop, and a worker thread.

    def _run_here(self, manager: Any = None) -> Reply | None:
        if self._scope is None:
            return self._reply(self._call_method(self._context))
        if manager is None:
            manager = self._scope(self._request, self._context)
        if not hasattr(manager, "__enter__"):
            raise LocalProtocolError(
                f"The scope returned {manager!r}. It must return a context manager, and only async adapters "
                "and Server.handle_async() can enter an async one."
            )
        with manager as context:
            try:
                return self._settle(self._call_method(context))
            except BaseException as error:
                failure = error
                raise
        raise failure  # The scope swallowed it, but there is still no result.

    async def _run_on_loop(self) -> Reply | None:
        if self._scope is None:
            result = self._call_method(self._context)
            return self._reply(await result if isawaitable(result) else result)
        async with _Entered(self._scope(self._request, self._context)) as entered:
            result = self._call_method(entered.context)
            return self._settle(await result if isawaitable(result) else result)

    async def _run_in_thread(self, to_thread: ToThread) -> Reply | None:
        scope = self._scope

        def whole_run() -> Any:
            """A plain scope is made here too: what it opens may belong to the thread that opened it."""
            manager = None if scope is None else scope(self._request, self._context)
            return manager if hasattr(manager, "__aenter__") else self._run_here(manager)

        made = scope(self._request, self._context) if scope and is_async_scope(scope) else await to_thread(whole_run)
        if made is None or isinstance(made, Reply):
            return made
        async with _Entered(made) as entered:
            return self._settle(await self._method_in_thread(entered, to_thread))

    async def _method_in_thread(self, entered: "_Entered", to_thread: ToThread) -> Any:
        from concurrent.futures import Future

        running: Future[None] = Future()

        def method_alone() -> Any:
            if running.set_running_or_notify_cancel():
                try:
                    return self._call_method(entered.context)
                finally:
                    running.set_result(None)

        try:
            return await to_thread(method_alone)
        finally:
            if not running.cancel() and not running.done():
                # `to_thread` was cancelled, and the method runs on. If this wait is cut short too, the
                # scope is never left, which is safer than leaving it under the method's feet.
                try:
                    await to_thread(running.result)
                except BaseException as error:
                    entered.may_leave = False
                    contain(error, f"waiting for the thread of {self._request!r}, so its async scope was not left")
                    raise

    # What came of it.

    def _reply(self, result: object) -> Reply | None:
        if isinstance(result, CoroutineType):
            result.close()
            name = WORK_METHODS.get(type(self._request), "The handler")
            raise LocalProtocolError(
                f"{name}() returned a coroutine where nothing can await it. Use an async adapter or "
                "Server.handle_async(); if the method is a plain def, make blocks() return False for this request. "
                "An application that forwards to another should be a Wrapper."
            )
        reply = self._request.reply(result)
        return None if isinstance(result, InputRequired) and step_of(reply).skips_ahead(self._call) else reply

    def _settle(self, result: object) -> Reply | None:
        """The reply, if the scope may commit. It must not when the client is told of an error, or of nothing."""
        reply = self._reply(result)
        if self._request.cancelled:
            raise RpcError(ErrorCode.INVALID_REQUEST, "The request was cancelled")
        if reply is not None and isinstance(step := step_of(reply), Response) and step.kind in ("error", "tool_error"):
            raise step.error or _ErrorResult(reply)
        return reply

    def _failed(self, error: BaseException) -> Reply:
        if os.getpid() != self._process:  # The work forked. Only the parent may go on serving.
            raise error
        return failed(self._request, error)


def failed(request: Request, error: BaseException) -> Reply:
    """Like `request.fail`, even for an error that cannot be sent, or whose class is broken."""
    if isinstance(cause := _only_member(error), ToolError | RpcError):
        error = cause
    try:
        return error.reply if isinstance(error, _ErrorResult) else request.fail(error)
    except Exception as unsendable:
        return request.fail(contain(unsendable, f"handling {request!r}"))


def _only_member(error: BaseException) -> BaseException:
    """A task group, in the scope or the method, wraps whatever passes through it."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _is_order_to_stop(error: BaseException, request: Request) -> bool:
    """Ctrl-C, a killed greenlet, or the way in which any other event loop stops a request that was cancelled."""
    if isinstance(error, (KeyboardInterrupt, getattr(sys.modules.get("greenlet"), "GreenletExit", ()))):
        return True
    return request.cancelled and not isinstance(error, Exception | SystemExit)


def _without_swallowing(manager: AbstractContextManager[Any]) -> Callable[..., None]:
    def leave(*details: Any) -> None:
        manager.__exit__(*details)

    return leave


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
