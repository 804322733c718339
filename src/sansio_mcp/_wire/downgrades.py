"""The nearest form of a value, for a revision that lacks its own."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve

from .._base.json import JsonObject
from .._values.content import AudioContent, BlobResourceContents, EmbeddedResource, ResourceLink, TextContent
from .._values.descriptions import Tool, ToolAnnotations
from .._values.results import ToolResult
from .revisions import Feature


def _audio_as_blob(audio: AudioContent) -> EmbeddedResource:
    contents = BlobResourceContents("audio:embedded", audio.data, mime_type=audio.mime_type)
    return EmbeddedResource(contents, annotations=audio.annotations)


def _link_as_text(link: ResourceLink) -> TextContent:
    return TextContent(f"{link.name}: {link.uri}", annotations=link.annotations)


def _title_as_annotation(tool: Tool) -> Tool:
    if tool.title is None:
        return tool
    return evolve(tool, annotations=evolve(tool.annotations or ToolAnnotations(), title=tool.title))


def _only_object_schema(tool: Tool) -> Tool:
    fits = tool.output_schema is None or tool.output_schema.get("type") == "object"
    return tool if fits else evolve(tool, output_schema=None)


def _structure_as_text(result: ToolResult) -> ToolResult:
    if result.structured_content is None:
        return result
    content = result.content or ToolResult.structured(result.structured_content).content
    return evolve(result, content=content, structured_content=None)


def _only_object_structure(result: Any) -> Any:
    fits = result.structured_content is None or isinstance(result.structured_content, Mapping)
    return result if fits else _structure_as_text(result)


def _booleans_as_schemas(tool: Tool) -> Tool:
    def rewritten(schema: JsonObject) -> JsonObject:
        if not isinstance(properties := schema.get("properties"), Mapping):
            return schema
        spelt_out: JsonObject = {
            name: {} if each else {"not": {}} for name, each in properties.items() if type(each) is bool
        }
        return {**schema, "properties": {**properties, **spelt_out}} if spelt_out else schema

    input_schema, output_schema = rewritten(tool.input_schema), tool.output_schema and rewritten(tool.output_schema)
    if input_schema is tool.input_schema and output_schema is tool.output_schema:
        return tool
    return evolve(tool, input_schema=input_schema, output_schema=output_schema)


# The class's name, the feature of the revisions' table, and what to do without it.
NEAREST: list[tuple[str, Feature, Callable[[Any], Any]]] = [
    ("AudioContent", Feature.AUDIO, _audio_as_blob),
    ("ResourceLink", Feature.RESOURCE_LINKS, _link_as_text),
    ("Tool", Feature.TITLES, _title_as_annotation),
    ("Tool", Feature.OUTPUT_OF_ANY_TYPE, _only_object_schema),
    ("Tool", Feature.BOOLEAN_SCHEMAS, _booleans_as_schemas),
    ("ToolResult", Feature.STRUCTURED_OUTPUT, _structure_as_text),
    ("ToolResult", Feature.OUTPUT_OF_ANY_TYPE, _only_object_structure),
    ("ToolResultContent", Feature.OUTPUT_OF_ANY_TYPE, _only_object_structure),
]
