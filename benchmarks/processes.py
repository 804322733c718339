"""Starts child processes, ends them, and reads what they have used from Linux's /proc."""

import os
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | Path]

_SERVER_LIFETIME_SECONDS = 120
_COMMAND_SECONDS = 600
# These would make a Python child compile at each launch, or write unbuffered.
_UNFAIR_VARIABLES = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")


class BenchmarkError(Exception):
    """No figure can be given: something is missing, or a server answered wrongly."""


def _variables(extra: Mapping[str, str] | None) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _UNFAIR_VARIABLES} | dict(extra or {})


def output_of(command: Command, variables: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, env=_variables(variables), capture_output=True, text=True, timeout=_COMMAND_SECONDS)
    if done.returncode:
        raise BenchmarkError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def running(command: Command, variables: Mapping[str, str] | None = None) -> Iterator[subprocess.Popen]:
    """A server on unbuffered pipes. A timer ends one that hangs, so that reads need no timeout of their own."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=_variables(variables), stdin=pipe, stdout=pipe, bufsize=0) as process:
        watchdog = threading.Timer(_SERVER_LIFETIME_SECONDS, process.kill)
        watchdog.start()
        try:
            yield process
        except (BenchmarkError, ConnectionError) as error:
            raise BenchmarkError(f"{' '.join(map(str, command))}: {error}") from error
        finally:
            watchdog.cancel()
            process.kill()


def processor_seconds(process: subprocess.Popen) -> float:
    """User and system time, of all its threads."""
    after_name = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, after_name[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")


def proc_field(file: str, name: str) -> str | None:
    """The first value of that name, in one of /proc's `name: value` files."""
    pairs = (line.partition(":") for line in Path("/proc", file).read_text().splitlines())
    return next((value.strip() for key, _, value in pairs if key.strip() == name), None)


def proc_bytes(file: str, name: str) -> int:
    if (value := proc_field(file, name)) is None:
        raise BenchmarkError(f"/proc/{file} has no {name}: the process has ended")
    return int(value.removesuffix("kB")) * 1024


def resident_bytes(process: subprocess.Popen) -> int:
    return proc_bytes(f"{process.pid}/status", "VmRSS")


def peak_resident_bytes(process: subprocess.Popen) -> int:
    # Not getrusage(): its peak starts from that of the parent.
    return proc_bytes(f"{process.pid}/status", "VmHWM")
