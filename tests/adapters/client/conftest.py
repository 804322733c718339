import zlib

import pytest
from client_rig import FACES, Face, Site


def pytest_generate_tests(metafunc):
    if "connect" in metafunc.fixturenames and "each_way" in metafunc.fixturenames:
        metafunc.parametrize("connect", FACES, indirect=True)


@pytest.fixture
def each_way():
    """Asked for by a test of waiting, which is where the three clients differ. It then runs under each."""


@pytest.fixture
def connect(request):
    """The blocking client or an async one, with one face. They share their decisions, so tests of those take turns."""
    turn = FACES[zlib.crc32(request.node.name.encode()) % len(FACES)]
    with Face(getattr(request, "param", turn)) as face:
        yield face.connect


@pytest.fixture
def site():
    with Site() as site:
        yield site
