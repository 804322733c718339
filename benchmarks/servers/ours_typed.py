from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters.stdio import serve
from sansio_mcp_adapters.toolbox import Toolbox
from typed_functions import FUNCTIONS

box = Toolbox()
for function in FUNCTIONS:
    box.tool(function)

serve(Server(ServerInfo("tickets", "1.0.0"), box))
