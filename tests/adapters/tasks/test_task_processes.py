"""Tasks under each adapter, across processes, and through `kill -9`."""

from pathlib import Path

import pytest
from tasks_rig import OnHttp, kill, runs, text_of, until

from sansio_mcp import RpcError

BRIEF_LEASE = {"lease_ms": 2000}


def next_task(notices, **wanted):
    return next(each["params"] for each in notices if wanted.items() <= each["params"].items())


@pytest.mark.parametrize("kind", ["stdio", "asyncio", "asgi", "wsgi"])
def test_a_task_is_created_watched_and_cancelled_under_each_adapter(kind, processes, tmp_path):
    client = processes.server(kind, store=str(tmp_path / "tasks.db"))
    kept, dropped = (client.start("hold", path=str(tmp_path / name)) for name in ("kept", "dropped"))
    notices = client.listen(taskIds=[kept])
    assert next_task(notices, statusMessage="Holding")["taskId"] == kept
    (tmp_path / "kept").touch()
    assert text_of(next_task(notices, status="completed")) == "Done for ada in scope"
    until(lambda: runs(tmp_path / "dropped"))
    client.cancel(dropped)
    until((tmp_path / "dropped.cancelled").exists)
    assert client.get(dropped)["status"] == "cancelled"


def test_two_processes_share_a_file_and_one_is_killed(processes, tmp_path):
    doomed, survivor = (processes.server("stdio", store=str(tmp_path / "db"), limits=BRIEF_LEASE) for _ in range(2))
    tools = {"done": "hold", "cancelled": "hold", "lost": "hold", "watched": "hold", "again": "hold_again"}
    ids = {name: doomed.start(tool, path=str(tmp_path / name)) for name, tool in tools.items()}
    until(lambda: all(runs(tmp_path / name) for name in tools))
    (tmp_path / "done").touch()
    done = doomed.wait(ids["done"])
    survivor.cancel(ids["cancelled"])
    until((tmp_path / "cancelled.cancelled").exists)
    kill(doomed.process)
    (tmp_path / "again").touch()
    assert survivor.get(ids["done"]) == done
    assert survivor.get(ids["cancelled"])["status"] == "cancelled"
    assert next_task(survivor.listen(taskIds=[ids["watched"]]), status="failed")["error"]["code"] == -32603
    assert "stopped before it finished" in survivor.wait(ids["lost"])["statusMessage"]
    assert text_of(survivor.wait(ids["again"])) == "Done for ada in scope"
    assert [len(runs(tmp_path / name)) for name in tools] == [1, 1, 1, 1, 2]


def test_celery_runs_the_work_and_a_worker_is_killed(redis, processes, tmp_path):
    settings = {"store": redis.url, "redis": redis.url, "limits": BRIEF_LEASE}
    first, second = processes.server("asgi", **settings), processes.server("wsgi", **settings)
    doomed = processes.worker(3, **settings)
    tools = {"lost": "hold", "again": "hold_again", "cancelled": "hold", "fetched": "hold"}
    paths = {name: tmp_path / name for name in tools}
    ids = {}
    for name, tool in tools.items():
        ids[name] = first.start(tool, path=str(paths[name]))
        until(lambda name=name: name == "fetched" or runs(paths[name]))
    with pytest.raises(RpcError, match="not found"):
        OnHttp(second.process, second.port, "bob").get(ids["lost"])
    until(lambda: redis.client.llen("celery") == 0)  # The worker holds the last message, and takes it to its grave.
    kill(doomed)
    kill(first.process)
    second.cancel(ids["cancelled"])
    processes.worker(3, **settings)
    for name in "again", "fetched":
        paths[name].touch()
        assert text_of(second.wait(ids[name])) == "Done for ada in scope"
    assert [second.wait(ids[name])["status"] for name in ("lost", "cancelled")] == ["failed", "cancelled"]
    id = second.start("hold", path=str(last := tmp_path / "last"))
    next_task(second.listen(taskIds=[id]), statusMessage="Holding")
    second.cancel(id)
    until(Path(f"{last}.cancelled").exists)
    assert [len(runs(path)) for path in paths.values()] == [1, 2, 1, 1]


def test_a_task_waits_for_a_broker_that_is_down(redis, processes, tmp_path):
    settings = {"store": str(tmp_path / "tasks.db"), "redis": redis.url, "limits": BRIEF_LEASE}
    redis.close()
    client = processes.server("stdio", **settings)
    id = client.start("work", path=str(tmp_path / "work"), seconds=0)
    redis.start()
    processes.worker(1, **settings)
    assert client.wait(id)["status"] == "completed"
