"""Says which extra to install, when an optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put it around the import of an optional library."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = (
            f"This needs {error.name}. Install sansio-mcp with its extra [{extra}], as in: pip install '.[{extra}]'"
        )
        raise ModuleNotFoundError(advice, name=error.name) from error
