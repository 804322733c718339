"""Values to JSON text: every path gives the same bytes, and none can crash the process."""

import json
import subprocess
import sys
from types import MappingProxyType

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sansio_mcp import Limits, LocalProtocolError, RpcError
from sansio_mcp._base import json as engine_json
from sansio_mcp._base.json import decode, echo, encode, parse_json

TEXT = st.text(st.characters(max_codepoint=0x9F) | st.sampled_from('\\"\u2028\u2029é🙂'))
FRACTION = st.text("0123456789", min_size=1, max_size=30).map(".{}".format)
EXPONENT = st.builds("{}{}".format, st.sampled_from(["e", "E", "e+", "e-", "E-0"]), st.integers(0, 999))
NUMBER = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "-"]),
    st.integers(0, 10**31),
    st.just("") | FRACTION,
    st.just("") | EXPONENT,
)
ESCAPES = [f"\\{each}" for each in [*'nbx/"\\', "ud83d", "ude42", "u0000", "u00e9", "uD800", "uzz"]]
STRING = st.lists(st.sampled_from([*"a\x7f\x01é🙂", *ESCAPES])).map(lambda pieces: f'"{"".join(pieces)}"')
ODD = st.sampled_from(["true", "null", "NaN", "-Infinity", "01", "1.", "-", "-0", "1" * 5000, " 1\t", "\x0c1", "1,"])
JSON_TEXT = st.recursive(
    NUMBER | STRING | ODD,
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{','.join(items)}]")
        | st.lists(st.tuples(STRING, inner).map(":".join), max_size=3).map(lambda members: f"{{{','.join(members)}}}")
    ),
    max_leaves=6,
)


def outcome(parse, data):
    """As text, which tells 1 from 1.0 and 0.0 from -0.0."""
    try:
        return ascii(parse(data))
    except RpcError as error:
        return error.message


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(JSON_TEXT.map(str.encode), st.just(b"") | st.binary(max_size=3), st.integers(0, 30))
@example(b"[18446744073709551616, -9223372036854775809, 1e999, 5e-324, 1e-999]", b"", 0)
@example(b'["x"]', b"\xed\xa0\x80", 2)
def test_the_quick_parser_agrees_with_the_standard_librarys(data, noise, position):
    data = data[:position] + noise + data[position:]
    assert outcome(lambda data: decode(data, Limits()), data) == outcome(engine_json._parse_or_explain, data)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXT | st.integers(-(10**30), 10**30))
def test_the_quick_writer_agrees_with_the_standard_librarys(value):
    written = encode(value) if isinstance(value, str) else echo(value)
    assert (b"[%b]" % written, json.loads(written)) == (encode([value]), value)


def test_a_string_may_hold_no_lone_surrogate():
    with pytest.raises(LocalProtocolError, match="lone surrogate"):
        encode("x\udce9")


def test_a_python_without_msgspec_gives_the_same():
    script = "import sys; sys.modules['msgspec'] = None; from sansio_mcp._base.json import *\n"
    script += "assert (encode('é\\n'), echo(1), parse_json('[1.5]')) == ('\"é\\\\n\"'.encode(), b'1', [1.5])"
    subprocess.run([sys.executable, "-c", script], check=True)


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
