"""The server side of the Model Context Protocol, as an engine that does no I/O."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._application import Application, Catalog, Reporter
from ._changes import Change, ListChanged, ResourceUpdated
from ._content import (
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
from ._descriptions import (
    Prompt,
    PromptArgument,
    Resource,
    ResourceTemplate,
    ServerInfo,
    Tool,
    ToolAnnotations,
)
from ._errors import LocalProtocolError, ResourceNotFound, RpcError, ToolError
from ._events import EndOfInput, Event, Notification, Reply, Request, RequestCancelled
from ._limits import Limits
from ._peer import LogLevel, Peer
from ._protocol import Protocol
from ._requests import CallTool, GetCompletions, GetPrompt, ReadResource
from ._results import Completions, InputRequired, PromptMessage, PromptResult, ResourceResult, ToolResult
from ._revisions import ALL_REVISIONS
from ._server import Server

if TYPE_CHECKING:
    from ._questions import (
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
    from ._sealing import Sealer
else:

    def __getattr__(name):
        # attrs builds each class at import, so a server that asks no questions does not load these.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("._sealing" if name == "Sealer" else "._questions", __name__), name)

    def __dir__():
        return __all__


__all__ = [
    "ALL_REVISIONS",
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
]
