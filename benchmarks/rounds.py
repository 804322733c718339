"""Interleaves measurements, so that a slow spell of the machine falls on all contenders alike."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

_Entry = TypeVar("_Entry", bound=Hashable)
_Sample = TypeVar("_Sample")


def interleaved(
    entries: Sequence[_Entry], measure: Callable[[_Entry], _Sample], rounds: int
) -> dict[_Entry, list[_Sample]]:
    """Each entry's samples. Each round starts one entry later, so that none is always first."""
    samples: dict[_Entry, list[_Sample]] = {entry: [] for entry in entries}
    for number in range(rounds):
        first = number % len(entries)
        for entry in (*entries[first:], *entries[:first]):
            samples[entry].append(measure(entry))
    return samples
