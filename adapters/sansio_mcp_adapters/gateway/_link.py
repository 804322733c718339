"""Keeps one upstream connected, and its lists and subscriptions up to date."""

import asyncio
import json
import logging
import math
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from sansio_mcp import Change, ChangesMissed, ErrorCode, ListChanged, ResourceTemplate, RpcError, to_wire
from sansio_mcp.client import Call, Notification

from ..client import AsyncClient, Options, connect_async
from ._calls import Calls
from ._config import Upstream

log = logging.getLogger("sansio_mcp.gateway")

LISTS = {"tools": "tools", "prompts": "prompts", "resources": "resources", "resource_templates": "resources"}
"""Each list, and the capability that it belongs to."""

PATIENCE = 3.0
"""Seconds that anything waits for an upstream that it may not concern."""

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 30.0
_LIST_TIMEOUT = 60.0
_MOST_SUBSCRIPTIONS = 500  # Each is a stream of its own, and our own servers take 512 of those.
_DEFAULTS: Options = {
    "timeout": math.inf,  # The caller decides how long a call may take.
    "max_timeout": math.inf,
    "probe_timeout": 2.0,
    "log_level": "debug",  # The gateway's own server drops what its caller has not asked for.
    "fill_defaults": False,
}


class Link:
    def __init__(
        self,
        name: str,
        upstream: Upstream,
        question_timeout: float,
        listed: Callable[[], object],
        announce: Callable[[Change], object],
    ) -> None:
        self.name = name
        self.client: AsyncClient | None = None
        self.lists: dict[str, list[Any]] = {name: [] for name in LISTS}
        self.calls = Calls(question_timeout, shares_stream=not isinstance(upstream.target, str))
        self._upstream = upstream
        self._listed, self._announce = listed, announce
        self._stale: set[str] = set()
        self._noticed: set[ListChanged] = set()
        self._wanted_uris: dict[str, None] = {}  # Least recently asked for first.
        self._has_work, self._is_settled = asyncio.Event(), asyncio.Event()
        self._overdue_at = 0.0

    def start(self, patience: float) -> asyncio.Task[None]:
        self._overdue_at = monotonic() + patience
        return asyncio.create_task(self._keep_connected())

    def offers(self, capability: str) -> dict[str, Any] | None:
        """The settings of this capability, or None if the upstream lacks it or is away."""
        if self.client is None:
            return None
        settings = self.client.server.capabilities.get(capability) if self.client.server else {}
        return settings if isinstance(settings, dict) else None

    def refresh(self, capabilities: Iterable[str] = ()) -> None:
        """Has the lists of these capabilities fetched again, and the subscriptions brought up to date."""
        if self.client is not None:
            self._stale.update(capabilities)
            if self._is_settled.is_set():
                self._overdue_at = monotonic() + PATIENCE
            self._is_settled.clear()
            self._has_work.set()

    def subscribe(self, uri: str) -> None:
        """It is kept for as long as there is room: a gateway is not told when the last subscriber has left."""
        self._wanted_uris.pop(uri, None)
        self._wanted_uris[uri] = None
        if len(self._wanted_uris) > _MOST_SUBSCRIPTIONS:
            del self._wanted_uris[oldest := next(iter(self._wanted_uris))]
            log.warning("%s: over the limit of %d subscriptions, so %r ends", self.name, _MOST_SUBSCRIPTIONS, oldest)
        self.refresh()

    async def settled(self) -> None:
        """Waits for the work in hand. Once that is overdue, nobody waits for it any more."""
        if not self._is_settled.is_set() and (seconds := self._overdue_at - monotonic()) > 0:
            try:
                await asyncio.wait_for(self._is_settled.wait(), seconds)
            except TimeoutError:
                log.warning("%s: no answer yet, so the gateway goes on without it", self.name)

    async def _keep_connected(self) -> None:
        options: Options = {**_DEFAULTS, "on_fault": self._warn, **self._upstream.options}
        options |= {"answer": self.calls.ask_owner, "on_notification": self._hear}
        delay = _FIRST_DELAY
        while True:
            started_at = monotonic()
            try:
                async with connect_async(self._upstream.target, **options) as client:
                    await self._use(client)
            except Exception as error:
                delay = _FIRST_DELAY if monotonic() - started_at > _LONGEST_DELAY else delay
                log.warning("%s: not available, next try in %g s: %s", self.name, delay, error)
            self._is_settled.set()
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)

    async def _use(self, client: AsyncClient) -> None:
        """It ends only by raising."""
        self.client = client
        self.refresh(LISTS.values())
        jobs = [asyncio.create_task(self._keep_fresh(client)), asyncio.create_task(_until_lost(client))]
        try:
            ended, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*ended)
        finally:
            self.client = None
            self._is_settled.set()
            for job in jobs:
                job.cancel()

    async def _keep_fresh(self, client: AsyncClient) -> None:
        subscribed: set[str] = set()
        if any((self.offers(each) or {}).get("listChanged") for each in LISTS.values()):
            await self._attempt(client, Call.subscribe(timeout=PATIENCE))
        news: list[Change] = [ChangesMissed()]
        while await self._has_work.wait():
            self._has_work.clear()
            stale, self._stale = self._stale, set()
            news += self._noticed
            self._noticed.clear()
            for name, capability in LISTS.items():
                if capability in stale:
                    await self._fetch(client, name)
            if (self.offers("resources") or {}).get("subscribe"):
                before, subscribed = subscribed, set(self._wanted_uris)
                for uris, change in (before - subscribed, Call.unsubscribe), (subscribed - before, Call.subscribe):
                    for uri in uris:
                        await self._attempt(client, change([uri], lists=False, timeout=PATIENCE))
            if not self._has_work.is_set():
                self._is_settled.set()
            while news:
                self._announce(news.pop())

    async def _fetch(self, client: AsyncClient, name: str) -> None:
        items = []
        if self.offers(LISTS[name]) is not None:
            items = await self._attempt(client, getattr(Call, f"list_{name}")(timeout=_LIST_TIMEOUT))
        if items is not None:
            self.lists[name] = [each for each in items if self._can_publish(each)]
            self._listed()

    async def _attempt(self, client: AsyncClient, call: Call[Any]) -> Any:
        """None if the upstream refuses or is late, neither of which is a reason to drop the connection."""
        try:
            return await client.perform(call)
        except (RpcError, TimeoutError) as error:
            if getattr(error, "code", None) != ErrorCode.METHOD_NOT_FOUND:  # As for templates, on many servers.
                self._warn(f"{call.method} failed: {error}")
            return None

    def _can_publish(self, item: Any) -> bool:
        """One item that cannot be written, or matched against, would fail the list of every upstream."""
        try:
            json.dumps(to_wire(item), ensure_ascii=False, allow_nan=False).encode()
            if isinstance(item, ResourceTemplate):
                ResourceTemplate(item.uri_template, item.name)
        except ValueError as error:
            self._warn(f"left out {item.name!r}: {error}")
            return False
        return True

    def _hear(self, notification: Notification) -> None:
        if isinstance(change := notification.change, ListChanged):
            self._noticed.add(change)  # It is passed on once the new list is here.
            self.refresh([change.kind])
        elif change is not None:
            self._announce(change)
        else:
            self.calls.tell_owner(notification)

    def _warn(self, reason: str) -> None:
        log.warning("%s: %s", self.name, reason)


async def _until_lost(client: AsyncClient) -> None:
    """A call that sends nothing still fails when the connection does."""
    while True:
        await client.perform(Call.sleep(600))
