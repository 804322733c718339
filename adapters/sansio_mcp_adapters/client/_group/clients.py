"""`connect_all`: a client for each of several servers, under the names that a gateway would give their items."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Self, TypeVar, Unpack, cast

from sansio_mcp import Prompt, PromptResult, Resource, ResourceResult, Tool, ToolResult
from sansio_mcp.client import Call
from sansio_mcp.client import Options as CallOptions

from ..._io.waiting import Threads, Waiting
from .._clients import AsyncClient, Client
from .._targets import Options, Target, options_for
from .config import log, read_config
from .routes import Route, Routes, first_to_read, side_by_side, under_uri
from .upstream import Upstream

_T = TypeVar("_T")

Servers = str | os.PathLike[str] | Mapping[str, "Target | Upstream"]


def connect_all(servers: Servers, **options: Unpack[Options]) -> "ClientGroup":
    """Connects to several servers side by side. Use the result in a `with` block, or call its `close`.

    `servers` is the path of a host's file, or a dict that has a target or a `gateway.Upstream` for each name.
    The options are those of `connect`. Each goes to every server that can take it: `env` to each command, `auth` to
    each URL. A server that fails to start is left in `failures`.
    """
    return ClientGroup(servers, **options)


def connect_all_async(servers: Servers, **options: Unpack[Options]) -> "AsyncClientGroup":
    """Like `connect_all`, for asyncio and trio. Use it in an `async with` block."""
    return AsyncClientGroup(servers, **options)


class AsyncClientGroup:
    """What `connect_all_async` returns. It has the attributes and methods of `ClientGroup`, to be awaited."""

    clients: Mapping[str, AsyncClient]
    """The client of each server that started, by name."""
    failures: Mapping[str, Exception]
    """Why each other server is missing."""

    def __init__(self, servers: Servers, **options: Unpack[Options]) -> None:
        given = servers if isinstance(servers, Mapping) else read_config(servers)
        self._upstreams = {name: each if isinstance(each, Upstream) else Upstream(each) for name, each in given.items()}
        self._options = options
        # No server is to blame for these. A wrong value in a file's entry costs only that entry.
        self._mistakes = (TypeError, ValueError) if given is servers else (TypeError,)
        self._clients: dict[str, Any] = {}  # Blocking ones under a `ClientGroup`. `Waiting.call` waits for either kind.
        self.clients, self.failures = self._clients, {}
        self._lists: dict[str, dict[str, list[Any]]] = {name: {} for name in given}
        self._routes = Routes(self._upstreams)
        self._is_closed = False

    async def __aenter__(self) -> Self:
        from ..._io.loop import current_loop

        await self._open(current_loop())
        return self

    async def _open(self, waiting: Waiting) -> None:
        self._waiting = waiting
        try:
            _, self.failures = await side_by_side(waiting, self._upstreams, self._connect)
            for name, error in self.failures.items():
                if type(error) in self._mistakes:
                    error.add_note(f"This is about the server {name!r}.")
                    raise error
        except BaseException:
            await self.__aexit__()
            raise
        self._clients |= {name: self._clients.pop(name) for name in self._upstreams if name in self._clients}
        for name, error in self.failures.items():
            log.warning("%s: not available: %s", name, error)

    async def _connect(self, name: str) -> None:
        upstream, kind = self._upstreams[name], AsyncClient if self._waiting.is_async else Client
        shared = options_for(upstream.target, self._options)
        options: dict[str, Any] = {**shared, **upstream.options}
        for key in {"env", "headers"} & shared.keys():  # A file's entry adds to these.
            options[key] = {**(shared[key] or {}), **(options[key] or {})}
        options["cwd"] = options.get("cwd") or shared.get("cwd")
        self._clients[name] = await self._waiting.call(partial(kind, upstream.target, **options))
        if self._is_closed:  # A thread cannot be cancelled, so it may get here after an interruption.
            await self._close(name)

    async def __aexit__(self, *details: object) -> None:
        self._is_closed = True
        with self._waiting.shielded():
            await side_by_side(self._waiting, list(self._clients), self._close)

    async def _close(self, name: str) -> None:
        client = self._clients[name]
        await self._waiting.call(client.aclose if self._waiting.is_async else client.close)

    async def list_tools(self, **options: Unpack[CallOptions]) -> list[Tool]:
        """The tools of all servers. For a server that fails to list them, its last list is used."""
        return await self._list("tools", options)

    async def list_prompts(self, **options: Unpack[CallOptions]) -> list[Prompt]:
        """The prompts of all servers."""
        return await self._list("prompts", options)

    async def list_resources(self, **options: Unpack[CallOptions]) -> list[Resource]:
        """The resources of all servers."""
        return await self._list("resources", options)

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]
    ) -> ToolResult:
        """Calls a tool by the name that `list_tools` gives it."""
        upstream, own_name, _ = await self._route("tools", name, options)
        return await self._perform(upstream, Call.call_tool(own_name, arguments, **options))

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[CallOptions]
    ) -> PromptResult:
        """Gets a prompt by the name that `list_prompts` gives it."""
        upstream, own_name, _ = await self._route("prompts", name, options)
        return await self._perform(upstream, Call.get_prompt(own_name, arguments, **options))

    async def read_resource(self, uri: str, **options: Unpack[CallOptions]) -> ResourceResult:
        """Reads a resource from the server that listed it, or else from the first that has it."""
        route = self._routes.table["resources"].get(uri)
        names, own_uri = ([route.upstream], route.key) if route else (self._offering("resources"), uri)
        calls = {name: Call.read_resource(own_uri, **options) for name in names}
        result = await first_to_read(self._waiting, uri, names, lambda name: self._perform(name, calls[name]))
        return under_uri(result, own_uri, uri)

    async def _perform(self, name: str, call: Call[_T]) -> _T:
        result: _T = await self._waiting.call(self._clients[name].perform, call)
        return result

    async def _list(self, kind: str, options: CallOptions) -> list[Any]:
        if self._is_closed:
            raise ConnectionError("The clients are closed")
        calls = {name: getattr(Call, f"list_{kind}")(**options) for name in self._offering(kind)}
        lists, errors = await side_by_side(self._waiting, calls, lambda name: self._perform(name, calls[name]))
        for name, items in lists.items():
            self._lists[name][kind] = items
        for name, error in errors.items():
            log.warning("%s: could not list its %s, so its last list is used: %s", name, kind, error)
        self._routes.merge(self._lists)
        return list(self._routes.listed[kind])

    def _offering(self, kind: str) -> list[str]:
        return [name for name, each in self.clients.items() if not each.server or kind in each.server.capabilities]

    async def _route(self, kind: str, name: str, options: CallOptions) -> Route:
        if name not in self._routes.table[kind]:
            await self._list(kind, {"timeout": options.get("timeout")})
        return self._routes.find(kind, name)


class _ThreadedGroup(AsyncClientGroup):
    async def open(self, threads: Threads) -> None:
        await self._open(threads)


class ClientGroup:
    """What `connect_all` returns. Any number of threads may use it at once."""

    clients: Mapping[str, Client]
    """The client of each server that started, by name. It knows nothing of prefixes or of excluded tools."""
    failures: Mapping[str, Exception]
    """Why each other server is missing."""

    def __init__(self, servers: Servers, **options: Unpack[Options]) -> None:
        self._group, threads = _ThreadedGroup(servers, **options), Threads()
        self._run = threads.run
        self._run(self._group.open(threads))
        self.clients, self.failures = cast(Any, self._group.clients), self._group.failures

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes every client."""
        self._run(self._group.__aexit__())

    def list_tools(self, **options: Unpack[CallOptions]) -> list[Tool]:
        """The tools of all servers. For a server that fails to list them, its last list is used."""
        return self._run(self._group.list_tools(**options))

    def list_prompts(self, **options: Unpack[CallOptions]) -> list[Prompt]:
        """The prompts of all servers."""
        return self._run(self._group.list_prompts(**options))

    def list_resources(self, **options: Unpack[CallOptions]) -> list[Resource]:
        """The resources of all servers."""
        return self._run(self._group.list_resources(**options))

    def call_tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]
    ) -> ToolResult:
        """Calls a tool by the name that `list_tools` gives it."""
        return self._run(self._group.call_tool(name, arguments, **options))

    def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, **options: Unpack[CallOptions]
    ) -> PromptResult:
        """Gets a prompt by the name that `list_prompts` gives it."""
        return self._run(self._group.get_prompt(name, arguments, **options))

    def read_resource(self, uri: str, **options: Unpack[CallOptions]) -> ResourceResult:
        """Reads a resource from the server that listed it, or else from the first that has it."""
        return self._run(self._group.read_resource(uri, **options))
