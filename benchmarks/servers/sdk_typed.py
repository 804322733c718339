import uvloop
from mcp.server.mcpserver import MCPServer

from typed_functions import FUNCTIONS

server = MCPServer("tickets", log_level="ERROR")
for function in FUNCTIONS:
    # With an output schema it would send a text twice.
    server.tool(structured_output=function.__annotations__["return"] is not str)(function)

uvloop.run(server.run_stdio_async())
