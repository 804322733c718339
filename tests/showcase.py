"""A server with every feature: showcase.py stdio|asyncio|trio."""

import sys

from sansio_mcp import (
    ALL_REVISIONS,
    Annotations,
    AudioContent,
    BlobResourceContents,
    Catalog,
    Completions,
    EmbeddedResource,
    FormQuestion,
    Icon,
    ImageContent,
    InputRequired,
    ListChanged,
    Prompt,
    PromptArgument,
    PromptMessage,
    PromptResult,
    Resource,
    ResourceLink,
    ResourceResult,
    ResourceTemplate,
    ResourceUpdated,
    RootsQuestion,
    SamplingMessage,
    SamplingQuestion,
    Server,
    ServerInfo,
    TextContent,
    Tool,
    ToolAnnotations,
    ToolError,
    ToolResult,
    UrlQuestion,
)
from sansio_mcp_adapters import Changes

ANYTHING = {"type": "object"}
SUM = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
NUMBERS = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}, "required": ["a", "b"]}
SHOWN = {"title": "Shown", "icons": [Icon("https://example.com/i.png", sizes=["48x48"])], "meta": {"com.example/k": 1}}
HINTS = Annotations(audience=["user"], priority=0.5, last_modified="2026-01-01T00:00:00Z")
QUESTIONS = {
    "form": FormQuestion("Who?", {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}),
    "url": UrlQuestion("Sign in", "https://example.com/login"),
    "sampling": SamplingQuestion([SamplingMessage("user", "Say hello")], 20, system_prompt="Be brief"),
    "roots": RootsQuestion(),
}
BLOCKS = [
    TextContent("text", annotations=HINTS, meta={"com.example/k": 1}),
    ImageContent(b"image", "image/png"),
    AudioContent(b"audio", "audio/wav"),
    ResourceLink("note://today", "today", **SHOWN),
    EmbeddedResource(BlobResourceContents("note://raw", b"blob")),
]

changes = Changes()


def asked(request, kind, finish):
    if not request.answers:
        return InputRequired({kind: QUESTIONS[kind]}, state="kept")
    return finish(f"{request.state}: {request.answers[kind]!r}")


class Showcase(Catalog):
    def call_tool(self, request, reporter, context):
        match request.name:
            case "add":
                return ToolResult.structured({"sum": request.arguments["a"] + request.arguments["b"]})
            case "blocks":
                return ToolResult(BLOCKS)
            case "ask":
                return asked(request, request.arguments["kind"], ToolResult.text)
            case "report":
                for step in (1, 2):
                    reporter.progress(step, 2, f"step {step}")
                reporter.log("debug", "detail")
                reporter.log("error", {"disk": "full"}, logger="store")
            case "change":
                changes.announce(ListChanged("tools"))
                changes.announce(ResourceUpdated("note://today"))
            case "refuse":
                raise ToolError("sold out")
        return ToolResult.text("done")

    def read_resource(self, request, reporter, context):
        if request.uri == "note://private":
            return asked(request, "form", lambda text: ResourceResult.text(request.uri, text))
        if request.uri == "note://raw":
            return ResourceResult.blob(request.uri, b"blob", mime_type="application/octet-stream")
        return ResourceResult.text(request.uri, request.variables.get("day", "today"), ttl_ms=1000)

    def get_prompt(self, request, reporter, context):
        if request.name == "interview":
            return asked(request, "form", PromptResult.text)
        greeting = PromptMessage("user", f"Greet {request.arguments['name']}")
        return PromptResult([greeting, *(PromptMessage("assistant", block) for block in BLOCKS)])

    def get_completions(self, request, reporter, context):
        return Completions([f"{request.value}{n}" for n in range(150)])


server = Server(
    ServerInfo("showcase", "1.0", title="Showcase", description="Everything", website_url="https://example.com"),
    Showcase(
        tools=[
            Tool("add", "Adds.", NUMBERS, output_schema=SUM, annotations=ToolAnnotations(read_only_hint=True), **SHOWN),
            *(Tool(name, name, ANYTHING) for name in ("blocks", "ask", "report", "change", "refuse")),
        ],
        resources=[
            Resource(f"note://{name}", name, annotations=HINTS, **SHOWN) for name in ("today", "raw", "private")
        ],
        resource_templates=[ResourceTemplate(f"{name}://{{day}}", name, **SHOWN) for name in ("diary", "plan", "menu")],
        prompts=[
            Prompt("greet", arguments=[PromptArgument("name", title="Name", required=True)], **SHOWN),
            Prompt("interview"),
            Prompt("third"),
        ],
    ),
    instructions="Try everything.",
    revisions=ALL_REVISIONS,
    capabilities={"logging": {}, "tools": {"listChanged": True}, "resources": {"subscribe": True}},
    page_size=2,
)

if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        from sansio_mcp_adapters import stdio

        stdio.serve(server, changes=changes)
    elif sys.argv[1] == "asyncio":
        import asyncio

        from sansio_mcp_adapters.asyncio import serve

        asyncio.run(serve(server, changes=changes))
    else:
        import trio

        from sansio_mcp_adapters.trio import serve

        trio.run(lambda: serve(server, changes=changes))
