"""The walker of JSON Schema, and the resolver of `$ref`."""

import copy

import pytest

from sansio_mcp import map_subschemas, resolve_ref, walk_schema
from sansio_mcp._base.subschemas import walk

SCHEMA = {
    "properties": {"items": {"anyOf": [{"type": "null"}, True, "junk"]}, "a/b~ é": False},
    "dependencies": {"a": ["b"]},
    "default": {"items": {}},
    "x-mine": {"not": {}},
    "additionalProperties": False,
}
KNOWN = [
    (),
    ("properties", "items"),
    ("properties", "items", "anyOf", 0),
    ("properties", "items", "anyOf", 1),
    ("properties", "a/b~ é"),
    ("additionalProperties",),
]


def test_the_walk_finds_schemas_and_no_data():
    assert [path for path, _ in walk_schema(SCHEMA)] == KNOWN
    everywhere = {path for path, _ in walk(SCHEMA, unknown_keywords=True)}
    assert everywhere - set(KNOWN) == {("x-mine",), ("x-mine", "not")}


def test_mapping_changes_a_copy_one_level_down():
    before = copy.deepcopy(SCHEMA)
    changed = {"properties": {"items": 0, "a/b~ é": 0}, "additionalProperties": 0}
    assert map_subschemas(SCHEMA, lambda each: 0) == SCHEMA | changed
    assert map_subschemas(SCHEMA["properties"]["items"], bool) == {"anyOf": [True, True, "junk"]}
    assert before == SCHEMA


@pytest.mark.parametrize(
    ("reference", "target"),
    [
        ("#", SCHEMA),
        ("#/properties/a~1b~0%20%C3%A9", False),
        ("#/properties/items/anyOf/0", {"type": "null"}),
        *[(each, None) for each in ("#/properties/items/anyOf/2", "#/no/such", "#anchor", "https://a.test/#", 5)],
    ],
)
def test_a_reference_is_a_json_pointer_into_the_root(reference, target):
    assert resolve_ref(SCHEMA, reference) == target
