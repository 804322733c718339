"""What a message weighs, what counts as an id, and the id of a message that is too large to parse."""

import pytest

from conversation import call, line
from sansio_mcp import Limits, RpcError
from sansio_mcp._base.envelope import REQUEST, RESPONSE, as_id, classify, id_of_oversize, readable_id
from sansio_mcp._base.framing import Lines
from sansio_mcp._base.json import decode

SMALL = Limits(message_bytes=100, id_length=8)
BULK = b'"' + b"x" * 300 + b'"'


def array_of(item):
    return lambda size: b"[%b]" % b",".join([item] * (size // (len(item) + 1) + 1))


SHAPES = {
    "nested arrays": array_of(b"[" * 120 + b"]" * 120),
    "nested objects": array_of(b'{"":' * 100 + b"0" + b"}" * 100),
    "nested arrays of a number": array_of(b"[[[-9]]]"),
    "empty arrays": array_of(b"[]"),
    "empty objects": array_of(b"{}"),
    "floats": array_of(b"1e0"),
    "integers": array_of(b"-9"),
    "long integers": array_of(b"9" * 400),
    "short strings": array_of(b'"ab"'),
    "short wide strings": array_of('"Ā"'.encode()),
    "objects that just grew": array_of(b'{"a":-9,"b":-9,"c":-9,"d":-9,"e":-9,"f":-9}'),
    "many names": lambda size: b"{%b}" % b",".join(b'"%x":1e0' % each for each in range(size // 10)),
    "one emoji": lambda size: b'"%b%b"' % (b"x" * size, "🙂".encode()),
    "one escaped emoji": lambda size: rb'"%b\ud83d\ude42"' % (b"x" * size),
    "plain text": lambda size: b'"%b"' % (b"x" * size),
}


@pytest.mark.parametrize("size", [250, 600, 54_700])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_message_never_holds_more_than_it_weighs(shape, size, measured):
    message, limits = SHAPES[shape](size), Limits()
    _, held, _ = measured(decode, message, limits)
    assert held + len(message) <= limits.weigh(message)


def test_the_default_budget_holds_many_large_images_and_every_small_call():
    limits = Limits()
    assert limits.held_bytes // limits.weigh(call(1, arguments={"image": "A" * 2_000_000})) >= 60
    assert limits.held_bytes // limits.weigh(call(1)) >= 2 * limits.in_flight


@pytest.mark.parametrize(("value", "id"), [(1.0, 1), (-0.0, 0), (12345678, 12345678), ("", ""), ("x" * 8, "x" * 8)])
def test_what_is_an_id(value, id):
    message = {"jsonrpc": "2.0", "id": value, "method": "ping"}
    assert repr(readable_id(message, SMALL)) == repr(id)
    assert (classify(message, SMALL), repr(message["id"])) == (REQUEST, repr(id))


@pytest.mark.parametrize("value", [1.5, True, None, [], 123456789, 1e9, "x" * 9])
def test_what_is_no_id(value):
    assert as_id(value, SMALL) is None


def test_a_float_that_may_have_been_rounded_is_no_id():
    assert as_id(9007199254740993.0, Limits()) is None


def test_a_long_id_is_refused_and_not_repeated():
    with pytest.raises(RpcError) as caught:
        classify({"jsonrpc": "2.0", "id": "x" * 9, "method": "ping"}, SMALL)
    assert caught.value.message == "Invalid request: 'id' is over the limit of 8 characters"


def verdict(data):
    return id_of_oversize(data, SMALL), id_of_oversize(data, SMALL, RESPONSE)


def verdicts(*chunks):
    lines = Lines(SMALL.message_bytes)
    for chunk in chunks:
        lines.store(chunk)
    return [verdict(each) if len(each) > SMALL.message_bytes else each for each in iter(lines.take, None)]


@pytest.mark.parametrize(
    ("form", "of_request", "of_response"),
    [
        (b'{"jsonrpc":"2.0","id":7,"method":"m","params":%b}', 7, None),
        (b'\xef\xbb\xbf { "id" : "a\\"b" , "jsonrpc" : "2.0" , "params" : %b }', 'a"b', None),
        (b'{"method":"m","params":%b,"jsonrpc":"2.0","id":7.0}', 7, None),
        (b'{"method":"m","params":%b, "id": "7", "jsonrpc": "2.0"} \r', "7", None),
        (b'{"jsonrpc":"2.0","id":7,"result":%b}', None, 7),
        (b'{"id":7,"jsonrpc":"2.0","error":%b}', None, 7),
        (b'{"result":%b,"jsonrpc":"2.0","id":7}', None, 7),
        (b'{"method":"m","params":{"text":%b,"id":7}}', None, None),
        (b'{"method":"m","params":%b,"a\\"id":7}', None, None),
        (b'{"method":"m","id":7,"params":%b}', None, None),
        (b'{"id":"123456789","params":%b}', None, None),
        (b'{"id":1e,"params":%b}', None, None),
        (b'[{"id":7,"params":%b}]', None, None),
    ],
)
def test_the_id_of_an_oversize_line_is_found_however_it_is_split(form, of_request, of_response):
    stream = b"1\n" + form % BULK + b"\n2\n"
    expected = [b"1", (of_request, of_response), b"2"]
    assert verdict(form % BULK) == (of_request, of_response)
    assert all(verdicts(stream[:cut], stream[cut:]) == expected for cut in range(len(stream)))
    assert verdicts(*(bytes([each]) for each in stream)) == expected


def test_a_message_that_is_not_oversize_is_not_searched():
    assert id_of_oversize(line(id=7, method="cut short")[:-4], SMALL) is None


def lines_within_a_long_message():
    lines, chunk = Lines(100_000), b"x" * 65536
    lines.store(b'{"params":"')
    for _ in range(200):
        lines.store(chunk)
        assert lines.take() is None
    return lines


def test_waiting_for_the_last_member_takes_no_more_memory_than_the_limit(measured):
    lines, _, peak = measured(lines_within_a_long_message)
    lines.store(b'","id":7}\n')
    assert (id_of_oversize(lines.take(), Limits(message_bytes=100_000)), peak < 500_000) == (7, True)
