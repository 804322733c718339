"""The `mcpServers` file, as hosts and editors write it."""

import json
import os
from pathlib import Path

import pytest

from sansio_mcp_adapters.client._group.upstream import allows
from sansio_mcp_adapters.gateway import read_config

AS_AN_EDITOR_SAVES_IT = """{\r
  // The first. "Quoted", /* and not nested\r
  "servers": {
    "files": {"type": "stdio", "command": "npx", "args": ["a//b", "/*", ",]", 80, "${env:SHOP}",], "cwd": "é",
              "env": {"A": "${SHOP}", "B": "${UNSET:-b}", "C": "${UNSET}", "D": true, "E": null}, "autoApprove": []},
    /* The second, */
    "remote": {"type": "http", "url": "https://example.com/mcp", "headers": {"X-Key": "${SHOP}"}, "env": null},
    "off": {"command": "x", "disabled": true},
  },
}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_an_editor_saves_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("SHOP", "tea")
    monkeypatch.delenv("UNSET", raising=False)
    (file := tmp_path / "mcp.json").write_bytes(AS_AN_EDITOR_SAVES_IT.encode(encoding))
    assert {name: (each.target, each.options) for name, each in read_config(file).items()} == {
        "files": (
            ["npx", "a//b", "/*", ",]", "80", "tea"],
            {"env": {"A": "tea", "B": "b", "C": "${UNSET}", "D": "true"}, "cwd": "é"},
        ),
        "remote": ("https://example.com/mcp", {"headers": {"X-Key": "tea"}}),
    }


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("npx", "must be an object"),
        ({"command": "a", "url": "http://a"}, "either"),
        ({"command": ["a"]}, '"command" must be a string'),
        ({"command": "a", "args": "b"}, '"args" must be an array'),
        ({"command": "a", "args": [3.1]}, 'each value in "args"'),
        ({"command": "a", "type": "http"}, "\"type\" is 'http'"),
        ({"url": "example.com"}, "must start with http"),
        ({"command": "${input:key}"}, "only an editor"),
        ({"command": "${env:SANSIO_MCP_UNSET}"}, "SANSIO_MCP_UNSET is not set"),
    ],
)
def test_a_mistake_names_its_entry(tmp_path, entry, cause):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"good": {"command": "a"}, "bad": entry}}))
    with pytest.raises(ValueError, match=f"mcp.json: server 'bad': .*{cause}"):
        read_config(file)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "needs an object"),
        ('{"mcpServers": {}}', "no server that is enabled"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "'a' appears twice"),
        ('/* one\ntwo */ {"mcpServers" {}}', "line 2 column 22"),
    ],
)
def test_a_mistake_in_the_whole_file(tmp_path, text, cause):
    (file := tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_config(file)


HOSTS, URL = Path(__file__).with_name("hosts"), "https://example.com/mcp"
HOME = os.path.expanduser("~")
DOT_ENV = {"KEY": "k", "PLAIN": "a b#c", "QUOTED": "two\nlines # kept", "SINGLE": "$as \\n is", "EMPTY": ""}
EXPECTED = {
    "claude-desktop/claude_desktop_config.json": {
        "shop": (["npx", "-y", "shop", "café"], {"env": {"KEY": "$SHOP_KEY"}})
    },
    "claude-code/.mcp.json": {"shop": (["shop", "a", "k", "$SHOP_KEY"], {}), "web": (URL, {"headers": {"X-Key": "k"}})},
    "vscode/.vscode/mcp.json": {"shop": (["shop", str(HOSTS / "vscode"), HOME, "north"], {"env": DOT_ENV})},
    "vscode-settings/.vscode/settings.json": {"shop": (["shop", "south"], {})},
    "cursor/.cursor/mcp.json": {"shop": (["shop", f"cursor{os.sep}x"], {"env": {"KEY": "$SHOP_KEY"}})},
    "gemini/.gemini/settings.json": {
        "shop": (
            ["shop", "--key=k"],
            {"cwd": f"{HOME}/shop", "timeout": 30, "only": ("look", "wipe"), "not": ("wipe",)},
        ),
        "web": (URL, {}),
    },
    "windsurf/mcp_config.json": {"web": (URL, {"headers": {"X-Key": "from a file"}, "not": ("wipe",)})},
    "copilot/mcp-config.json": {
        "shop": (["shop"], {"env": {"KEY": "k"}, "only": ("*",)}),
        "web": (URL, {"only": ("look",)}),
    },
    "opencode/opencode.jsonc": {
        "shop": (
            ["npx", "shop", "${SHOP_KEY}"],
            {"env": {"KEY": "k"}, "cwd": str(HOSTS / "opencode/data"), "not": ("wipe",)},
        ),
        "web": (URL, {"headers": {"X-Key": "from a file"}, "not": ("*",)}),
    },
    "codex/config.toml": {
        "shop": (
            ["shop", "${SHOP_KEY}"],
            {
                "env": {"SHOP_KEY": "k", "MODE": "café"},
                "startup_timeout": 20,
                "only": ("look", "wipe"),
                "not": ("wipe",),
            },
        ),
        "web": (URL, {"headers": {"X-Region": "north", "X-Key": "k", "Authorization": "Bearer k"}, "timeout": 1.5}),
    },
}


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "k")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)


def summary(path):
    def settings(upstream):
        given = upstream.options | {"only": upstream.include_tools, "not": upstream.exclude_tools}
        return {name: each for name, each in given.items() if each}

    return {name: (each.target, settings(each)) for name, each in read_config(path).items()}


def saved(folder, document, name="mcp.json"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(document), "utf-8")
    return folder / name


@pytest.mark.parametrize("name", EXPECTED)
def test_each_hosts_own_file(name, caplog):
    assert summary(HOSTS / name) == EXPECTED[name]
    assert caplog.text == ""


def test_in_a_file_of_no_known_host_a_bare_variable_counts_only_as_a_whole_value(tmp_path):
    env = {"A": "$SHOP_KEY", "B": "Bearer $SHOP_KEY", "C": "pa$SHOP_KEY", "D": "$ecret"}
    file = saved(tmp_path, {"mcpServers": {"a": {"command": "sh", "args": ["$SHOP_KEY"], "env": env}}})
    assert summary(file) == {"a": (["sh", "$SHOP_KEY"], {"env": env | {"A": "k", "B": "Bearer k"}})}


def test_claude_codes_servers_of_the_current_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = {"command": "x"}
    projects = {
        os.getcwd(): {"mcpServers": {"own": server}, "disabledMcpServers": ["off"]},
        "/else": {"mcpServers": {"b": server}},
    }
    file = saved(tmp_path, {"mcpServers": {"user": server, "off": server}, "projects": projects}, ".claude.json")
    assert list(read_config(file)) == ["user", "own"]


@pytest.mark.parametrize("name", [".cursor/mcp.json", ".config/Code/User/mcp.json"])
def test_the_workspace_of_a_users_own_settings_is_not_the_home_folder(tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    file = saved(tmp_path, {"servers": {"a": {"command": "${workspaceFolder}"}}}, name)
    assert read_config(file)["a"].target == [os.getcwd()]


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        ({"servers": {"a": {"command": "x", "sandboxEnabled": True}}}, "a: 'sandboxEnabled' is ignored"),
        (
            {"mcp_servers": {"a": {"command": "x", "tools": {"wipe": {"approval_mode": "prompt"}}}}},
            "a: 'tools' is ignored",
        ),
        ({"mcpServers": {"a": {"command": "x"}}, "tools": {"exclude": ["wipe"]}}, '"tools.exclude" is ignored'),
        ({"mcp": {"a": {"command": ["x"]}}, "permission": {"a_*": "ask"}}, "a: the rule for 'a_*' in \"permission\""),
        ({"mcpServers": {"a": {"command": "x", "env": {"A": "${UNSET}"}}}}, "a: ${UNSET} is not set"),
        ({"mcp": {"a": {"command": ["x", "{env:UNSET}"]}}}, "a: {env:UNSET} is not set"),
        ({"mcp_servers": {"a": {"url": URL, "bearer_token_env_var": "UNSET"}}}, "a: the environment variable UNSET"),
        ({"mcpServers": {"a": {"command": "x"}}, "mcp": {"excluded": ["A"]}}, "it excludes 'A', but has no server"),
        ({"mcpServers": {"a": {"command": "x"}}, "servers": {"b": {"command": "x"}}}, '"servers" is ignored'),
        ({"mcpServers": {"a": {"url": URL, "auth": "oauth"}}}, "a: 'auth' is ignored"),
        ({"mcpServers": {"a": {"url": URL, "oauth": {"scopes": "read"}}}}, "also for any others"),
    ],
)
def test_what_cannot_be_honoured_gets_a_warning(tmp_path, caplog, document, warning):
    assert list(read_config(saved(tmp_path, document))) == ["a"]
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"excludeTools": "wipe"}, '"excludeTools" must be an array'),
        ({"enabled": "false"}, '"enabled" must be true or false'),
        ({"envFile": "missing.env"}, "cannot read 'missing.env'"),
    ],
)
def test_a_restriction_that_is_malformed_stops_the_reading(tmp_path, members, cause):
    with pytest.raises(ValueError, match=cause):
        read_config(saved(tmp_path, {"mcpServers": {"a": {"command": "x", **members}}}))


@pytest.mark.parametrize("server", ["my_shop", "my.shop", "my shop"])
def test_opencodes_rules_use_its_own_spelling_of_names(tmp_path, server):
    document = {"mcp": {server: {"command": ["x"]}}, "tools": {"my_shop_wipe_all": False, "my_shop_admin_*": False}}
    upstream = read_config(saved(tmp_path, document))[server]
    tools = ["wipe_all", "wipe.all", "wipe-all", "admin.add", "administer"]
    assert [each for each in tools if allows(upstream, each)] == ["wipe-all", "administer"]


@pytest.mark.parametrize("name", ["mcp.json", ".gemini/settings.json", "mcp-config.json"])
def test_a_time_limit_holds_in_every_kind_of_file(tmp_path, name):
    file = saved(tmp_path, {"mcpServers": {"a": {"command": "x", "tool_timeout_sec": 1}}}, name)
    assert read_config(file)["a"].options["timeout"] == 1


def test_an_empty_list_of_included_tools_includes_none(tmp_path):
    file = saved(tmp_path, {"mcpServers": {"a": {"command": "x", "includeTools": []}}})
    assert read_config(file)["a"].include_tools == ()


@pytest.mark.parametrize(("name", "expanded"), [("settings.json", "k"), ("mcp-config.json", "%SHOP_KEY%")])
def test_on_windows_gemini_expands_percent_signs_in_env(tmp_path, monkeypatch, name, expanded):
    server = {"command": "x", "args": ["%SHOP_KEY%"], "env": {"A": "%SHOP_KEY%", "B": "a%20b%20c"}}
    file = saved(tmp_path, {"mcpServers": {"a": server}}, name)
    for is_windows, value in (True, expanded), (False, "%SHOP_KEY%"):
        monkeypatch.setattr("sansio_mcp_adapters.client._group.config.IS_WINDOWS", is_windows)
        assert summary(file) == {"a": (["x", "%SHOP_KEY%"], {"env": {"A": value, "B": "a%20b%20c"}})}


@pytest.mark.parametrize("member", ["disabledMcpServers", "disabledMcpjsonServers"])
def test_a_list_of_disabled_servers(tmp_path, member):
    servers = {"a": {"command": "x"}, "off": {"command": "x"}}
    assert list(read_config(saved(tmp_path, {"mcpServers": servers, member: ["off"]}))) == ["a"]


@pytest.mark.parametrize(
    ("settings", "warns"),
    [
        ({"disabledMcpjsonServers": ["a"]}, True),
        ({"permissions": {"deny": ["mcp__a__wipe"]}}, True),
        ({"permissions": {"deny": ["Read(.env)"], "allow": ["mcp__a"]}}, False),
    ],
)
def test_claude_codes_restrictions_in_another_file_get_a_warning(tmp_path, caplog, settings, warns):
    saved(tmp_path, settings, ".claude/settings.local.json")
    read_config(saved(tmp_path, {"mcpServers": {"a": {"command": "x"}}}, ".mcp.json"))
    assert ("settings.local.json is ignored" in caplog.text) == warns
