"""Reads a request's headers, and compares those that mirror its body."""

import re
from binascii import a2b_base64
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sansio_mcp import Server

JSON, EVENT_STREAM = "application/json", "text/event-stream"

LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?", re.A | re.I)
_NAME_MEMBERS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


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
    mirrors: list[tuple[str, Any]] = [("Mcp-Method", method)]
    name = params.get(_NAME_MEMBERS.get(method, ""))
    if method in _NAME_MEMBERS and isinstance(name, str):
        mirrors.append(("Mcp-Name", name))
        if method == "tools/call" and (tool := server.find_tool(name)):
            for suffix, path in tool.header_parameters.items():
                mirrors.append((f"Mcp-Param-{suffix}", _value_at(params.get("arguments"), path)))
    for header, value in mirrors:
        text = headers.get(header.lower())
        if text is None:
            if required and isinstance(value, str | int | float):
                return f"{header} is missing"
        elif (said := _decode(text, may_be_base64=header != "Mcp-Method")) is None:
            return f"{header} holds a character that it may not, or broken base64"
        elif not _says(said, value):
            return f"{header} does not match the body"
    return None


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


def _says(said: str, value: Any) -> bool:
    if isinstance(value, str):
        return said == value
    if isinstance(value, bool):
        return said == str(value).lower()
    # "Server Validation": integers are compared as numbers, so that 42.0 is 42.
    number = re.fullmatch(r"(-?\d{1,40})(\.0+)?", said, re.A)
    return number is not None and int(number[1]) == value
