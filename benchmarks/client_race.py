"""Our clients and the Python SDK's, each calling the same fast server."""

import time
from statistics import median

import report
from contenders import BLOCKING, OURS_ON_HTTP, Contender
from environments import BENCHMARKS, OURS, PYTHON_SDK
from http_race import serving
from processes import BenchmarkError, Command, output_of, running
from rounds import interleaved

_OURS = (
    Contender("sansio-mcp, connect_async", OURS, "ours_async.py", "client; uvloop, defaults"),
    Contender("sansio-mcp, connect", OURS, "ours_threads.py", "client; a thread for each call in flight, defaults"),
)
_PEER = Contender("Python SDK's client", PYTHON_SDK, "sdk_async.py", "client; uvloop, results not checked")
CONTENDERS = (*_OURS, _PEER)

_LAUNCH = "Launch to first result over stdio, ms"


def _command(client: Contender, seconds: float, target: Command) -> Command:
    return [*client.environment.command(BENCHMARKS / "clients" / client.script), str(seconds), *target]


def _launch_milliseconds(client: Contender) -> float:
    command = _command(client, 0, BLOCKING.command())
    start = time.perf_counter()
    with running(command) as process:
        if process.stdout.readline() != b"ready\n":
            raise BenchmarkError("the client ended before its first result")
        elapsed = time.perf_counter() - start
        process.wait()  # For it to stop its server.
    return elapsed * 1e3


def _under_load(name: str, target: Command, rounds: int, seconds: float) -> dict[str, dict[Contender, list[float]]]:
    def measure(client: Contender) -> tuple[float, float]:
        calls, elapsed, processor = map(float, output_of(_command(client, seconds, target)).splitlines()[-1].split())
        return calls / elapsed, processor / calls * 1e6

    loads = interleaved(CONTENDERS, measure, rounds)
    titles = f"Calls a second over {name}", f"Client's processor time a call over {name}, µs"
    return {
        title: {client: [load[column] for load in loads[client]] for client in CONTENDERS}
        for column, title in enumerate(titles)
    }


def run(quick: bool) -> None:
    launch_rounds, load_rounds, seconds = (1, 1, 0.3) if quick else (11, 7, 1.5)
    interleaved(CONTENDERS, _launch_milliseconds, 1)  # Fills the disk cache.
    samples = {_LAUNCH: interleaved(CONTENDERS, _launch_milliseconds, launch_rounds)}
    samples |= _under_load("stdio", BLOCKING.command(), load_rounds, seconds)
    with serving(OURS_ON_HTTP) as url:
        samples |= _under_load("HTTP", [url], load_rounds, seconds)

    report.section("Clients")
    report.table(
        "`echo(text)` on our server, 32 calls at a time, with every answer checked. Over HTTP the server is one "
        "uvicorn process with httptools and uvloop. The launch includes that of the server. Medians of interleaved "
        f"rounds ({launch_rounds} for the launch, {load_rounds} of {seconds:g} s for the rest), ± half their range.",
        ["Measure", *(each.name for each in CONTENDERS), *(f"{each.name} ÷ the SDK's" for each in _OURS)],
        (
            [
                measure,
                *(report.with_spread(figures[each]) for each in CONTENDERS),
                *(report.figure(median(figures[each]) / median(figures[_PEER])) for each in _OURS),
            ]
            for measure, figures in samples.items()
        ),
    )
