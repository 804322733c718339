"""Reads the files in which hosts list their servers."""

import json
import logging
import os
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..._io.files import IS_WINDOWS
from . import variables
from .upstream import Upstream

log = logging.getLogger("sansio_mcp.gateway")

_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")

_SECTIONS = ("mcpServers", "servers", "mcp_servers", "mcp.servers", "mcp")
_COMMAND_TYPES = ("stdio", "local")
_URL_TYPES = ("http", "streamable-http", "streamable_http", "streamablehttp", "sse", "remote")
_INCLUDE = ("includeTools", "enabledTools", "allowedTools", "include_tools", "enabled_tools", "allowed_tools")
_EXCLUDE = ("excludeTools", "disabledTools", "blockedTools", "exclude_tools", "disabled_tools", "blocked_tools")
# Members of an entry that restrict nothing. Any other that is not read gets a warning.
_HARMLESS = {"name", "description", "version", "gallery", "dev", "required", "autoApprove", "alwaysAllow", "trust"}
# Settings outside the entries, with which a host restricts its servers or their tools.
_RESTRICTIONS = (
    *("permissions.deny", "permissions.ask", "allowedMcpServers", "deniedMcpServers"),  # Claude Code
    *("tools.exclude", "excludeTools"),  # Gemini CLI
    *("sandbox", "chat.mcp.access"),  # VS Code
    "agent",  # opencode
)
_KINDS = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}

SignIn = Callable[..., Any]
"""`(headers, **arguments of OAuth) -> auth`."""


def read_config(path: str | os.PathLike[str]) -> dict[str, Upstream]:
    """The enabled servers of a host's file, by name. `ValueError` names the entry that is wrong.

    A member that may restrict something, and that cannot be honoured, is logged as a warning.
    """
    return read_upstreams(path, _sign_in_if_configured)


def _sign_in_if_configured(headers: Mapping[str, str], **settings: Any) -> Any:
    if not settings or "authorization" in map(str.lower, headers):
        return None
    from ..oauth import OAuth

    return OAuth(**settings)


def read_upstreams(path: str | os.PathLike[str], sign_in: SignIn) -> dict[str, Upstream]:
    file = Path(os.path.abspath(path))
    data = file.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
        return upstreams_in(tomllib.loads(text) if file.suffix.lower() == ".toml" else parse_json(text), file, sign_in)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def parse_json(text: str) -> Any:
    """JSON as VS Code allows it. What it adds becomes spaces, so that an error names the right line and column."""
    for extra in _COMMENT, _TRAILING_COMMA:
        text = extra.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in members).items():
        if count > 1:
            raise ValueError(f"{name!r} appears twice in one object. Rename or remove one.")
    return dict(members)


def _find(document: Any, path: str) -> Any:
    """A setting such as `mcp.servers`, which may be nested, or one key as VS Code allows."""
    if not isinstance(document, dict):
        return None
    first, _, rest = path.partition(".")
    return document[path] if path in document else _find(document.get(first), rest) if rest else None


def _find_list(document: Any, *paths: str) -> list[Any]:
    for path in paths:
        if (found := _find(document, path)) is not None:
            if not isinstance(found, list):
                raise ValueError(f'"{path}" must be an array.')
            return found
    return []


def upstreams_in(document: Any, path: Path, sign_in: SignIn) -> dict[str, Upstream]:
    section = next((each for each in _SECTIONS if isinstance(_find(document, each), dict)), "")
    projects = _find(document, "projects")  # Claude Code keeps each project's own servers under its folder.
    project = projects.get(os.getcwd(), projects.get(Path.cwd().as_posix())) if isinstance(projects, dict) else None
    tables = [each for each in (_find(document, section), _find(project, "mcpServers")) if isinstance(each, dict)]
    if not tables:
        raise ValueError('it needs an object under "mcpServers" or "servers", with an entry for each server.')
    entries = {name: members for table in tables for name, members in table.items()}
    allowed = _find_list(document, "mcp.allowed", "allowMCPServers") if section == "mcpServers" else []
    excluded = _find_list(document, "mcp.excluded", "excludeMCPServers") if section == "mcpServers" else []
    excluded = excluded + _find_list(document, "disabledMcpServers") + _find_list(document, "disabledMcpjsonServers")
    for name in filter(lambda each: str(each) not in entries, excluded):
        log.warning("%s: it excludes %r, but has no server of that name", path.name, name)
    excluded = excluded + _find_list(project, "disabledMcpServers")
    inputs = [each for each in _find_list(document, "inputs", "mcp.inputs") if isinstance(_find(each, "default"), str)]
    known = variables.Variables(path, {str(each.get("id")): each["default"] for each in inputs})
    for setting in filter(lambda each: _find(document, each), _RESTRICTIONS):
        log.warning('%s: "%s" is ignored, so what it restricts is not restricted here', path.name, setting)
    for other in _SECTIONS[:-1]:  # Beside another section, "mcp" holds settings.
        if other != section and _find(document, other):
            log.warning('%s: "%s" is ignored, because the file has "%s" too', path.name, other, section)
    if path.name == ".mcp.json":
        _warn_of_claude_settings(path.parent / ".claude")
    upstreams = {}
    for name, members in entries.items():
        try:
            if name not in excluded and (name in allowed or not allowed):
                entry = _Entry(name, members, known, syntax := _syntax(path, section, members))
                if not entry.take(bool, "disabled") and entry.take(bool, "enabled") is not False:
                    denied = _denied_by_opencode(document, name) if syntax is variables.OPENCODE else []
                    upstreams[name] = entry.upstream(sign_in, denied)
        except ValueError as error:
            raise ValueError(f"server {name!r}: {str(error).removesuffix('.')}.") from None
    if not upstreams:
        raise ValueError("it has no server that is enabled.")
    return upstreams


