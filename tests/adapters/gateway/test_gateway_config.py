"""The `mcpServers` file, as hosts and editors write it."""

import json

import pytest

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
