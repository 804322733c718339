"""The options of `connect`, and the channel that a target needs. Each channel is loaded only when it is used."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

from sansio_mcp import LogLevel, Server, ServerInfo, Validator
from sansio_mcp.client import TASKS, AnswerCallback, Extension, Limits, Notification, Observer, Protocol

from .._io.files import read_some, write_all
from .._io.waiting import Waiting
from ._session import Channel, Session, warn
from ._streams import OneStream, Opened, Pipes, Streams, Transport

if TYPE_CHECKING:
    from .._changes import Changes

Target: TypeAlias = Sequence[str | os.PathLike[str]] | str | Server | Transport | tuple[Any, Any]


class Options(TypedDict, total=False):
    """The keyword arguments of `connect` and `connect_async`. Times are in seconds, and `math.inf` is no limit."""

    revision: str | None
    """The revision to speak. By default the client finds the server's newest."""
    answer: AnswerCallback | None
    """Is called with each question that the server asks, and returns the answer."""
    on_notification: Callable[[Notification], object] | None
    """Is called with each log message, change notice or other notification."""
    on_fault: Callable[[str], object] | None
    """Is told of each mistake of the server's that fails no call. By default these are logged as warnings."""
    info: ServerInfo | None
    """The client's own name and version."""
    capabilities: Mapping[str, Any] | None
    """What the client declares. By default that is every kind of question if there is an `answer`, and else none."""
    log_level: LogLevel | None
    """The least severe log messages to ask for."""
    extensions: Iterable[Extension]
    """Extensions of the protocol, beside tasks, which every client has."""
    observers: Iterable[Observer]
    """Each is called as a call starts, in the caller's thread or task. It may return a function for the outcome."""
    timeout: float
    """How long a call waits for its result or for progress. Default 60."""
    max_timeout: float
    """How long a call waits in all. Default 3600."""
    startup_timeout: float
    """How long the server may take to start. Default 120."""
    probe_timeout: float
    """How long a silent server gets before it is taken for one of an older revision. Default 5."""
    check_results: bool
    """Whether a listed tool's results are checked against its output schema. Default True."""
    fill_defaults: bool
    """Whether an accepted form gets the defaults of the fields that were left out. Default True."""
    validator: Validator
    """Another implementation of JSON Schema."""
    limits: Limits
    """Caps on what the server sends."""
    replace_surrogates: bool
    """Whether a lone surrogate in the server's text, which UTF-8 cannot encode, becomes U+FFFD. Default False."""
    env: Mapping[str, str] | None
    """For a command: variables beyond the few that every program needs. `os.environ` passes on all of yours."""
    cwd: str | os.PathLike[str] | None
    """For a command: its working directory."""
    stderr: Callable[[str], object] | None
    """For a command: is called, on another thread, with the text of its stderr. None drops it. Default: to stderr."""
    headers: Mapping[str, str] | None
    """For a URL: headers for every request."""
    auth: Any
    """For a URL: a bearer token, or an `httpx2.Auth` such as `OAuth`."""
    http_client: Any
    """For a URL: your own `httpx2.Client`, or `AsyncClient` for `connect_async`. It stays yours to close."""
    context: Any
    """For a `Server`: goes to its work methods."""
    changes: "Changes | None"
    """For a `Server`: where its application announces changes."""
    caller: str | None
    """For a `Server`: who this client is, as authentication would name it."""
    scopes: Iterable[str]
    """For a `Server`: the scopes that the caller has."""


_ONLY_FOR = {
    "a command": ("env", "cwd", "stderr"),
    "a URL": ("headers", "auth", "http_client"),
    "a Server": ("context", "changes", "caller", "scopes"),
}


def options_for(target: Target, options: Options) -> dict[str, Any]:
    """Without those that are for other kinds of target."""
    kind, _ = _channel_for(target, {})
    others = [name for other, names in _ONLY_FOR.items() if other != kind for name in names]
    return {name: each for name, each in options.items() if name not in others}


def make_session(target: Target, options: Options, waiting: Waiting) -> Session:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"There is no option {min(unknown)!r}. The options are {', '.join(Options.__annotations__)}.")
    settings: dict[str, Any] = dict(options)
    kind, make_channel = _channel_for(target, settings)
    for other, names in _ONLY_FOR.items():
        for name in names:
            if settings.pop(name, None) is not None and other != kind:
                raise TypeError(f"{name}= is for {other}, and this target is {kind}.")
    on_fault = settings.pop("on_fault", None) or warn
    extensions = list(settings.pop("extensions", ()))
    if not any(getattr(each, "id", None) == TASKS.id for each in extensions):
        extensions.insert(0, TASKS)
    protocol = Protocol(**settings, extensions=extensions, http=kind == "a URL")
    return Session(protocol, waiting, make_channel, on_fault)


def _channel_for(target: Any, options: dict[str, Any]) -> tuple[str, Callable[[Session], Channel]]:
    match target:
        case str() if re.match(r"https?://[^/?#]", target, re.I):
            from ._http import Http

            headers, auth = options.get("headers") or {}, options.get("auth")
            return "a URL", partial(Http, target, headers, auth, options.get("http_client"))
        case str():
            raise ValueError(
                "A URL is http:// or https:// and a host. Give a command as a list: ['python', 'server.py']."
            )
        case [_, *_] if all(isinstance(part, str | os.PathLike) for part in target):
            from .._io.child import ChildProcess, copy_to_stderr

            stderr = options.get("stderr", copy_to_stderr)
            if not (stderr is None or callable(stderr)):
                raise TypeError(f"stderr= takes a function, such as a text file's write, or None. Not {stderr!r}.")
            launch = partial(ChildProcess, list(target), options.get("env") or {}, options.get("cwd"), stderr)
            return "a command", partial(Streams, partial(Pipes, launch))
        case Transport():
            return "a Transport", partial(Streams, partial(Opened, target, True))
        case [receive, send] if callable(receive) and callable(send):
            return "a pair of streams", partial(_pair, receive, send)
        case [input, output] if hasattr(input, "readinto") and hasattr(output, "write"):
            return "a pair of streams", partial(_pair_of_files, input, output)
    if isinstance(target, Server):
        from ._memory import InMemory

        return "a Server", partial(
            InMemory, target, {name: options[name] for name in _ONLY_FOR["a Server"] if name in options}
        )
    raise TypeError(
        "The target is a command as a list of strings, a URL, a Server, a Transport, or a pair (receive, send) of "
        f"functions or of binary files. It cannot be {target!r:.100}."
    )


def _pair(receive: Any, send: Any, session: Session) -> Channel:
    return OneStream(partial(Opened, Transport(lambda: nullcontext((receive, send))), False), session)


def _pair_of_files(input: Any, output: Any, session: Session) -> Channel:
    if session.waiting.is_async:
        raise TypeError("Files would block the event loop. Give connect_async a pair of async functions.")
    return _pair(partial(read_some, input), partial(write_all, output), session)
