"""A million mixed messages on one stream under each adapter: memory, threads and descriptors must stay flat.

Usage, on Linux: python tests/soak/stream.py [MESSAGES [ADAPTER...]]
"""

import subprocess
import sys
import time
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
sys.path.insert(0, str(Path(__file__).parents[1] / "adapters" / "streams"))

from stream_rig import child, progress

from conversation import call, cancel, initialize, line, ping

GROUPS_A_ROUND = 24  # Small enough for a pipe to hold, so that one thread can write and then read.
GROWTH_MB = 3
MOST_THREADS = 44  # The shared workers, the main thread, and room for announcers that are just ending.


def group(ids, concurrent):
    """Messages of every kind, each with the id of the reply that it is owed, or False."""
    kind = "async_" if concurrent else ""
    for message in (
        ping,
        lambda id: call(id, "echo", {"text": "x" * 100}),
        lambda id: call(id, f"{kind}echo", {"text": "é"}, _meta=progress(id)),
        lambda id: call(id, "steps", {"count": 3}, _meta=progress(id)),
        lambda id: call(id, f"no such tool {id}"),
        lambda id: call(id, "ask"),
        lambda id: line(id=id, method="resources/templates/list"),
        lambda id: line(id=id, method="resources/subscribe", params={"uri": f"lab://{id % 100}"}),
        lambda id: line(id=id, method=f"no/such/{id}"),
    ):
        yield message(id := next(ids)), id
    yield b"{broken\n", None
    yield line(method=f"notifications/{next(ids)}"), False
    yield line(id=next(ids), result={}), False
    yield cancel(next(ids)), False


def costly_group(ids, concurrent):
    """Those that cost a traceback or a thread, and so come once a round."""
    yield call(id := next(ids), "async_raise" if concurrent else "raise", {"error": "ValueError"}), id
    yield call(id := next(ids), "announce"), id
    if concurrent:  # Each is cancelled when its progress shows that it runs.
        for name in "wait", "async_wait":
            id = f"doomed {next(ids)}"
            yield call(id, name, _meta=progress(id)), id


def play_round(wire, ids, concurrent):
    """Returns how many messages the client sent."""
    messages = [each for _ in range(GROUPS_A_ROUND) for each in group(ids, concurrent)]
    messages += costly_group(ids, concurrent)
    owed, sent = [id for _, id in messages if id is not False], len(messages)
    wire.send(*(message for message, _ in messages))
    while owed:
        message = wire.read()
        if "method" not in message:
            owed.remove(message["id"])
        elif message["method"] == "roots/list":
            wire.send(line(id=message["id"], result={"roots": []}))
            sent += 1
        elif isinstance(token := message["params"].get("progressToken"), str):
            owed.remove(token)
            wire.send(cancel(token))
            sent += 1
    return sent


def soak(adapter, total):
    started, ids, sent, samples = time.monotonic(), count(), 0, []
    with child(adapter, {"forgetful": True}, stderr=subprocess.DEVNULL) as wire:
        wire.ask(initialize())
        for tenth in range(1, 11):
            while sent < total * tenth / 10:
                sent += play_round(wire, ids, adapter != "stdio")
            samples.append(usage := wire.usage())
            print(
                f"{adapter:8}{sent:>10,} messages{usage['resident_mb']:7.1f} MB{usage['threads']:4} threads"
                f"{usage['descriptors']:4} descriptors{time.monotonic() - started:6.0f} s",
                flush=True,
            )
        wire.end()
        ended_well = wire.rest() == [] and wire.process.wait() == 0
    return (
        ended_well
        and max(each["resident_mb"] for each in samples) - samples[0]["resident_mb"] < GROWTH_MB
        and max(each["threads"] for each in samples) <= MOST_THREADS
        and len({each["descriptors"] for each in samples}) == 1
    )


def main(total="1000000", *adapters):
    failed = [adapter for adapter in adapters or ("stdio", "asyncio", "trio") if not soak(adapter, int(total))]
    if failed:
        sys.exit(f"Not flat, or no clean end: {', '.join(failed)}")
    print("All flat.")


if __name__ == "__main__":
    main(*sys.argv[1:])
