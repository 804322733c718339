"""An MCP App: a tool whose result the host shows in a page of the server's own. Served on stdio."""

import random
from dataclasses import dataclass
from typing import Annotated

from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters import stdio
from sansio_mcp_adapters.toolbox import Schema, Toolbox

# The host puts the page in a sandboxed frame, and the two exchange JSON-RPC messages through postMessage.
PAGE = """<!doctype html>
<meta charset="utf-8">
<p id="dice" style="font-size: 4rem; margin: 0"></p>
<script>
  const send = (message) => parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  addEventListener("message", ({ source, data }) => {
    if (source !== parent) return;
    if (data.id === 1 && data.result) send({ method: "ui/notifications/initialized" });
    if (data.method === "ui/notifications/tool-result") {
      const faces = data.params.structuredContent?.faces ?? [];
      dice.textContent = String.fromCodePoint(...faces.map((face) => 0x267f + face));
    }
  });
  const appInfo = { name: "dice", version: "1.0.0" };
  send({ id: 1, method: "ui/initialize", params: { protocolVersion: "2026-01-26", appInfo, appCapabilities: {} } });
</script>
"""

box = Toolbox()


@dataclass
class Throw:
    faces: list[int]


@box.resource("ui://dice/page.html", meta={"ui": {"prefersBorder": True}})
def page() -> str:
    """Draws the dice."""
    return PAGE


@box.tool(ui="ui://dice/page.html")
def roll(count: Annotated[int, Schema(ge=1, le=10)] = 2) -> Throw:
    """Rolls dice. A host without apps shows the numbers."""
    return Throw([random.randint(1, 6) for _ in range(count)])


server = Server(ServerInfo("dice", "1.0.0"), box, capabilities={"extensions": {"io.modelcontextprotocol/ui": {}}})

if __name__ == "__main__":
    stdio.serve(server)
