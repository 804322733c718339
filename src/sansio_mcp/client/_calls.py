"""Everything that a client can be asked to do, each as a description that `Protocol.start` takes."""

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, Generic, TypeVar, Unpack

from .._base.json import JsonObject
from .._values.descriptions import Prompt, Resource, ResourceTemplate, Tool
from .._values.results import Completions, PromptResult, ResourceResult, ToolResult
from . import _requests, _results, _subscriptions
from ._events import Progress
from ._ledger import Flow, Plan, Run
from ._opening import until_open
from ._settings import Options
from ._subscriptions import LISTEN

_T = TypeVar("_T")
_V = TypeVar("_V")

_OPTIONS = Options.__optional_keys__


class Call(Generic[_T]):
    """One thing to ask of a server. It may take several requests: for pages, or for rounds of questions.

    Make one with a method of this class, and start it once, with `Protocol.start` or a client's `perform`.
    """

    method: str
    """The method of its request, or "" if it has no request of its own."""
    params: JsonObject
    """The params of its first request."""
    options: Options
    """The keyword arguments that it was made with."""
    meta: dict[str, Any]
    """What it adds to the `_meta` of each request. An observer may add more."""
    cleanup: "Call[Any] | None" = None
    """A call that is made if this one is cancelled or times out. An extension sets it."""

    @staticmethod
    def open() -> "Call[None]":
        """Finds the server's revision and shakes hands. Any other call does this first, if it must."""
        return PlannedCall("", {}, {}, until_open)

    @staticmethod
    def reconnect() -> "Call[None]":
        """Opens the connection again, even a lost one, and renews its subscriptions."""
        return PlannedCall("", {}, {}, _subscriptions.reconnect)

    @staticmethod
    def list_tools(**options: Unpack[Options]) -> "Call[list[Tool]]":
        """Every page of `tools/list`. A malformed tool is left out, and reported."""
        return PlannedCall("tools/list", {}, options, _results.list_all, Tool)

    @staticmethod
    def list_resources(**options: Unpack[Options]) -> "Call[list[Resource]]":
        """Every page of `resources/list`."""
        return PlannedCall("resources/list", {}, options, _results.list_all, Resource)

    @staticmethod
    def list_resource_templates(**options: Unpack[Options]) -> "Call[list[ResourceTemplate]]":
        """Every page of `resources/templates/list`."""
        return PlannedCall("resources/templates/list", {}, options, _results.list_all, ResourceTemplate)

    @staticmethod
    def list_prompts(**options: Unpack[Options]) -> "Call[list[Prompt]]":
        """Every page of `prompts/list`."""
        return PlannedCall("prompts/list", {}, options, _results.list_all, Prompt)

    @staticmethod
    def call_tool(name: str, arguments: JsonObject | None = None, **options: Unpack[Options]) -> "Call[ToolResult]":
        """Calls a tool. If it has been listed, its result is checked against its output schema."""
        params = {"name": name, "arguments": arguments or {}}
        return PlannedCall("tools/call", params, options, _results.call_tool, params)

    @staticmethod
    def read_resource(uri: str, **options: Unpack[Options]) -> "Call[ResourceResult]":
        """Reads a resource."""
        method, params = "resources/read", {"uri": uri}
        return PlannedCall(method, params, options, _results.typed, method, params, ResourceResult, "contents")

    @staticmethod
    def get_prompt(
        name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[Options]
    ) -> "Call[PromptResult]":
        """Gets a prompt."""
        method, params = "prompts/get", {"name": name, "arguments": arguments or {}}
        return PlannedCall(method, params, options, _results.typed, method, params, PromptResult, "messages")

    @staticmethod
    def complete(
        target: str,
        argument: str,
        value: str,
        *,
        arguments: Mapping[str, str] | None = None,
        **options: Unpack[Options],
    ) -> "Call[Completions]":
        """Completes an argument. `target` is a URI template if it has a `{`, and else a prompt's name."""
        ref = {"type": "ref/resource", "uri": target} if "{" in target else {"type": "ref/prompt", "name": target}
        params = {"ref": ref, "argument": {"name": argument, "value": value}, "context": {"arguments": arguments or {}}}
        return PlannedCall("completion/complete", params, options, _results.complete, params)

    @staticmethod
    def subscribe(
        uris: Iterable[str] = (), *, lists: bool = True, topics: JsonObject | None = None, **options: Unpack[Options]
    ) -> "Call[None]":
        """Asks for notices of changes to these resources, to the lists, and to an extension's topics.

        It finishes when the server has agreed. `topics` maps each topic to True or to a list of keys.
        """
        return PlannedCall(LISTEN, {}, options, _subscriptions.subscribe, _as_list(uris), lists, topics or {})

    @staticmethod
    def unsubscribe(
        uris: Iterable[str] = (), *, lists: bool = False, topics: JsonObject | None = None, **options: Unpack[Options]
    ) -> "Call[None]":
        """Takes back part of what `subscribe` asked for."""
        return PlannedCall("", {}, options, _subscriptions.unsubscribe, _as_list(uris), lists, topics or {})

    @staticmethod
    def request(
        method: str, params: JsonObject | None = None, *, resolve: bool = True, **options: Unpack[Options]
    ) -> "Call[dict[str, Any]]":
        """Sends any request, and gives its result as JSON.

        With `resolve=False`, a result that asks for input, or is of an extension's kind, is given as it came.
        """
        params = params or {}
        if method == LISTEN:
            return PlannedCall(method, params, options, _subscriptions.listen, params)
        return PlannedCall(method, params, options, _results.request, method, params, resolve)

    @staticmethod
    def send_notification(method: str, params: JsonObject | None = None, **options: Unpack[Options]) -> "Call[None]":
        """Sends any notification."""
        return PlannedCall(method, params or {}, options, _requests.send_notification, method, params or {})

    # For extensions

    @staticmethod
    def steps(steps: Generator["Call[Any]", Any, _V], **options: Unpack[Options]) -> "Call[_V]":
        """Makes each call that a generator yields, sends it the value or throws it the error, and gives its return.

        They all run as this one call, with these options.
        """
        return PlannedCall("", {}, options, _requests.follow, steps)

    @staticmethod
    def sleep(seconds: float) -> "Call[None]":
        """A step that waits. The call's `timeout` starts again after it, and its `max_timeout` runs on."""
        return PlannedCall("", {}, {}, _sleep, seconds)

    @staticmethod
    def ask(questions: JsonObject) -> "Call[dict[str, Any]]":
        """A step that takes `inputRequests`, has the `answer` callback answer them, and gives `inputResponses`."""
        from ._questions import ask_all

        return PlannedCall("", {}, {}, ask_all, questions)

    @staticmethod
    def report(done: float, total: float | None = None, message: str | None = None) -> "Call[None]":
        """A step that tells the call's `progress` callback."""
        return PlannedCall("", {}, {}, _at_once, _report, done, total, message)

    @staticmethod
    def tool_result(name: str, result: JsonObject) -> "Call[ToolResult]":
        """A step that reads and checks JSON as the result of this tool."""
        return PlannedCall("", {}, {}, _at_once, _results.read_tool_result, name, result)


