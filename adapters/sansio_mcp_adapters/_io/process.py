"""How a process that serves comes to its end: by SIGTERM, or with a thread still running."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO, TextIOWrapper
from typing import NoReturn

from . import forks
from .files import flush_standard_streams
from .interrupts import is_main_thread, signal
from .shutdown import drain
from .threads import start_thread

TERMINATION_SECONDS = 5.0


@contextmanager
def unwinding_on_sigterm(stop: Callable[[], object]) -> Iterator[None]:
    """SIGTERM calls `stop`, and ends the process once the block is left. A program's own handler is left alone."""
    if not is_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    forks_before, is_terminated = forks.count, False

    def on_sigterm(*details: object) -> None:
        nonlocal is_terminated
        is_terminated = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if forks.count != forks_before:  # A tool's child, such as a worker of `multiprocessing`, inherits the handler.
            _terminate()
        start_thread("exit", _terminate_later)
        stop()

    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        if is_terminated:
            flush_standard_streams()
            _terminate()
        if signal.getsignal(signal.SIGTERM) is on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _terminate_later() -> None:
    """For work that will not unwind. Tasks have a time limit of their own."""
    time.sleep(TERMINATION_SECONDS)
    drain()
    _terminate()


def _terminate() -> NoReturn:
    signal.raise_signal(signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # A container's first process is not ended by a signal that it does not handle.


def unbuffer_standard_streams() -> None:
    """Python aborts if, as it exits, a daemon thread holds the lock of a buffer that it must flush."""
    flush_standard_streams()
    for name in "stdout", "stderr", "__stdout__", "__stderr__":
        if isinstance(stream := getattr(sys, name), TextIOWrapper):
            with suppress(OSError, ValueError):
                raw = FileIO(stream.fileno(), "w", closefd=False)
                setattr(sys, name, TextIOWrapper(raw, stream.encoding, stream.errors, write_through=True))
