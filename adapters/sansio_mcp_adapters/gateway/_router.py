"""The merged lists, and the way from each item back to its upstream."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeVar

from attrs import evolve

from sansio_mcp import (
    Application,
    CallTool,
    Catalog,
    Completions,
    ErrorCode,
    GetCompletions,
    GetPrompt,
    InputRequired,
    Limits,
    Prompt,
    PromptResult,
    ReadResource,
    Reporter,
    Request,
    ResourceNotFound,
    ResourceResult,
    ResourceTemplate,
    RpcError,
    ToolError,
    ToolResult,
    from_wire,
)

from ._link import LISTS, Link, log

_T = TypeVar("_T")

_KEYS = {"tools": "name", "prompts": "name", "resources": "uri", "resource_templates": "uri_template"}
_UNLISTED = ResourceTemplate("{+uri}", "unlisted")  # A server may serve more than it lists, such as a tool's links.
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"
_LIMITS = Limits()


class _Merged:
    """The lists of all upstreams at one moment."""

    def __init__(self, links: list[Link]) -> None:
        self.routes: dict[tuple[str, str], tuple[Link, str]] = {}
        """From a list and a key in it, to the upstream and its own key."""
        items: dict[str, list[Any]] = {name: [] for name in LISTS}
        for link in links:
            prefix = "" if len(links) == 1 else re.sub(r"[^A-Za-z0-9_.-]", "_", link.name) + "_"
            for name, member in _KEYS.items():
                for item in link.lists[name]:
                    key = own_key = getattr(item, member)
                    if prefix and member == "name":
                        item = evolve(item, name=(key := prefix + own_key))
                    if (first := self.routes.setdefault((name, key), (link, own_key))[0]) is link:
                        items[name].append(item)
                    else:
                        log.warning("%s: left out %r, which %s has too", link.name, key, first.name)
        self.catalog = Catalog(**items)
        if ("resource_templates", _UNLISTED.uri_template) not in self.routes:
            items["resource_templates"].append(_UNLISTED)
        self.readable = Catalog(resources=self.catalog.resources(), resource_templates=items["resource_templates"])


class Router(Application):
    def __init__(self) -> None:
        self.links: list[Link] = []

    @cached_property
    def _merged(self) -> _Merged:
        return _Merged(self.links)

    def forget(self) -> None:
        vars(self).pop("_merged", None)

    async def settled(self) -> None:
        for link in self.links:  # Their deadlines run side by side.
            await link.settled()

    async def lists(self, request: Request, reporter: Reporter, context: Any) -> Catalog:
        """Nothing in the request has been checked yet."""
        method, params = request.method, request.params
        topic, _, action = method.partition("/")
        if action in ("call", "get", "read"):
            if (topic, str(params.get("uri" if action == "read" else "name"))) not in self._merged.routes:
                await self.settled()  # Its upstream may still be starting.
        elif action.endswith("list"):
            for link in self.links:
                link.refresh([topic])
            await self.settled()
        elif action in ("subscribe", "listen"):
            for uri in _subscribed_by(params):
                for link in self._holders_of(uri):
                    link.subscribe(uri)
            await self.settled()
        return self._merged.readable if action in ("read", "subscribe", "listen") else self._merged.catalog

    def _holders_of(self, uri: str, template: ResourceTemplate | None = None) -> list[Link]:
        """The upstream that listed it, or else all that may have it."""
        key = ("resources", uri) if template is None else ("resource_templates", template.uri_template)
        if route := self._merged.routes.get(key):
            return [route[0]]
        return [link for link in self.links if link.offers("resources") is not None]

    def _route(self, name: str, key: str) -> tuple[Link, str]:
        if (route := self._merged.routes.get((name, key))) is None:
            raise RpcError(ErrorCode.INVALID_PARAMS, f"{key!r} is no longer offered")
        return route

    async def call_tool(self, request: CallTool, reporter: Reporter, context: Any) -> ToolResult | InputRequired:
        link, name = self._route("tools", request.name)
        try:
            return await _forward(link, request, reporter, {"name": name}, ToolResult, "content")
        except _Unavailable as error:
            raise ToolError(error.message) from None

    async def get_prompt(self, request: GetPrompt, reporter: Reporter, context: Any) -> PromptResult | InputRequired:
        link, name = self._route("prompts", request.name)
        return await _forward(link, request, reporter, {"name": name}, PromptResult, "messages")

    async def read_resource(
        self, request: ReadResource, reporter: Reporter, context: Any
    ) -> ResourceResult | InputRequired:
        links = self._holders_of(request.uri, request.template)
        for link in links:
            if request.state and request.state["upstream"] != link.name:
                continue
            try:
                return await _forward(link, request, reporter, {"uri": request.uri}, ResourceResult, "contents")
            except RpcError:
                if len(links) == 1:
                    raise
        raise ResourceNotFound

    async def get_completions(self, request: GetCompletions, reporter: Reporter, context: Any) -> Completions:
        if isinstance(target := request.target, Prompt):
            link, name = self._route("prompts", target.name)
            changed = {"ref": {**request.params["ref"], "name": name}}
        else:
            link, changed = self._route("resource_templates", target.uri_template)[0], {}
        try:
            result = await _exchange(link, request, reporter, changed)
        except RpcError as error:
            if error.code != ErrorCode.METHOD_NOT_FOUND:
                raise
            return Completions(())
        return _read(link, result.get("completion") if isinstance(result, dict) else None, Completions)


def _subscribed_by(params: Mapping[str, Any]) -> list[str]:
    wanted = params.get("notifications")
    uris = wanted.get("resourceSubscriptions") if isinstance(wanted, dict) else [params.get("uri")]
    if not isinstance(uris, list) or len(uris) > _LIMITS.subscriptions:  # The engine will refuse it.
        return []
    return [each for each in uris if isinstance(each, str) and len(each) <= _LIMITS.uri_length and each.isprintable()]


class _Unavailable(RpcError):
    def __init__(self, link: Link) -> None:
        """The reason goes only to the log: it may quote the upstream's stderr, or its address."""
        super().__init__(ErrorCode.INTERNAL_ERROR, f"The server {link.name!r} behind this gateway is not available")


