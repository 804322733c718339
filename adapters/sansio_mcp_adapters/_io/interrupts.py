"""Tells a failure of the application's code from an order to stop. Either may be any `BaseException`."""

import sys
import threading

# Looked up and not imported: a runtime that is not loaded cancels nothing.
_CANCELLATIONS = ("asyncio", "CancelledError"), ("trio", "Cancelled")


def is_interruption(error: BaseException) -> bool:
    """Whether it must pass through. Any other that did could take the server's whole process down."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_interruption, error.exceptions))
    if isinstance(error, KeyboardInterrupt):
        return threading.current_thread() is threading.main_thread()  # No signal reaches another.
    cancellations = (getattr(sys.modules.get(module), name, ()) for module, name in _CANCELLATIONS)
    return isinstance(error, (GeneratorExit, *cancellations))
