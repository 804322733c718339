"""The four kinds of work, and the checks on each one's result."""

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from attrs import evolve

from .._base.errors import LocalProtocolError, ResourceNotFound, ToolError
from .._base.json import JsonObject, encode
from .._values.descriptions import Prompt, ResourceTemplate, Tool
from .._values.results import Completions, InputRequired, PromptResult, ResourceResult, ToolResult
from .._wire.codec import write
from .._wire.revisions import Feature
from .._wire.schemas import Check
from .events import NOTHING, Reply, Request

_MOST_COMPLETIONS = 100  # Completion, "Completion Results".


class CallTool(Request):
    """A call of a published tool, with arguments that passed its schema. Takes a `ToolResult`."""

    __match_args__ = ("name", "arguments")
    _method, _work_method, _result_type = "tools/call", "call_tool", ToolResult

    name: str
    arguments: JsonObject
    _tool: Tool
    _prepare: Callable[[Tool, JsonObject], JsonObject]
    _check_output: Check | None

    if TYPE_CHECKING:

        def reply(self, result: ToolResult | InputRequired) -> Reply: ...

    def fail(self, error: BaseException) -> Reply:
        if isinstance(error, ToolError):
            return self._complete(ToolResult.text(str(error), is_error=True))
        return super().fail(error)

    def _complete(self, result: ToolResult) -> Reply:
        revision = self._dialect.revision
        members = write(result, revision)
        if result.is_error:
            reply = self._succeed(members)
            reply._tool_failed = True
            return reply
        if self._check_output is None:
            return self._succeed(members)
        if Feature.OUTPUT_OF_ANY_TYPE not in revision.lacks:
            members["structuredContent"] = result.structured_content  # If None passes the schema, it is null.
        # Checked as the client will read it: a tuple as an array, a key as a string.
        if problem := self._check_output(json.loads(encode(result.structured_content))):
            raise LocalProtocolError(
                f"The result of tool {self.name!r} breaks its output schema: {problem}. "
                "Return ToolResult.structured(value), with a value that fits."
            )
        return self._succeed(members)

    def _restore_arguments(self) -> None:
        self.arguments = self._prepare(self._tool, self._params_as_sent().get("arguments") or {})


class ReadResource(Request):
    """A read of a published resource, or of a URI that matches a template. Takes a `ResourceResult`."""

    __match_args__ = ("uri", "variables")
    _method, _work_method, _result_type = "resources/read", "read_resource", ResourceResult

    uri: str
    """As it was published; for a template, as the client sent it."""
    template: ResourceTemplate | None = None
    """The first template that matched, if no resource has this URI."""
    variables: Mapping[str, Any] = NOTHING
    """The template's variables, decoded. They may hold `/` and `..`."""

    if TYPE_CHECKING:

        def reply(self, result: ResourceResult | InputRequired) -> Reply: ...

    def fail(self, error: BaseException) -> Reply:
        return super().fail(ResourceNotFound(self.uri) if isinstance(error, ResourceNotFound) else error)

    def _complete(self, result: ResourceResult) -> Reply:
        # Caching, "Cache Key": what depends on a client's answers must not be cached.
        hints = self._dialect.cache_hints(0 if self._rounds else result.ttl_ms, result.cache_scope)
        return self._succeed(write(result, self._dialect.revision) | hints)


class GetPrompt(Request):
    """A request for a published prompt, with every required argument. Takes a `PromptResult`."""

    __match_args__ = ("name", "arguments")
    _method, _work_method, _result_type = "prompts/get", "get_prompt", PromptResult

    name: str
    arguments: Mapping[str, str]

    if TYPE_CHECKING:

        def reply(self, result: PromptResult | InputRequired) -> Reply: ...

    def _restore_arguments(self) -> None:
        self.arguments = without_nulls(self._params_as_sent().get("arguments") or {})


class GetCompletions(Request):
    """A request for values for an argument of a prompt or a template. Takes `Completions`."""

    __match_args__ = ("target", "argument", "value")
    _method, _work_method, _result_type = "completion/complete", "get_completions", Completions
    _may_ask = False

    target: Prompt | ResourceTemplate
    """The published prompt or template."""
    argument: str
    """The name of one of its arguments or variables."""
    value: str
    """What the user has typed so far."""
    arguments: Mapping[str, str]
    """The other arguments that the user has already filled in."""

    if TYPE_CHECKING:

        def reply(self, result: Completions) -> Reply: ...

    def _complete(self, result: Completions) -> Reply:
        if len(result.values) > _MOST_COMPLETIONS:
            total = result.total or (None if result.has_more else len(result.values))
            result = evolve(result, values=result.values[:_MOST_COMPLETIONS], total=total, has_more=True)
        return self._succeed({"completion": write(result, self._dialect.revision)})


def without_nulls(members: JsonObject) -> dict[str, Any]:
    return {name: value for name, value in members.items() if value is not None}
