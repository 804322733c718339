"""The command `check`: what a server publishes, against what real hosts refuse."""

import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from time import monotonic
from typing import Any

from jsonschema_rs import validator_for

from sansio_mcp import REVISIONS, ErrorCode, Prompt, Resource, ResourceTemplate, RpcError, Tool, from_wire

from ..client import Client
from ._connect import connected
from ._rules import ERROR, MANUAL, RULES, Finding
from ._terminal import FOUND_ERROR, SUCCESS, show, show_json

_SLOW_SECONDS = 1.0
_MOST_PAGES, _MOST_ITEMS = 1000, 100_000
_LONGEST_NAME, _LONGEST_SAFE_NAME = 128, 64

# For each list: its method, the member that holds a page, and the member that tells items apart.
_LISTS: dict[type, tuple[str, str, str]] = {
    Tool: ("tools/list", "tools", "name"),
    Prompt: ("prompts/list", "prompts", "name"),
    Resource: ("resources/list", "resources", "uri"),
    ResourceTemplate: ("resources/templates/list", "resourceTemplates", "uriTemplate"),
}
_NOUNS = {Tool: "tool", Prompt: "prompt", Resource: "resource", ResourceTemplate: "template"}


def check(options: Namespace) -> int:
    findings = list(dict.fromkeys(_examine(options)))
    errors = sum(RULES[each.rule].level == ERROR for each in findings)
    if options.json:
        show_json({"findings": [each._asdict() | RULES[each.rule]._asdict() for each in findings], "manual": MANUAL})
    else:
        for each in findings:
            level, reason, cure = RULES[each.rule]
            show(f"{level}: {each.subject}: {each.detail} [{each.rule}]\n    {reason}\n    {cure}")
        summary = f"Found {_count(errors, 'error')} and {_count(len(findings) - errors, 'warning')}. See {MANUAL}"
        show(summary if findings else "Found no problems.")
    return FOUND_ERROR if errors or (findings and options.strict) else SUCCESS


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _examine(options: Namespace) -> Iterator[Finding]:
    faults: list[str] = []
    started_at = monotonic()
    with connected(options, on_fault=faults.append, answer=None, capabilities={}, log_level=None) as client:
        seconds, revision = monotonic() - started_at, str(client.revision)
        for kind, (method, _, _) in _LISTS.items():
            if client.server is None or method.partition("/")[0] in client.server.capabilities:
                yield from _check_list(client, kind)
    yield from (Finding("stray-output", "output", each) for each in faults[:10])
    if "://" in options.target.partition(" ")[0]:  # It was running already.
        return
    if seconds > _SLOW_SECONDS and not REVISIONS[revision].stateless:
        # It may only have ignored the probe for 2026-07-28, as an older server may.
        started_at = monotonic()
        with connected(options, revision=revision, on_fault=faults.append, stderr=None, log_level=None):
            seconds = monotonic() - started_at
    if seconds > _SLOW_SECONDS:
        yield Finding("slow-start", "start", f"its first answer took {seconds:.1f} s")


def _check_list(client: Client, kind: type) -> Iterator[Finding]:
    """It reads the JSON itself: the client's own lists forgive, or leave out, just what is looked for here."""
    method, member, key = _LISTS[kind]
    keys: Counter[str] = Counter()
    cursors: list[Any] = []
    while True:
        try:
            page = client.request(method, {"cursor": cursors[-1]} if cursors else {})
        except (RpcError, TimeoutError) as error:
            has_no_templates = kind is ResourceTemplate and getattr(error, "code", 0) == ErrorCode.METHOD_NOT_FOUND
            if not has_no_templates and not (client.server is None and isinstance(error, RpcError)):
                yield Finding("failed-list", method, str(error))
            break
        if not isinstance(shapes := page.get(member), list):
            yield Finding("malformed", method, f"{member!r} is not an array")
            break
        for shape in shapes:
            name = str(shape.get(key)) if isinstance(shape, dict) else "?"
            keys[name] += 1
            yield from _check_item(kind, f"{_NOUNS[kind]} {name!r:.200}", shape)
        if not isinstance(cursor := page.get("nextCursor"), str):
            if "nextCursor" in page:
                yield Finding("null-cursor", method, f"nextCursor is {'null' if cursor is None else 'not a string'}")
            break
        if cursor in cursors or len(cursors) >= _MOST_PAGES or keys.total() > _MOST_ITEMS:
            how = "it gives the same cursor again" if cursor in cursors else f"it goes on after {len(cursors)} pages"
            yield Finding("endless-list", method, how)
            return
        cursors.append(cursor)
    for name, count in keys.items():
        if count > 1:
            yield Finding("duplicate", f"{_NOUNS[kind]} {name!r:.200}", f"it is listed {count} times")


