"""The pure parts of the HTTP client."""

import pytest

from sansio_mcp.client import InvalidResult
from sansio_mcp_adapters.client._event_stream import EventStream
from sansio_mcp_adapters.client._http_rules import Backoff, within_origin


def splits(data):
    yield from ([data[:cut], data[cut:]] for cut in range(len(data) + 1))
    yield [data[at : at + 1] for at in range(len(data))]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("data", "events", "last_id", "retry"),
    [
        (b"\xef\xbb\xbfdata: a\n\n", [(b"message", b"a")], b"", None),
        (b"data:a\ndata\ndata:  b\n\n", [(b"message", b"a\n\n b")], b"", None),
        (b": note\nevent: x\nother: 1\ndata: a\n\ndata: b\n\n", [(b"x", b"a"), (b"message", b"b")], b"", None),
        (b"id: 7\nretry: 1500\ndata:\n\n", [], b"7", 1.5),
        (b"id: 7\n\nid: a\0\nretry: soon\n\nid: 9\ndata: unfinished\n", [], b"7", None),
        (b"id: 7\n\nid\n\n", [], b"", None),
        ("data: a\u2028b\x0c\x85\n\n".encode(), [(b"message", "a\u2028b\x0c\x85".encode())], b"", None),
    ],
)
def test_any_split_gives_the_same_events(data, events, last_id, retry, ending):
    for pieces in splits(data.replace(b"\n", ending)):
        stream = EventStream(100)
        assert [event for piece in pieces for event in stream.feed(piece)] == events
        assert (stream.last_id, stream.retry) == (last_id, retry)


@pytest.mark.parametrize("lines", [b"data: 1234567%s\n\n", b"data: 123\ndata: 567%s\n\n"])
def test_the_limit_is_on_the_data_at_any_split(lines):
    for pieces in splits(lines % b"8"):
        stream = EventStream(8)
        assert [len(data) for piece in pieces for _, data in stream.feed(piece)] == [8]
    for pieces in splits(lines % b"89"):
        stream = EventStream(8)
        with pytest.raises(InvalidResult, match="8 bytes"):
            [list(stream.feed(piece)) for piece in pieces]


def test_a_line_that_never_ends_is_refused():
    with pytest.raises(InvalidResult):
        list(EventStream(8).feed(b":" * 100))


@pytest.mark.parametrize(
    ("reference", "target"),
    [
        ("/mcp/", "https://a.example/mcp/"),
        ("https://A.example:443/x", "https://A.example:443/x"),
        ("http://a.example/mcp", None),
        ("//b.example/mcp", None),
        ("https://a.example:8443/mcp", None),
        ("https://a.example@b.example/", None),
        ("https://[broken/", None),
        ("javascript:1", None),
    ],
)
def test_what_is_within_the_origin(reference, target):
    assert within_origin("https://a.example/mcp", reference) == target


def test_only_a_stream_that_brought_something_or_lasted_resets_the_backoff():
    backoff = Backoff()
    assert [backoff.delay(0, was_sound=False, lasted=0) for _ in range(5)] == [0.25, 0.5, 1, 2, None]
    assert backoff.delay(3, was_sound=True, lasted=0) == 3
    assert [backoff.delay(None, was_sound=False, lasted=60) for _ in range(9)] == [0.25] * 9
