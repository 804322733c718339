"""Checks that an adapter for a stream of lines does its duties. It needs no test framework and no event loop."""

import socket
from collections.abc import Callable, Collection, Mapping
from inspect import iscoroutinefunction
from types import MappingProxyType

from attrs import frozen

from sansio_mcp import Server

from ._duties import CHECKS
from ._trial import Broken, Trial

__all__ = ["DUTIES", "Breach", "check"]

DUTIES: Mapping[int, str] = MappingProxyType({number: duty for number, (duty, _) in CHECKS.items()})
"""What an adapter must do, by number."""


@frozen
class Breach:
    """A duty that an adapter did not do."""

    duty: int
    """Its number in `DUTIES`."""
    evidence: str
    """What the kit saw."""

    def __str__(self) -> str:
        return f"Duty {self.duty}: {DUTIES[self.duty]} But {self.evidence}."


def check(
    serve: Callable[[Server, socket.socket], object], *, skip: Collection[int] = (), timeout: float = 20
) -> list[Breach]:
    """Tries each duty on a new stream, and returns those that were broken.

    `serve(server, connection)` runs the adapter on a connected socket, and returns when the stream is over.
    It is called in a daemon thread, and the server's work methods are plain `def`s. An adapter that runs one
    call at a time passes `skip=[11]`. No duty is tried for longer than `timeout` seconds.
    """
    if unknown := set(skip) - DUTIES.keys():
        raise ValueError(f"skip takes numbers of duties, from 1 to {len(DUTIES)}, not {unknown}.")
    if iscoroutinefunction(serve):
        raise TypeError("serve must be a plain function. Start the event loop inside it, as with asyncio.run(...).")
    breaches = []
    for number, (_, try_duty) in CHECKS.items():
        if number not in skip:
            try:
                with Trial(serve, timeout) as trial:
                    try_duty(trial)
            except Broken as broken:
                breaches.append(Breach(number, str(broken)))
    return breaches
