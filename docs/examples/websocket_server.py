"""MCP over WebSocket, one message a frame, with the `websockets` package. Usage: websocket_server.py [PORT]"""

import asyncio
import sys

from websockets import ConnectionClosed
from websockets.asyncio.server import serve

from sansio_mcp import Application, Server, ServerInfo, Tool, ToolResult
from sansio_mcp_adapters.driver import drive


class Countdown(Application):
    def tools(self):
        schema = {"type": "object", "properties": {"steps": {"type": "integer"}}, "required": ["steps"]}
        return [Tool("countdown", "Counts down, a hundred steps a second.", schema)]

    async def call_tool(self, request, reporter, context):
        steps = int(request.arguments["steps"])
        for step in range(1, steps + 1):
            await asyncio.sleep(0.01)
            reporter.progress(step, steps)
        return ToolResult.text("Lift-off")


SERVER = Server(ServerInfo("countdown", "1.0.0"), Countdown())


async def converse(websocket):
    async def receive():
        try:
            return await websocket.recv(decode=False)
        except ConnectionClosed:
            return None

    async def send(message):
        try:
            await websocket.send(message, text=True)
        except ConnectionClosed as error:
            raise ConnectionError from error

    # A WebSocket closes both ways at once, so no grace: nobody is left to answer.
    await drive(SERVER, receive, send, whole_messages=True, grace=0)


async def main(port):
    # Any web page can reach a local port. `origins=[None]` admits only clients that are no browser.
    async with serve(
        converse, "127.0.0.1", port, subprotocols=["mcp"], origins=[None], max_size=SERVER.limits.message_bytes
    ) as listener:
        print("Listening on port", listener.sockets[0].getsockname()[1], flush=True)
        await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 0))
