"""Binds the flow to httpx2, for its blocking and its async clients.

A request's `extensions` may hold `mcp_url`, the server that it belongs to, if that is not its own URL; `untimed`, which
makes a context manager that stops the caller's clock; and `sign_in`, false if it is not worth troubling a person.
"""

import inspect
import os
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import nullcontext
from functools import partial

from attrs import evolve

from sansio_mcp_adapters._extras import needs_extra

from ._driver import Driver, Person
from ._errors import OAuthError
from ._flow import Account, Attempt
from ._settings import Settings
from ._stores import MemoryStore, TokenFile, TokenStore

with needs_extra("http"):
    import httpx2

_MINOR_WAIT_SECONDS = 5  # How long a request that may not sign in waits for another's renewal, which may be a sign-in.


class FlowAuth(httpx2.Auth):
    def __init__(
        self,
        settings: Settings,
        person: Person,
        store: TokenStore | str | os.PathLike[str] | None,
        http_client: httpx2.Client | None,
    ) -> None:
        if not isinstance(http_client, httpx2.Client | None):
            raise TypeError("http_client must be a blocking httpx2.Client, even under connect_async.")
        if isinstance(store, str | os.PathLike):
            store = TokenFile(store)
        self._settings = settings
        self._person = person
        self._store = MemoryStore() if store is None else store
        self._http_client = http_client
        self._accounts: dict[str, tuple[Account, threading.Lock]] = {}

    def sync_auth_flow(self, request: httpx2.Request) -> Generator[httpx2.Request, httpx2.Response, None]:
        """Called by `httpx2.Client`."""
        if inspect.iscoroutinefunction(self._person.sign_in):
            raise TypeError("An async sign_in function needs connect_async. Give connect a plain function.")
        request.read()
        call = self._call(request)
        if call.attempt.token_has_expired(time.time()):
            with call.untimed():
                call.renew(self._person)
        while call.is_refusal(response := (yield call.authorized())):
            # Free the connection now. Left alone, httpx2 would keep it, and then read the body however long it is.
            assert isinstance(response.stream, httpx2.SyncByteStream)
            response.stream.close()
            response.stream = httpx2.ByteStream(b"")
            with call.untimed():
                if not call.renew(self._person):
                    return

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        """Called by `httpx2.AsyncClient`."""
        await request.aread()
        call = self._call(request)
        if call.attempt.token_has_expired(time.time()):
            with call.untimed():
                await _renew_in_thread(call, self._person)
        while call.is_refusal(response := (yield call.authorized())):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            await response.stream.aclose()
            response.stream = httpx2.ByteStream(b"")
            with call.untimed():
                if not await _renew_in_thread(call, self._person):
                    return

    def _call(self, request: httpx2.Request) -> "_Call":
        server = httpx2.URL(request.extensions.get("mcp_url", request.url))
        key = f"{server.scheme}://{server.netloc.decode()}{server.raw_path.decode()}"
        account, lock = self._accounts.setdefault(key, (Account(self._settings, key), threading.Lock()))
        return _Call(request, server, account, lock, partial(Driver, self._store, self._http_client))


class _Call:
    """One request on its way through httpx2."""

    def __init__(
        self,
        request: httpx2.Request,
        server: httpx2.URL,
        account: Account,
        lock: threading.Lock,
        make_driver: Callable[[Person], Driver],
    ) -> None:
        self._request = request
        self._server = server
        self._lock = lock
        self._make_driver = make_driver
        self._is_minor = not request.extensions.get("sign_in", True)
        self.untimed = request.extensions.get("untimed", nullcontext)
        self.attempt = Attempt(account, may_sign_in=not self._is_minor)

    def authorized(self) -> httpx2.Request:
        if self._is_servers(self._request.url) and (header := self.attempt.authorization()):
            self._request.headers["Authorization"] = header
        return self._request

    def is_refusal(self, response: httpx2.Response) -> bool:
        challenge = response.headers.get("WWW-Authenticate", "")
        return self._is_servers(response.request.url) and self.attempt.is_refusal(response.status_code, challenge)

    def renew(self, person: Person) -> bool:
        """False if it failed for a minor request, whose sender then gets the server's refusal and no error."""
        if not self._lock.acquire(timeout=_MINOR_WAIT_SECONDS if self._is_minor else -1):
            return False
        try:
            self._make_driver(person).run(self.attempt.renew(time.time()))
        except OAuthError:
            if self._is_minor:
                return False
            raise
        finally:
            self._lock.release()
        return True

    def _is_servers(self, url: httpx2.URL) -> bool:
        return (url.scheme, url.netloc) == (self._server.scheme, self._server.netloc)


async def _renew_in_thread(call: _Call, person: Person) -> bool:
    from ._threads import Resolve, in_thread

    def renew(resolve: Resolve) -> bool:
        sign_in = person.sign_in
        return call.renew(evolve(person, sign_in=lambda url: resolve(sign_in(url))) if sign_in else person)

    return await in_thread(renew)
