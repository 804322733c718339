"""What becomes of the callbacks that belong to no call when the client closes."""

import time
from concurrent.futures import Future
from threading import Event

import anyio
import pytest
from client_rig import FACES, Face, unruly

from sansio_mcp_adapters.client import _session


@pytest.fixture(params=FACES)
def face(request):
    with Face(request.param) as face:
        yield face


def test_closing_waits_for_the_faults_that_have_arrived(face, monkeypatch):
    monkeypatch.setattr(_session, "_LAST_CALLBACKS_SECONDS", 600)
    faults, sleep = [], anyio.sleep if face.portal else time.sleep
    face.connect(unruly("banner"), on_fault=lambda reason: faults.append(reason) or sleep(0.1)).close()
    assert len(faults) == 3


def test_closing_gives_up_on_a_callback_that_is_stuck(face):
    faults, closed = [], Event()
    wait = anyio.sleep_forever if face.portal else closed.wait
    face.connect(unruly("banner"), on_fault=lambda reason: faults.append(reason) or wait()).close()
    assert len(faults) == 1
    closed.set()


def test_a_callback_that_closes_the_client_does_not_wait_for_itself(face, monkeypatch):
    monkeypatch.setattr(_session, "_LAST_CALLBACKS_SECONDS", 600)
    opened, closed = Future(), Event()

    def close(reason):
        opened.result().close()
        closed.set()

    async def aclose(reason):
        await (await anyio.to_thread.run_sync(opened.result)).inner.aclose()
        closed.set()

    opened.set_result(face.connect(unruly("banner"), on_fault=aclose if face.portal else close))
    assert closed.wait(60)
