"""Change notices, in both eras."""

import pytest

from conversation import MODERN, answers_to, cancel, error_of, events_of, initialize, parse, request, server_of
from sansio_mcp import (
    ALL_REVISIONS,
    Catalog,
    EndOfInput,
    Limits,
    ListChanged,
    Protocol,
    Resource,
    ResourceTemplate,
    ResourceUpdated,
)
from sansio_mcp.testing import Client

NOTES = Catalog(resources=[Resource("note://a", "a")], resource_templates=[ResourceTemplate("day://{n}", "day")])
DECLARED = {"tools": {"listChanged": True}, "resources": {"subscribe": True}}
SERVER = server_of(NOTES, capabilities=DECLARED, limits=Limits(subscriptions=3))
ID = "io.modelcontextprotocol/subscriptionId"
CHANGES = [
    *map(ListChanged, ("tools", "prompts", "resources")),
    *map(ResourceUpdated, ("note://a", "day://1", "day://2")),
]


def listen(id, *uris, **wanted):
    return request(id, "subscriptions/listen", _meta=MODERN, notifications={"resourceSubscriptions": uris, **wanted})


def subscribe(uri, method="resources/subscribe"):
    return request(1, method, uri=uri)


@pytest.mark.parametrize("revision", ALL_REVISIONS)
def test_a_client_hears_what_is_declared_and_subscribed_to_in_its_own_spelling(revision):
    client = Client(SERVER, revision=revision)
    client.subscribe(["NOTE://a", "day://1"])
    client.notifications.clear()
    for change in CHANGES:
        client.notify(change)
    assert [(each["method"], each["params"].get("uri")) for each in client.notifications] == [
        ("notifications/tools/list_changed", None),
        ("notifications/resources/updated", "NOTE://a"),
        ("notifications/resources/updated", "day://1"),
    ]


def test_nothing_is_announced_to_a_stream_that_has_not_asked_or_is_closed():
    protocol = Protocol(SERVER)
    assert [protocol.notify(each) for each in CHANGES] == [b""] * 6
    events_of(protocol, initialize())
    assert protocol.notify(CHANGES[0]) != b""
    protocol.close()
    assert protocol.notify(CHANGES[0]) == b""


def test_subscribing_is_to_what_is_published_up_to_a_limit():
    client = Client(SERVER)
    answers = client.send(b"".join(map(subscribe, ["day://1", "day://2", "day://3", "day://3", "day://4", "x:y"])))
    assert [each.get("error", {}).get("code") for each in answers] == [None] * 4 + [-32602, -32002]
    assert "limit of 3 subscriptions" in answers[4]["error"]["message"]
    answers = client.send(subscribe("DAY://1", "resources/unsubscribe") + subscribe("day://4"))
    assert [each["result"] for each in answers] == [{}, {}]
    client.notify(ResourceUpdated("day://1"))
    assert client.notifications == []


class TestListen:
    def test_the_acknowledgement_comes_first_and_names_what_is_honoured(self):
        protocol = Protocol(SERVER)
        (reply,) = events_of(protocol, listen("s", "note://a", "x:y", toolsListChanged=True, promptsListChanged=True))
        assert protocol.notify(ListChanged("tools")) == b""
        honoured = {"toolsListChanged": True, "resourceSubscriptions": ["note://a"]}
        assert [each["params"] for each in parse(protocol.send(reply))] == [
            {"_meta": {ID: "s"}, "notifications": honoured}
        ]
        assert parse(protocol.notify(ListChanged("tools")))[0]["params"] == {"_meta": {ID: "s"}}
        assert (protocol.in_flight, protocol.waiting) == (0, 1)

    def test_each_has_its_own_filter_and_id_until_it_is_cancelled(self):
        client = Client(SERVER)
        client.send(listen(1, toolsListChanged=True) + listen(2, "day://1"))
        assert client.send(listen(1))[0]["error"]["code"] == -32600
        assert client.send(listen(3))[0]["error"]["code"] == -32602
        assert client.send(cancel(1)) == []
        client.notifications.clear()
        for change in CHANGES:
            client.notify(change)
        assert [each["params"] for each in client.notifications] == [{"_meta": {ID: 2}, "uri": "day://1"}]

    @pytest.mark.parametrize(("stated", "after"), [(None, ["notifications/cancelled"]), ("2026-07-28", [])])
    def test_the_end_of_input_ends_it_cleanly(self, stated, after):
        protocol = Protocol(SERVER, revision=stated)
        protocol.send(*events_of(protocol, listen(7, "note://a")))
        reply, end = events_of(protocol, b"")
        result, *rest = parse(protocol.send(reply))
        assert (result["id"], result["result"]["resultType"], result["result"]["_meta"][ID]) == (7, "complete", 7)
        assert [each["method"] for each in rest] == after
        assert (type(end), protocol.waiting, protocol.notify(CHANGES[3])) == (EndOfInput, 0, b"")

    def test_its_size_is_bounded_and_the_lists_are_asked_once(self):
        asked = []

        class Counted(Catalog):
            def resources(self):
                asked.append(1)
                return []

        server = server_of(Counted(), capabilities=DECLARED)
        answers_to(listen(1, *map(str, range(1000))), server)
        assert asked == [1]
        assert "65536 bytes" in error_of(listen(1, *["x:" + "y" * 8000] * 9), server)[2]

    def test_with_nothing_to_deliver_it_ends_at_once(self):
        acknowledged, result, _ = answers_to(listen(1, "note://a", toolsListChanged=True), server_of(NOTES))
        assert (acknowledged["params"]["notifications"], result["id"]) == ({}, 1)

    @pytest.mark.parametrize("data", [listen(1, 5), listen(1, toolsListChanged="yes")])
    def test_a_filter_of_the_wrong_type(self, data):
        _, code, message = error_of(data, SERVER)
        assert (code, message.startswith("'notifications.")) == (-32602, True)
