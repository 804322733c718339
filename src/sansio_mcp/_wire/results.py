"""A tool's result as it is sent: checked against its output schema, with what is large encoded only once."""

from typing import Any

from .._base.errors import LocalProtocolError
from .._base.json import encode
from .._values.content import TextContent
from .._values.results import ToolResult, encoded_structure
from .codec import write
from .revisions import Column, Feature
from .schemas import Check, check_encoded

_STRUCTURE = "structuredContent"
_LONG_TEXT = 4096


def tool_result(result: ToolResult, column: Column, check_output: Check | None) -> tuple[bytes, dict[str, Any]]:
    """Members that are already encoded, without braces, and the other members.

    ValueError says how a successful result breaks the output schema.
    """
    if check_output is None and (text := _only_text(result)) is not None:
        return b'"content":[{"type":"text","text":%b}]' % encode(text), {"isError": True} if result.is_error else {}
    members = write(result, column)
    pieces = []  # Joined once, since each copy of a megabyte costs as much as to escape it.
    for block in members["content"]:
        if type(long := block.get("text")) is str and len(long) > _LONG_TEXT:
            pieces = _encode_content(members.pop("content"))
            break
    if check_output is not None or _STRUCTURE in members:
        is_sent = members.pop(_STRUCTURE, None) is not None
        if result.structured_content is None and Feature.OUTPUT_OF_ANY_TYPE not in column.lacks:
            # Null is a value here: one that a peer sent, or that a schema may ask for.
            is_sent = not result.is_error or _STRUCTURE in getattr(result, "remainder", ())
        if (structure := _checked_structure(result, check_output)) and is_sent:
            pieces += [b"," * bool(pieces), b'"structuredContent":', structure]
    return b"".join(pieces), members


def _only_text(result: ToolResult) -> str | None:
    """Most results are one block of text and no more, which is the same in every revision, and needs no codec."""
    if (
        type(result) is not ToolResult
        or len(result.content) != 1
        or type(block := result.content[0]) is not TextContent
    ):
        return None
    is_plain = (
        result.structured_content is None and result.meta is None and block.annotations is None and block.meta is None
    )
    return block.text if is_plain and type(block.text) is str and type(result.is_error) is bool else None


def _checked_structure(result: ToolResult, check: Check | None) -> bytes | None:
    """None if an error's structured content does not fit: strict clients would refuse its text along with it."""
    try:
        structure = encoded_structure(result)
    except LocalProtocolError:
        if result.is_error:
            return None
        raise
    problem = check and check_encoded(check, structure)
    if problem and not result.is_error:
        raise ValueError(problem)
    return None if problem else structure


def _encode_content(blocks: list[dict[str, Any]]) -> list[bytes]:
    """Member by member, because a long string is encoded faster by itself."""
    pieces = [b'"content":[']
    for block in blocks:
        pieces.append(b"{")
        for name, member in block.items():
            pieces += [encode(name), b":", encode(member), b","]
        pieces[-1:] = [b"}", b","]
    pieces[-1] = b"]"
    return pieces
