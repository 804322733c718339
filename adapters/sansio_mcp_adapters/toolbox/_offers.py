"""A function as a tool, a resource or a prompt: what is published, and how a request's arguments are read."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from sansio_mcp import (
    CallTool,
    Completions,
    GetPrompt,
    Prompt,
    PromptArgument,
    ReadResource,
    Resource,
    ResourceTemplate,
    RpcError,
    Tool,
)

from . import _returns
from ._functions import Function, blaming
from ._json_schema import branches, kinds
from ._mending import Mender, decoded
from ._records import Member
from ._shapes import Mismatch, Shape, Unservable, at

INVALID_PARAMS = -32602


def _named(function: Function, options: Mapping[str, Any]) -> dict[str, Any]:
    if function.name == "<lambda>" and "name" not in options:
        raise Unservable("a lambda has no name. Give it one with name=")
    return {"name": function.name, "description": function.description, **options}


class ToolOffer:
    def __init__(self, function: Callable[..., Any], added: Mapping[Any, Shape], options: Mapping[str, Any]) -> None:
        self.function = Function(function, CallTool, added)
        with blaming("its return type"):
            output_schema, self.finish = _returns.for_tool(self.function, added)
        input_schema = self.function.shapes.root(self.function.arguments.schema(is_output=False))
        self.published = Tool(input_schema=input_schema, output_schema=output_schema, **_named(self.function, options))
        self.mender = Mender(input_schema)


class TextOffer:
    """A prompt's arguments and a template's variables come as text, whatever their types."""

    function: Function
    published: Prompt | Resource | ResourceTemplate

    def read(self, texts: Mapping[str, Any]) -> dict[str, Any]:
        values = {}
        try:
            for name, member in self.function.arguments.by_name.items():
                if name in texts and not self._is_left_blank(member, texts[name]):
                    values[name] = at(name, _text_reader(member.shape), texts[name])
                elif member.required:
                    raise Mismatch("is missing", name)
        except Mismatch as mismatch:
            raise RpcError(INVALID_PARAMS, f"Invalid arguments for {self.published.name!r}: {mismatch}") from None
        return values

    def _is_left_blank(self, member: Member, text: Any) -> bool:
        """A host that shows a form sends an empty string for a field that the user skipped."""
        if text != "" or member.required:
            return False
        try:
            member.shape.read(text)
        except Mismatch:
            return True
        return False

    def complete(self, name: str, typed: str) -> Completions:
        member = self.function.arguments.by_name.get(name)
        choices: list[Any] = []
        for branch in branches([member.shape.schema] if member else [], self.function.shapes.definitions):
            for each in branches([branch.get("items", branch)], self.function.shapes.definitions):
                choices += each.get("enum", (True, False) if each.get("type") == "boolean" else ())
        texts = dict.fromkeys(
            each if isinstance(each, str) else json.dumps(each) for each in choices if each is not None
        )
        return Completions(text for text in texts if text.casefold().startswith(typed.casefold()))


def _text_reader(shape: Shape) -> Callable[[Any], Any]:
    def read(text: Any) -> Any:
        try:
            return shape.read(text)
        except Mismatch:
            return shape.read(_as_json(text))

    return read


def _as_json(text: Any) -> Any:
    """An exploded variable is a list or a dict of texts."""
    if isinstance(text, list):
        return [decoded(each) for each in text]
    return {name: decoded(each) for name, each in text.items()} if isinstance(text, dict) else decoded(text)


class PromptOffer(TextOffer):
    def __init__(self, function: Callable[..., Any], added: Mapping[Any, Shape], options: Mapping[str, Any]) -> None:
        self.function = Function(function, GetPrompt, added)
        with blaming("its return type"):
            self.finish = _returns.for_prompt(self.function)
        arguments = [
            PromptArgument(
                name,
                title=member.shape.schema.get("title"),
                description=member.shape.schema.get("description"),
                required=member.required,
            )
            for name, member in self.function.arguments.by_name.items()
        ]
        self.published = Prompt(arguments=arguments, **_named(self.function, options))


class ResourceOffer(TextOffer):
    def __init__(
        self, uri: str, function: Callable[..., Any], added: Mapping[Any, Shape], options: Mapping[str, Any]
    ) -> None:
        self.function = Function(function, ReadResource, added)
        with blaming("its return type"):
            mime_type, self.finish = _returns.for_resource(self.function, added, options.get("mime_type"))
        described = _named(self.function, {**options, "mime_type": mime_type})
        self.published = ResourceTemplate(uri, **described) if "{" in uri else Resource(uri, **described)
        variables = self.published.variables if isinstance(self.published, ResourceTemplate) else ()
        members = self.function.arguments.by_name
        for name in variables:
            if name not in members:
                raise Unservable(f"{uri!r} has the variable {name!r}. Give the function a parameter of that name")
            is_exploded = re.search(rf"[{{,+#./;?&]{name}\*", uri)
            admitted = kinds(members[name].shape.schema, {})
            if is_exploded and not admitted & {"array", "object"}:
                raise Unservable(f"parameter {name!r}: {{{name}*}} gives several values. Make it a list")
            if not is_exploded and admitted - {"null"} == {"array"}:
                raise Unservable(f"parameter {name!r}: {{{name}}} gives one value. For a list, write {name}* there")
        for name, member in members.items():
            if member.required and name not in variables:
                raise Unservable(f"parameter {name!r}: {uri!r} has no such variable. Add {{{name}}}, or a default")