class PlannedCall(Call[_T], Plan):
    """A `Call` with the flow that carries it out, which is no part of the public API."""

    def __init__(
        self, method: str, params: JsonObject, options: Options, flow: Callable[..., Flow[_T]], *given: Any
    ) -> None:
        if options and (unknown := options.keys() - _OPTIONS):
            advice = f"Put arguments in a dict, as in {{{min(unknown)!r}: ...}}. " * ("arguments" in params)
            known = ", ".join(sorted(_OPTIONS))
            raise TypeError(f"A call has no option {min(unknown)!r}. {advice}Its options are {known}.")
        self.method = method
        self.params = params
        self.options = options
        self.meta = dict(options.get("meta") or ())
        self.flow = flow
        self.given = given

    def __repr__(self) -> str:
        return f"<Call {self.method or self.flow.__name__}>"


def _as_list(uris: Iterable[str]) -> list[str]:
    if isinstance(uris, str):
        raise TypeError(f"Give a list of URIs, such as [{uris!r}].")
    return list(uris)


def _sleep(run: Run, seconds: float) -> Flow[None]:
    run.extend(seconds)
    run.set_alarm(seconds)
    yield


def _at_once(run: Run, function: Callable[..., _T], *given: Any) -> Flow[_T]:
    yield from ()
    return function(run, *given)


def _report(run: Run, done: float, total: float | None, message: str | None) -> None:
    assert run.call
    run.ledger.ready.append(Progress(run.call, done, total, message, run.options.get("progress")))
