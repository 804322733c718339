import os
import shutil
from contextlib import closing

import pytest
from tasks_rig import Processes, RedisServer


@pytest.fixture
def redis(tmp_path):
    if not os.environ.get("SANSIO_MCP_TEST_REDIS"):
        pytest.skip("Redis and Celery: install redis-server, and set SANSIO_MCP_TEST_REDIS=1")
    assert shutil.which("redis-server"), "SANSIO_MCP_TEST_REDIS is set, but redis-server is not on PATH."
    with closing(RedisServer(tmp_path)) as server:
        yield server


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis").url
    return str(tmp_path / "tasks.db") if request.param == "sqlite" else None


@pytest.fixture
def processes():
    with closing(Processes()) as started:
        yield started
