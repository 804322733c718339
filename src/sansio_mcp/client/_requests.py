"""One request, from its first sending to its final result."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.envelope import notification
from .._base.errors import LocalProtocolError
from .._base.json import JsonObject
from ._errors import InvalidResult, SessionLost
from ._ledger import Flow, Plan, Run
from ._messages import encode_exactly, send_request
from ._opening import until_open

if TYPE_CHECKING:
    from ._calls import Call

_T = TypeVar("_T")


def exchange(run: Run, method: str, params: JsonObject, *, may_repeat: bool = True) -> Flow[dict[str, Any]]:
    """The result of one request, of whatever kind."""
    if not run.ledger.is_open:
        yield from until_open(run)
    send_request(run, method, params, run.ledger.revision)
    try:
        result: dict[str, Any] = yield
    except SessionLost as lost:
        if not may_repeat:
            raise lost.error from None
        result = yield from exchange(run, method, params, may_repeat=False)
    return result


def resolve(run: Run, method: str, params: JsonObject, result: dict[str, Any]) -> Flow[dict[str, Any]]:
    """Follows a result that is not complete: through rounds of questions, and an extension's kind of result."""
    settings = run.ledger.settings
    rounds = 0
    while (kind := result.get("resultType")) == "input_required":
        from ._questions import ask_all  # Here, because most clients are never asked anything.

        if (rounds := rounds + 1) > settings.limits.rounds:
            raise InvalidResult(f"The server asked for input more than the limit of {settings.limits.rounds} times")
        retry = {name: each for name, each in params.items() if name != "requestState"}
        retry["inputResponses"] = yield from ask_all(run, result.get("inputRequests") or {})
        if result.get("requestState") is not None:
            retry["requestState"] = result["requestState"]
        result = yield from exchange(run, method, retry)
    for extension in settings.extensions:
        if type(kind) is str and kind in extension.results:
            assert run.call
            final = yield from follow(run, extension.results[kind](result, run.call))
            run.call.cleanup = None
            return dict(final)
    return result


def follow(run: Run, steps: Generator["Call[Any]", Any, _T]) -> Flow[_T]:
    """Makes each call that a generator yields, as part of this run, and gives the generator its outcome."""
    try:
        step = next(steps)
        while True:
            if not isinstance(step, Plan):
                raise LocalProtocolError(f"Each step must be a Call, such as Call.request(...), not {step!r}.")
            try:
                value = yield from step.flow(run, *step.given)
            except Exception as error:
                step = steps.throw(error)
            else:
                step = steps.send(value)
    except StopIteration as stop:
        final: _T = stop.value
        return final
    finally:
        steps.close()


def send_notification(run: Run, method: str, params: JsonObject) -> Flow[None]:
    yield from until_open(run)
    run.ledger.post(notification(method, encode_exactly(params)), method, run.call)
