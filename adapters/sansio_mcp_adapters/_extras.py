"""Says which extra to install, when an optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put it around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"This needs {error.name}, from the extra [{extra}]. Run: pip install 'sansio-mcp[{extra}]'"
        raise ModuleNotFoundError(advice, name=error.name) from error
