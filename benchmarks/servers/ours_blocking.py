from echo_catalog import Echo, echo_server
from sansio_mcp_adapters.stdio import serve

serve(echo_server(Echo))
