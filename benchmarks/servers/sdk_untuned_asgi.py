from mcp.server.lowlevel import Server

from sdk_echo import call_tool, list_tools

server = Server("echo", on_call_tool=call_tool, on_list_tools=list_tools)
app = server.streamable_http_app(stateless_http=True, json_response=True)
