"""The application that holds the functions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypedDict, TypeVar, Unpack, overload

from sansio_mcp import (
    Annotations,
    Application,
    CallTool,
    Catalog,
    Completions,
    GetCompletions,
    GetPrompt,
    Icon,
    InputRequired,
    Prompt,
    ReadResource,
    Reporter,
    Request,
    Resource,
    ResourceNotFound,
    ResourceTemplate,
    RpcError,
    Tool,
    ToolAnnotations,
    ToolError,
)

from ._forms import Form
from ._functions import default_name
from ._offers import INVALID_PARAMS, PromptOffer, ResourceOffer, TextOffer, ToolOffer
from ._shapes import Mismatch, Shape, Unservable

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])


class _Options(TypedDict, total=False):
    name: str
    title: str | None
    description: str | None
    icons: Iterable[Icon]
    meta: Mapping[str, Any] | None


class _ToolOptions(_Options, total=False):
    annotations: ToolAnnotations | None


class _ResourceOptions(_Options, total=False):
    mime_type: str | None
    annotations: Annotations | None


class Toolbox(Application):
    """An application made of typed functions, `def` and `async def` alike. Any thread may add or remove one.

    Each is published under its own name, with its docstring. A parameter of type `Reporter`, `Context[...]`
    or the request's class is filled in by the toolbox; the others are the arguments. A signature that
    cannot be served raises `TypeError` when it is added.
    """

    def __init__(self) -> None:
        self._tools: dict[str, ToolOffer] = {}
        self._resources: dict[str, ResourceOffer] = {}
        self._prompts: dict[str, PromptOffer] = {}
        self._types: dict[Any, Shape] = {}
        self._forms: dict[type, Form] = {}
        self._async_functions = 0
        self._catalog: Catalog | None = None  # Built when next needed, so that adding many takes linear time.
        self._lock = Lock()

    @overload
    def tool(self, function: _F, /, **options: Unpack[_ToolOptions]) -> _F: ...
    @overload
    def tool(self, /, **options: Unpack[_ToolOptions]) -> Callable[[_F], _F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[_ToolOptions]) -> Any:
        """Adds a tool. The options are `Tool`'s: name, title, description, annotations, icons and meta."""

        def add(function: _F) -> _F:
            with _adding("tool", function, options, _ToolOptions):
                offer = ToolOffer(function, self._types, options)
            self._add("tool", self._tools, offer.published.name, offer)
            return function

        return add if function is None else add(function)

    def resource(self, uri: str, /, **options: Unpack[_ResourceOptions]) -> Callable[[_F], _F]:
        """Adds a resource, or a template if the URI has variables, which are then the function's arguments.

        The options are `Resource`'s: name, title, description, mime_type, annotations, icons and meta.
        """
        if not isinstance(uri, str):
            raise TypeError(f'A resource needs its URI, as in @box.resource("notes://today"), not {uri!r}.')

        def add(function: _F) -> _F:
            with _adding("resource", function, options, _ResourceOptions):
                offer = ResourceOffer(uri, function, self._types, options)
            self._add("resource", self._resources, uri, offer)
            return function

        return add

    @overload
    def prompt(self, function: _F, /, **options: Unpack[_Options]) -> _F: ...
    @overload
    def prompt(self, /, **options: Unpack[_Options]) -> Callable[[_F], _F]: ...
    def prompt(self, function: Any = None, /, **options: Unpack[_Options]) -> Any:
        """Adds a prompt. The options are `Prompt`'s: name, title, description, icons and meta."""

        def add(function: _F) -> _F:
            with _adding("prompt", function, options, _Options):
                offer = PromptOffer(function, self._types, options)
            self._add("prompt", self._prompts, offer.published.name, offer)
            return function

        return add if function is None else add(function)

    def remove_tool(self, name: str) -> None:
        """Withdraws a tool. Calls that have begun run to their end."""
        self._remove("tool", self._tools, name)

    def remove_resource(self, uri: str) -> None:
        """Withdraws a resource or a template, by the URI that it was added with."""
        self._remove("resource", self._resources, uri)

    def remove_prompt(self, name: str) -> None:
        """Withdraws a prompt."""
        self._remove("prompt", self._prompts, name)

    def add_type(
        self, cls: type[_T], *, schema: Mapping[str, Any], read: Callable[[Any], _T], write: Callable[[_T], Any]
    ) -> None:
        """Gives a class a JSON form, for the functions that are added after it.

        `read` makes an instance of JSON, and refuses it by raising `ValueError`. `write` does the reverse.
        """
        if not isinstance(cls, type) or not isinstance(schema, Mapping) or not callable(read) or not callable(write):
            raise TypeError("add_type() takes a class, its JSON Schema as a dict, and two functions.")
        self._types = {**self._types, cls: Shape(dict(schema), read, write, cls)}

    def ask(self, request: Request, message: str, form: type[_T]) -> _T | InputRequired | None:
        """The user's answer to a form with the fields of this class, or None if they refused or dismissed it.

        Until there is one it gives `InputRequired`: return that, and the function is called again.
        A function may ask several things in turn. It uses `request.state` to remember the answers.
        """
        if form not in self._forms:
            try:
                self._forms[form] = Form(form, self._types)
            except Unservable as error:
                raise TypeError(f"Cannot ask for {form!r}: {error}.") from None
        answer: _T | InputRequired | None = self._forms[form].ask(request, message)
        return answer

    def _add(self, kind: str, offers: dict[str, Any], key: str, offer: ToolOffer | TextOffer) -> None:
        with self._lock:
            if key in offers:
                raise ValueError(f"There is a {kind} {key!r} already. Rename this one, or call remove_{kind}() first.")
            offers[key] = offer
            self._async_functions += offer.function.is_async
            self._catalog = None

    def _remove(self, kind: str, offers: dict[str, Any], key: str) -> None:
        with self._lock:
            if key not in offers:
                raise KeyError(f"There is no {kind} {key!r} to remove. Give the name or the URI that is published.")
            self._async_functions -= offers.pop(key).function.is_async
            self._catalog = None

    def _listed(self) -> Catalog:
        with self._lock:
            if self._catalog is None:
                others = [each.published for each in (*self._resources.values(), *self._prompts.values())]
                self._catalog = Catalog(
                    tools=[each.published for each in self._tools.values()],
                    resources=[each for each in others if isinstance(each, Resource)],
                    resource_templates=[each for each in others if isinstance(each, ResourceTemplate)],
                    prompts=[each for each in others if isinstance(each, Prompt)],
                )
            return self._catalog

    # What the engine asks. Whatever it found in a list may have been removed since.

    def tools(self) -> Iterable[Tool]:
        return (self._catalog or self._listed()).tools()

    def resources(self) -> Iterable[Resource]:
        return (self._catalog or self._listed()).resources()

    def resource_templates(self) -> Iterable[ResourceTemplate]:
        return (self._catalog or self._listed()).resource_templates()

    def prompts(self) -> Iterable[Prompt]:
        return (self._catalog or self._listed()).prompts()

    def prepare_arguments(self, tool: Tool, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        offer = self._tools.get(tool.name)
        return offer.mender.mend(arguments) if offer is not None and offer.mender.is_needed else arguments

    def call_tool(self, request: CallTool, reporter: Reporter, context: Any) -> Any:
        if (offer := self._tools.get(request.name)) is None:
            raise RpcError(INVALID_PARAMS, f"'name' is no longer a tool of this server: {request.name!r}")
        try:
            values = offer.function.arguments.read(request.arguments)
        except Mismatch as mismatch:
            raise ToolError(f"Invalid arguments for tool {request.name!r}: {mismatch}") from None
        return offer.function.run(values, offer.finish, request, reporter, context)

    def read_resource(self, request: ReadResource, reporter: Reporter, context: Any) -> Any:
        if (offer := self._resources.get(_published_uri(request))) is None:
            raise ResourceNotFound
        return offer.function.run(offer.read(request.variables), offer.finish, request, reporter, context)

    def get_prompt(self, request: GetPrompt, reporter: Reporter, context: Any) -> Any:
        if (offer := self._prompts.get(request.name)) is None:
            raise RpcError(INVALID_PARAMS, f"'name' is no longer a prompt of this server: {request.name!r}")
        return offer.function.run(offer.read(request.arguments), offer.finish, request, reporter, context)

    def get_completions(self, request: GetCompletions, reporter: Reporter, context: Any) -> Any:
        target = request.target
        offer = (
            self._prompts.get(target.name) if isinstance(target, Prompt) else self._resources.get(target.uri_template)
        )
        return Completions(()) if offer is None else offer.complete(request.argument, request.value)

    def blocks(self, request: Request) -> bool:
        offer: ToolOffer | TextOffer | None = None
        if isinstance(request, CallTool):
            offer = self._tools.get(request.name)
        elif isinstance(request, ReadResource):
            offer = self._resources.get(_published_uri(request))
        elif isinstance(request, GetPrompt):
            offer = self._prompts.get(request.name)
        return (offer is None or not offer.function.is_async) and super().blocks(request)

    def needs_event_loop(self) -> bool:
        return self._async_functions > 0 or super().needs_event_loop()


def _published_uri(request: ReadResource) -> str:
    return request.uri if request.template is None else request.template.uri_template


@contextmanager
def _adding(kind: str, function: Any, options: Mapping[str, Any], known: type) -> Iterator[None]:
    if not callable(function):
        raise TypeError(f"A {kind} is made of a function, not {function!r}. Options go by keyword, as in name=...")
    try:
        if unknown := options.keys() - known.__annotations__.keys():
            raise Unservable(f"{min(unknown)}= is no option. There are: {', '.join(known.__annotations__)}")
        yield
    except Unservable as error:
        raise TypeError(f"Cannot add {default_name(function)}() as a {kind}: {error}.") from None
