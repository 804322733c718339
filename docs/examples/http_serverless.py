"""An AWS Lambda function behind a function URL, which cannot stream. Its handler is http_serverless.handler"""

import asyncio
from base64 import b64decode
from typing import Any

from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters.http.driver import drive_exchange
from sansio_mcp_adapters.http.rules import Endpoint, Response
from sansio_mcp_adapters.toolbox import Toolbox

box = Toolbox()


@box.tool
async def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


# The deadline is shorter than the function's timeout, so that the client is told why a slow call ended.
endpoint = Endpoint(Server(ServerInfo("sums", "1.0.0"), box), can_stream=False, deadline=25)


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    text, result = event.get("body", ""), dict[str, Any]()
    body = b64decode(text) if event.get("isBase64Encoded") else text.encode()

    async def begin(response: Response) -> None:
        result.update(statusCode=response.status, headers=dict(response.headers), body=response.body.decode())

    method = event["requestContext"]["http"]["method"]
    asyncio.run(drive_exchange(endpoint, method, event["rawPath"], event["headers"], body, begin))
    return result
