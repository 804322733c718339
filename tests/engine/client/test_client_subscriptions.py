"""Subscriptions, in both eras."""

import pytest
from client_script import DISCOVERED, OLD, Script, greeting, opened

from sansio_mcp import ResourceUpdated, RpcError
from sansio_mcp.client import Call, Notification

LISTEN = "subscriptions/listen"


def stamp(script):
    return {"io.modelcontextprotocol/subscriptionId": script.last.id}


def acknowledge(script, agreed=None):
    agreed = script.params["notifications"] if agreed is None else agreed
    script.notifies("subscriptions/acknowledged", notifications=agreed, _meta=stamp(script))


def subscribed(*arguments, **options):
    script = opened()
    call = script.start(Call.subscribe(*arguments, **options))
    assert not script.is_done(call)
    acknowledge(script)
    assert script.result(call) is None
    return script, call


def test_a_subscription_finishes_when_acknowledged_and_stays_open_with_no_timeout():
    script, call = subscribed(["a://1"], topics={"taskIds": ["t"]}, on_notification=print)
    assert script.params["notifications"] == {
        **{f"{kind}ListChanged": True for kind in ("tools", "prompts", "resources")},
        "resourceSubscriptions": ["a://1"],
        "taskIds": ["t"],
    }
    script.wait(10**6)
    script.notifies("resources/updated", uri="a://1", _meta=stamp(script))
    script.notifies("message", level="info")
    notice, log = script.all(Notification)
    assert (notice.change, notice.call, notice.handler, log.call) == (ResourceUpdated("a://1"), call, print, None)
    assert (script.methods, script.faults) == ([LISTEN], [])


def test_what_the_server_leaves_out_is_reported():
    script = opened()
    script.start(Call.subscribe(["a://1", "a://2"]))
    acknowledge(script, {"resourceSubscriptions": ["a://1"]})
    assert script.faults == ["The server will send no notices for {'resourceSubscriptions': ['a://2']}"]


def test_a_subscription_may_be_refused_or_never_acknowledged():
    script = opened()
    refused = script.start(Call.request(LISTEN))
    script.refuses(-32602)
    with pytest.raises(RpcError):
        script.result(refused)
    assert opened().outcome(Call.request(LISTEN), {"resultType": "complete"}) == {}
    ignored = script.start(Call.subscribe())
    script.wait(10_000)
    with pytest.raises(TimeoutError):
        script.result(ignored)
    script.outcome(Call.reconnect())
    assert script.methods == [LISTEN, LISTEN, "notifications/cancelled"]


@pytest.mark.parametrize(
    "end",
    [
        lambda script: script.replies({}),
        lambda script: script.notifies("cancelled", requestId=script.last.id),
        lambda script: script.fail(script.last, ConnectionError("reset")),
        lambda script: script.refuses(-32603, "Shutting down"),
    ],
)
def test_a_subscription_that_ends_is_opened_again_ever_more_slowly(end):
    script, _ = subscribed()
    for lasts, delay in [(0, 1), (0, 2), (0, 4), (0, 8), (0, 16), (0, 32), (0, 60), (0, 60), (61, 1)]:
        script.wait(lasts)
        before = script.last
        end(script)
        assert f"in {delay} s" in script.faults[-1]
        script.wait(delay - 0.5)
        assert script.last is before
        script.wait(0.5)
        assert script.last is not before
    script.refuses(-32000, "Go away")
    script.wait(1000)
    assert "Go away" in script.faults[-1] and len(script.sent) == 10


def test_a_subscription_is_opened_again_no_sooner_than_the_server_says():
    script, _ = subscribed()
    error = ConnectionError("429")
    error.retry_after = 90
    script.fail(before := script.last, error)
    script.wait(89)
    assert script.last is before
    script.wait(1)
    assert script.last is not before


def test_unsubscribing_narrows_only_the_subscriptions_that_it_concerns():
    script, _ = subscribed(["a://1", "a://2"], lists=False, topics={"news": True})
    script.outcome(Call.unsubscribe(["a://9"]))
    assert len(script.sent) == 1
    script.outcome(Call.unsubscribe(["a://1"]))
    assert script.params["notifications"] == {"resourceSubscriptions": ["a://2"], "news": True}
    script.replies({})
    script.outcome(Call.unsubscribe(["a://2"]))
    script.wait(1)
    assert script.params["notifications"] == {"news": True}
    script.outcome(Call.unsubscribe(topics={"news": True}))
    script.wait(1000)
    assert script.methods == [LISTEN, "notifications/cancelled", LISTEN, LISTEN, "notifications/cancelled"]


def test_unsubscribing_finishes_a_subscription_that_still_waits():
    script = opened()
    call = script.start(Call.subscribe())
    script.outcome(Call.unsubscribe(lists=True))
    assert script.result(call) is None


def test_reconnecting_subscribes_again():
    script, _ = subscribed(["a://1"], lists=False)
    script.receive_bytes(b"")
    script.outcome(Call.reconnect())
    assert script.methods == [LISTEN] * 2
    assert script.params["notifications"] == {"resourceSubscriptions": ["a://1"]}


def test_with_a_handshake_each_resource_is_a_request():
    script = opened(OLD)
    script.outcome(Call.subscribe(["a://1", "a://2"]), {}, {})
    script.outcome(Call.unsubscribe(["a://1", "a://9"]), {})
    script.outcome(Call.reconnect(), greeting(), {})
    assert [(each["method"], each["params"]["uri"]) for each in script.sent if "uri" in each["params"]] == [
        ("resources/subscribe", "a://1"),
        ("resources/subscribe", "a://2"),
        ("resources/unsubscribe", "a://1"),
        ("resources/subscribe", "a://2"),
    ]


def test_a_subscription_to_which_the_server_agrees_in_nothing_is_not_kept_open():
    script = opened()
    call = script.start(Call.subscribe())
    request = script.last
    acknowledge(script, {})
    script.replies({}, to=request)
    script.wait(1000)
    assert (script.result(call), script.methods, script.faults) == (None, [LISTEN, "notifications/cancelled"], [])


def test_a_subscription_outlives_a_reconnect_that_is_given_up():
    script = Script()
    script.outcome(Call.open(), DISCOVERED)
    script.start(Call.subscribe())
    acknowledge(script)
    script.cancel(script.start(Call.reconnect()))
    script.replies(DISCOVERED)
    script.wait(100)
    assert script.methods.count(LISTEN) == 2
