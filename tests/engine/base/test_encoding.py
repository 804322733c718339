"""Values to JSON text: every path gives the same bytes, and none can crash the process."""

import json
import subprocess
import sys
from types import MappingProxyType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sansio_mcp import LocalProtocolError
from sansio_mcp._base import json as engine_json
from sansio_mcp._base.json import LONG_TEXT, encode, parse_json


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(max_codepoint=0x9F) | st.sampled_from('\\"\u2028\u2029é🙂')))
def test_a_long_string_is_encoded_as_any_other(text):
    text += "x" * (LONG_TEXT + 1)
    assert (b"[%b]" % encode(text), json.loads(encode(text))) == (encode([text]), text)


def test_a_long_string_may_hold_no_lone_surrogate():
    with pytest.raises(LocalProtocolError, match="lone surrogate"):
        encode("x" * LONG_TEXT + "\udce9")


def test_a_python_without_the_c_encoder_gives_the_same(monkeypatch):
    value = MappingProxyType({"é\u2028": (1.5, None), 1: [True]})
    expected = encode(value)
    monkeypatch.setattr(engine_json, "_make_encoder", None)
    assert encode(value) == expected
    with pytest.raises(LocalProtocolError):
        encode([float("nan")])


def test_a_cycle_is_refused_under_any_recursion_limit(monkeypatch):
    loop = {}
    loop["a"] = loop["b"] = [loop]
    for limit in (1000, 1_000_000):
        monkeypatch.setattr(sys, "getrecursionlimit", lambda limit=limit: limit)
        with pytest.raises(LocalProtocolError, match="no cycle"):
            encode(loop)
        assert encode({"a": [[1]]}) == b'{"a":[[1]]}'


@pytest.mark.parametrize("make", ["value.append(value)", "for _ in range(300_000): value = [value]"])
def test_a_raised_recursion_limit_is_no_crash_and_no_long_log(make):
    script = f"import sys, sansio_mcp\nsys.setrecursionlimit(10**6)\nvalue = []\n{make}\n"
    run = subprocess.run(
        [sys.executable, "-c", f"{script}sansio_mcp.ToolResult.structured(value)"], capture_output=True
    )
    assert (run.returncode, b"LocalProtocolError" in run.stderr, len(run.stderr) < 2000) == (1, True, True)


@pytest.mark.parametrize("text", ["NaN", "1e999", "[" * 129 + "]" * 129, "1 2", '"\udce9"'])
def test_json_inside_a_string_is_parsed_as_strictly_as_a_message(text):
    assert parse_json(" [1.5] ") == [1.5]
    with pytest.raises(ValueError, match=r"Parse error|surrogates"):
        parse_json(text)
