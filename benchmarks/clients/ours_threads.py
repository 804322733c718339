import time
from concurrent.futures import ThreadPoolExecutor

from echo_load import IN_FLIGHT, TARGET, check, spells
from sansio_mcp_adapters.client import connect


def call_until(end):
    calls = 0
    while time.perf_counter() < end:
        check(client.call_tool("echo", {"text": str(calls)}), str(calls))
        calls += 1
    return calls


with connect(TARGET) as client, ThreadPoolExecutor(IN_FLIGHT) as threads:
    check(client.call_tool("echo", {"text": "first"}), "first")
    for end, counts in spells():
        counts += threads.map(call_until, [end] * IN_FLIGHT)
