"""All that differs between revisions, as one table."""

from collections.abc import Mapping
from enum import StrEnum, auto
from types import MappingProxyType
from typing import NamedTuple

from .._base.errors import ErrorCode

ALL_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")
"""Every revision that the engine speaks, oldest first."""

DEFAULT_REVISIONS = ("2025-06-18", "2026-07-28")


class Feature(StrEnum):
    """Something that only some revisions have. Its value is how a refusal names it."""

    HANDSHAKE = auto()  # Without one, each request describes its client, and each result its server.
    NULL_ID = auto()
    BATCHES = auto()
    STREAMABLE_HTTP = auto()
    EMPTY_UNDECLARED_LISTS = auto()
    COMPLETIONS_CAPABILITY = auto()
    PROGRESS_MESSAGE = auto()
    CACHE_HINTS = auto()
    RESULT_TYPES = auto()
    AUDIO = "AudioContent"
    RESOURCE_LINKS = auto()
    TITLES = auto()
    ICONS = auto()
    LAST_MODIFIED = auto()
    META_ON_VALUES = auto()
    SERVER_DETAILS = auto()
    TOOL_ANNOTATIONS = auto()
    STRUCTURED_OUTPUT = auto()
    OUTPUT_OF_ANY_TYPE = auto()
    BOOLEAN_SCHEMAS = auto()
    FORM_QUESTIONS = "FormQuestion"
    TITLED_CHOICES = auto()
    MULTIPLE_CHOICE = auto()
    URL_QUESTIONS = "UrlQuestion"
    ELICITATION_ID = auto()
    SAMPLING_WITH_TOOLS = auto()
    SAMPLING_BLOCK_LISTS = auto()
    SAMPLING_CONTEXT_CAPABILITY = auto()
    META_ON_SAMPLING_MESSAGES = auto()


# (first revision, last revision): the features and error codes that only these have.
_SPANS: dict[tuple[str | None, str | None], tuple[Feature | ErrorCode, ...]] = {
    (None, "2025-06-18"): (Feature.NULL_ID,),
    (None, "2025-11-25"): (Feature.HANDSHAKE, Feature.EMPTY_UNDECLARED_LISTS, ErrorCode.RESOURCE_NOT_FOUND),
    ("2025-03-26", "2025-03-26"): (Feature.BATCHES,),
    ("2025-03-26", None): (
        Feature.STREAMABLE_HTTP,
        Feature.AUDIO,
        Feature.TOOL_ANNOTATIONS,
        Feature.PROGRESS_MESSAGE,
        Feature.COMPLETIONS_CAPABILITY,
    ),
    ("2025-06-18", None): (
        Feature.TITLES,
        Feature.META_ON_VALUES,
        Feature.LAST_MODIFIED,
        Feature.RESOURCE_LINKS,
        Feature.STRUCTURED_OUTPUT,
        Feature.FORM_QUESTIONS,
    ),
    ("2025-11-25", "2025-11-25"): (Feature.ELICITATION_ID, ErrorCode.URL_ELICITATION_REQUIRED),
    ("2025-11-25", None): (
        Feature.ICONS,
        Feature.SERVER_DETAILS,
        Feature.URL_QUESTIONS,
        Feature.TITLED_CHOICES,
        Feature.MULTIPLE_CHOICE,
        Feature.SAMPLING_BLOCK_LISTS,
        Feature.SAMPLING_WITH_TOOLS,
        Feature.SAMPLING_CONTEXT_CAPABILITY,
        Feature.META_ON_SAMPLING_MESSAGES,
    ),
    ("2026-07-28", None): (
        Feature.CACHE_HINTS,
        Feature.RESULT_TYPES,
        Feature.OUTPUT_OF_ANY_TYPE,
        Feature.BOOLEAN_SCHEMAS,
        ErrorCode.HEADER_MISMATCH,
        ErrorCode.MISSING_CAPABILITY,
        ErrorCode.UNSUPPORTED_REVISION,
    ),
}

# The feature that a member of a value needs. `*` is any class that has no row of its own.
_MEMBERS: dict[str, Feature | None] = {
    "*.title": Feature.TITLES,
    "ToolAnnotations.title": None,
    "*._meta": Feature.META_ON_VALUES,
    "ToolResult._meta": None,
    "ResourceResult._meta": None,
    "PromptResult._meta": None,
    "SamplingMessage._meta": Feature.META_ON_SAMPLING_MESSAGES,
    "*.icons": Feature.ICONS,
    "*.ttlMs": Feature.CACHE_HINTS,
    "*.cacheScope": Feature.CACHE_HINTS,
    "*.resultType": Feature.RESULT_TYPES,
    "FormQuestion.mode": Feature.URL_QUESTIONS,
    "Annotations.lastModified": Feature.LAST_MODIFIED,
    "ServerInfo.description": Feature.SERVER_DETAILS,
    "ServerInfo.websiteUrl": Feature.SERVER_DETAILS,
    "Tool.annotations": Feature.TOOL_ANNOTATIONS,
    "Tool.outputSchema": Feature.STRUCTURED_OUTPUT,
    "ToolResult.structuredContent": Feature.STRUCTURED_OUTPUT,
}

_HANDSHAKE_METHODS = frozenset(
    {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
)
_STATELESS_METHODS = frozenset({"server/discover", "subscriptions/listen"})

# What is sent in place of an error code that a revision lacks.
_NEAREST_CODES: dict[int, int] = {ErrorCode.RESOURCE_NOT_FOUND: ErrorCode.INVALID_PARAMS}


class Column:
    """One revision's column of the table."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lacks = frozenset(
            feature
            for (first, last), features in _SPANS.items()
            if not (first or name) <= name <= (last or name)
            for feature in features
        )
        self.stateless = Feature.HANDSHAKE in self.lacks
        self.lacks_methods = _HANDSHAKE_METHODS if self.stateless else _STATELESS_METHODS

    def lacks_member(self, owner: str, member: str) -> bool:
        return _MEMBERS.get(f"{owner}.{member}", _MEMBERS.get(f"*.{member}")) in self.lacks

    def error_code(self, code: int) -> int:
        return _NEAREST_CODES.get(code, ErrorCode.INVALID_REQUEST) if code in self.lacks else code


COLUMNS = {name: Column(name) for name in ALL_REVISIONS}


class Revision(NamedTuple):
    """What a transport needs to know of a revision. Look one up in `REVISIONS`."""

    name: str
    """Its date, such as `2026-07-28`."""
    stateless: bool
    """Whether it has no `initialize` handshake and no sessions, so that each request stands alone."""
    batches: bool
    """Whether a message may be an array of messages."""
    null_id: bool
    """Whether an error that answers no known request has `"id": null`. If not, it has no id."""
    streamable_http: bool
    """Whether it has the Streamable HTTP transport."""


REVISIONS: Mapping[str, Revision] = MappingProxyType(
    {
        name: Revision(
            name,
            stateless=column.stateless,
            batches=Feature.BATCHES not in column.lacks,
            null_id=Feature.NULL_ID not in column.lacks,
            streamable_http=Feature.STREAMABLE_HTTP not in column.lacks,
        )
        for name, column in COLUMNS.items()
    }
)
"""Each revision's facts, by its name, oldest first."""