def _check_item(kind: type, subject: str, shape: Any) -> Iterator[Finding]:
    try:
        item: Any = from_wire(shape, kind)
        if kind is Tool:
            dict(item.header_parameters)
        elif kind is ResourceTemplate:
            ResourceTemplate(item.uri_template, item.name)
        elif kind is Resource:
            Resource(item.uri, item.name)
    except ValueError as error:
        yield Finding("malformed", subject, str(error))
        return
    if kind in (Tool, Prompt) and not (item.description or "").strip():
        yield Finding("no-description", subject, "it has no description")
    if kind is Tool:
        yield from (Finding(rule, subject, detail) for rule, detail in _check_tool(item))


def _check_tool(tool: Tool) -> Iterator[tuple[str, str]]:
    if found := re.search(r"[^A-Za-z0-9_.-]", tool.name):
        yield "tool-name", "its name has a space" if found[0] == " " else f"its name has {found[0]!r}"
    elif not 0 < len(tool.name) <= _LONGEST_NAME:
        yield "tool-name", f"its name has {len(tool.name)} characters"
    elif len(tool.name) > _LONGEST_SAFE_NAME:
        yield "long-name", f"its name has {len(tool.name)} characters"
    for member, schema in ("inputSchema", tool.input_schema), ("outputSchema", tool.output_schema):
        try:
            if schema is not None:
                validator_for(dict(schema), offline=True)
        except ValueError as error:
            yield "invalid-schema", f"{member}: {str(error).splitlines()[0]:.300}"
    if tool.input_schema.get("type") != "object":
        yield "root-not-object", 'inputSchema lacks "type": "object"'
    yield from _check_schema(tool.input_schema, "inputSchema")


def _check_schema(schema: Any, path: str) -> Iterator[tuple[str, str]]:
    if not isinstance(schema, dict):
        return
    types = named if isinstance(named := schema.get("type"), list) else [named]
    if "$ref" in schema:
        yield "ref", f"{path} has a $ref"
    if "array" in types and "items" not in schema:
        yield "array-without-items", f'{path} is an array with no "items"'
    if path == "inputSchema" and "object" in types and "properties" not in schema:
        yield "no-properties", f'{path} has no "properties"'
    for keyword in "properties", "$defs", "definitions":
        for name, each in members.items() if isinstance(members := schema.get(keyword), dict) else ():
            within = f"{path}.{keyword}.{name:.100}"
            if keyword == "properties" and isinstance(each, bool):
                yield "boolean-schema", f"{within} is a boolean"
            elif keyword == "properties" and isinstance(each, dict) and "anyOf" in each and "type" not in each:
                yield "untyped-any-of", f'{within} has "anyOf" and no "type"'
            yield from _check_schema(each, within)
    for keyword in "items", "additionalProperties":
        yield from _check_schema(schema.get(keyword), f"{path}.{keyword}")
    for keyword in "anyOf", "oneOf", "allOf", "prefixItems":
        for index, each in enumerate(parts if isinstance(parts := schema.get(keyword), list) else ()):
            yield from _check_schema(each, f"{path}.{keyword}.{index}")
