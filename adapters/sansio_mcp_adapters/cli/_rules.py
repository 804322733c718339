"""What `check` looks for: how bad each thing is, why, and its cure."""

from typing import NamedTuple

ERROR, WARNING = "error", "warning"
MANUAL = "docs/command-line.md"


class Finding(NamedTuple):
    rule: str
    subject: str
    detail: str


class Rule(NamedTuple):
    level: str
    reason: str
    cure: str


# By the heading of the manual that explains them.
_SECTIONS = {
    "starting": {
        "stray-output": Rule(
            ERROR,
            "A server's stdout must carry only JSON-RPC messages. Some hosts disconnect at anything else.",
            "Print to stderr, or start the server with `sansio-mcp serve`.",
        ),
        "slow-start": Rule(
            WARNING,
            "Some hosts wait under a second for the first answer, and then fall back to an older revision or give up.",
            "Import large libraries, and open connections, when a tool first needs them.",
        ),
    },
    "lists": {
        "failed-list": Rule(
            ERROR,
            "Hosts ask for each list that a server declares, and show a failure as a failed start.",
            "Answer it, with an empty list if need be, or do not declare the capability.",
        ),
        "endless-list": Rule(
            ERROR,
            "Hosts ask for pages until one has no nextCursor, so this list never ends.",
            "Leave nextCursor out of the last page.",
        ),
        "null-member": Rule(
            ERROR,
            "Hosts refuse a list that has null for a member that is not set.",
            "Leave the member out.",
        ),
        "malformed": Rule(
            ERROR,
            "One item that breaks the specification can make a host drop the whole list.",
            "Correct the member that is named.",
        ),
        "duplicate": Rule(
            ERROR,
            "A client can reach only one of the items that share a name or a URI.",
            "Give each its own.",
        ),
    },
    "names-and-descriptions": {
        "tool-name": Rule(
            ERROR,
            "One tool with a bad name can make a host load none.",
            "Use 1 to 128 ASCII letters, digits, underscores, hyphens and dots.",
        ),
        "long-name": Rule(
            WARNING,
            "Some models' APIs take at most 64 characters in a tool's name, and hosts add a prefix to it.",
            "Shorten it.",
        ),
        "no-description": Rule(
            WARNING,
            "A model chooses a tool, and a person a prompt, by its description.",
            "Say what it does and when to use it. In a Toolbox, that is the docstring.",
        ),
    },
    "schemas": {
        "invalid-schema": Rule(
            ERROR,
            "Arguments and results cannot be checked against an invalid schema, or one that must be fetched.",
            "Make it valid JSON Schema 2020-12, whole in itself.",
        ),
        "root-not-object": Rule(
            ERROR,
            "Hosts refuse a tool whose schema does not describe an object.",
            'Put "type": "object" at the root.',
        ),
        "ref": Rule(
            ERROR,
            "Some hosts cannot follow a $ref, and then hide every tool of the server.",
            "Write the definition out where it is used. For a recursive type, stop at some depth with {}.",
        ),
        "boolean-schema": Rule(
            ERROR,
            "Some hosts refuse true or false as the schema of a property.",
            "Write {} for true. For false, leave the property out.",
        ),
        "array-without-items": Rule(
            ERROR,
            "Some hosts refuse an array that does not say what it holds.",
            'Add "items". {} allows anything.',
        ),
        "untyped-any-of": Rule(
            WARNING,
            'One model\'s API refuses a property that has "anyOf" and no "type".',
            'Give it a "type". An optional argument needs no null: leave it out of "required".',
        ),
        "no-properties": Rule(
            WARNING,
            'One model\'s API refuses an object that has no "properties".',
            'Add "properties": {}.',
        ),
    },
}
RULES = {name: rule for rules in _SECTIONS.values() for name, rule in rules.items()}
LINKS = {name: f"{MANUAL}#{heading}" for heading, rules in _SECTIONS.items() for name in rules}
