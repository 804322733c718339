"""A function with its dependencies: they are put in order when it is added, and run around each call."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from contextvars import copy_context
from functools import partial
from types import NoneType
from typing import Any, NamedTuple

from sansio_mcp import ErrorCode, InputRequired, Reporter, Request, RpcError, ToolError, ToolResult

from .._dependency_failures import dependency_failures
from ._json_schema import classes
from ._markers import Marker
from ._members import NO_DEFAULT, Member, Members
from ._shapes import Mismatch, Unsupported, error_prefix
from ._signatures import Finish, Signature, default_name


class _Step(NamedTuple):
    signature: Signature
    sources: dict[str, int]
    """For each parameter that is a dependency, the index of the step that gives its value."""

    def bound(self, values: dict[str, Any], results: list[Any], *supplies: Any) -> Callable[[], Any]:
        values |= {name: results[index] for name, index in self.sources.items()}
        values |= {name: supplies[index] for name, index in self.signature.supplied}
        return partial(self.signature.function, **values)


class _ErrorResult(ToolError):
    """Carries a result that will reach the client as an error through the generators, which must not commit."""

    def __init__(self, result: Any) -> None:
        super().__init__("The call's result is an error")
        self.result = result


class Plan:
    """Like a `Signature`, it reads a call's arguments and runs it. The function itself is the last step."""

    def __init__(self, root: Signature, read: Callable[[Any], Signature], overrides: Mapping[Any, Any]) -> None:
        self._read_signature, self._overrides = read, overrides
        self._steps: list[_Step] = []
        self._shared: dict[Hashable, int] = {}
        self.used: list[tuple[Any, Any]] = []
        """Each dependency as it was declared, with what runs in its place."""
        self.scopes: list[str] = []
        self._add(root, ())
        signatures = [each.signature for each in self._steps]
        self.is_async = any(each.is_async for each in signatures)
        self._has_generators = any(each.yields for each in signatures)
        blocking = [each for each in signatures if not each.is_async]
        # The worker thread is given back after this step, unless it must still close a generator or write the result.
        is_needed_later = not root.is_async or any(each.yields for each in blocking)
        self._last_in_thread = blocking[-1] if blocking and not is_needed_later else None
        members: dict[str, Member] = {}
        for signature in root, *signatures[:-1]:
            for key, member in signature.arguments.by_key.items():
                members[key] = self._merged(members[key], member) if key in members else member
        self.arguments = Members(list(members.values()), root.arguments.rest)
        self._not_for_root = self.arguments.keys - root.arguments.keys

    def _add(self, signature: Signature, callers: tuple[Any, ...]) -> int:
        sources = {}
        for name, marker in signature.markers.items():
            with error_prefix(f"parameter {name!r}: dependency {default_name(marker.dependency)}()"):
                sources[name] = self._resolve(marker, callers)
        self._steps.append(_Step(signature, sources))
        return len(self._steps) - 1

    def _resolve(self, marker: Marker, callers: tuple[Any, ...]) -> int:
        function = marker.dependency
        if isinstance(function, Hashable) and function in self._overrides:
            function = self._overrides[function]
        elif marker.unsupported:
            raise Unsupported(f"the toolbox cannot honour {marker.unsupported[0]}. Override this dependency")
        if not callable(function):
            raise Unsupported(f"Depends() takes the function itself, not {function!r}")
        if function in callers:
            raise Unsupported("it depends on itself")
        self.used.append((marker.dependency, function))
        self.scopes += marker.scopes
        key = function if isinstance(function, Hashable) else id(function)
        if marker.use_cache and key in self._shared:
            return self._shared[key]
        signature = self._read_signature(function)
        if signature.arguments.rest:
            raise Unsupported("a dependency cannot take **rest. Name each of its parameters")
        index = self._add(signature, (*callers, function))
        self._shared.setdefault(key, index)
        return index

    def _merged(self, first: Member, second: Member) -> Member:
        """Two parameters of one name share an argument. This is only what is published: each converts it by itself."""
        if classes(first.shape.schema, {}).isdisjoint(classes(second.shape.schema, {})):
            raise Unsupported(f"two parameters share the argument {first.key!r}, but not its type. Rename one")
        shape = first.shape._replace(schema=second.shape.schema | first.shape.schema)
        default = NO_DEFAULT if second.required else first.default
        return first._replace(shape=shape, required=first.required or second.required, default=default)

    def read(self, given: Mapping[str, Any]) -> list[dict[str, Any]]:
        """The arguments of every step, so that a bad one is refused before any dependency runs."""
        values, faults = [], []
        for step in self._steps:
            members = step.signature.arguments
            keys = given.keys() - self._not_for_root if step is self._steps[-1] else members.keys
            own = {key: each for key, each in given.items() if key in keys and not _means_default(members, key, each)}
            try:
                values.append(members.read(own))
            except Mismatch as mismatch:
                faults += mismatch.faults
        if faults:
            raise Mismatch(*dict.fromkeys(faults))
        return values

    def run(self, values: list[Any], finish: Finish, request: Request, reporter: Reporter, context: Any) -> Any:
        if self.is_async:
            return self._run_async(values, finish, request, reporter, context)
        results: list[Any] = []
        try:
            with ExitStack() as stack:
                for step, own in zip(self._steps, values, strict=True):
                    call = step.bound(own, results, request, reporter, context)
                    results.append(_enter(call, stack) if step.signature.yields else call())
                    if inspect.iscoroutine(results[-1]):  # To pass it on would skip whatever it checks.
                        results[-1].close()
                        raise TypeError(f"{default_name(call)}() returned a coroutine. Make it an async def.")
                return self._committable(finish(results[-1], request), request)
        except _ErrorResult as error:
            return error.result
        except Exception:
            self._note_failure(results, reporter)
            raise

    async def _run_async(self, values: list[Any], finish: Finish, request: Request, *supplies: Any) -> Any:
        """Each `def` runs in a worker thread, so that it cannot block the event loop."""
        from .._io.pinned import PinnedThread  # Here, because a server of plain functions needs no event loop.

        results: list[Any] = []
        thread = PinnedThread(request.caller)
        try:
            async with AsyncExitStack() as stack:
                for step, own in zip(self._steps, values, strict=True):
                    call, signature = step.bound(own, results, request, *supplies), step.signature
                    if signature.yields:
                        entering = _enter_async(call, stack) if signature.is_async else _enter_in(thread, call, stack)
                        results.append(await entering)
                        continue
                    result = call() if signature.is_async else await thread.call(call)
                    if signature is self._last_in_thread:
                        thread.release()
                    must_await = inspect.isawaitable if signature.is_async else inspect.iscoroutine
                    results.append(await result if must_await(result) else result)
                write = partial(finish, results[-1], request)  # It may block too: an ORM's row loads what is read.
                return self._committable(write() if signature.is_async else await thread.call(write), request)
        except _ErrorResult as error:
            return error.result
        except Exception:
            self._note_failure(results, supplies[0])
            raise
        finally:
            thread.release()

    def _note_failure(self, results: list[Any], reporter: Reporter) -> None:
        if len(results) < len(self._steps) - 1:
            dependency_failures.get([]).append(reporter)

    def _committable(self, result: Any, request: Request) -> Any:
        """Raises unless the client will get this result, and as a success. The generators then see the failure."""
        if not self._has_generators:
            return result
        if request.cancelled:
            raise RpcError(ErrorCode.INVALID_REQUEST, "The request was cancelled")
        if isinstance(result, InputRequired) and not request.can_ask(result):
            raise _ErrorResult(result)
        request.reply(result)  # Not sent. It raises if the result breaks the output schema, or cannot be encoded.
        if isinstance(result, ToolResult) and result.is_error:
            raise _ErrorResult(result)
        return result


