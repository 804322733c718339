"""Puts a server's questions to the person at the terminal."""

import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sansio_mcp import (
    Answer,
    ElicitationAnswer,
    FormQuestion,
    Question,
    Root,
    RootsAnswer,
    RpcError,
    SamplingAnswer,
    SamplingQuestion,
    UrlQuestion,
)

from .._io.console import END_OF_INPUT_KEYS, read_line
from ._arguments import typed
from ._terminal import say

_USER_REJECTED = -1  # Sampling, "Error Handling".
_one_at_a_time = threading.Lock()


def answer(question: Question, roots: list[str]) -> Answer:
    with _one_at_a_time:
        try:
            match question:
                case FormQuestion():
                    return _fill_in(question)
                case UrlQuestion():
                    say(f"The server asks: {question.message}\nIt wants you to visit: {question.url}")
                    return _consent("Will you go there?")
                case SamplingQuestion():
                    return _answer_as_model(question)
                case _:
                    return RootsAnswer([Root(Path(each).resolve().as_uri()) for each in roots])
        except EOFError:
            say("\nNo answer was given.")
            if isinstance(question, SamplingQuestion):
                raise RpcError(_USER_REJECTED, "The user gave no answer") from None
            return ElicitationAnswer("cancel")


def _read(prompt: str) -> str:
    say(prompt, end=" ")
    if sys.stdin is None:
        raise EOFError
    # Unbuffered: a buffer would swallow a script's later lines, and a thread that holds its lock blocks the exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        if not (line := read_line(stdin)):
            raise EOFError
    if not sys.stdin.isatty():
        say("")  # A terminal would have shown the end of the line.
    return line.decode(sys.stdin.encoding, "replace").rstrip("\r\n")


def _consent(prompt: str) -> ElicitationAnswer:
    return ElicitationAnswer("accept" if _read(f"{prompt} [y/N]").strip().lower() in ("y", "yes") else "decline")


def _fill_in(form: FormQuestion) -> ElicitationAnswer:
    say(f"The server asks: {form.message}")
    if not (fields := form.requested_schema.get("properties")):
        return _consent("Do you agree?")
    say(f"({END_OF_INPUT_KEYS} cancels.)")
    required = form.requested_schema.get("required") or ()
    content = {name: _read_field(name, field, name in required) for name, field in fields.items()}
    return ElicitationAnswer("accept", content={name: each for name, each in content.items() if each is not None})


def _read_field(name: str, field: Mapping[str, Any], is_required: bool) -> Any:
    from jsonschema_rs import validator_for  # Here, because few calls are asked anything.

    is_list = field.get("type") == "array"
    item = field.get("items", {}) if is_list else field
    choices = item.get("enum") or [each.get("const") for each in item.get("oneOf") or item.get("anyOf") or ()]
    hints = [
        field.get("description"),
        "y/n" if field.get("type") == "boolean" else " | ".join(map(str, choices)) or field.get("type"),
        is_list and "with commas between",
        f"default {field['default']}" if "default" in field else not is_required and "optional",
    ]
    validator = validator_for(dict(field), offline=True)
    while True:
        text = _read(f"{field.get('title') or name} ({'; '.join(str(each) for each in hints if each)}):")
        if not text and ("default" in field or not is_required):
            return field.get("default")
        try:
            if not text:
                raise ValueError("This one is required.")
            value = [each.strip() for each in text.split(",")] if is_list else typed(text, field, {})
            validator.validate(value)
        except ValueError as error:
            say(str(error).partition("\n")[0])
        else:
            return value


def _answer_as_model(question: SamplingQuestion) -> SamplingAnswer:
    say("The server wants a model's reply to this:")
    if question.system_prompt:
        say(f"system: {question.system_prompt}")
    for message in question.messages:
        for block in message.content:
            say(f"{message.role}: {getattr(block, 'text', f'[{block.type}]')}")
    return SamplingAnswer("assistant", _read("Your reply:"), "human", stop_reason="endTurn")
