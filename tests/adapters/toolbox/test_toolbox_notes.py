"""The notes example: in memory, in a child process, and behind a real ASGI server."""

import asyncio
import runpy
import socket
import subprocess
import sys
import threading
from pathlib import Path

import mcp
import pytest
import uvicorn

from sansio_mcp import ElicitationAnswer, RpcError
from sansio_mcp.testing import Client
from sansio_mcp_adapters.http import Sessions
from sansio_mcp_adapters.http.asgi import ASGIApp

EXAMPLE = Path(__file__).parents[3] / "docs" / "examples" / "notes.py"
DRAFTS = [{"title": "Milk", "body": "Two pints", "folder": "home"}, {"title": "Plan"}]


@pytest.fixture
def server(tmp_path):
    return runpy.run_path(str(EXAMPLE))["make_server"](tmp_path / "notes.db")


def titles(result):
    return [each["title"] for each in result.structured_content["notes"]]


@pytest.mark.parametrize("revision", ["2025-06-18", "2026-07-28"])
def test_in_memory(server, revision):
    answers = [ElicitationAnswer("decline")]
    answers += [ElicitationAnswer("accept", content={"delete": each}) for each in (False, True)]
    client = Client(server, revision=revision, answer=lambda question: answers.pop(0))
    assert titles(client.call_tool("add_notes", {"drafts": DRAFTS})) == ["Milk", "Plan"]

    assert client.call_tool("add_notes", {"drafts": [{"title": "Rolled back"}, {"title": "Milk"}]}).is_error
    assert titles(client.call_tool("search_notes")) == ["Plan", "Milk"]
    assert titles(client.call_tool("search_notes", {"text": "PINTS"})) == ["Milk"]

    assert client.call_tool("move_note", {"id": 2, "folder": "work"}).structured_content["folder"] == "work"
    assert client.call_tool("move_note", {"id": 3, "folder": "work"}).is_error
    assert client.complete("summarise", "folder", "w").values == ("work",)
    assert client.get_prompt("summarise", {"folder": "home"}).messages[1].content.text == "Milk: Two pints"
    assert client.read_resource("notes://note/1").contents[0].text == "# Milk\n\nTwo pints"

    outcomes = [client.call_tool("delete_note", {"id": 1}).content[0].text for _ in range(3)]
    assert outcomes == ["Kept 'Milk'.", "Kept 'Milk'.", "Deleted 'Milk'."]
    with pytest.raises(RpcError, match="not found"):
        client.read_resource("notes://note/1")


async def use_with_the_official_client(target, mode):
    asked = []

    async def confirm(context, params):
        asked.append(params.message)
        return mcp.types.ElicitResult(action="accept", content={"delete": True})

    async with mcp.Client(target, mode=mode, elicitation_callback=confirm) as client:
        assert client.protocol_version == ("2025-06-18" if mode == "legacy" else "2026-07-28")
        assert len((await client.list_tools()).tools) == 4
        assert titles(await client.call_tool("add_notes", {"drafts": DRAFTS})) == ["Milk", "Plan"]
        assert (await client.call_tool("add_notes", {"drafts": [{"title": "Rolled back"}, *DRAFTS]})).is_error
        assert (await client.read_resource("notes://note/1")).contents[0].text == "# Milk\n\nTwo pints"
        assert (await client.get_prompt("summarise", {"folder": "home"})).messages[1].content.text == "Milk: Two pints"
        assert (await client.call_tool("delete_note", {"id": 1})).content[0].text == "Deleted 'Milk'."
        assert asked == ["Delete the note 'Milk'?"]
        assert titles(await client.call_tool("search_notes")) == ["Plan"]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_on_stdio(tmp_path, mode):
    child = mcp.StdioServerParameters(command=sys.executable, args=[str(EXAMPLE), str(tmp_path / "notes.db")])
    asyncio.run(use_with_the_official_client(child, mode))


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_on_asgi(server, mode):
    # A handshake revision can be asked a question only within a session.
    web = uvicorn.Server(uvicorn.Config(ASGIApp(server, sessions=Sessions()), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:  # It listens already, so the client need not wait.
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread = threading.Thread(target=web.run, args=([listener],), daemon=True)
        thread.start()
        try:
            asyncio.run(use_with_the_official_client(url, mode))
        finally:
            web.should_exit = True
            thread.join()


USERS_CODE = """
from typing import assert_type

from notes import Confirmation, Database, Folder, Note, box, move_note

from sansio_mcp import CallTool, InputRequired


@box.tool(name="other")
async def count(request: CallTool) -> int:
    assert_type(box.ask(request, "Sure?", Confirmation), Confirmation | InputRequired | None)
    return 1


async def by_hand(request: CallTool, database: Database) -> None:
    assert_type(await count(request), int)
    assert_type(move_note(1, Folder.HOME, database), Note)
    move_note(1, Folder.HOME, "no connection")  # type: ignore[arg-type]
    box.tool(count, nmae="typo")  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_a_users_code_keeps_its_types_under_strict_mypy(tmp_path):
    (tmp_path / "user.py").write_text(USERS_CODE)
    command = [sys.executable, "-m", "mypy", "--strict", EXAMPLE, tmp_path / "user.py"]
    checked = subprocess.run(command, cwd=EXAMPLE.parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
