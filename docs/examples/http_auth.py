"""Bearer tokens checked with PyJWT, and a Server for each caller.

Run: ISSUER_PUBLIC_KEY="$(cat issuer.pem)" uvicorn http_auth:app
"""

import os
from collections.abc import Mapping
from typing import Any

import jwt

from sansio_mcp import CallTool, Catalog, Reporter, Server, ServerInfo, Tool, ToolResult
from sansio_mcp_adapters.http import Auth, Forbidden, Unauthorized
from sansio_mcp_adapters.http.asgi import ASGIApp

RESOURCE = "https://notes.example.com/mcp"
ISSUER = "https://login.example.com"
PUBLIC_KEY = os.environ["ISSUER_PUBLIC_KEY"]  # Or let jwt.PyJWKClient fetch it: a plain hook may block.

TOOLS = {
    "notes:read": Tool("read_notes", "Reads your notes.", {"type": "object"}),
    "notes:write": Tool("erase_notes", "Erases your notes.", {"type": "object"}),
}


def authenticate(headers: Mapping[str, str]) -> dict[str, Any]:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("Send a bearer token")
    try:
        # Without the audience, a token that was issued for any other service would do here.
        claims = jwt.decode(
            token, PUBLIC_KEY, ["ES256"], audience=RESOURCE, issuer=ISSUER, options={"require": ["exp", "sub"]}
        )
    except jwt.InvalidTokenError as error:
        raise Unauthorized("The token is invalid or has expired") from error
    if "notes:read" not in claims.get("scope", "").split():
        raise Forbidden("The token does not cover notes", scopes=["notes:read"])
    return claims


class Notes(Catalog):
    def call_tool(self, request: CallTool, reporter: Reporter, context: Any) -> ToolResult:
        return ToolResult.text(f"{request.name} for {context['sub']}")


def server_for(claims: dict[str, Any]) -> Server:
    tools = [tool for scope, tool in TOOLS.items() if scope in claims["scope"].split()]
    return Server(ServerInfo("notes", "1.0.0"), Notes(tools=tools))


auth = Auth(
    authenticate, lambda claims: claims["sub"], resource=RESOURCE, authorization_servers=[ISSUER], scopes=["notes:read"]
)
app = ASGIApp(server_for, auth=auth)
