"""A template matches its own expansion, whatever normalising does to it."""

import pytest

from sansio_mcp._base.positions import Positions
from sansio_mcp._base.templates import Template, first_match


@pytest.mark.parametrize(
    ("template", "uri", "variables"),
    [
        ("http://{host}:{port}/status", "http://a:80/status", {"host": "a", "port": "80"}),
        ("http://{host}:{port}/status", "HTTP://a/status", {"host": "a", "port": "80"}),
        ("wss://a:{port}/{?q}", "wss://a:443/?q=1", {"port": "443", "q": "1"}),
        ("{scheme}://a:443/", "https://a:443/", {"scheme": "https"}),
        ("https://a{+path}", "https://a/", {"path": "/"}),
        ("notes://all/{name}/text", "notes://all/../text", {"name": ".."}),
        ("http://a:80/{name}", "http://a:80/.", {"name": "."}),
        ("users://{id}", "users://aB", {"id": "aB"}),
    ],
)
def test_a_template_matches_its_own_expansion(template, uri, variables):
    assert first_match([Template("other://{a}"), Template(template)], uri) == (1, variables)


def test_the_tidy_form_is_tried_on_every_template_first():
    templates = [Template("file:///public/{+path}"), Template("file:///{name}")]
    assert first_match(templates, "file:///public/../a") == (1, {"name": "a"})
    assert first_match(templates, "other:a") is None


def test_a_long_uri_is_read_once_however_many_templates_share_its_prefix(monkeypatch):
    read = []
    monkeypatch.setattr("sansio_mcp._base.templates.Positions", lambda text: read.append(text) or Positions(text))
    templates = [Template(f"repo://{{owner}}/{{repo}}/kind{n}/{{id}}") for n in range(500)]
    uri = f"repo://a/{'b' * 8000}/kind499/c"
    assert first_match(templates, uri) == (499, {"owner": "a", "repo": "b" * 8000, "id": "c"})
    assert read == [uri]
