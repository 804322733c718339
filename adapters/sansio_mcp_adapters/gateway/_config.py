"""How to reach each upstream, and the file in which hosts write that down."""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from sansio_mcp import Server

from ..client import Options

_TYPES = {"stdio": "command", "http": "url", "streamable-http": "url", "streamablehttp": "url", "sse": "url"}
_STRING = r'"(?:\\.|[^"\\])*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")
_VARIABLE = re.compile(r"\$\{(?:(?P<kind>env|input):)?(?P<name>[\w.-]+)(?::-(?P<default>[^}]*))?\}")


class Upstream:
    """A server behind a gateway. The arguments are those of `connect_async`, such as `env=` or `headers=`."""

    target: str | Sequence[str] | Server
    """A URL, a command as a list, or a `Server`."""
    options: Options
    """The keyword arguments. The gateway sets `answer` and `on_notification` itself."""

    def __init__(self, target: str | Sequence[str] | Server, **options: Unpack[Options]) -> None:
        self.target = target
        self.options = options


def read_config(path: str | os.PathLike[str]) -> dict[str, Upstream]:
    """The enabled servers of a host's `mcpServers` file, by name. `ValueError` names the entry that is wrong."""
    data = Path(path).read_bytes()
    try:
        return _upstreams(_parse(data.decode(json.detect_encoding(data))))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None


def _parse(text: str) -> Any:
    """JSON as VS Code allows it. What it adds becomes spaces, so that an error names the right line and column."""
    for extra in _COMMENT, _TRAILING_COMMA:
        text = extra.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in members).items():
        if count > 1:
            raise ValueError(f"{name!r} appears twice in one object. Rename or remove one.")
    return dict(members)


def _upstreams(document: Any) -> dict[str, Upstream]:
    entries = document.get("mcpServers", document.get("servers")) if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise ValueError('it needs an object under "mcpServers" or "servers", with an entry for each server.')
    upstreams = {}
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise ValueError('it must be an object, with a "command" or a "url"')
            if not _member(entry, "disabled", bool):
                upstreams[name] = _upstream(entry)
        except ValueError as error:
            raise ValueError(f"server {name!r}: {error}.") from None
    if not upstreams:
        raise ValueError("it has no server that is enabled.")
    return upstreams


def _upstream(entry: Mapping[str, Any]) -> Upstream:
    """Members that it does not know are some host's own settings."""
    command, url, kind = (_expand(_member(entry, name, str)) for name in ("command", "url", "type"))
    if bool(command) == bool(url):
        raise ValueError('it needs either a "command" or a "url"')
    if kind and _TYPES.get(kind.lower()) != ("url" if url else "command"):
        raise ValueError(f'"type" is {kind!r}, but must be "stdio" with a "command", or "http" or "sse" with a "url"')
    if url:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError('"url" must start with http:// or https://')
        return Upstream(url, headers=_texts(entry, "headers"))
    arguments = [_text(each, "args") for each in _member(entry, "args", list)]
    return Upstream([command, *arguments], env=_texts(entry, "env"), cwd=_expand(_member(entry, "cwd", str)) or None)


def _member(entry: Mapping[str, Any], name: str, kind: type) -> Any:
    """It is empty if it is absent or null."""
    if (value := entry.get(name)) is not None and not isinstance(value, kind):
        wanted = {str: "a string", bool: "true or false", list: "an array", dict: "an object"}[kind]
        raise ValueError(f'"{name}" must be {wanted}')
    return value or kind()


def _texts(entry: Mapping[str, Any], name: str) -> dict[str, str]:
    return {key: _text(each, name) for key, each in _member(entry, name, dict).items() if each is not None}


def _text(value: object, within: str) -> str:
    if not isinstance(value, str | int):  # A port and `true` have one spelling. `3.10` has lost its own.
        raise ValueError(f'each value in "{within}" must be a string, in quotes')
    return _expand(value) if isinstance(value, str) else json.dumps(value)


def _expand(text: str) -> str:
    return _VARIABLE.sub(_value_of, text)


def _value_of(variable: re.Match[str]) -> str:
    if variable["kind"] == "input":
        raise ValueError(f"only an editor can fill in {variable[0]}. Use an environment variable: ${{env:NAME}}")
    value = os.environ.get(variable["name"], variable["default"])
    if value is None and variable["kind"]:
        raise ValueError(f"the environment variable {variable['name']} is not set")
    return variable[0] if value is None else value  # The server may expand it itself, from its own "env".
