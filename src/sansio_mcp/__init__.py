"""The server side of the Model Context Protocol, as an engine that does no I/O."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._base.errors import ErrorCode, LocalProtocolError, ResourceNotFound, RpcError, ToolError
from ._base.limits import Limits
from ._server.application import Application, Catalog, Reporter
from ._server.events import EndOfInput, Event, Notification, Reply, Request, RequestCancelled
from ._server.peer import Peer
from ._server.protocol import Protocol
from ._server.requests import CallTool, GetCompletions, GetPrompt, ReadResource
from ._server.server import Server
from ._values.changes import Change, ListChanged, ResourceUpdated
from ._values.content import (
    Annotations,
    AudioContent,
    BlobResourceContents,
    Content,
    EmbeddedResource,
    Icon,
    ImageContent,
    ResourceLink,
    TextContent,
    TextResourceContents,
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
from ._values.results import Completions, InputRequired, PromptMessage, PromptResult, ResourceResult, ToolResult
from ._wire.codec import from_wire, to_wire
from ._wire.meta import LogLevel
from ._wire.revisions import ALL_REVISIONS, REVISIONS

if TYPE_CHECKING:
    from ._server.sealing import Sealer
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
        SamplingMessage,
        SamplingQuestion,
        ToolChoice,
        ToolResultContent,
        ToolUseContent,
        UrlQuestion,
    )
else:

    def __getattr__(name):
        # attrs builds each class at import, so a server that asks no questions does not load these.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("._server.sealing" if name == "Sealer" else "._values.questions", __name__), name)

    def __dir__():
        return __all__


__all__ = [
    "ALL_REVISIONS",
    "REVISIONS",
    "Annotations",
    "Answer",
    "Application",
    "AudioContent",
    "BlobResourceContents",
    "CallTool",
    "Catalog",
    "Change",
    "Completions",
    "Content",
    "ElicitationAnswer",
    "EmbeddedResource",
    "EndOfInput",
    "ErrorCode",
    "Event",
    "FormQuestion",
    "GetCompletions",
    "GetPrompt",
    "Icon",
    "ImageContent",
    "InputRequired",
    "Limits",
    "ListChanged",
    "LocalProtocolError",
    "LogLevel",
    "ModelHint",
    "ModelPreferences",
    "Notification",
    "Peer",
    "Prompt",
    "PromptArgument",
    "PromptMessage",
    "PromptResult",
    "Protocol",
    "Question",
    "ReadResource",
    "Reply",
    "Reporter",
    "Request",
    "RequestCancelled",
    "Resource",
    "ResourceLink",
    "ResourceNotFound",
    "ResourceResult",
    "ResourceTemplate",
    "ResourceUpdated",
    "Root",
    "RootsAnswer",
    "RootsQuestion",
    "RpcError",
    "SamplingAnswer",
    "SamplingMessage",
    "SamplingQuestion",
    "Sealer",
    "Server",
    "ServerInfo",
    "TextContent",
    "TextResourceContents",
    "Tool",
    "ToolAnnotations",
    "ToolChoice",
    "ToolError",
    "ToolResult",
    "ToolResultContent",
    "ToolUseContent",
    "UrlQuestion",
    "from_wire",
    "to_wire",
]
