"""The examples of other loops and transports."""

import json
import runpy
import selectors
import socket
from contextlib import contextmanager
from pathlib import Path

import pytest
from stream_rig import SocketWire, call, cancel, initialize, ping, process, text
from websockets import InvalidStatus
from websockets.sync.client import connect

from sansio_mcp_adapters import contract

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / name))


@contextmanager
def listening(name):
    with process(EXAMPLES / name) as wire:
        yield int(wire.reader.readline().split()[-1])
        assert wire.process.poll() is None


def dial(port):
    return SocketWire(socket.create_connection(("127.0.0.1", port)))


def test_the_selectors_server_does_every_duty_of_its_kind():
    example = load("selectors_server.py")

    def serve(server, connection):
        with selectors.DefaultSelector() as selector:
            example["Client"](server, connection, selector)
            example["run"](selector)

    assert contract.check(serve, skip=[11]) == []


def test_the_selectors_server_serves_many_clients_past_one_that_stalls_and_one_that_leaves():
    with listening("selectors_server.py") as port, dial(port) as stalled:
        stalled.send(call(1, "shout", text="x" * 2_000_000))
        with dial(port) as leaving:
            leaving.send(call(1, "shout", text="x" * 2_000_000))
        wires = [dial(port) for _ in range(20)]
        for number, wire in enumerate(wires):
            wire.send(call(1, "shout", text=f"client {number}"))
        for number, wire in enumerate(wires):
            with wire:
                assert text(wire.read()) == f"CLIENT {number}"
        assert text(stalled.read()) == "X" * 2_000_000


class Editor:
    """The tick loop's client, with the test as its clock."""

    def __init__(self, ours, theirs):
        self.socket, self.scene, self.unfinished = ours, [], b""
        self.client = load("tick_loop.py")["Client"](theirs, self.scene)
        ours.setblocking(False)

    def tick(self, *lines):
        """What one tick writes."""
        if lines:
            self.socket.sendall(b"".join(lines))
        self.is_open = self.client.tick()
        try:
            self.unfinished += self.socket.recv(1 << 22)
        except BlockingIOError:
            return []
        *lines, self.unfinished = self.unfinished.split(b"\n")
        return [json.loads(each) for each in lines]


@pytest.fixture
def editor():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        yield Editor(ours, theirs)


def test_a_simple_call_is_answered_in_its_own_tick_while_a_long_one_takes_several(editor):
    assert editor.tick() == []
    assert editor.tick(call(1, "build", progress=True, cubes=3))[0]["params"]["progress"] == 1
    counted, progress = editor.tick(call(2, "count"))
    assert (text(counted), progress["params"]["progress"]) == ("1 cubes", 2)
    assert editor.tick()[0]["params"] == {"progressToken": 1, "progress": 3, "total": 3}
    assert [text(each) for each in editor.tick()] == ["3 cubes"]


def test_a_cancelled_call_takes_no_further_step(editor):
    editor.tick(call(1, "build", progress=True, cubes=100))
    assert editor.tick(cancel(1)) + editor.tick() == []
    assert editor.scene == ["cube"]


def test_the_tick_loop_finishes_its_work_after_the_end_of_input(editor):
    editor.tick(call(1, "build", cubes=2))
    editor.socket.shutdown(socket.SHUT_WR)
    assert (editor.tick(), editor.is_open) == ([], True)
    assert ([text(each) for each in editor.tick()], editor.is_open) == (["2 cubes"], False)


def test_the_tick_loop_drops_a_client_that_has_gone(editor):
    editor.tick(call(1, "build", progress=True, cubes=100))
    editor.socket.close()
    assert not editor.client.tick()


def test_the_tick_loop_neither_waits_for_a_slow_client_nor_loses_its_replies(editor):
    editor.client.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    editor.socket.sendall(b"".join(initialize(id) for id in range(200)) + b"?\n" * 2000)
    for _ in range(50):
        assert editor.client.tick()
    assert len(editor.client.unsent) < 65 * 1024
    replies = [reply for _ in range(200) for reply in editor.tick()]
    assert [each["id"] for each in replies] == [*range(200), *[None] * 2000]


def test_the_tick_loop_runs():
    with listening("tick_loop.py") as port, dial(port) as wire:
        assert text(wire.ask(call(1, "build", cubes=2))) == "2 cubes"


def test_the_websocket_server_carries_one_message_a_frame():
    with listening("websocket_server.py") as port:
        address = {"uri": f"ws://127.0.0.1:{port}", "subprotocols": ["mcp"], "proxy": None}
        with connect(**address) as leaving:
            leaving.send(call(1, "countdown", progress=True, steps=100_000).decode())
            assert json.loads(leaving.recv())["params"]["progress"] == 1
        with connect(**address) as websocket:
            websocket.send(call(1, "countdown", steps=100_000).decode())
            websocket.send(call(2, "countdown", progress=True, steps=2).decode())
            frames = [websocket.recv() for _ in range(3)]
            assert all(isinstance(frame, str) for frame in frames)
            *reports, reply = map(json.loads, frames)
            assert ([each["params"]["progress"] for each in reports], text(reply)) == ([1, 2], "Lift-off")
            websocket.send(cancel(1).decode())
            websocket.send(ping(1).decode())
            assert json.loads(websocket.recv())["result"] == {}
        with pytest.raises(InvalidStatus, match="403"):
            connect(**address, origin="https://elsewhere.example")
