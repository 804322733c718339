"""`install`, with programs that record their arguments. tests/hosts has the real ones."""

import json
import os
import shlex
import sys

import pytest
from cli_rig import assert_one_line_failure, run

from systems import IS_WINDOWS

URL = "https://example.com/mcp?a=1&b=2"
SOURCE = "from sansio_mcp import *\nserver = Server(ServerInfo('My shop', '1'), Catalog())"
RECORDER = "import json, os, sys; json.dump(sys.argv[1:], open('ran', 'w')); sys.exit(int(os.environ.get('STATUS', 0)))"


@pytest.fixture
def programs(folder, monkeypatch):
    """Puts the hosts' programs on PATH. On Windows they are .cmd files, as npm's are."""
    (home := folder / "programs").mkdir()
    (home / "record.py").write_text(RECORDER)
    for name in "claude", "code", "codex", "gemini", "opencode":
        if IS_WINDOWS:
            (home / f"{name}.cmd").write_text(f'@"{sys.executable}" -S "{home / "record.py"}" %*\n')
        else:
            (home / name).write_text(f"#!{sys.executable} -S\n{RECORDER}")
            (home / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
    return lambda: json.loads((folder / "ran").read_text())


PYTHON = shlex.quote(sys.executable)


def printed(cli, *arguments):
    ran = cli("install", *arguments, "--host", "cursor")
    assert ran.code == 0 and "~/.cursor/mcp.json" in ran.err, ran
    ((name, entry),) = json.loads(ran.out)["mcpServers"].items()
    return name, entry


@pytest.mark.parametrize(
    "target", ["my shop.py:server", "shop:server", f"{PYTHON} -m sansio_mcp_adapters serve shop:server"]
)
def test_an_entry_works_from_another_folder(cli, folder, monkeypatch, target):
    for name in "my shop.py", "shop.py":
        (folder / name).write_text(SOURCE)
    name, entry = printed(cli, target, *["--name=My-shop"] * target.startswith(PYTHON))
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir(folder / "elsewhere")
    ran = run("list", shlex.join([entry["command"], *entry["args"]]), env=entry.get("env"))
    assert name == "My-shop" and ran.out.startswith("My shop 1"), ran


def test_a_module_of_this_folder_and_paths_that_begin_with_a_dot(cli, folder):
    (folder / "shop.py").touch()
    _, entry = printed(cli, f"{PYTHON} -m shop --config=./shop.json ./new.db")
    assert entry["args"] == ["-m", "shop", f"--config={folder / 'shop.json'}", str(folder / "new.db")]
    assert entry["env"] == {"PYTHONPATH": str(folder)}


def test_an_options_value_that_is_no_path_is_left_alone_and_a_last_slash_stays(cli, folder):
    _, entry = printed(cli, shlex.join([sys.executable, "--decimal=.", r"--match=.\w+", "--prefix=./out/"]))
    assert entry["args"] == ["--decimal=.", r"--match=.\w+", f"--prefix={folder / 'out'}/"]


def test_only_the_paths_in_a_command_are_made_full(cli, folder):
    (folder / "data").mkdir()
    (folder / "app.py").touch()
    target = shlex.join([sys.executable, "-u", "app.py", "data", "./data", "app.py:box", "@scope/name", "1.5"])
    args = [
        "-u",
        str(folder / "app.py"),
        "data",
        str(folder / "data"),
        f"{folder / 'app.py'}:box",
        "@scope/name",
        "1.5",
    ]
    assert printed(cli, target, "--env", "A=b=c") == (
        "app",
        {"command": sys.executable, "args": args, "env": {"A": "b=c"}},
    )
    assert printed(cli, URL, "--name", "mine") == ("mine", {"url": URL})


@pytest.mark.parametrize(
    ("host", "local", "remote"),
    [
        ("codex", "mcp add n --env=A=b -- PYTHON -V", "mcp add example-com --url URL"),
        (
            "claude-code",
            "mcp add --env=A=b --scope user --transport stdio n -- PYTHON -V",
            "mcp add --scope user --transport http example-com URL",
        ),
        (
            "gemini",
            "mcp add --env=A=b --scope user --transport stdio n PYTHON -- -V",
            "mcp add --scope user --transport http example-com URL",
        ),
    ],
)
def test_a_hosts_own_command_is_run(cli, programs, host, local, remote):
    ran = cli("install", shlex.join([sys.executable, "-V"]), "--host", host, "--name", "n", "--env", "A=b")
    assert ran.code == 0 and programs() == [each.replace("PYTHON", sys.executable) for each in local.split()]
    assert cli("install", URL, "--host", host).code == 0 and programs() == remote.replace("URL", URL).split()


def test_vscode_takes_json(cli, programs):
    assert cli("install", URL, "--host", "vscode").code == 0
    assert [programs()[0], json.loads(programs()[1])] == [
        "--add-mcp",
        {"name": "example-com", "type": "http", "url": URL},
    ]


@pytest.mark.parametrize(
    ("host", "argument", "variable", "is_run"),
    [
        ("opencode", "8000", "A=b", False),
        ("opencode", "007", "A=b=c", True),
        ("gemini", "8000", "A=b", True),
        ("gemini", "1.50", "A=b", False),
        ("gemini", "x", "A=b=c", False),
    ],
)
def test_what_a_host_would_alter_is_printed(cli, programs, folder, host, argument, variable, is_run):
    ran = cli("install", shlex.join([sys.executable, argument]), "--host", host, "--env", variable)
    assert (ran.code, (folder / "ran").exists(), f'"{argument}"' in ran.out) == (0, is_run, not is_run)


def test_a_host_that_fails(cli, programs, monkeypatch):
    monkeypatch.setenv("STATUS", "3")
    assert_one_line_failure(cli("install", URL, "--host", "codex"), "codex could not add the server", "status 3")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("URL", "add --host NAME. The known hosts are claude-code, "),
        ("URL --host emacs", "no host 'emacs'. The known hosts are claude-code, "),
        ("URL --host qwen", "'qwen' is not on PATH. Install it, or name another host. The known hosts are"),
        ("URL --host claude-desktop", "takes no URL"),
        ("URL --host cursor --env A=b", "not a URL"),
        ("URL --host cursor --env A", "NAME=VALUE"),
        ("URL --host cursor --name=--scope", "--name takes"),
        ("shop.py:sever --host cursor", "Did you mean shop.py:server?"),
        ("shop.py --host cursor", "shop.py ended without serving. Name the server in it, as in shop.py:server."),
        ("URL --host cursor --scope a", "--scope needs file.py:server"),
        ("shop.py --host cursor --scope a", "--scope needs file.py:server"),
        ("npx some-server --host cursor", "needs quotes"),
    ],
)
def test_a_mistake(cli, folder, monkeypatch, words, complaint):
    (folder / "shop.py").write_text(SOURCE)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    assert_one_line_failure(cli("install", *words.replace("URL", URL).split()), complaint)


