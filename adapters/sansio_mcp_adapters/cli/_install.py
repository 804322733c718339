"""The command `install`: adds a server to a host, by the host's own command where it has one."""

import json
import os
import re
import subprocess
from argparse import Namespace
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._io.child import find_program, popen_arguments
from ._connect import command_of, connected, is_script, is_url, names_an_object, serve_command
from ._terminal import SUCCESS, Failure, relay, say, show_json


class _Entry(NamedTuple):
    """A server as a host needs it. It has either a command or a URL."""

    name: str
    command: list[str]
    env: dict[str, str]
    url: str | None = None

    def usual_json(self, **remote: Any) -> dict[str, Any]:
        """`remote` is the entry for a URL, on which hosts do not agree."""
        if self.url:
            return remote
        return {"command": self.command[0], "args": self.command[1:]} | ({"env": self.env} if self.env else {})

    def env_options(self) -> list[str]:
        return [f"--env={name}={value}" for name, value in self.env.items()]


def _mcp_add(entry: _Entry) -> list[str]:
    target = ["--url", entry.url] if entry.url else ["--", *entry.command]
    return ["mcp", "add", entry.name, *entry.env_options(), *target]


def _mcp_add_for_user(entry: _Entry, separator_at: int) -> list[str]:
    """Hosts differ in whether `--` goes before the program or after it."""
    target = [entry.url] if entry.url else [*entry.command[:separator_at], "--", *entry.command[separator_at:]]
    transport = "http" if entry.url else "stdio"
    return ["mcp", "add", *entry.env_options(), "--scope", "user", "--transport", transport, entry.name, *target]


def _servers(url_member: str) -> Callable[[_Entry], object]:
    return lambda entry: {"mcpServers": {entry.name: entry.usual_json(**{url_member: entry.url})}}


def _opencode_settings(entry: _Entry) -> object:
    local = {"type": "local", "command": entry.command, "environment": entry.env}
    return {"mcp": {entry.name: {"type": "remote", "url": entry.url} if entry.url else local}}


def _continue_settings(entry: _Entry) -> object:
    return {"mcpServers": [{"name": entry.name} | entry.usual_json(type="streamable-http", url=entry.url)]}


def _claude_desktop_settings(entry: _Entry) -> object:
    if entry.url:
        raise Failure("Claude Desktop's file takes no URL. Add it in the application, under Settings, Connectors.")
    return _servers("url")(entry)


class _Host(NamedTuple):
    program: str | None = None
    arguments: Callable[[_Entry], list[str]] = _mcp_add
    file: str | None = None
    settings: Callable[[_Entry], object] = _servers("url")
    damages: str | None = None  # Matches an argument that the program would not store as it is.


# These hosts parse an argument that looks like a number. Gemini CLI and Qwen Code store 1.50 as "1.5", and opencode
# stores a JSON number, after which it cannot read its own file. Gemini CLI also cuts a variable's value at a `=`.
_NUMBER = r"-?(?!0\d)(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|0x[\da-f]+"
_CHANGED_NUMBER = rf"(?!-?[1-9]\d{{0,14}}$|0$)({_NUMBER})"

_HOSTS = {
    "claude-code": _Host("claude", lambda entry: _mcp_add_for_user(entry, 0)),
    "claude-desktop": _Host(
        file="claude_desktop_config.json (Settings, Developer, Edit Config)", settings=_claude_desktop_settings
    ),
    "codex": _Host("codex"),
    "continue": _Host(file="~/.continue/config.yaml", settings=_continue_settings),
    "cursor": _Host(file="~/.cursor/mcp.json"),
    "gemini": _Host(
        "gemini",
        lambda entry: _mcp_add_for_user(entry, 1),
        "~/.gemini/settings.json",
        _servers("httpUrl"),
        f"{_CHANGED_NUMBER}|--env=.*=.*=.*",
    ),
    "opencode": _Host("opencode", _mcp_add, "~/.config/opencode/opencode.json", _opencode_settings, _NUMBER),
    "qwen": _Host(
        "qwen", lambda entry: _mcp_add_for_user(entry, 1), "~/.qwen/settings.json", _servers("httpUrl"), _CHANGED_NUMBER
    ),
    "vscode": _Host(
        "code",
        lambda entry: ["--add-mcp", json.dumps({"name": entry.name} | entry.usual_json(type="http", url=entry.url))],
    ),
    "windsurf": _Host(file="~/.codeium/windsurf/mcp_config.json", settings=_servers("serverUrl")),
}


