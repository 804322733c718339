"""Fills in a request from its params, against the published lists. What fails here reaches no work method."""

from collections.abc import Mapping
from typing import Any

from .._base.envelope import optional, required
from .._base.errors import ErrorCode, ResourceNotFound, RpcError, ToolError, contain, excerpt, invalid_params, quoted
from .._base.json import JsonObject
from .._base.uris import fold_case, tidy
from .._values.descriptions import Prompt, Resource, ResourceTemplate, parsed_template
from .._wire.schemas import check_for
from .events import Reply, Request
from .listing import listing
from .requests import CallTool, GetCompletions, GetPrompt, ReadResource, without_nulls
from .server import Server
from .stream import Stream


def call_tool(stream: Stream, request: CallTool, params: JsonObject) -> Reply | None:
    request.name = required(params, "name", str)
    arguments = optional(params, "arguments", dict) or {}
    if (tool := stream.server.find_tool(request.name)) is None:
        raise invalid_params(f"'name' is no tool of this server: {quoted(request.name)}")
    request._tool, request._prepare = tool, stream.server.application.prepare_arguments
    request.arguments = request._prepare(tool, arguments)
    try:
        check_arguments = check_for(stream.server.validator, tool.input_schema)
        request._check_output = (
            None if tool.output_schema is None else check_for(stream.server.validator, tool.output_schema)
        )
    except Exception as error:
        contain(error, f"compiling the schemas of tool {tool.name!r}")
        # Overview, "JSON Schema Usage": the error must say so.
        raise RpcError(
            ErrorCode.INTERNAL_ERROR, "The tool's schema is invalid, or its dialect is not supported"
        ) from None
    if problem := check_arguments(request.arguments):
        # A result and not an error, so that the model sees it and can mend its call.
        return request.fail(ToolError(f"Invalid arguments for tool {tool.name!r}: {excerpt(problem, 500)}"))
    return _take_answers(request, params)


def read_resource(stream: Stream, request: ReadResource, params: JsonObject) -> Reply | None:
    uri = required(params, "uri", str)
    if (found := Resources(stream.server).find(uri)) is None:
        raise ResourceNotFound(uri)
    if isinstance(found, Resource):
        request.uri = found.uri
    else:
        request.uri = uri
        request.template, request.variables = found
    return _take_answers(request, params)


class Resources:
    """The published resources and templates, asked for once for all the URIs of a request."""

    def __init__(self, server: Server) -> None:
        self._fixed = listing(server.application.resources(), Resource)
        self._templates = listing(server.application.resource_templates(), ResourceTemplate)
        self._longest = server.limits.uri_length

    def find(self, uri: str, member: str = "uri") -> Resource | tuple[ResourceTemplate, dict[str, Any]] | None:
        if resource := self._fixed.find(uri):
            return resource
        if len(uri) > self._longest or len(tidy_uri := tidy(uri)) > self._longest:
            raise invalid_params(f"'{member}' is over the limit of {self._longest} characters in a URI")
        if excerpt(uri, len(uri)) != uri:  # A lone surrogate: no result could name this URI.
            return None
        if resource := self._fixed.by_canonical_uri.get(fold_case(tidy_uri)):
            return resource
        for template in self._templates:
            if (variables := parsed_template(template.uri_template).match(tidy_uri)) is not None:
                return template, variables
        return None


def get_prompt(stream: Stream, request: GetPrompt, params: JsonObject) -> Reply | None:
    request.arguments = _strings(params, "")
    prompt = _find_prompt(stream.server, params, "")
    request.name = prompt.name
    for argument in prompt.arguments:
        if argument.required and argument.name not in request.arguments:
            raise invalid_params(f"'arguments.{argument.name}' is missing: prompt {prompt.name!r} requires it")
    return _take_answers(request, params)


def get_completions(server: Server, request: GetCompletions, params: JsonObject) -> None:
    ref, argument = required(params, "ref", dict), required(params, "argument", dict)
    request.argument = required(argument, "name", str, "argument.")
    request.value = required(argument, "value", str, "argument.")
    request.arguments = _strings(optional(params, "context", dict) or {}, "context.")
    match required(ref, "type", str, "ref."):
        case "ref/prompt":
            request.target = prompt = _find_prompt(server, ref, "ref.")
            names = tuple(each.name for each in prompt.arguments)
        case "ref/resource":
            uri = required(ref, "uri", str, "ref.")
            if (template := listing(server.application.resource_templates(), ResourceTemplate).find(uri)) is None:
                raise invalid_params(f"'ref.uri' is no template of this server: {quoted(uri)}")
            request.target, names = template, template.variables
        case _:
            raise invalid_params("'ref.type' must be 'ref/prompt' or 'ref/resource'")
    if request.argument not in names:
        raise invalid_params(f"'argument.name' is no argument of {request.target.name!r}: {quoted(request.argument)}")


def _find_prompt(server: Server, members: JsonObject, within: str) -> Prompt:
    name = required(members, "name", str, within)
    if (prompt := listing(server.application.prompts(), Prompt).find(name)) is None:
        raise invalid_params(f"'{within}name' is no prompt of this server: {quoted(name)}")
    return prompt


def _strings(members: JsonObject, within: str) -> Mapping[str, str]:
    arguments = without_nulls(optional(members, "arguments", dict, within) or {})
    for name, value in arguments.items():
        if type(value) is not str:
            raise invalid_params(f"{quoted(f'{within}arguments.{name}')} must be a string")
    return arguments


def _take_answers(request: Request, params: JsonObject) -> Reply | None:
    """On a stateless revision, a request may be the retry of one that was answered with questions."""
    if ("requestState" not in params and "inputResponses" not in params) or not request._dialect.revision.stateless:
        return None
    responses = without_nulls(optional(params, "inputResponses", dict) or {})
    if (sealed := optional(params, "requestState", str)) is None:
        request._early_answers = responses
        return None
    round = request._unseal(sealed)
    if round.questions.keys() <= responses.keys():
        request._resume(round, responses, "inputResponses.")
        return None
    # Multi round-trip requests, "Error Handling": ask again rather than fail. Where a question was
    # not sealed whole, only the application can put it again, so the request starts over.
    if all("params" in question for question in round.questions.values()):
        return request._ask_again(round, sealed)
    return None
