"""Signals and forks, at every point of the blocking client's work."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from client_rig import unruly, until

from sansio_mcp_adapters._io import child
from sansio_mcp_adapters.client import Client, connect
from systems import is_running, needs_fork

# Python drops an exception that a signal raises inside a finalizer, and warns of a coroutine that never began.
pytestmark = pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning", "ignore:coroutine .* was never awaited"
)


@contextmanager
def sigint_at(point, after=None):
    """Python runs a signal's handler as a function starts, or as one in C returns. Yields a list: empty if too late."""
    points, sent, has_begun = count(), [], after is None

    def watch(frame, event, function):
        nonlocal has_begun
        has_begun = has_begun or frame.f_code is after.__code__
        if has_begun and event in ("call", "c_return") and frame.f_globals is not globals() and next(points) == point:
            sent.append(point)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(watch)
    try:
        yield sent
    finally:
        sys.setprofile(None)


def pid_of(client):
    return json.loads(client.call_tool("about").joined_text)["pid"]


def test_ctrl_c_at_any_point_of_a_call_is_raised_and_the_client_goes_on():
    with connect(unruly(), on_fault=len) as client:
        client.call_tool("echo")
        for point in count():
            with suppress(KeyboardInterrupt), sigint_at(point) as sent:
                client.call_tool("echo", {"n": -1})
            assert client.call_tool("echo", {"n": point}).joined_text == json.dumps({"n": point})
            if not sent:
                break
    assert point > 50


def test_ctrl_c_while_the_child_starts_leaves_no_process(monkeypatch):
    monkeypatch.setattr(child, "GRACE", 0.01)
    started = []

    class Recorded(subprocess.Popen):
        def __init__(self, *arguments, **options):
            started.append(self)
            super().__init__(*arguments, **options)

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    for point in range(0, 600, 20):
        with suppress(KeyboardInterrupt):
            with sigint_at(point, after=Recorded.__init__):
                client = connect(unruly("lingers"))
            client.close()
    pids = [each.pid for each in started if getattr(each, "pid", None)]
    assert len(pids) > 10
    assert list(filter(is_running, pids)) == []


def test_ctrl_c_within_close_leaves_no_process(monkeypatch):
    monkeypatch.setattr(child, "GRACE", 0.01)
    for point in [1, 2, 3, *range(4, 90, 6)]:  # At point 0, nothing of `close` has run yet.
        pid = pid_of(client := connect(unruly("lingers")))
        with suppress(KeyboardInterrupt), sigint_at(point, after=Client.close):
            client.close()
        until(lambda: not is_running(pid))  # noqa: B023


@pytest.mark.parametrize("during", ["call", "close"])
def test_a_signals_handler_may_close_the_client_at_any_point(monkeypatch, during):
    """The server exits at the end of its input. If that did not reach it, the wait would outlast the test."""
    monkeypatch.setattr(child, "GRACE", 1000)
    before = signal.signal(signal.SIGINT, lambda *details: client.close())
    try:
        for point in count(0, 9):
            with connect(unruly()) as client:
                pid = pid_of(client)
                with suppress(ConnectionError), sigint_at(point) as sent:
                    client.call_tool("echo") if during == "call" else client.close()
                if not sent:
                    break
                until(lambda pid=pid: not is_running(pid))
    finally:
        signal.signal(signal.SIGINT, before)
    assert point > 20


@pytest.mark.parametrize("thread", ["main", "other"])
def test_ctrl_c_interrupts_a_call_that_waits(thread):
    """In another thread, as always on Windows, the signal wakes no wait. Nor does one that comes just before it."""

    def interrupt():
        if thread == "main" and hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        else:
            signal.raise_signal(signal.SIGINT)

    with connect(unruly()) as client, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, interrupt).start()
        client.call_tool("silent", timeout=1000)


@needs_fork
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_neither_stops_the_server_nor_keeps_it_running(monkeypatch):
    monkeypatch.setattr(child, "GRACE", 1000)
    server = child.ChildProcess(unruly(), {}, None, None, failed=lambda: None)
    (has_stopped, stopped), (may_exit, let_exit) = os.pipe(), os.pipe()
    if (fork := os.fork()) == 0:
        try:
            os.close(let_exit)
            server.stop(grace=0.01)
            os.write(stopped, b"!")
            os.read(may_exit, 1)
        finally:
            os._exit(0)
    try:
        os.read(has_stopped, 1)
        with server.stdin, server.stdout:
            server.stdin.write(b'{"id": 1, "method": "server/discover"}\n')
            assert json.loads(server.stdout.readline())["id"] == 1
        server.stop()
        assert "status 0" in server.exit_reason()
    finally:
        for descriptor in has_stopped, stopped, may_exit, let_exit:
            os.close(descriptor)
        os.waitpid(fork, 0)
