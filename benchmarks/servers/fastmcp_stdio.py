import uvloop
from fastmcp import FastMCP

server = FastMCP("echo", dereference_schemas=False)  # That would add a middleware to each call.


# With an output schema it would send the text twice, and a plain `def` would go to a thread.
@server.tool(output_schema=None)
async def echo(text: str):
    """Returns its text."""
    return text


uvloop.run(server.run_stdio_async(show_banner=False))
