"""Who races, and in what setting."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import environments
from environments import INSTALLED, OURS, SERVERS, Environment
from processes import Command


@dataclass(frozen=True)
class Contender:
    name: str
    environment: Environment
    script: str
    setting: str
    variables: Mapping[str, str] = field(default_factory=dict, compare=False)
    warm_up_seconds: float = 0.3

    @property
    def is_ours(self) -> bool:
        return self.script.startswith("ours_")

    def command(self) -> Command:
        return self.environment.command(SERVERS / self.script)


_DEFAULTS = "defaults; checks arguments against the schema"
_SDK = "low-level server, tracing middleware removed; does not check arguments against the schema"
QUIET_FASTMCP = {"FASTMCP_LOG_ENABLED": "false", "FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_CHECK_FOR_UPDATES": "off"}

BLOCKING = Contender("sansio-mcp, blocking", OURS, "ours_blocking.py", _DEFAULTS)
OURS_ON_STDIO = (
    BLOCKING,
    Contender("sansio-mcp, asyncio (async def)", OURS, "ours_asyncio.py", _DEFAULTS),
    Contender("sansio-mcp, asyncio (def)", OURS, "ours_asyncio_threads.py", _DEFAULTS),
    Contender("sansio-mcp, trio (async def)", OURS, "ours_trio.py", _DEFAULTS),
)
PEERS_ON_STDIO = (
    Contender("Python SDK", environments.PYTHON_SDK, "sdk_stdio.py", f"uvloop, {_SDK}"),
    Contender(
        "FastMCP",
        environments.FASTMCP,
        "fastmcp_stdio.py",
        "uvloop, `async def`, no output schema or schema middleware; banner, logging and telemetry off",
        QUIET_FASTMCP,
    ),
    Contender(
        "TypeScript SDK",
        environments.TYPESCRIPT_SDK,
        "typescript_stdio.mjs",
        "low-level server, compile cache from Node.js 22 on; does not check arguments against the schema",
        {"NODE_COMPILE_CACHE": str(INSTALLED / "node-compile-cache")},
        warm_up_seconds=4,  # Node's compiler takes some ten thousand calls to reach its full speed.
    ),
    Contender(
        "mcpatom", environments.MCPATOM, "mcpatom_stdio.py", "defaults; does not check arguments against the schema"
    ),
    Contender("Floor", OURS, "floor_stdio.py", "Python; parses a line and writes an answer, checking nothing"),
)

OURS_ON_HTTP = Contender("sansio-mcp, ASGI (async def)", OURS, "ours_asgi.py", _DEFAULTS)
PEERS_ON_HTTP = (
    Contender("Python SDK, ASGI", environments.PYTHON_SDK, "sdk_asgi.py", f"stateless, JSON responses, {_SDK}"),
    Contender(
        "Python SDK, untuned",
        environments.PYTHON_SDK,
        "sdk_untuned_asgi.py",
        "stateless, JSON responses, low-level server, otherwise defaults",
    ),
    Contender("ASGI floor", OURS, "floor_asgi.py", "parses the body and writes an answer, checking nothing"),
)
