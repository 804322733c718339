"""A real host calls the reference servers of the MCP project behind the gateway, and reads a file as it does."""

import json
import subprocess
import sys

from host_rig import COMMAND, INSTALLED, Opencode, needs_hosts, with_hosts

from sansio_mcp_adapters.client import connect_all

pytestmark = needs_hosts


@with_hosts("codex", "gemini", "opencode")
def test_the_reference_servers_behind_the_gateway(kind, tmp_path):
    host, project = kind(tmp_path), str(tmp_path / "project")
    host.write("project/note.txt", "The kettle is on.")
    host.write("private.txt", "Not for the model.")
    for command in "init", "-c user.name=test -c user.email=test@example.com commit --allow-empty -m Brewed":
        subprocess.run(["git", *command.split()], cwd=project, check=True, capture_output=True)
    npm, pypi = INSTALLED / "node_modules/.bin", INSTALLED / "python/bin"
    servers = {
        "files": {"command": str(npm / "mcp-server-filesystem"), "args": [project]},
        "memory": {"command": str(npm / "mcp-server-memory"), "env": {"MEMORY_FILE_PATH": f"{tmp_path}/memory.jsonl"}},
        "git": {"command": str(pypi / "mcp-server-git"), "args": ["--repository", project]},
        "time": {"command": str(pypi / "mcp-server-time")},
    }
    host.write("mcp.json", {"mcpServers": servers})
    entity = {"name": "Kettle", "entityType": "thing", "observations": ["It whistles."]}
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Kolkata"}
    calls = {
        "The kettle is on.": ("files_read_text_file", {"path": f"{project}/note.txt"}),
        "Access denied": ("files_read_text_file", {"path": f"{tmp_path}/private.txt"}),
        "Kettle": ("memory_create_entities", {"entities": [entity]}),
        "It whistles.": ("memory_read_graph", {}),
        "Brewed": ("git_log", {"repo_path": project}),
        "17:30": ("time_convert_time", noon),
    }
    model = host.converse({"all": [*COMMAND, "gateway", str(tmp_path / "mcp.json")]}, calls)
    assert [wanted for wanted in calls if wanted not in model.shown.get(wanted, "")] == [], model.shown


SHOP = """
from sansio_mcp import Server, ServerInfo
from sansio_mcp_adapters import stdio
from sansio_mcp_adapters.toolbox import Toolbox

box = Toolbox()
for name in "wipe.all", "wipe-all", "admin.add", "admin_drop", "administer":
    box.tool(name=name)(lambda: "Done")
stdio.serve(Server(ServerInfo("shop", "1"), box))
"""


def test_opencodes_rules_deny_the_same_tools_here_as_in_opencode(tmp_path):
    host, file = Opencode(tmp_path), tmp_path / ".config/opencode/opencode.json"
    host.write("shop.py", SHOP)
    with host.set_up({"my.shop": [sys.executable, str(tmp_path / "shop.py")]}, {}) as model:
        rules = {"tools": {"my_shop_wipe_all": False}, "permission": {"my_shop_admin_*": "deny"}}
        host.write(file, json.loads(file.read_text("utf-8")) | rules)
    theirs = {name.removeprefix("my_shop_") for name in model.offered if name.startswith("my_shop_")}
    with connect_all(file) as group:
        ours = {tool.name for tool in group.list_tools()}
    assert ours == theirs == {"wipe-all", "administer"}
