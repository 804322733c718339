"""The contract kit passes our adapters, and names the duty that a broken one breaks."""

import threading
from functools import partial
from pathlib import Path

import pytest
from stream_rig import each_adapter, each_runtime, run, serve_socket

from sansio_mcp import Protocol, Reply, Request
from sansio_mcp_adapters import contract
from sansio_mcp_adapters.driver import drive

ONE_AT_A_TIME = [11, 12, 13]  # With no thread and no clock.

check = partial(contract.check, with_options=True)


@each_adapter
def test_our_adapters_do_every_duty(adapter):
    def serve(server, connection, changes, **options):
        options = {} if adapter == "stdio" else {"patience": 1, **options}
        serve_socket(adapter, server, connection, changes=changes, **options)

    assert check(serve, skip=[11, 12] if adapter == "stdio" else ()) == []


def drive_messages(adapter, whole_messages):
    def serve(server, connection, **options):
        receive, send = connection.receive_async, connection.send_async
        run(adapter, partial(drive, server, receive, send, whole_messages=whole_messages, patience=1, **options))

    return serve


@each_runtime
def test_drive_does_every_duty_on_whole_messages(adapter):
    assert check(drive_messages(adapter, True), whole_messages=True) == []


def test_lines_on_a_transport_of_whole_messages_are_found():
    class SendsLines(Plain):
        def run(self):
            while (message := self.connection.receive()) is not None:
                self.protocol.receive_message(message)
                self.answer()

        def write(self, data):
            self.connection.send(data)

    (breach,) = check(SendsLines, skip=all_but(4), whole_messages=True)
    assert "sent lines where the transport takes one message" in breach.evidence
    assert check(drive_messages("asyncio", False), skip=all_but(2), whole_messages=True, timeout=0.3)


class Plain:
    """The least adapter that is right. Each subclass spoils one thing."""

    def __init__(self, server, connection, **options):
        self.server, self.connection, self.protocol = server, connection, Protocol(server)
        self.failed = False
        self.run()

    def run(self):
        while not self.failed and (data := self.read()):
            self.take(data)
        self.end()

    def read(self):
        return self.connection.recv(65536)

    def end(self):
        self.take(b"")

    def take(self, data):
        self.protocol.receive_bytes(data)
        self.answer()

    def answer(self):
        for event in self.protocol.events():
            if isinstance(event, Reply):
                self.send(event)
            elif isinstance(event, Request):
                self.handle(event)

    def handle(self, request):
        self.send(self.server.handle(request, self.send))

    def send(self, outgoing):
        try:
            self.write(self.protocol.send(outgoing))
        except OSError:
            self.fail()

    def write(self, data):
        self.connection.sendall(data)

    def fail(self):
        self.failed = True
        self.protocol.close()


class DecodesEachRead(Plain):
    def read(self):
        return super().read().decode(errors="ignore").encode()


class StopsAtAnError(Plain):
    def handle(self, request):
        reply = self.server.handle(request, self.send)
        self.send(reply)
        if reply.error:
            self.fail()


class SendsOnlyReplies(Plain):
    def handle(self, request):
        self.send(self.server.handle(request, bool))


class DropsPartialWrites(Plain):
    def write(self, data):
        if data:
            self.connection.send(data)


class WritesOncePerRead(Plain):
    def take(self, data):
        self.held = []
        super().take(data)
        super().write(b"".join(self.held))

    def write(self, data):
        self.held.append(data)


class QueuesWithoutBound(Plain):
    def run(self):
        self.queue, self.filled = [], threading.Semaphore(0)
        threading.Thread(target=self.drain, daemon=True).start()
        super().run()
        self.write(None)

    def write(self, data):
        self.queue.append(data)
        self.filled.release()

    def drain(self):
        try:
            while self.filled.acquire() and (data := self.queue.pop(0)) is not None:
                super().write(data)
        except OSError:
            self.fail()


class TakesAllEventsFirst(Plain):
    def take(self, data):
        self.protocol.receive_bytes(data)
        for event in list(self.protocol.events()):
            if isinstance(event, Reply):
                self.send(event)
            elif isinstance(event, Request):
                self.handle(event)


class LosesTheLastAnswers(Plain):
    def end(self):
        self.protocol.close()


class WritesAfterAFailure(Plain):
    def fail(self):
        self.failed = True


