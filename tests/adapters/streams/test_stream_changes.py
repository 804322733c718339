"""`Changes`, from any thread to every stream."""

import threading
from contextlib import ExitStack

import pytest
from stream_lab import Lab
from stream_rig import each_adapter, in_thread, served, until

from conversation import call, initialize, line
from sansio_mcp import ListChanged, ResourceUpdated
from sansio_mcp_adapters import Changes

TOOLS_CHANGED = "notifications/tools/list_changed"


def subscribe(wire, uri):
    assert wire.ask(line(id=0, method="resources/subscribe", params={"uri": uri}))["result"] == {}


def test_every_subscribed_stream_gets_a_change_and_no_other(lab):
    with ExitStack() as stack:
        adapters = ["stdio", "asyncio", "trio"] * 2
        wires = [stack.enter_context(served(each, lab.server(), changes=lab.changes)) for each in adapters]
        for wire in wires[:3]:
            subscribe(wire, "lab://a")
        for wire in wires[3:]:
            subscribe(wire, "lab://b")
        in_thread(lab.changes.announce, ResourceUpdated("lab://a")).result(60)
        assert [wire.read()["params"] for wire in wires[:3]] == [{"uri": "lab://a"}] * 3
        for wire in wires:
            wire.assert_quiet()


@each_adapter
def test_a_change_that_a_tool_announces_goes_before_its_reply(adapter, lab):
    with served(adapter, lab.server(), changes=lab.changes) as wire:
        wire.ask(initialize())
        assert wire.ask(call(1, "announce"))["method"] == TOOLS_CHANGED
        assert wire.read()["id"] == 1


@each_adapter
def test_a_stalled_stream_holds_up_neither_the_announcer_nor_another_stream(adapter, lab):
    busy = "lab://" + "x" * 1000
    with (
        served(adapter, lab.server(), changes=lab.changes) as stalled,
        served(adapter, lab.server(), changes=lab.changes) as lively,
    ):
        subscribe(stalled, busy)
        for wire in stalled, lively:
            wire.ask(initialize())
        for _ in range(5000):  # Over 5 MB, if all were kept.
            lab.changes.announce(ResourceUpdated(busy))
        lab.changes.announce(ListChanged("tools"))
        assert lively.read()["method"] == TOOLS_CHANGED
        kept = 0
        while stalled.read()["method"] != TOOLS_CHANGED:
            kept += 1
        assert 0 < kept < 2500


@each_adapter
def test_announcing_under_a_lock_that_a_list_method_takes_is_no_deadlock(adapter):
    class Guarded(Lab):
        lock, is_listing = threading.Lock(), False

        def tools(self):
            self.is_listing = True
            with self.lock:
                return super().tools()

    lab = Guarded()
    with served(adapter, lab.server(), changes=lab.changes) as wire:
        subscribe(wire, "lab://a")
        with lab.lock:
            wire.send(line(id=1, method="tools/list"))
            until(lambda: lab.is_listing)
            in_thread(lab.changes.announce, ResourceUpdated("lab://a")).result(60)
        assert {wire.read().get("method") for _ in range(2)} == {"notifications/resources/updated", None}


@each_adapter
def test_a_stream_stops_listening_when_it_ends(adapter, lab):
    with served(adapter, lab.server(), changes=lab.changes) as wire:
        wire.assert_quiet()
        assert len(lab.changes._listeners) == 1
    assert not lab.changes._listeners


def test_one_listeners_failure_reaches_only_the_log(caplog):
    changes, heard = Changes(), []
    changes.listen(lambda change: 1 / 0)
    changes.listen(heard.append)
    changes.announce(ListChanged("tools"))
    assert heard == [ListChanged("tools")]
    assert "ZeroDivisionError" in caplog.text


def test_only_a_change_can_be_announced():
    with pytest.raises(TypeError, match=r'takes ListChanged\("tools"\) or ResourceUpdated'):
        Changes().announce("tools")
