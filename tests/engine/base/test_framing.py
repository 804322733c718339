"""Bytes to messages: splits, limits, and all that is not quite JSON."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation import answers_to, call, cancel, error_of, events_of, initialize, line, parse, ping, server_of
from sansio_mcp import EndOfInput, Limits, LocalProtocolError, Protocol, Reply, Request
from sansio_mcp.testing import Client

PONG = {"jsonrpc": "2.0", "id": 9, "result": {}}
BOM = b"\xef\xbb\xbf"
SMALL = server_of(limits=Limits(message_bytes=200, nesting=6))


def with_argument(raw):
    return b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"work","arguments":{"x":%b}}}\n' % raw


def transcript(chunks):
    protocol, seen = Protocol(SMALL), []
    for chunk in [*filter(None, chunks), b""]:
        for event in events_of(protocol, chunk):
            seen.append(protocol.send(event) if isinstance(event, Reply) else repr(getattr(event, "request", event)))
    return seen[:-1]


PIECES = st.sampled_from(
    [ping(1), call(2, arguments={"é": "🙂"}), cancel(2), initialize(), b"\n", b"\r", b" ", BOM, b"{", b"\xff"]
    + [ping(3).rstrip().ljust(size) for size in range(198, 207)]
    + [b" " * size for size in (200, 204, 205)]
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(PIECES | st.binary(max_size=8), max_size=12).map(b"".join), st.data())
def test_events_are_the_same_however_the_bytes_are_split(stream, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=10)))
    whole = transcript([stream])
    assert transcript(stream[a:b] for a, b in pairwise([0, *cuts, len(stream)])) == whole
    assert transcript(bytes([each]) for each in stream) == whole


def test_every_single_cut_gives_the_same_events():
    stream = BOM + initialize() + call(1, arguments={"é": "🙂"}) + b"\r\n" + b"x" * 300 + b"\n" + cancel(1) + ping(2)
    whole = transcript([stream])
    assert len(whole) == 5
    assert all(transcript([stream[:cut], stream[cut:]]) == whole for cut in range(len(stream)))


@pytest.mark.parametrize(
    "data",
    [BOM + ping(9), ping(9)[:-1] + b"\r\n", b"\n \t\r\n" + BOM + b"\n" + ping(9), b"  " + ping(9)[:-1] + b" \n"],
)
def test_what_real_clients_add_changes_nothing(data):
    assert answers_to(data) == [PONG]


def test_the_last_line_needs_no_ending():
    client = Client(server_of())
    assert (client.send(ping(9)[:-1]), client.send(b"")) == ([], [PONG])


def test_the_end_of_input_comes_last_and_once():
    protocol = Protocol(server_of())
    assert events_of(protocol, ping(9)[:-1]) == []
    reply, end = events_of(protocol, b"")
    assert parse(protocol.send(reply)) == [PONG]
    assert isinstance(end, EndOfInput)
    assert events_of(protocol, b"") == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"jsonrpc":\n', "Expecting value"),
        (b"{} {}\n", "more text follows"),
        (with_argument(b'"\xff"'), "UTF-8"),
        (with_argument(b'"\xed\xb3\xa9"'), "UTF-8"),
        (ping(1).decode().encode("utf-16-be"), "Expecting value"),
        (with_argument(b"NaN"), "NaN"),
        (with_argument(b"-Infinity"), "Infinity"),
        (with_argument(b"1e999"), "too large"),
        (with_argument(b"9" * 5000), "too many digits"),
        (with_argument(b"[" * 126 + b"]" * 126), "128"),
        (with_argument(b"[" * 1_000_000), "128"),
        (b"x" * 5_000_000 + b"\n", "2097152"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_parsed_costs_one_message(data, cause):
    error, pong = answers_to(data + ping(9))
    assert (error["id"], error["error"]["code"], pong) == (None, -32700, PONG)
    assert cause in error["error"]["message"]
    assert len(error["error"]["message"]) < 200


@pytest.mark.parametrize(("before", "after"), [(b"", b"\n"), (b"", b"\r\n"), (BOM, b"\r\n")])
def test_the_size_limit_is_exact(before, after):
    assert answers_to(before + ping(9)[:-1].ljust(200) + after, SMALL) == [PONG]
    assert error_of(before + ping(9)[:-1].ljust(201) + after, SMALL)[:2] == (9, -32700)


def test_the_nesting_limit_is_exact_and_ignores_strings():
    assert "result" in answers_to(with_argument(b"[[[1.5]]]"), SMALL)[0]
    assert "6 levels" in error_of(with_argument(b"[[[[1]]]]"), SMALL)[2]
    assert "result" in answers_to(with_argument(rb'["\\", "\"[[[[[[{{{{", [], [], []]'), SMALL)[0]
    assert "6 levels" in error_of(with_argument(rb'["\\", "]]]]", [[[]]]]'), SMALL)[2]


def test_a_stack_that_is_too_shallow_for_the_limit_is_still_a_parse_error():
    server = server_of(limits=Limits(nesting=1_000_000))
    assert "too deep" in error_of(b"[" * 500_000 + b"\n", server)[2]


def errors_for_an_endless_line():
    protocol, chunk = Protocol(server_of()), b"x" * 65536
    return sum(len(events_of(protocol, chunk)) for _ in range(800))


def test_an_endless_line_takes_no_more_memory_than_the_limit(measured):
    errors, _, peak = measured(errors_for_an_endless_line)
    assert errors == 1
    assert peak < 5 * 1024 * 1024


def test_whole_messages_take_the_same_path():
    protocol = Protocol(SMALL)
    for message in (b'{\n "jsonrpc": "2.0",\n "id": 9, "method": "ping"}', b"", b" " * 201):
        protocol.receive_message(message)
    pong, empty, large = (protocol.send_messages(event) for event in protocol.events())
    assert pong == [b'{"jsonrpc":"2.0","id":9,"result":{}}']
    assert b"empty" in empty[0]
    assert b"200 bytes" in large[0]


def test_a_buffer_may_be_reused_once_received():
    protocol, buffer = Protocol(server_of()), bytearray(ping(9))
    protocol.receive_bytes(memoryview(buffer))
    buffer[:] = b" " * len(buffer)
    assert parse(protocol.send(next(protocol.events()))) == [PONG]


def test_leaving_the_loop_early_loses_nothing_and_works_no_further():
    protocol = Protocol(server_of())
    protocol.receive_bytes(call(1) + cancel(1) + call(2))
    first = next(protocol.events())
    assert (first.cancelled, protocol.in_flight) == (False, 1)
    cancelled, second = protocol.events()
    assert (cancelled.request, first.cancelled, second.id) == (first, True, 2)
    assert isinstance(second, Request)


def test_the_callers_mistakes_change_nothing():
    protocol = Protocol(server_of())
    with pytest.raises(LocalProtocolError, match="Encode text"):
        protocol.receive_bytes(line(id=1).decode())
    protocol.receive_bytes(b"")
    with pytest.raises(LocalProtocolError, match="after the end"):
        protocol.receive_bytes(ping(1))
    with pytest.raises(LocalProtocolError, match="after the end"):
        protocol.receive_message(b"")
    with pytest.raises(LocalProtocolError, match=r"request\.reply"):
        protocol.send({"result": {}})
    assert [type(event) for event in protocol.events()] == [EndOfInput]


@pytest.mark.parametrize("value", [0, -1, 1.5, True])
def test_a_limit_is_a_positive_integer(value):
    with pytest.raises(ValueError, match=r"Limits\.batch"):
        Limits(batch=value)
