"""The functions that every library serves in the workloads, and the values that they must give."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal

_FILLERS = 100


@dataclass
class Ticket:
    id: int
    title: str
    status: Literal["open", "waiting", "closed"]
    opened: datetime
    labels: list[str]
    hours: float
    assignee: str | None


@dataclass
class Page:
    tickets: list[Ticket]


@cache
def tickets(count: int) -> list[Ticket]:
    return [
        Ticket(
            id=number,
            title=f"The printer on floor {number} is jammed",
            status=("open", "waiting", "closed")[number % 3],
            opened=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=number),
            labels=["hardware", f"floor-{number}"],
            hours=number / 4,
            assignee=f"team-{number % 7}" if number % 2 else None,
        )
        for number in range(count)
    ]


@cache
def log(length: int) -> str:
    """With the line breaks, quotes and accents that real text has."""
    line = '2026-01-31 09:30:00 INFO the café\'s printer said "out of paper", and was asked again\n'
    return (line * (length // len(line) + 1))[:length]


def list_tickets(count: int) -> Page:
    """Lists the first tickets."""
    return Page(tickets(count))


def import_tickets(tickets: list[Ticket]) -> str:
    """Stores tickets."""
    return f"{len(tickets)} tickets, up to {tickets[-1].opened:%Y-%m-%d %H:%M}"


def read_log(length: int) -> str:
    """Reads the start of the log."""
    return log(length)


def _search(number: int):
    def search(query: str, status: Literal["open", "closed"] = "open", since: datetime | None = None) -> Page:
        """Searches one queue."""
        return Page(tickets(number))

    search.__name__ = f"search_queue_{number}"
    return search


FUNCTIONS = (list_tickets, import_tickets, read_log, *map(_search, range(_FILLERS)))
