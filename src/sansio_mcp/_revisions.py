"""All that differs between revisions, as one table."""

from . import _errors

ALL_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28")
"""Every revision that the engine speaks, oldest first."""

DEFAULT_REVISIONS = ("2025-06-18", "2026-07-28")

Feature = str | int

# (first revision, last revision): what only these have. Whatever is not here, every revision has.
# A feature is a method, an error code, a value's class, a `Class.member` (`*` for any class), or a phrase.
_SPANS: dict[tuple[str | None, str | None], tuple[Feature, ...]] = {
    (None, "2025-06-18"): ("null id",),
    (None, "2025-11-25"): (
        "initialize",
        "ping",
        "logging/setLevel",
        "resources/subscribe",
        "resources/unsubscribe",
        _errors.RESOURCE_NOT_FOUND,
    ),
    ("2025-03-26", "2025-03-26"): ("batches",),
    ("2025-03-26", None): ("AudioContent", "Tool.annotations", "progress message", "completions capability"),
    ("2025-06-18", None): (
        "*.title",
        "*._meta",
        "Annotations.lastModified",
        "ResourceLink",
        "Tool.outputSchema",
        "ToolResult.structuredContent",
        "FormQuestion",
    ),
    ("2025-11-25", "2025-11-25"): ("elicitation id", _errors.URL_ELICITATION_REQUIRED),
    ("2025-11-25", None): (
        "*.icons",
        "ServerInfo.description",
        "ServerInfo.websiteUrl",
        "SamplingMessage._meta",
        "UrlQuestion",
        "titled choices",
        "multiple choice",
        "several blocks in a sampling message",
        "sampling with tools",
        "sampling context capability",
    ),
    ("2026-07-28", None): (
        "server/discover",
        "subscriptions/listen",
        "*.ttlMs",
        "*.cacheScope",
        "output of any type",
        "boolean property schemas",
        _errors.HEADER_MISMATCH,
        _errors.MISSING_CAPABILITY,
        _errors.UNSUPPORTED_REVISION,
    ),
}

# Members that are older than their `*` row says.
_IN_EVERY_REVISION = {
    "ToolAnnotations.title",
    "ToolResult._meta",
    "ResourceResult._meta",
    "PromptResult._meta",
}

# What is sent in place of an error code that a revision lacks.
_NEAREST_CODES = {_errors.RESOURCE_NOT_FOUND: _errors.INVALID_PARAMS}


class Revision:
    """One column of the table."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lacks = frozenset(
            feature
            for (first, last), features in _SPANS.items()
            if not (first or name) <= name <= (last or name)
            for feature in features
        )
        # Without a handshake, each request describes its client, and each result its server.
        self.stateless = "initialize" in self.lacks

    def lacks_member(self, owner: str, member: str) -> bool:
        name = f"{owner}.{member}"
        return name not in _IN_EVERY_REVISION and (name in self.lacks or f"*.{member}" in self.lacks)

    def error_code(self, code: int) -> int:
        return _NEAREST_CODES.get(code, _errors.INVALID_REQUEST) if code in self.lacks else code


REVISIONS = {name: Revision(name) for name in ALL_REVISIONS}
