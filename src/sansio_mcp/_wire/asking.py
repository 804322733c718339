"""Questions as each revision puts them, and the checks on their answers. The same for both eras."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from attrs import evolve

from .._base.errors import ErrorCode, LocalProtocolError, RpcError, invalid_params
from .._base.json import JsonObject, encode
from .._values.content import Annotations, AudioContent
from .._values.questions import (
    Answer,
    ElicitationAnswer,
    FormQuestion,
    Question,
    RootsAnswer,
    RootsQuestion,
    SamplingAnswer,
    SamplingQuestion,
    ToolUseContent,
    UrlQuestion,
)
from .codec import read, write
from .revisions import Column, Feature
from .schemas import Validator

ELICIT, SAMPLE, LIST_ROOTS = "elicitation/create", "sampling/createMessage", "roots/list"
_SAMPLED_TYPES = ("text", "image", "audio", "tool_use", "tool_result")


class QuestionMethod(NamedTuple):
    capability: str
    question: type[Question]  # For elicitation, unless its mode is "url".
    answer: type[Answer]


QUESTION_METHODS = {
    ELICIT: QuestionMethod("elicitation", FormQuestion, ElicitationAnswer),
    SAMPLE: QuestionMethod("sampling", SamplingQuestion, SamplingAnswer),
    LIST_ROOTS: QuestionMethod("roots", RootsQuestion, RootsAnswer),
}


def pose(questions: Any, revision: Column, declared: JsonObject, validator: Validator) -> dict[str, Any]:
    """Each question as `{"method", "params"}`. RpcError if this client cannot answer them all."""
    if not isinstance(questions, Mapping) or not all(
        isinstance(key, str) and isinstance(each, Question) for key, each in questions.items()
    ):
        raise LocalProtocolError('InputRequired takes questions by name: {"confirm": FormQuestion(...)}.')
    missing: dict[str, dict[str, Any]] = {}
    for question in questions.values():
        capability, part, features = _needs(question)
        if lacking := revision.lacks.intersection(features):
            what = str(min(lacking)).replace("_", " ")
            raise RpcError(ErrorCode.MISSING_CAPABILITY, f"Revision {revision.name} cannot ask this: it has no {what}")
        if not _declares(declared, capability, part):
            missing.setdefault(capability, {}).update({part: {}} if part else {})
        if isinstance(question, FormQuestion):
            validator(question.requested_schema)  # A broken schema fails before the user fills in the form.
    if missing:
        message = f"The request needs a capability that the client did not declare: {encode(missing).decode()}"
        raise RpcError(ErrorCode.MISSING_CAPABILITY, message, {"requiredCapabilities": missing})
    # Through JSON, so that bad data fails now, and later changes to it do not reach the checks.
    posed: dict[str, Any] = json.loads(encode({key: _put(each, revision, declared) for key, each in questions.items()}))
    return posed


def _needs(question: Question) -> tuple[str, str | None, list[Feature]]:
    """The capability, the part of it, and the features of the revisions' table."""
    match question:
        case FormQuestion(requested_schema=schema):
            has_array = any(each["type"] == "array" for each in schema["properties"].values())
            return "elicitation", "form", [Feature.FORM_QUESTIONS] + [Feature.MULTIPLE_CHOICE] * has_array
        case UrlQuestion():
            return "elicitation", "url", [Feature.URL_QUESTIONS]
        case SamplingQuestion():
            kinds = {getattr(block, "type", None) for message in question.messages for block in message.content}
            features = [Feature.AUDIO] * (AudioContent.type in kinds)
            if question.tools or question.tool_choice or ToolUseContent.type in kinds:
                return "sampling", "tools", [*features, Feature.SAMPLING_WITH_TOOLS]
            return "sampling", None, features
        case _:
            return "roots", None, []


def _declares(declared: JsonObject, capability: str, part: str | None) -> bool:
    settings = declared.get(capability)
    if not isinstance(settings, dict):
        return False
    # Elicitation, "Capabilities": one that names no mode means forms.
    return part is None or isinstance(settings.get(part), dict) or (part == "form" and settings.get("url") is None)


