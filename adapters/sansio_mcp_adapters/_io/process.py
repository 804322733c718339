"""How a process that serves comes to its end: by SIGTERM, as a forked child, or with a thread still running."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO, TextIOWrapper
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    import signal
else:  # The same functions, already loaded. `signal` adds only enums, which every start-up would have to build.
    import _signal as signal

TERMINATION_SECONDS = 5.0

forks = 0
"""It rises in a forked child, so work can tell that it has ended in another process than it began in."""


def _count_fork() -> None:
    global forks
    forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_count_fork)


def leave_forked_child(error: BaseException | None) -> NoReturn:
    """Exits without unwinding, which would change the poller and the sockets that the parent still uses."""
    code = error.code if isinstance(error, SystemExit) else None if error is None else repr(error)
    try:
        if not isinstance(code, int | None):
            print(code, file=sys.stderr)
        _flush_standard_streams()
    finally:
        os._exit(code if isinstance(code, int) else 0 if code is None else 1)


@contextmanager
def unwinding_on_sigterm(stop: Callable[[], object]) -> Iterator[None]:
    """SIGTERM calls `stop`, and ends the process once the block is left. A program's own handler is left alone."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    forks_before, is_terminated = forks, False

    def on_sigterm(*details: object) -> None:
        nonlocal is_terminated
        is_terminated = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if forks != forks_before:  # A tool's child, such as a worker of `multiprocessing`, has inherited this handler.
            _terminate()
        backstop = threading.Timer(TERMINATION_SECONDS, _terminate)  # For work that will not unwind.
        backstop.daemon = True
        backstop.start()
        stop()

    signal.signal(signal.SIGTERM, on_sigterm)
    try:
        yield
    finally:
        if is_terminated:
            _flush_standard_streams()
            _terminate()
        if signal.getsignal(signal.SIGTERM) is on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _terminate() -> NoReturn:
    signal.raise_signal(signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # A container's first process is not ended by a signal that it does not handle.


def _flush_standard_streams() -> None:
    for stream in sys.stdout, sys.stderr:
        with suppress(AttributeError, OSError, ValueError):  # It may be None, broken or closed.
            stream.flush()


def unbuffer_standard_streams() -> None:
    """Python aborts if, as it exits, a daemon thread holds the lock of a buffer that it must flush."""
    _flush_standard_streams()
    for name in "stdout", "stderr", "__stdout__", "__stderr__":
        if isinstance(stream := getattr(sys, name), TextIOWrapper):
            with suppress(OSError, ValueError):
                raw = FileIO(stream.fileno(), "w", closefd=False)
                setattr(sys, name, TextIOWrapper(raw, stream.encoding, stream.errors, write_through=True))
