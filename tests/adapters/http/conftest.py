import uuid
from contextlib import ExitStack

import pytest
from web_live import ASGI, COMMANDS, Live
from web_wire import call


@pytest.fixture(scope="session")
def servers():
    with ExitStack() as stack:
        yield {name: stack.enter_context(Live(command)) for name, command in COMMANDS.items()}


def watched(live):
    """After each test the server still answers, and has logged no traceback that the test did not read."""
    yield live
    live.hang_up()
    assert live.send(call("echo", "alive")).text == "alive"
    log = live.new_log()
    assert "Traceback" not in log, log


@pytest.fixture(params=COMMANDS)
def live(request, servers):
    yield from watched(servers[request.param])


@pytest.fixture(params=ASGI)
def live_asgi(request, servers):
    yield from watched(servers[request.param])


@pytest.fixture
def key():
    return uuid.uuid4().hex