def _put(question: Question, revision: Column, declared: JsonObject) -> dict[str, Any]:
    match question:
        case FormQuestion(requested_schema=schema):
            if Feature.TITLED_CHOICES in revision.lacks:
                properties = {name: _with_enum_names(each) for name, each in schema["properties"].items()}
                question = evolve(question, requested_schema={**schema, "properties": properties})
            return {"method": ELICIT, "params": write(question, revision)}
        case UrlQuestion():
            params = {"mode": "url", **write(question, revision)}
            if Feature.ELICITATION_ID in revision.lacks:
                params.pop("elicitationId", None)  # That of the peer from which the question was read.
            else:
                params["elicitationId"] = os.urandom(16).hex()
            return {"method": ELICIT, "params": params}
        case SamplingQuestion(messages=messages):
            if Feature.SAMPLING_BLOCK_LISTS in revision.lacks:
                single = [evolve(message, content=block) for message in messages for block in message.content]
                question = evolve(question, messages=single)
            if Feature.SAMPLING_CONTEXT_CAPABILITY not in revision.lacks and not _declares(
                declared, "sampling", "context"
            ):
                question = evolve(question, include_context=None)
            return {"method": SAMPLE, "params": write(question, revision)}
        case _:
            return {"method": LIST_ROOTS, "params": {}}


def _with_enum_names(field: JsonObject) -> JsonObject:
    options = field.get("oneOf")
    if not options or not all("const" in option for option in options):
        return field
    return {
        **{keyword: value for keyword, value in field.items() if keyword != "oneOf"},
        "enum": [option["const"] for option in options],
        "enumNames": [option.get("title", option["const"]) for option in options],
    }


def read_question(request: JsonObject) -> Question:
    """The question in a server's `{"method", "params"}`. If it is malformed, `RpcError` -32602 says where."""
    kind, params = _method_of(request).question, request.get("params") or {}
    if kind is FormQuestion and isinstance(params, Mapping) and params.get("mode") == "url":
        kind = UrlQuestion
    return read(params, kind, "params")


def read_answer(request: JsonObject, result: Any, validator: Validator, *, path: str = "result") -> Answer:
    """The answer in a client's result for that request, checked as the engine checks it. Pass `Server.validator`.

    If it is malformed, or does not fit the form, `RpcError` -32602 says where, starting from `path`.
    """
    kind = _method_of(request).answer
    if kind is SamplingAnswer and isinstance(result, dict):
        _check_sampled(result.get("content") or [], f"{path}.content")
    answer = read(result, kind, path)
    if not isinstance(answer, ElicitationAnswer):
        return answer
    schema = (request.get("params") or {}).get("requestedSchema")
    if schema is None or answer.action != "accept":
        return evolve(answer, content={})
    # A field that the form does not have is one that its schema does not check.
    fields = schema.get("properties", ())
    content = {name: each for name, each in answer.content.items() if each is not None and name in fields}
    if problem := validator(schema)(content):
        raise invalid_params(f"'{path}.content' does not fit the form: {problem}")
    return evolve(answer, content=content)


def _method_of(request: JsonObject) -> QuestionMethod:
    if method := QUESTION_METHODS.get(str(request.get("method"))):
        return method
    raise invalid_params(f"'method' must be {' or '.join(map(repr, QUESTION_METHODS))}")


def _check_sampled(content: Any, member: str) -> None:
    """A server's application is promised more than the codec asks: only blocks that it could have made itself."""
    for index, shape in enumerate(content if isinstance(content, list) else [content]):
        if not isinstance(shape, dict) or shape.get("type") not in _SAMPLED_TYPES:
            raise invalid_params(f"'{member}.{index}.type' must be {' or '.join(map(repr, _SAMPLED_TYPES))}")
        annotations = read(shape.get("annotations") or {}, Annotations, f"{member}.{index}.annotations")
        if not 0 <= (annotations.priority or 0) <= 1:
            raise invalid_params(f"'{member}.{index}.annotations.priority' must be >= 0 and <= 1")


def worth_sealing(posed: JsonObject) -> JsonObject:
    """A sampling question can be huge, and its answer is checked without it."""
    return {key: {"method": SAMPLE} if each["method"] == SAMPLE else each for key, each in posed.items()}