async def _exchange(
    link: Link, request: Request, reporter: Reporter, changed: Mapping[str, Any]
) -> dict[str, Any] | InputRequired:
    if link.client is None:
        raise _Unavailable(link)
    try:
        return await link.calls.forward(link.client, request, reporter, changed)
    except RpcError:
        raise
    except Exception as error:
        log.warning("%s: %s failed: %s", link.name, request.method, error)
        link.refresh(["tools"])  # If that fails too, it is connected anew.
        raise _Unavailable(link) from None


async def _forward(
    link: Link, request: Request, reporter: Reporter, changed: Mapping[str, Any], kind: type[_T], items: str
) -> _T | InputRequired:
    result = await _exchange(link, request, reporter, changed)
    if isinstance(result, InputRequired):
        return evolve(result, state={**result.state, "upstream": link.name})
    if (said := result.pop("resultType", None)) not in (None, "complete"):
        raise RpcError(ErrorCode.INTERNAL_ERROR, f"{link.name!r} sent a result of the unknown type {said!r:.80}")
    if isinstance(meta := result.get("_meta"), dict) and meta.pop(_SERVER_INFO, None) and not meta:
        del result["_meta"]
    result[items] = result.get(items) or []
    return _read(link, result, kind)


def _read(link: Link, shape: Any, kind: type[_T]) -> _T:
    try:
        return from_wire(shape, kind)
    except ValueError as error:
        raise RpcError(ErrorCode.INTERNAL_ERROR, f"{link.name!r} sent a malformed result: {error}") from None
