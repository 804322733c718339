"""`check --against`: changes that break a server's callers, and changes that do not."""

import json

import pytest
from cli_rig import assert_one_line_failure, tools

from sansio_mcp_adapters.cli._compare import Comparison

STRING, INTEGER, NULL, OBJECT = ({"type": each} for each in ("string", "integer", "null", "object"))


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


CLOSED = record(a=STRING) | {"additionalProperties": False}


def tree(leaf):
    node = record(leaf=leaf, children={"type": "array", "items": {"$ref": "#/$defs/node"}})
    return {"$defs": {"node": node}, "$ref": "#/$defs/node"}


def breaks(old, new, is_output=False):
    return Comparison(old, new, is_output).breaks()


# A wide schema, a narrow one, what an argument loses by narrowing, and what a result gains by widening.
NARROWINGS = [
    ({"type": "number"}, INTEGER, " may no longer be of the type number", " may now be of the type number"),
    ({"anyOf": [STRING, NULL]}, STRING, " may no longer be of the type null", " may now be of the type null"),
    ({"enum": ["a", "b"]}, {"const": "a"}, " may no longer be 'b'", " may now be 'b'"),
    (STRING, {"enum": ["a"]}, " may no longer be outside ['a']", " may now be outside ['a']"),
    (record(a=STRING), record("a", a=STRING), ".a is now required", ".a may now be missing"),
    (STRING, STRING | {"pattern": "x"}, "pattern from none to x", "pattern from x to none"),
    (INTEGER | {"minimum": -1}, INTEGER | {"minimum": 0}, "minimum from -1 to 0", "minimum from 0 to -1"),
    (STRING | {"maxLength": 9}, STRING | {"maxLength": 5}, "maxLength from 9 to 5", "maxLength from 5 to 9"),
    ({"type": "array"}, {"type": "array", "items": STRING}, "[] may no longer", "[] may now"),
    ({"prefixItems": [{}]}, {"prefixItems": [STRING]}, "[0] may no longer", "[0] may now"),
    ({"additionalProperties": {}}, {"additionalProperties": STRING}, ".* may no longer", ".* may now"),
    (OBJECT, OBJECT | {"additionalProperties": STRING}, ".* may no longer", ".* may now"),
    (OBJECT, OBJECT | {"propertyNames": {"enum": ["x"]}}, "keys that may no longer be outside", "keys that may now"),
    (INTEGER | {"minimum": 0}, INTEGER | {"exclusiveMinimum": 0}, "Minimum from none to 0", "Minimum from 0 to none"),
    (INTEGER | {"maximum": 9}, INTEGER | {"maximum": 9, "allOf": [{"maximum": 5}]}, "from 9 to 5", "from 5 to 9"),
    (tree({"type": ["string", "null"]}), tree(STRING), ".leaf may no longer", ".leaf may now"),
    (record(a=STRING), {"allOf": [record(a=STRING), record("b", b=STRING)]}, ".b is now required", None),
]


@pytest.mark.parametrize(("wide", "narrow", "lost", "gained"), NARROWINGS)
def test_an_argument_may_only_widen_and_a_result_only_narrow(wide, narrow, lost, gained):
    assert lost in breaks(wide, narrow)[0]
    assert breaks(wide, narrow, is_output=True) == []
    if gained:
        assert gained in breaks(narrow, wide, is_output=True)[0]
        assert breaks(narrow, wide) == []


@pytest.mark.parametrize("is_output", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"anyOf": [STRING | {"minLength": 1}, NULL]}, {"type": ["null", "string"], "minLength": 1}),
        (record(a=STRING), record(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": STRING}}),
        (record(a=STRING), record(a=STRING | {"description": "New", "minLength": 0}, b=INTEGER)),
        (
            {"oneOf": [record("a", a=STRING), record("b", b=NULL)]},
            {"oneOf": [record("b", b=NULL), record("a", a=STRING)]},
        ),
        ({"anyOf": [{"$ref": "#"}, INTEGER]}, INTEGER),
        (OBJECT, OBJECT | {"additionalProperties": False}),
        (CLOSED, CLOSED | {"propertyNames": {"enum": ["a"]}}),
    ],
)
def test_the_same_meaning_breaks_nobody(old, new, is_output):
    assert breaks(old, new, is_output) == []


def test_a_pattern_in_all_of_does_not_hide_a_new_one():
    new = STRING | {"pattern": "b", "allOf": [{"pattern": "a"}]}
    assert breaks(STRING | {"pattern": "a"}, new) == [" has changed its pattern from a to b"]


def test_a_member_that_is_gone_is_told_once():
    for is_output in False, True:
        assert breaks(record("a", a=STRING), record(), is_output) == [".a is gone"]


def test_unions_that_multiply_are_given_up():
    wide = {"allOf": [{"anyOf": [STRING, STRING]}] * 40}
    assert breaks(wide, wide | {"title": "New"}) == [" has changed, and is too complex to compare"]


OLD = tools({"inputSchema": record(a=STRING), "outputSchema": record()}, {"name": "u"}) | {
    "prompts/list": {"prompts": [{"name": "p", "description": "Asks.", "arguments": [{"name": "a"}]}]},
    "resources/list": {"resources": [{"uri": "a://b", "name": "b"}]},
}
NEW = tools({"inputSchema": record(a=INTEGER)}, {"name": "added"}) | {
    "prompts/list": {"prompts": [{"name": "p", "description": "Asks.", "arguments": [{"name": "a", "required": True}]}]}
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])  # PowerShell's `>` writes the last.
def test_a_server_against_its_saved_list(cli, scripted, folder, encoding):
    (folder / "saved").write_text(cli("list", scripted(OLD), "--json").out, encoding, newline="\r\n")
    assert cli("check", scripted(OLD), "--against", "saved", "--slow", "60") == (0, "Found no problems.\n", "")
    ran = cli("check", scripted(NEW), "--against", "saved", "--slow", "60", "--json")
    assert ran.code == 1
    assert [(each["subject"], each["detail"]) for each in json.loads(ran.out)["findings"]] == [
        ("tool 't'", "arguments.a may no longer be of the type string"),
        ("tool 't'", "its output schema is gone"),
        ("tool 'u'", "it is gone"),
        ("prompt 'p'", "arguments.a is now required"),
        ("resource 'a://b'", "it is gone"),
    ]


def test_the_saved_revision_is_spoken(cli, folder):
    source = (
        "from sansio_mcp_adapters.toolbox import Toolbox\nbox = Toolbox()\n@box.tool\ndef t() -> int:\n    'Counts.'"
    )
    (folder / "shop.py").write_text(source)
    (folder / "saved").write_text(cli("list", "shop.py:box", "--json", "--revision", "2026-07-28").out)
    options = ["--against", "saved", "--slow", "60"]
    assert cli("check", "shop.py:box", *options).code == 0
    assert "output schema is gone" in cli("check", "shop.py:box", *options, "--revision", "2025-06-18").out


@pytest.mark.parametrize("text", ["", "[]", "{}", "shop 0 (MCP 2026-07-28)", '{"protocolVersion": 1, "tools": [7]}'])
def test_a_file_that_is_no_saved_list(cli, scripted, folder, text):
    (folder / "saved").write_text(text)
    assert_one_line_failure(cli("check", scripted(OLD), "--against", "saved"), "saved is not the output of")
