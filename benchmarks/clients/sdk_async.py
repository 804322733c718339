import uvloop
from mcp import Client, StdioServerParameters

from echo_load import TARGET, load


async def main():
    server = TARGET if isinstance(TARGET, str) else StdioServerParameters(command=TARGET[0], args=TARGET[1:])
    async with Client(server, validate_tool_results=False) as client:
        await load(client)


uvloop.run(main())