def test_a_script_is_installed_only_if_it_serves(cli, folder):
    (script := folder / "shop.py").write_text(SOURCE)
    ran = cli("install", shlex.join([sys.executable, "shop.py"]), "--host", "cursor")
    assert_one_line_failure(ran, "as in shop.py:server")
    script.write_text(f"{SOURCE}\nfrom sansio_mcp_adapters import stdio\nstdio.serve(server)")
    assert printed(cli, "shop.py") == ("shop", {"command": sys.executable, "args": [str(script)]})


@pytest.mark.parametrize("define", ["def", "async def"])
def test_the_local_caller_has_the_scopes_that_are_given(cli, folder, define):
    tool = f"@box.tool(scopes=['read', 'write'])\n{define} t() -> str: return 'done'"
    (folder / "shop.py").write_text(f"from sansio_mcp_adapters.toolbox import Toolbox\nbox = Toolbox()\n{tool}")
    assert_one_line_failure(cli("call", "shop.py:box", "t"), "needs read and write", "--scope NAME")
    assert cli("call", "shop.py:box", "t", "--scope", "read", "--scope", "write") == (0, "done\n", "")
    _, entry = printed(cli, "shop.py:box", "--scope", "read write")
    assert cli("call", shlex.join([entry["command"], *entry["args"]]), "t") == (0, "done\n", "")
