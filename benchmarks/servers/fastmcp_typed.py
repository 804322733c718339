import uvloop
from fastmcp import FastMCP

from typed_functions import FUNCTIONS

server = FastMCP("tickets", dereference_schemas=False)  # That would add a middleware to each call.
for function in FUNCTIONS:
    # With an output schema it would send a text twice.
    options = {"output_schema": None} if function.__annotations__["return"] is str else {}
    server.tool(function, run_in_thread=False, **options)

uvloop.run(server.run_stdio_async(show_banner=False))
