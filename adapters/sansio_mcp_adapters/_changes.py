"""Carries an application's announcements to every stream."""

from collections.abc import Callable

from sansio_mcp import Change

from ._io.files import log_failure


class Changes:
    """Give one to each adapter as `changes=`, and announce to all their streams from any thread."""

    def __init__(self) -> None:
        self._listeners: dict[object, Callable[[Change], object]] = {}

    def announce(self, change: Change) -> None:
        """Tells every stream of this process that has subscribed. It never waits for a peer."""
        if not isinstance(change, Change):
            raise TypeError(f'announce() takes ListChanged("tools") or ResourceUpdated(uri), not {change!r}.')
        for listener in self._listeners.copy().values():
            try:
                listener(change)
            except Exception as error:  # One stream's trouble is neither the next one's nor the announcer's.
                log_failure(error, f"announcing {change!r}")

    def listen(self, listener: Callable[[Change], object]) -> Callable[[], object]:
        """For adapters: calls `listener`, which must not block, on the announcing thread. Returns how to stop."""
        key = object()
        self._listeners[key] = listener
        return lambda: self._listeners.pop(key, None)
