"""Subscriptions: open `subscriptions/listen` requests on 2026-07-28, and state of the session before that."""

from collections.abc import Mapping
from typing import Any

from .._base.errors import RpcError, excerpt
from .._base.json import JsonObject
from .._values.changes import LISTS
from ._calls import LISTEN
from ._errors import Cancelled, is_temporary, retry_after
from ._events import Restart
from ._opening import reopen, until_open
from ._requests import exchange
from ._state import Flow, Run

_URIS = "resourceSubscriptions"
_FIRST_DELAY, _LONGEST_DELAY = 1.0, 60.0


class _Narrowed(Exception):
    """Something was taken out of a subscription's filter."""


def subscribe(run: Run, uris: list[str], lists: bool, topics: JsonObject) -> Flow[None]:
    yield from until_open(run)
    if run.state.is_stateless:
        wanted = {f"{name}ListChanged": True for name in LISTS if lists}
        listener, agreed = yield from _listen(run, {"notifications": {**wanted, _URIS: uris, **topics}})
        if type(agreed) is dict and not _without(agreed, {}):  # Nothing will come, so it is not worth keeping open.
            _drop(listener, "The server has nothing to send")
        # Lists aside: a server that announces no change to a list has none to announce.
        if type(agreed) is dict and (missing := _without({_URIS: uris, **topics}, agreed)):
            run.state.report(f"The server will send no notices for {excerpt(str(missing), 200)}")
        return
    for uri in uris:  # These revisions send the other notices without a subscription.
        yield from exchange(run, "resources/subscribe", {"uri": uri})
        run.state.subscribed[uri] = None


def unsubscribe(run: Run, uris: list[str], lists: bool, topics: JsonObject) -> Flow[None]:
    state = run.state
    unwanted: dict[str, Any] = {**{f"{name}ListChanged": True for name in LISTS if lists}, _URIS: uris, **topics}
    for listener, params in list(state.listens.items()):
        before = params["notifications"]
        params["notifications"] = after = _without(before, unwanted)
        if after != _without(before, {}):
            listener.cancel_request("The client unsubscribed")
            if not after:
                del state.listens[listener]
                listener.tell_waiters(None, None)
                listener.abort(Cancelled())
            elif listener.awaited:
                listener.resume(error=_Narrowed())
    for uri in uris:
        if uri in state.subscribed:
            del state.subscribed[uri]
            yield from exchange(run, "resources/unsubscribe", {"uri": uri})


def _without(wanted: JsonObject, unwanted: JsonObject) -> dict[str, Any]:
    """A filter maps each topic to true or to a list of keys."""
    rest = {}
    for topic, keys in wanted.items():
        dropped = unwanted.get(topic)
        if isinstance(keys, list | tuple) and isinstance(dropped, list | tuple):
            rest[topic] = [key for key in keys if key not in dropped]
        elif dropped is not True:
            rest[topic] = keys
    return {topic: keys for topic, keys in rest.items() if keys}


def listen(run: Run, params: JsonObject) -> Flow[dict[str, Any]]:
    """The raw request, whose result is empty for as long as it stays open."""
    yield from _listen(run, params)
    return {}


def _listen(run: Run, params: JsonObject) -> Flow[tuple[Run, Any]]:
    """Opens a subscription, which outlives this run. Gives its run, and the filter that the server acknowledges."""
    state, own = run.state, dict(params)
    yield from until_open(run)
    listener = Run(state, run.call, _keep_listening, own)
    listener.waiters.append(run.resume_soon)
    if isinstance(own.get("notifications"), Mapping):
        state.listens[listener] = own
    try:
        return listener, (yield)
    except BaseException:
        _drop(listener, "The client stopped waiting")
        raise


def _drop(listener: Run, reason: str) -> None:
    listener.state.listens.pop(listener, None)
    listener.abort(Cancelled(), reason)


def _keep_listening(run: Run, params: JsonObject) -> Flow[None]:
    state = run.state
    delay = _FIRST_DELAY
    while True:
        opened_at = state.now
        try:
            yield from exchange(run, LISTEN, params)
            why, at_least = "the server ended it", 0.0
        except _Narrowed:
            continue
        except Exception as error:
            if run.waiters:
                raise
            why, at_least = excerpt(str(error), 200), retry_after(error)
            if isinstance(error, RpcError) and not is_temporary(error):
                state.listens.pop(run, None)
                return state.report(f"The server refused to go on with a subscription: {why}")
        run.tell_waiters(None, None)
        delay = max(_FIRST_DELAY if state.now - opened_at > _LONGEST_DELAY else delay, at_least)
        state.report(f"A subscription is closed, and changes are missed until it is opened in {delay:g} s: {why}")
        run.set_alarm(delay)
        yield
        delay = min(2 * delay, _LONGEST_DELAY)


def reconnect(run: Run) -> Flow[None]:
    state = run.state
    run.pause()  # The opening has a limit of its own.
    state.lost, state.tools_have_changed = None, True
    for other in list(state.requests.values()):
        if other is not state.opening:
            other.abort(ConnectionError("The client reconnected before the server answered"))
    state.ready.append(Restart())
    reopen(state)
    for listener in [each for each in state.listens if each not in state.runs]:  # Even if this opening fails.
        params = state.listens.pop(listener)
        state.listens[Run(state, listener.call, _keep_listening, params)] = params
    yield from until_open(run)
