"""What every client does in the race. A client's arguments are the seconds of load, and a URL or a server's command.

It prints a line at its first result. Given seconds, it then prints its calls, their time and its own processor time.
"""

import sys
import time

IN_FLIGHT = 32
SECONDS = float(sys.argv[1])
TARGET = sys.argv[2] if sys.argv[2].startswith("http://") else sys.argv[2:]
_WARM_UP_SECONDS = 0.3


def check(result, text):
    if result.is_error or [block.text for block in result.content] != [text]:
        raise AssertionError(f"The answer to {text!r} was {result!r}")


def spells():
    """Yields when each spell of load ends, with a list for each caller's count of calls. The last is reported."""
    print("ready", flush=True)
    if SECONDS:
        yield time.perf_counter() + _WARM_UP_SECONDS, []
        began, processor, counts = time.perf_counter(), time.process_time(), []
        yield began + SECONDS, counts
        print(sum(counts), time.perf_counter() - began, time.process_time() - processor, flush=True)


async def load(client):
    import asyncio  # Here, so that the blocking client's launch does not pay for it.

    async def call_until(end):
        calls = 0
        while time.perf_counter() < end:
            check(await client.call_tool("echo", {"text": str(calls)}), str(calls))
            calls += 1
        return calls

    check(await client.call_tool("echo", {"text": "first"}), "first")
    for end, counts in spells():
        counts += await asyncio.gather(*(call_until(end) for _ in range(IN_FLIGHT)))