class RaisesIntoTheTool(Plain):
    def handle(self, request):
        self.send(self.server.handle(request, lambda report: self.write(self.protocol.send(report))))


class AnswersFromThreads(Plain):
    def handle(self, request):
        threading.Thread(target=super().handle, args=[request], daemon=True).start()


class Crashes(Plain):
    def read(self):
        raise RuntimeError("Oops")


def all_but(duty):
    return contract.DUTIES.keys() - {duty}


def test_a_plain_loop_does_every_duty_of_its_kind():
    assert check(Plain, skip=ONE_AT_A_TIME) == []


@pytest.mark.parametrize(
    ("adapter", "duty", "evidence"),
    [
        (DecodesEachRead, 1, "a reply came that was not owed"),
        (StopsAtAnError, 2, "the stream ended before the reply to request 2"),
        (TakesAllEventsFirst, 8, "Too many requests"),
        (LosesTheLastAnswers, 9, "the stream ended before the reply to request 2"),
        (WritesAfterAFailure, 10, "the adapter wrote again"),
        (RaisesIntoTheTool, 10, "the tool's reporter raised BrokenPipeError"),
    ],
)
def test_a_broken_adapter_breaks_its_own_duty_and_no_other(adapter, duty, evidence):
    (breach,) = check(adapter, skip=[6, 7, 14, *ONE_AT_A_TIME])  # The first two always take their time.
    assert breach.duty == duty
    assert evidence in breach.evidence
    assert str(breach).startswith(f"Duty {duty}: {contract.DUTIES[duty]}")


@pytest.mark.parametrize(
    ("adapter", "duty"),
    [(SendsOnlyReplies, 3), (DropsPartialWrites, 4), (WritesOncePerRead, 5), (Plain, 11), (Plain, 12), (Plain, 13)],
)
def test_an_adapter_that_falls_silent_is_given_up_on(adapter, duty):
    assert [breach.duty for breach in check(adapter, skip=all_but(duty), timeout=0.3)] == [duty]


def test_an_adapter_that_takes_no_events_after_a_reply_is_found():
    tries = (check(AnswersFromThreads, skip=all_but(14), timeout=0.3) for _ in range(20))
    assert [breach.duty for breach in next(filter(None, tries))] == [14]


@pytest.mark.parametrize(("adapter", "duty"), [(SendsOnlyReplies, 3), (LosesTheLastAnswers, 9), (Plain, 13)])
def test_the_checks_for_one_thread_can_fail_too(adapter, duty):
    assert [each.duty for each in check(adapter, skip=all_but(duty), one_thread=True, timeout=0.3)] == [duty]


@pytest.mark.filterwarnings("error")
def test_without_options_serve_gets_none_and_the_log_says_which_duties_were_not_tried(caplog):
    def serve(server, connection, **options):
        assert options == {}
        Plain(server, connection)

    assert contract.check(serve, skip=range(2, 12)) == []
    assert caplog.messages == ["Duties [12, 13, 14] were not tried. Pass with_options=True."]


def test_a_dropped_partial_write_is_blamed_on_no_other_duty():
    assert check(DropsPartialWrites, skip=[4, *ONE_AT_A_TIME]) == []


@pytest.mark.parametrize("duty", [6, 7])
def test_an_unbounded_queue_is_found(duty):
    # On a machine that stutters the kit gives the adapter the benefit of the doubt, so it has several tries.
    tries = (check(QueuesWithoutBound, skip=all_but(duty)) for _ in range(20))
    (breach,) = next(filter(None, tries))
    assert breach.duty == duty
    assert "16 MiB" in breach.evidence


def test_what_an_adapter_raises_is_the_evidence():
    assert check(Crashes, skip=all_but(1)) == [contract.Breach(1, "the adapter raised RuntimeError('Oops')")]


def test_an_async_serve_is_refused_at_once():
    async def serve(server, connection):
        pass

    with pytest.raises(TypeError, match="Start the event loop inside it"):
        check(serve)


def test_only_duties_can_be_skipped():
    with pytest.raises(ValueError, match="numbers of duties, from 1 to 14"):
        check(Plain, skip=[15])


def test_the_manual_numbers_the_duties_as_the_kit_does():
    manual = (Path(__file__).parents[3] / "docs" / "contract.md").read_text()
    for number, duty in contract.DUTIES.items():
        assert f"\n{number}. **{duty}**" in manual
