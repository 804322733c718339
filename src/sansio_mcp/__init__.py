"""The Model Context Protocol as an engine that does no I/O: values and the server's end. See also `.client`."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._base.envelope import RequestId
from ._base.errors import ErrorCode, InsufficientScope, LocalProtocolError, ResourceNotFound, RpcError, ToolError
from ._base.json import JsonObject, parse_json
from ._base.limits import Limits
from ._base.subschemas import map_subschemas, resolve_ref, walk_schema
from ._server.app.application import Application, Catalog, Emit, Reporter, Returns
from ._server.app.events import EndOfInput, Event, Notification, Reply, Request, RequestCancelled
from ._server.app.requests import CallTool, GetCompletions, GetPrompt, ReadResource
from ._server.app.server import Server
from ._server.app.work import Scope, ToThread
from ._server.state.peer import Peer
from ._server.state.record import OutcomeKind
from ._server.stream.protocol import Protocol, encode_refusal
from ._server.stream.resolve import Screen, ToolScreen
from ._values.changes import Change, ChangesMissed, ListChanged, Notice, ResourceUpdated
from ._values.content import (
    Annotations,
    AudioContent,
    BlobResourceContents,
    Content,
    EmbeddedResource,
    Icon,
    ImageContent,
    ResourceLink,
    Role,
    TextContent,
    TextResourceContents,
    UnknownContent,
)
from ._values.descriptions import (
    Prompt,
    PromptArgument,
    Resource,
    ResourceTemplate,
    ServerInfo,
    Tool,
    ToolAnnotations,
)
from ._values.results import (
    CacheScope,
    Completions,
    InputRequired,
    PromptMessage,
    PromptResult,
    ResourceResult,
    ToolResult,
)
from ._wire.codec import from_wire, to_wire
from ._wire.meta import LogLevel
from ._wire.revisions import ALL_REVISIONS, REVISIONS, Revision
from ._wire.schemas import Validator

if TYPE_CHECKING:
    from ._server.app.wrapper import Wrapper
    from ._server.state.observers import Observer, Outcome, Received
    from ._server.state.sealing import Sealer
    from ._values.extensions import Extension, ExtensionResult, Method
    from ._values.questions import (
        Answer,
        ElicitationAnswer,
        FormQuestion,
        ModelHint,
        ModelPreferences,
        Question,
        Root,
        RootsAnswer,
        RootsQuestion,
        SamplingAnswer,
        SamplingContent,
        SamplingMessage,
        SamplingQuestion,
        ToolChoice,
        ToolResultContent,
        ToolUseContent,
        UrlQuestion,
    )
    from ._wire.asking import read_answer, read_question
else:
    # attrs builds each class at import, so a server loads these only if it uses them.
    _LAZY = {
        "Extension": "._values.extensions",
        "ExtensionResult": "._values.extensions",
        "Method": "._values.extensions",
        "Observer": "._server.state.observers",
        "Outcome": "._server.state.observers",
        "Received": "._server.state.observers",
        "Sealer": "._server.state.sealing",
        "Wrapper": "._server.app.wrapper",
        "read_answer": "._wire.asking",
        "read_question": "._wire.asking",
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(_LAZY.get(name, "._values.questions"), __name__), name)
        return _made_public(value)

    def __dir__():
        return __all__


def _made_public(value: object) -> object:
    """So that a traceback or a repr names the module that users import it from."""
    if isinstance(value, type):
        value.__module__ = __name__
    return value


__all__ = [
    "ALL_REVISIONS",
    "REVISIONS",
    "Annotations",
    "Answer",
    "Application",
    "AudioContent",
    "BlobResourceContents",
    "CacheScope",
    "CallTool",
    "Catalog",
    "Change",
    "ChangesMissed",
    "Completions",
    "Content",
    "ElicitationAnswer",
    "EmbeddedResource",
    "Emit",
    "EndOfInput",
    "ErrorCode",
    "Event",
    "Extension",
    "ExtensionResult",
    "FormQuestion",
    "GetCompletions",
    "GetPrompt",
    "Icon",
    "ImageContent",
    "InputRequired",
    "InsufficientScope",
    "JsonObject",
    "Limits",
    "ListChanged",
    "LocalProtocolError",
    "LogLevel",
    "Method",
    "ModelHint",
    "ModelPreferences",
    "Notice",
    "Notification",
    "Observer",
    "Outcome",
    "OutcomeKind",
    "Peer",
    "Prompt",
    "PromptArgument",
    "PromptMessage",
    "PromptResult",
    "Protocol",
    "Question",
    "ReadResource",
    "Received",
    "Reply",
    "Reporter",
    "Request",
    "RequestCancelled",
    "RequestId",
    "Resource",
    "ResourceLink",
    "ResourceNotFound",
    "ResourceResult",
    "ResourceTemplate",
    "ResourceUpdated",
    "Returns",
    "Revision",
    "Role",
    "Root",
    "RootsAnswer",
    "RootsQuestion",
    "RpcError",
    "SamplingAnswer",
    "SamplingContent",
    "SamplingMessage",
    "SamplingQuestion",
    "Scope",
    "Screen",
    "Sealer",
    "Server",
    "ServerInfo",
    "TextContent",
    "TextResourceContents",
    "ToThread",
    "Tool",
    "ToolAnnotations",
    "ToolChoice",
    "ToolError",
    "ToolResult",
    "ToolResultContent",
    "ToolScreen",
    "ToolUseContent",
    "UnknownContent",
    "UrlQuestion",
    "Validator",
    "Wrapper",
    "encode_refusal",
    "from_wire",
    "map_subschemas",
    "parse_json",
    "read_answer",
    "read_question",
    "resolve_ref",
    "to_wire",
    "walk_schema",
]

for _name in globals().keys() & __all__:
    _made_public(globals()[_name])
