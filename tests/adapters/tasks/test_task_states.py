"""The table of states, the stored format, and the stores beneath them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from tasks_rig import until

from sansio_mcp import RpcError
from sansio_mcp_adapters.tasks._extension import open_store
from sansio_mcp_adapters.tasks._stores import Key
from sansio_mcp_adapters.tasks._task import TRANSITIONS, Task, dump, load

NEW = Task(id="a", caller="ada", created_at=0, updated_at=0, expires_at=100, lease=15, held_until=15)
RUNNING = NEW.after("start", 1)
EVENTS = {event for row in TRANSITIONS.values() for event in row}
ROOTS = {"method": "roots/list", "params": {}}


@pytest.mark.parametrize("ending", ["complete", "fail", "cancel"])
def test_nothing_changes_a_task_that_has_ended(ending):
    ended = RUNNING.after(ending, 2)
    assert ended.is_final
    assert all(ended.after(event, 3) is ended for event in EVENTS)
    assert ended.recovered(1000, has_broker=True, can_start=True) is ended


def test_a_task_is_started_once():
    assert RUNNING.after("start", 2) is RUNNING


def test_only_what_the_client_can_see_counts_as_an_update():
    assert (RUNNING.after("renew", 5).updated_at, RUNNING.after("renew", 5).held_until) == (0, 20)
    assert RUNNING.after("renew", 5, message="Half").updated_at == 5


def test_a_key_is_never_used_twice():
    task, keys = RUNNING, []
    for _ in range(4):
        task = task.asked(2, {"a": ROOTS, "a-1": ROOTS}, {})
        keys += task.questions
        task = task.answered(3, {key: key for key in task.questions})
        assert task.call["inputResponses"] == {"a": keys[-2], "a-1": keys[-1]}
        task = task.after("start", 4)
    assert len(set(keys)) == 8


@pytest.mark.parametrize(
    ("task", "has_broker", "can_start", "state", "turn"),
    [
        (RUNNING, True, True, "failed", 0),
        (NEW, False, True, "failed", 0),
        (NEW, True, True, "queued", 0),
        (RUNNING.after("renew", 1, retries=1), False, True, "queued", 1),
        (RUNNING.after("renew", 1, retries=1), False, False, "failed", 0),
    ],
)
def test_a_lease_that_runs_out(task, has_broker, can_start, state, turn):
    assert task.recovered(14, has_broker=has_broker, can_start=can_start) is task
    after = task.recovered(16, has_broker=has_broker, can_start=can_start)
    assert (after.state, after.turn, after.held_until) == (state, turn, 31)


def test_a_task_that_waits_for_an_answer_has_no_lease():
    asking = RUNNING.asked(2, {"a": ROOTS}, {})
    assert asking.recovered(1000, has_broker=False, can_start=True) is asking


FORMAT_1 = (
    b'{"format":1,"id":"a","caller":"ada","created_at":0,"updated_at":2.5,"expires_at":100,"state":"asking",'
    b'"message":null,"call":{"name":"render"},"context":{"user":7},"retries":2,"turn":1,"lease":15,"held_until":17,'
    b'"keys":{"a-1":"a"},"questions":{"a-1":{"method":"roots/list","params":{}}},"result":null,"error":null}'
)


def test_format_1_is_still_read_and_written():
    task = load(FORMAT_1)
    assert task.shown(500) == {
        "taskId": "a",
        "status": "input_required",
        "createdAt": "1970-01-01T00:00:00.000Z",
        "lastUpdatedAt": "1970-01-01T00:00:02.500Z",
        "ttlMs": 100_000,
        "pollIntervalMs": 500,
        "inputRequests": {"a-1": ROOTS},
    }
    assert json.loads(dump(task)) == json.loads(FORMAT_1)


def test_a_later_format_is_refused_by_name():
    with pytest.raises(RpcError, match="stored in format 2"):
        load(b'{"format":2}')


def test_a_store_swaps_atomically_and_caps_each_owner(store):
    store = open_store(store)
    later, key = store.now() + 600, Key("ada", "0")
    assert store.add(key, b"0", later, 5)

    def work(number):
        while not store.swap(key, old := store.get(key), b"%d" % (int(old) + 1), later):
            pass
        return store.add(Key("ada", f"new {number}"), b"", later, 5)

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(work, range(40))) == 4
    assert store.get(key) == b"40"
    assert store.get(Key("bob", "0")) is None
    assert store.add(Key("bob", "0"), b"", later, 5)


def test_an_entry_expires_unless_it_is_extended(store):
    store = open_store(store)
    brief, kept, soon = Key("ada", "brief"), Key("ada", "kept"), store.now() + 0.5
    assert store.add(kept, b"old", soon, 2) and store.swap(kept, b"old", b"new", soon + 600)
    assert store.add(brief, b"", soon, 2)
    until(lambda: store.get(brief) is None)
    assert [store.add(Key("ada", name), b"", soon + 600, 2) for name in "xy"] == [True, False]
    assert store.get(kept) == b"new"