def _warn_of_claude_settings(folder: Path) -> None:
    """Claude Code keeps a project's servers in one file, and what restricts them in others."""
    for file in folder.glob("settings*.json"):
        with suppress(OSError, ValueError):
            settings = parse_json(file.read_text("utf-8-sig"))
            rules = _find_list(settings, "permissions.deny") + _find_list(settings, "permissions.ask")
            names = "disabledMcpjsonServers", "allowedMcpServers", "deniedMcpServers"
            if any(str(each).startswith("mcp__") for each in rules) or any(_find(settings, each) for each in names):
                log.warning("%s is ignored, so the servers and tools that it restricts are not restricted here", file)


def _syntax(path: Path, section: str, members: Any) -> re.Pattern[str]:
    """How the host that reads this file writes a variable."""
    if section == "mcp" or (section == "mcp.servers" and path.stem == "opencode"):
        return variables.OPENCODE
    if section != "mcpServers":
        return variables.NONE if section == "mcp_servers" else variables.BRACED
    if path.name in ("settings.json", "mcp-config.json") or isinstance(_find(members, "tools"), list):
        return variables.BRACED_OR_BARE
    is_known = path.name in ("claude_desktop_config.json", ".mcp.json", ".claude.json", "mcp_config.json")
    return variables.BRACED if is_known or path.parent.name == ".cursor" else variables.BRACED_OR_WHOLE


def _denied_by_opencode(document: Any, server: str) -> list[str]:
    """opencode's rules are patterns for `SERVER_TOOL`. These are the same, for the server's own names.

    In both names, opencode writes `_` for each character that is no ASCII letter, digit or hyphen.
    """
    denied: list[str] = []
    prefix = re.sub(r"[^A-Za-z0-9-]", "_", server) + "_"
    for setting in "tools", "permission":
        rules = document.get(setting, {})
        for pattern, rule in (rules if isinstance(rules, dict) else {"*": rules}).items():
            # Each way in which the pattern's start can match the prefix leaves a pattern for the rest.
            cuts = [at for at in range(1, len(pattern) + 1) if fnmatchcase(prefix, pattern[:at])]
            if rule is False or rule == "deny":
                denied += [pattern[at - (pattern[at - 1] == "*") :].replace("_", "[!A-Za-z0-9-]") for at in cuts]
            elif cuts and (denied or rule not in (True, "allow")):
                log.warning('%s: the rule for %r in "%s" is ignored', server, pattern, setting)
    return denied


