"""The same echo tool in each library, over real pipes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from subprocess import Popen

import report
from contenders import OURS_ON_STDIO, PEERS_ON_STDIO, Contender
from echo_calls import REVISION
from line_client import LineClient
from processes import peak_resident_bytes, processor_seconds, running
from rounds import interleaved

CONTENDERS = (*OURS_ON_STDIO, *PEERS_ON_STDIO)

_IN_FLIGHT = 32

LAUNCH = "Launch to first answer, ms"
ONE_AT_A_TIME = "Calls a second, one at a time"
PIPELINED = f"Calls a second, {_IN_FLIGHT} at a time"
PROCESSOR = "Processor time a call, µs"
MEMORY = "Peak memory, MB"
_MEASURES = (LAUNCH, ONE_AT_A_TIME, PIPELINED, PROCESSOR, MEMORY)
_HIGHER_IS_BETTER = (ONE_AT_A_TIME, PIPELINED)

Samples = dict[str, dict[Contender, list[float]]]
"""For each measure, each contender's figure in each round."""


@contextmanager
def launched(contender: Contender) -> Iterator[tuple[Popen, LineClient]]:
    """A server that has answered its first call."""
    with running(contender.command(), contender.variables) as process:
        client = LineClient(process.stdin, process.stdout)
        client.call()
        yield process, client


def _launch_milliseconds(contender: Contender) -> float:
    start = time.perf_counter()
    with launched(contender):
        return (time.perf_counter() - start) * 1e3


def _under_load(contender: Contender, seconds: float) -> dict[str, float]:
    with launched(contender) as (process, client):
        client.sustain(_IN_FLIGHT, contender.warm_up_seconds)
        single_calls, single_seconds = client.sustain(1, seconds)
        processor_before = processor_seconds(process)
        piped_calls, piped_seconds = client.sustain(_IN_FLIGHT, seconds)
        return {
            ONE_AT_A_TIME: single_calls / single_seconds,
            PIPELINED: piped_calls / piped_seconds,
            PROCESSOR: (processor_seconds(process) - processor_before) / piped_calls * 1e6,
            MEMORY: peak_resident_bytes(process) / 1e6,
        }


def run(quick: bool) -> Samples:
    launch_rounds, load_rounds, seconds = (1, 1, 0.2) if quick else (11, 9, 1.0)
    interleaved(CONTENDERS, _launch_milliseconds, 1)  # Fills the disk cache, and any cache of compiled code.
    samples = {LAUNCH: interleaved(CONTENDERS, _launch_milliseconds, launch_rounds)}
    loads = interleaved(CONTENDERS, lambda contender: _under_load(contender, seconds), load_rounds)
    for measure in (ONE_AT_A_TIME, PIPELINED, PROCESSOR, MEMORY):
        samples[measure] = {contender: [each[measure] for each in loads[contender]] for contender in CONTENDERS}

    report.section("stdio")
    report.table(
        f"`echo(text)` over pipes, on {REVISION}, with every answer checked. Medians of interleaved rounds "
        f"({launch_rounds} for the launch, {load_rounds} of {seconds:g} s for the rest, after a warm-up), "
        f"± half their range. Processor time is taken at {_IN_FLIGHT} at a time.",
        ["Server", *_MEASURES],
        ([each.name, *(report.with_spread(samples[measure][each]) for measure in _MEASURES)] for each in CONTENDERS),
    )
    report.table(
        "Our figure divided by the peer's. **Bold** is where the peer wins.",
        ["Measure", "Server", *(peer.name for peer in PEERS_ON_STDIO)],
        (
            [measure, ours.name, *(_ratio(samples, measure, ours, peer) for peer in PEERS_ON_STDIO)]
            for measure in _MEASURES
            for ours in OURS_ON_STDIO
        ),
        text_columns=2,
    )
    return samples


def _ratio(samples: Samples, measure: str, ours: Contender, peer: Contender) -> str:
    ratio = median(samples[measure][ours]) / median(samples[measure][peer])
    peer_wins = ratio < 1 if measure in _HIGHER_IS_BETTER else ratio > 1
    return f"**{report.figure(ratio)}**" if peer_wins else report.figure(ratio)