def _means_default(members: Members, key: str, value: Any) -> bool:
    """A shared argument may be null for the sake of another parameter, which can be None."""
    member = members.by_key.get(key) if value is None else None
    return member is not None and not member.required and NoneType not in classes(member.shape.schema, {})


# Each of these ignores what a generator's exit returns, so that none can hide a failure from the others.


def _enter(call: Callable[[], Any], stack: ExitStack) -> Any:
    made = call()  # A generator, or a context manager if the function has that decorator.
    manager = contextmanager(lambda: made)() if inspect.isgenerator(made) else made

    def leave(*details: Any) -> None:
        manager.__exit__(*details)

    value = manager.__enter__()
    stack.push(leave)
    return value


async def _enter_async(call: Callable[[], Any], stack: AsyncExitStack) -> Any:
    made = call()
    manager = asynccontextmanager(lambda: made)() if inspect.isasyncgen(made) else made

    async def leave(*details: Any) -> None:
        await manager.__aexit__(*details)

    value = await manager.__aenter__()
    stack.push_async_exit(leave)
    return value


async def _enter_in(thread: Any, call: Callable[[], Any], stack: AsyncExitStack) -> Any:
    """Both halves of the generator run in one context, so that it can reset a context variable that it has set."""
    own_stack, variables, started = ExitStack(), copy_context(), []

    def enter() -> Any:
        started.append(True)
        return _enter(call, own_stack)

    async def leave(*details: Any) -> None:
        if started:
            await thread.call(partial(variables.run, own_stack.__exit__, *details), is_cleanup=True)

    stack.push_async_exit(leave)  # First, because the thread goes on if this task is cancelled.
    return await thread.call(partial(variables.run, enter))
