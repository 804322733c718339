"""What an observer sees of a request, and of its end."""

import json
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

from .._base.envelope import RequestId
from .._base.errors import RpcError, contain, quoted
from .._base.json import JsonObject
from .call import NOTHING, Call, OutcomeKind, Response


class Received:
    """A request that has just been read. It may yet be refused, so nothing in `params` has been checked."""

    id: RequestId | None
    """As the client chose it."""
    method: str
    """Its JSON-RPC method, such as `tools/call`."""
    params: JsonObject
    """Its params; empty if they are not an object. Treat them as read-only."""
    revision: str | None
    """The revision that it is served in. None if it is refused before that is known."""
    caller: str | None
    """Who sent it, if the transport knows."""

    _call: Call

    def declares(self, extension_id: str) -> bool:
        """Whether the client declared this extension."""
        return self._call.declares(extension_id)

    def surround(self, make: Callable[[], AbstractContextManager[Any]]) -> None:
        """Has `with make():` put around each run of this request's work, outside its scope.

        A context variable that it sets is seen by the work, in a worker thread too.
        """
        self._call.surroundings = [*self._call.surroundings, make]


class Outcome:
    """How a request ended."""

    kind: OutcomeKind
    """`"result"`, `"tool_error"`, `"error"`, `"input_required"` or `"cancelled"`."""
    error: RpcError | None
    """What the client was told, if the kind is `"error"`."""

    _message: bytes

    @cached_property
    def result(self) -> dict[str, Any] | None:
        """The result as JSON, if there was one. It is decoded only when you ask."""
        result: dict[str, Any] | None = json.loads(self._message).get("result")
        return result


Observer = Callable[[Received], Callable[[Outcome], object] | None]


# Only the engine makes these two, so their constructors are in private subclasses.


class _Received(Received):
    def __init__(self, call: Call) -> None:
        self.id, self.method, self.params, self.caller = call.id, call.method, call.params, call.caller
        self.revision = None if call.declarations is NOTHING else call.revision.column.name
        self._call = call


class _Outcome(Outcome):
    def __init__(self, response: Response | None) -> None:
        response = response or Response(b"{}", "cancelled")
        self.kind, self.error, self._message = response.kind, response.error, response.message


def observe(observers: Iterable[Observer], call: Call) -> None:
    """Shows the call to every observer, even after one has refused it, and then raises the first refusal."""
    received, refusals = _Received(call), []
    for observer in observers:
        try:
            if (on_end := observer(received)) is not None:
                call.observers = [*call.observers, partial(_tell, on_end, call.method)]
        except RpcError as error:
            refusals.append(error)
        except (Exception, SystemExit) as error:
            refusals.append(contain(error, f"observing {quoted(call.method)}"))
    if refusals:
        raise refusals[0]


def _tell(on_end: Callable[[Outcome], object], method: str, response: Response | None) -> None:
    try:
        on_end(_Outcome(response))
    except (Exception, SystemExit) as error:  # The answer is settled, so this can only be recorded.
        contain(error, f"observing the end of {quoted(method)}")