def install(options: Namespace) -> int:
    known = f"The known hosts are {', '.join(_HOSTS)}."
    if (host := _HOSTS.get(options.host)) is None:
        raise Failure(f"there is no host {options.host!r}. {known}" if options.host else f"add --host NAME. {known}")
    if host.program and not find_program(host.program):
        raise Failure(f"the program {host.program!r} is not on PATH. Install it, or name another host. {known}")
    entry = _entry(options)
    arguments = host.arguments(entry)
    damaged = [each for each in arguments if host.damages and re.fullmatch(host.damages, each, re.I | re.S)]
    if host.program and not damaged:
        _run([host.program, *arguments])
        say(f"Added {entry.name} to {options.host}. Restart it, if it is running.")
    else:
        settings = host.settings(entry)
        reason = f"`{host.program} mcp add` would alter one of the arguments. " if damaged else ""
        say(f"{reason}Nothing was changed. Merge this into {host.file}, and restart {options.host}:")
        show_json(settings)
    return SUCCESS


def _run(command: list[str]) -> None:
    """The host keeps the terminal, because it may ask the user to sign in."""
    if code := subprocess.run(**popen_arguments(command, dict(os.environ), None)).returncode:
        raise Failure(f"{command[0]} could not add the server, and exited with status {code}.")


def _entry(options: Namespace) -> _Entry:
    target, env = options.target, dict(map(_variable, options.env))
    if options.name is not None and not re.fullmatch(r"\w[\w-]*", options.name, re.A):
        raise Failure("--name takes ASCII letters, digits, _ and -, since hosts put it into the names of tools.")
    if options.scope and (is_url(target) or not names_an_object(target)):
        raise Failure("--scope needs file.py:server as the target.")
    if is_url(target):
        if env:
            raise Failure("--env needs a server that the host starts, and not a URL.")
        name, command = urlsplit(target).hostname or "", []
    elif names_an_object(target):
        name, command = _own_name(target, env), serve_command(_full_path(target), options.scope)
    else:
        program, *rest = command_of(target)
        if rest and is_script(rest[-1]):  # It may only define a server, and exit.
            _own_name(target, env)
        name = Path(next((each for each in rest if not each.startswith("-")), program)).stem
        command = [find_program(program) or program, *map(_full_path, rest)]
    if any(map(_is_local_module, (word for before, word in pairwise(command) if before == "-m" or ":" in word))):
        env.setdefault("PYTHONPATH", os.getcwd())  # The host will not start it in this folder.
    name = options.name or "-".join(re.findall(r"\w+", name, re.A)) or "server"
    return _Entry(name, command, env, None if command else target)


def _own_name(target: str, env: dict[str, str]) -> str:
    """Starts the server to ask. That also shows a mistake in the target now, and not later in the host's log."""
    options = Namespace(target=target, revision=None, root=[], scope=[], timeout=None)
    with connected(options, env=os.environ | env, stderr=relay) as client:
        return client.server.info.name if client.server and client.server.info else ""


def _is_local_module(word: str) -> bool:
    found = re.fullmatch(r"(\w+)[\w.]*(:[\w.]+)?", word)
    return found is not None and (os.path.isdir(found[1]) or os.path.isfile(f"{found[1]}.py"))


def _full_path(word: str) -> str:
    """A host starts its servers in another folder. A bare word may be a subcommand or a module, so it is left alone."""
    if option := re.fullmatch(r"(--[\w-]+=)(.*\w.*)", word):  # Alone, a dot may be a separator.
        return option[1] + _full_path(option[2])
    path = word.rpartition(":")[0] if ".py:" in word else word
    is_path = path.startswith(("./", "../")) or (re.search(r"[./\\]", path) and os.path.exists(path))
    return os.path.abspath(path) + word[len(path.rstrip("/") or path) :] if is_path else word


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise Failure("--env takes NAME=VALUE.")
    return name, value
