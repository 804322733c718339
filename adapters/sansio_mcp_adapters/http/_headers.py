"""Reads a request's headers, compares those that mirror its body, and writes those of CORS."""

import re
from binascii import a2b_base64
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sansio_mcp import Server

JSON, EVENT_STREAM = "application/json", "text/event-stream"

PREFLIGHT = [
    ("access-control-allow-methods", "GET, POST, DELETE"),
    # The wildcard is for Mcp-Param-*: to echo the names that a browser asks for would put its text in a header.
    (
        "access-control-allow-headers",
        "Authorization, Content-Type, MCP-Protocol-Version, Mcp-Method, Mcp-Name, Mcp-Session-Id, *",
    ),
]

_NAME_MEMBERS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def cors(allowed_origin: str) -> list[tuple[str, str]]:
    return [
        ("access-control-allow-origin", allowed_origin),
        ("access-control-expose-headers", "Mcp-Session-Id, WWW-Authenticate, Retry-After"),
        ("vary", "Origin"),
    ]


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


@lru_cache(maxsize=32)
def accepted(accept: str) -> tuple[bool, bool]:
    """Whether JSON is taken, and whether an event stream is. RFC 9110, 12.5.1: the most specific range decides."""
    ranges = {
        media_type(each): not re.search(r";\s*q=0(\.0*)?\s*(;|$)", each, re.I)
        for each in (accept.strip() or "*/*").split(",")
    }
    anything = ranges.get("*/*", False)
    return (
        ranges.get(JSON, ranges.get("application/*", anything)),
        ranges.get(EVENT_STREAM, ranges.get("text/*", anything)),
    )


def mismatch(
    headers: Mapping[str, str], server: Server, method: str, params: Mapping[str, Any], *, required: bool
) -> str | None:
    """What is wrong with the mirroring headers. Where they are not required, those present must still be true."""
    if required and "mcp-protocol-version" not in headers:
        return "MCP-Protocol-Version is missing"
    if problem := _compare(headers, "Mcp-Method", method, required):
        return problem
    if method not in _NAME_MEMBERS or not isinstance(name := params.get(_NAME_MEMBERS[method]), str):
        return None
    if problem := _compare(headers, "Mcp-Name", name, required):
        return problem
    if method == "tools/call" and (tool := server.find_tool(name)):
        for suffix, path in tool.header_parameters.items():
            if problem := _compare(headers, f"Mcp-Param-{suffix}", _value_at(params.get("arguments"), path), required):
                return problem
    return None


def _compare(headers: Mapping[str, str], header: str, value: Any, required: bool) -> str | None:
    if (text := headers.get(header.lower())) is None:
        return f"{header} is missing" if required and isinstance(value, str | int | float) else None
    if (said := _decode(text, may_be_base64=header != "Mcp-Method")) is None:
        return f"{header} holds a character that it may not, or broken base64"
    return None if said == value or _spells(said, value) else f"{header} does not match the body"


def _value_at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _decode(text: str, *, may_be_base64: bool) -> str | None:
    text = text.strip(" \t")
    if not text.isascii() or not text.replace("\t", " ").isprintable():
        return None
    if may_be_base64 and text.startswith("=?base64?") and text[9:].endswith("?="):
        try:
            return a2b_base64(text[9:-2], strict_mode=True).decode()
        except ValueError:
            return None
    return text


def _spells(said: str, value: Any) -> bool:
    if isinstance(value, bool):
        return said == str(value).lower()
    # "Server Validation": integers are compared as numbers, so that 42.0 is 42.
    number = re.fullmatch(r"(-?\d{1,40})(\.0+)?", said, re.A)
    return number is not None and int(number[1]) == value
