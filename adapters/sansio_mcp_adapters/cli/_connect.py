"""From a TARGET on the command line to a client."""

import os
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from sansio_mcp import ALL_REVISIONS, RpcError
from sansio_mcp.client import Notification

from ..client import Client, Options, connect
from ._questions import answer
from ._terminal import Failure, relay, say


@contextmanager
def connected(options: Namespace, **settings: Unpack[Options]) -> Iterator[Client]:
    """Whatever goes wrong with the server in the block is a `Failure`."""
    if options.revision not in (None, *ALL_REVISIONS):
        raise Failure(f"--revision must be one of {', '.join(ALL_REVISIONS)}.")
    capabilities: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}, "sampling": {}}
    usual: Options = {
        "revision": options.revision,
        "answer": partial(answer, roots=options.root),
        "capabilities": capabilities | ({"roots": {}} if options.root else {}),
        "log_level": "info",
        "on_notification": _show_log,
        "on_fault": lambda reason: say(f"warning: {reason}"),
    }
    if options.timeout:
        usual |= {"timeout": options.timeout, "startup_timeout": options.timeout}
    try:
        target = options.target
        if re.match("https?://", target, re.I):
            headers = dict(map(_header, options.header))
            usual |= {"headers": headers, "auth": sign_in(headers)}
        elif options.header:
            raise Failure("--header needs a URL as the target.")
        else:  # It is the user's own command, so it gets the environment that the shell would give it.
            target = _command(target)
            usual |= {"env": os.environ, "stderr": relay}
        with connect(target, **usual | settings) as client:
            yield client
    except (Failure, BrokenPipeError):
        raise
    except RpcError as error:
        raise Failure(f"the server answered with an error: {error}") from None
    except Exception as error:
        raise Failure(str(error) or repr(error)) from None


def sign_in(headers: Mapping[str, str]) -> Any:
    """The `auth=` for a URL. Nothing is opened or stored until a server asks for it."""
    if "authorization" in map(str.lower, headers):
        return None
    from ..client.oauth import OAuth

    folder = os.environ.get("XDG_CONFIG_HOME") or os.environ.get("APPDATA") or Path.home() / ".config"
    return OAuth(store=Path(folder, "sansio-mcp", "tokens.json"), open_browser=_open_browser)


def _open_browser(url: str) -> None:
    import webbrowser

    say(f"Sign in with your browser. If it does not open, go to:\n{url}")
    webbrowser.open(url)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise Failure("--header takes 'NAME: VALUE', with a colon.")
    return name.strip(), value.strip()


def _command(target: str) -> list[str]:
    """A Python server runs in a child too, so that it is seen as a host would see it."""
    place, _, name = target.rpartition(":")
    is_file = place.endswith(".py") and (os.path.isfile(place) or " " not in place)
    if _is_dotted(name) and (is_file or _is_dotted(place)):
        return [sys.executable, "-m", "sansio_mcp_adapters", "serve", target]
    if os.path.isfile(target):
        return [sys.executable, target] if target.endswith(".py") else [os.path.abspath(target)]
    # A backslash is part of a path on Windows.
    if not (words := shlex.split(target.replace("\\", "\\\\") if os.name == "nt" else target)):
        raise Failure("TARGET is empty.")
    return words


def _is_dotted(text: str) -> bool:
    return all(each.isidentifier() for each in text.split("."))


def _show_log(notification: Notification) -> None:
    if notification.method == "notifications/message":
        say(f"[{notification.params.get('level')}] {notification.params.get('data')}")
