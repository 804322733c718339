"""Tells a failure of the application's code from an order to stop. Either may be any `BaseException`."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import signal as signal
else:  # The same functions, already loaded. `signal` adds only enums, which every start-up would have to build.
    import _signal as signal

# Looked up and not imported: a runtime that is not loaded cancels nothing.
_CANCELLATIONS = ("asyncio", "CancelledError"), ("trio", "Cancelled")


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def longest_wait() -> float:
    """For how many seconds this thread may block. The main thread sees Ctrl-C between two short waits.

    A long one could miss it: on Windows, or if the signal comes just before the wait or goes to another thread.
    """
    return 0.1 if is_main_thread() else 3600


def is_ctrl_c(error: BaseException) -> bool:
    """It comes in a group if it lands in one of a tool's own tasks. No signal reaches a thread but the main one."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_ctrl_c, error.exceptions))
    return isinstance(error, KeyboardInterrupt) and is_main_thread()


def is_interruption(error: BaseException) -> bool:
    """Whether it must pass through. Any other that did could take the server's whole process down."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_interruption, error.exceptions))
    cancellations = (getattr(sys.modules.get(module), name, ()) for module, name in _CANCELLATIONS)
    return is_ctrl_c(error) or isinstance(error, (GeneratorExit, *cancellations))


@contextmanager
def defer_ctrl_c() -> Iterator[None]:
    """Holds Ctrl-C back until the end of a short block, such as one that starts a process and records it."""
    handler = signal.getsignal(signal.SIGINT)
    if not is_main_thread() or not callable(handler):
        yield
        return
    held: list[Any] = []
    signal.signal(signal.SIGINT, lambda *details: held.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])
