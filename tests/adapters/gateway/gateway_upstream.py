"""A server to stand behind the gateway. Run as a script, it serves stdio in the revisions that it is given."""

import asyncio
import os
import sys

from sansio_mcp import (
    ALL_REVISIONS,
    Catalog,
    Completions,
    FormQuestion,
    InputRequired,
    ListChanged,
    Prompt,
    PromptArgument,
    PromptResult,
    Resource,
    ResourceResult,
    ResourceTemplate,
    ResourceUpdated,
    RpcError,
    Server,
    ServerInfo,
    Tool,
    ToolResult,
    from_wire,
)
from sansio_mcp_adapters import Changes
from sansio_mcp_adapters.asyncio import serve

NAME = {"type": "object", "properties": {"name": {"type": "string"}}}
ODD_TOOL = {"name": "odd", "inputSchema": NAME, "x-vendor": [1], "annotations": {"x-hint": True}}
ODD_RESULT = {"content": [{"type": "hologram", "depth": 3}, {"type": "text", "text": "a", "x-b": 1}], "x-cost": 2}
TOOLS = ["whoami", "report", "ask", "hang", "refuse", "grow", "touch", "exit", "pid", "meta"]


class Shop(Catalog):
    def __init__(self, name):
        super().__init__(
            resources=[Resource(f"{name}://hours", "hours")],
            resource_templates=[ResourceTemplate(f"{name}://item/{{id}}", "item")],
            prompts=[Prompt("greet", arguments=[PromptArgument("who")])],
        )
        self.name, self.changes = name, Changes()
        self.listed = [from_wire(ODD_TOOL, Tool), *(Tool(each, "For tests.", NAME) for each in TOOLS)]
        self.hanging, self.outcomes = 0, []

    def server(self, revisions=ALL_REVISIONS):
        capabilities = {"logging": {}, "tools": {"listChanged": True}, "resources": {"subscribe": True}}
        options = {"capabilities": capabilities, "observers": [self.observe], "instructions": "Buy."}
        return Server(ServerInfo(self.name, "2"), self, revisions=revisions, **options)

    def observe(self, received):
        return lambda outcome: self.outcomes.append((received.params.get("name"), outcome.kind))

    def tools(self):
        return self.listed

    async def call_tool(self, request, reporter, context):
        match request.name:
            case "odd":
                return from_wire(ODD_RESULT, ToolResult)
            case "report":
                reporter.progress(1, 2, "Half")
                reporter.log("debug", "Quiet")
                reporter.log("error", {"loud": True}, logger="shop")
            case "ask" if not request.answers:
                return InputRequired({"who": FormQuestion(request.arguments["name"], NAME)}, state="kept")
            case "ask":
                return ToolResult.text(f"{request.state} {request.answers['who'].content['name']}")
            case "hang":
                self.hanging += 1
                await asyncio.Event().wait()
            case "refuse":
                raise RpcError(4001, "Closed", data={"until": 9})
            case "grow":
                self.listed = [*self.listed, Tool("grown", "New.", NAME)]
                self.changes.announce(ListChanged("tools"))
            case "touch":
                self.changes.announce(ResourceUpdated(f"{self.name}://hours"))
            case "exit":
                os._exit(3)
            case "pid":
                return ToolResult.text(str(os.getpid()))
            case "meta":
                return ToolResult.text(request.meta["traceparent"])
        return ToolResult.text(self.name)

    async def read_resource(self, request, reporter, context):
        return ResourceResult.text(request.uri, f"{self.name} {request.variables.get('id', 'hours')}")

    async def get_prompt(self, request, reporter, context):
        return PromptResult.text(f"{self.name} greets {request.arguments.get('who')}")

    async def get_completions(self, request, reporter, context):
        return Completions([f"{request.value}-{self.name}"])


if __name__ == "__main__":
    shop = Shop("child")
    asyncio.run(serve(shop.server(sys.argv[1:] or ALL_REVISIONS), changes=shop.changes))