class _Entry:
    """One server's members. Each is removed as it is read, so that those that are left can be reported."""

    def __init__(self, name: str, members: Any, known: variables.Variables, syntax: re.Pattern[str]) -> None:
        if not isinstance(members, dict):
            raise ValueError('it must be an object, with a "command" or a "url"')
        self._name, self._members, self._variables, self._syntax = name, dict(members), known, syntax

    def take(self, kind: type, *spellings: str) -> Any:
        """The first of these members that is there and not null, or else None."""
        for name in spellings:
            if (value := self._members.pop(name, None)) is not None:
                if type(value) is not kind:
                    raise ValueError(f'"{name}" must be {_KINDS[kind]}')
                return self._text(value, name) if kind is str else value
        return None

    def _take_if(self, kinds: tuple[type, ...], *spellings: str) -> Any:
        """For a member whose type differs between hosts. One of another type is left to be reported."""
        return next((self._members.pop(each) for each in spellings if type(self._members.get(each)) in kinds), None)

    def _text(self, value: object, within: str) -> str:
        if not isinstance(value, str | int):  # A port and `true` have one spelling. `3.10` has lost its own.
            raise ValueError(f'each value in "{within}" must be a string, in quotes')
        syntax = self._syntax
        if syntax is variables.BRACED_OR_WHOLE and within == "args":  # There it may be meant for a shell.
            syntax = variables.BRACED
        elif IS_WINDOWS and within == "env" and syntax is variables.BRACED_OR_BARE:
            syntax = variables.GEMINI_ON_WINDOWS if self._variables.path.name == "settings.json" else syntax
        return self._variables.expand(value, syntax, self._warn) if isinstance(value, str) else json.dumps(value)

    def _list(self, name: str) -> list[str]:
        return [self._text(each, name) for each in self.take(list, name) or ()]

    def _table(self, name: str) -> dict[str, str]:
        return {key: self._text(each, name) for key, each in (self.take(dict, name) or {}).items() if each is not None}

    def _from_environment(self, names: Mapping[str, str]) -> dict[str, str]:
        for name in set(names.values()) - os.environ.keys():
            self._warn(f"the environment variable {name} is not set")
        return {key: os.environ[name] for key, name in names.items() if name in os.environ}

    def _warn(self, reason: str) -> None:
        log.warning("%s: %s", self._name, reason)

    def _warn_of_the_rest(self) -> None:
        for name, value in self._members.items():
            if name not in _HARMLESS and value not in (None, "", [], {}):
                self._warn(f"{name!r} is ignored, so what it restricts or sets does not apply here")

    def upstream(self, sign_in: SignIn, denied: list[str]) -> Upstream:
        is_array = self._syntax is variables.OPENCODE and isinstance(self._members.get("command"), list)
        command = self._list("command") if is_array else list(filter(None, [self.take(str, "command")]))
        url, kind = self.take(str, "httpUrl", "serverUrl", "url"), self.take(str, "type")
        if bool(command) == bool(url):
            raise ValueError('it needs either a "command" or a "url"')
        if kind and kind.lower() not in (_URL_TYPES if url else _COMMAND_TYPES):
            raise ValueError(
                f'"type" is {kind!r}, but must be "stdio" with a "command", or "http" or "sse" with a "url"'
            )
        if url and not url.lower().startswith(("http://", "https://")):
            raise ValueError('"url" must start with http:// or https://')
        options = (self._for_url(sign_in) if url else self._for_command()) | self._timeouts()
        excluded = [tool for name in _EXCLUDE for tool in self._list(name)] + denied
        target = url or command + self._list("args")
        upstream = Upstream(target, include_tools=self._included(), exclude_tools=excluded, **options)
        self._warn_of_the_rest()
        return upstream

    def _included(self) -> list[str] | None:
        if isinstance(tools := self._members.get("tools"), str):  # Copilot's spelling. Codex's "tools" is a table.
            self._members["tools"] = [each.strip() for each in tools.split(",")]
        spellings = _INCLUDE if isinstance(tools, dict) else (*_INCLUDE, "tools")
        name = next((each for each in spellings if self._members.get(each) is not None), None)
        return None if name is None else [each.partition("(")[0] for each in self._list(name)]  # Gemini: `tool(...)`.

    def _timeouts(self) -> dict[str, Any]:
        found = {"timeout": self._take_if((int, float), "tool_timeout_sec")}
        found["startup_timeout"] = self._take_if((int, float), "startup_timeout_sec")
        # In other hosts' files, the unit or the meaning of "timeout" differs.
        if self._syntax is variables.BRACED_OR_BARE and not found["timeout"]:
            found["timeout"] = (self._take_if((int, float), "timeout") or 0) / 1000
        return {name: seconds for name, seconds in found.items() if seconds and seconds > 0}

    def _for_command(self) -> dict[str, Any]:
        env, workspace = {}, self._variables.workspace
        if file := self.take(str, "envFile"):
            env = variables.parse_env_file(variables.read_text(workspace, file))
        names = [str(_find(each, "name") or each) for each in self.take(list, "env_vars") or ()]
        env |= self._from_environment({name: name for name in names}) | self._table("env") | self._table("environment")
        cwd = os.path.expanduser(self.take(str, "cwd") or "")
        if cwd and self._syntax is variables.OPENCODE:
            cwd = str(workspace / cwd)
        return {"env": env, "cwd": cwd or None}

    def _for_url(self, sign_in: SignIn) -> dict[str, Any]:
        headers = self._table("headers") | self._table("http_headers")
        headers |= self._from_environment(self._table("env_http_headers"))
        if name := self.take(str, "bearer_token_env_var"):
            headers |= {key: f"Bearer {each}" for key, each in self._from_environment({"Authorization": name}).items()}
        if self._members.get("oauth") is False or _find(self._members, "oauth.enabled") is False:
            del self._members["oauth"]
            return {"headers": headers}
        auth = sign_in(headers, **self._oauth_settings())
        return {"headers": headers} | ({} if auth is None else {"auth": auth})

    def _oauth_settings(self) -> dict[str, Any]:
        self._members |= {**(self._take_if((dict,), "oauth", "auth") or {}), "enabled": None}
        scopes = self._members.pop("scopes", None) or self._members.pop("scope", None) or []
        self._members["scopes"] = scopes.split() if isinstance(scopes, str) else scopes
        port = self._take_if((int, float), "callbackPort", "callback_port")
        settings = {
            "client_id": self.take(str, "clientId", "client_id", "CLIENT_ID"),
            "client_secret": self.take(str, "clientSecret", "client_secret", "CLIENT_SECRET"),
            "redirect_uri": self.take(str, "redirectUri") or (port and f"http://localhost:{port}/callback"),
            "scopes": self._list("scopes"),
        }
        if settings["scopes"]:
            self._warn("signing in asks for its scopes, and also for any others that the server demands")
        return {name: each for name, each in settings.items() if each}
