"""Markdown on standard output, and progress on standard error."""

import sys
from collections.abc import Iterable, Sequence
from statistics import median


def progress(message: str) -> None:
    print(f"... {message}", file=sys.stderr, flush=True)


def section(title: str) -> None:
    print(f"## {title}\n")


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> None:
    alignments = ["---" if column < text_columns else "---:" for column in range(len(header))]
    lines = (f"| {' | '.join(cells)} |" for cells in (header, alignments, *rows))
    print(caption, "", *lines, "", sep="\n", flush=True)


def figure(value: float) -> str:
    """About three significant digits."""
    decimals = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 3
    return f"{value:,.{decimals}f}"


def with_spread(samples: Sequence[float]) -> str:
    """The median, and half the range as a share of it."""
    middle = median(samples)
    if len(samples) == 1:
        return figure(middle)
    return f"{figure(middle)} ±{(max(samples) - min(samples)) / 2 / middle:.0%}"
