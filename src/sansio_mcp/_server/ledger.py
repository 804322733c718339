"""The open requests of one stream, the table of their states, and the events that their moves cause."""

from collections import deque
from collections.abc import Callable
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base import envelope
from .._base.envelope import Batch, RequestId
from .._base.errors import ErrorCode, RpcError, quoted
from .._base.json import JsonObject, encode
from .._base.limits import Limits
from .call import Call, Messages, Response, State
from .events import EndOfInput, Event, Reply, Request, RequestCancelled, call_of
from .listening import Listen, cancellation
from .peer import Handshake
from .work import failed

if TYPE_CHECKING:
    from .rounds import Round


class Move(StrEnum):
    REPLY = auto()
    QUESTION = auto()
    ANSWERS = auto()
    GIVE_UP = auto()  # The client refused a question or took too long, or the input ended.
    LISTEN = auto()
    CANCEL = auto()


WORKING, ASKING, FAILING, LISTENING, DONE, CANCELLED = State
REPLY, QUESTION, ANSWERS, GIVE_UP, LISTEN, CANCEL = Move

# A move that is not here does nothing: messages cross in flight, and that is no error.
TRANSITIONS: dict[State | None, dict[Move, State]] = {
    WORKING: {REPLY: DONE, QUESTION: ASKING, LISTEN: LISTENING, CANCEL: CANCELLED},
    ASKING: {ANSWERS: WORKING, GIVE_UP: FAILING, REPLY: DONE, QUESTION: ASKING, CANCEL: CANCELLED},
    FAILING: {REPLY: DONE, CANCEL: CANCELLED},
    LISTENING: {REPLY: DONE, CANCEL: CANCELLED},
}


class _Asked(NamedTuple):
    """A round whose questions went out as requests of the server's, as they do on handshake revisions."""

    round: "Round"
    ids: list[str]
    responses: dict[str, Any]


class Ledger:
    """Only this changes a request's state."""

    def __init__(self, limits: Limits, wake: Callable[[], object] | None) -> None:
        self.events: deque[Event] = deque()
        self.requests: dict[object, Request] = {}
        self.listens: dict[Call, Listen] = {}
        self.asking: dict[Call, _Asked] = {}
        self.questions: dict[RequestId | None, tuple[Request, str]] = {}
        self.held_bytes = 0
        self.wake = wake
        self._limits = limits

    @property
    def in_flight(self) -> int:
        return len(self.requests) - len(self.asking) - len(self.listens)

    def open(self, call: Call, request: Request) -> None:
        """Takes on a request, or its next form once `lists` has run. RpcError if there is no room for a new one."""
        if call.state is None:
            limit = self._limits.in_flight
            if len(self.requests) >= limit and self.in_flight >= limit and type(request) is not Listen:
                raise RpcError(ErrorCode.INVALID_REQUEST, f"Too many requests: the limit is {limit} in flight")
            self._hold(call, call.source)
            call.ledger, call.state = self, WORKING
        self.requests[call.key] = request
        if type(request) is Listen:
            self._move(call, LISTEN)
            self.listens[call] = request
        else:
            self.events.append(request)

    def _hold(self, call: Call, message: bytes) -> None:
        weight = self._limits.weigh(message)
        if self.held_bytes and self.held_bytes + weight > self._limits.held_bytes:
            why = f"Too much in flight: the limit is {self._limits.held_bytes} bytes of memory for open requests"
            raise RpcError(ErrorCode.INVALID_REQUEST, why)
        call.held_bytes += weight
        self.held_bytes += weight

    def _move(self, call: Call, move: Move) -> list[bytes] | None:
        """None if the table forbids it. Else the messages that withdraw the questions that it leaves open."""
        if call.ledger is not self or (state := TRANSITIONS[call.state].get(move)) is None:
            return None
        withdrawn = []
        if call.state is ASKING:
            withdrawn = [cancellation(id) for id in self.asking.pop(call).ids if self.questions.pop(id, None)]
        elif call.state is LISTENING:
            del self.listens[call]
        call.state = state
        if state not in TRANSITIONS:
            del self.requests[call.key]
            self.held_bytes -= call.held_bytes
            call.ledger = None
        return withdrawn

    def say(self, messages: list[bytes]) -> None:
        if messages:
            self.events.append(Reply(None, Messages(messages)))

    def leave_unanswered(self, batch: Batch | None) -> None:
        if batch is not None:
            self.say(batch.settle(None))

    # Endings

    def finish(self, call: Call, response: Response) -> list[bytes]:
        """The messages to write."""
        if (withdrawn := self._move(call, REPLY)) is None or call.id is None:
            return []
        if call.observers:
            call.tell_observers(response)
        return withdrawn + ([response.message] if call.batch is None else call.batch.settle(response.message))

    def cancel(self, call: Call, reason: str | None, response: Response | None = None) -> None:
        """With a `response`, the client gets that, while the work is stopped all the same."""
        request = self.requests[call.key]
        withdrawn = self._move(call, CANCEL) or []
        call.tell_observers(response)
        if request in self.events:
            self.events.remove(request)
        if response is not None and call.id is not None:
            response.batch = call.batch
            self.events.append(Reply(None, response))
        if not isinstance(request, Listen):
            self.events.append(RequestCancelled(request, reason))
        self.say(withdrawn)
        if response is None:
            self.leave_unanswered(call.batch)

    def end_listen(self, listen: Listen, shares_stream: bool) -> list[bytes]:
        # Subscriptions, "Graceful Closure", asks for the result, and Cancellation for a notification too.
        # The result goes first: a client that has seen the cancellation would not expect it.
        return self.finish(call_of(listen), listen.result()) + [cancellation(listen.id)] * shares_stream

    def end_input(self, shares_stream: bool) -> None:
        for call in list(self.asking):
            self.give_up(call, cannot_ask("the input has ended"))
        for listen in list(self.listens.values()):
            self.say(self.end_listen(listen, shares_stream))
        self.events.append(EndOfInput())

    def close(self) -> None:
        for request in list(self.requests.values()):
            self.cancel(call_of(request), None)
        if self.events:
            self.events = deque(each for each in self.events if isinstance(each, RequestCancelled | EndOfInput))

    # Questions

    def ask(self, call: Call, round: "Round", handshake: Handshake) -> list[bytes]:
        """The messages to write."""
        if (messages := self._move(call, QUESTION)) is None:  # It is failing already.
            return []
        asked = self.asking[call] = _Asked(round, [], {})
        for key, question in round.questions.items():
            asked.ids.append(id := handshake.next_question_id())
            self.questions[id] = self.requests[call.key], key
            messages.append(envelope.request(id, question["method"], encode(question["params"])))
        self._resume_if_answered(call)
        return messages

    def answer(self, id: RequestId | None, response: JsonObject, source: bytes) -> None:
        request, key = self.questions.pop(id)
        call = call_of(request)
        try:
            if (error := response.get("error")) is not None:
                said = quoted(str((error.get("message") if isinstance(error, dict) else None) or ""))
                raise RpcError(ErrorCode.INVALID_REQUEST, f"The client refused the question {key!r}: {said}")
            self._hold(call, source)
            self.asking[call].responses[key] = response.get("result")
        except RpcError as error:
            return self.give_up(call, error)
        self._resume_if_answered(call)

    def _resume_if_answered(self, call: Call) -> None:
        round, _, responses = self.asking[call]
        try:
            if not round.resume(call, responses, "answers."):
                return
        except Exception as error:
            return self.give_up(call, error)
        self._move(call, ANSWERS)
        self.events.append(self.requests[call.key])

    def give_up(self, call: Call, error: Exception) -> None:
        if (withdrawn := self._move(call, GIVE_UP)) is not None:
            self.say(withdrawn)
            self.events.append(failed(self.requests[call.key], error))


def cannot_ask(why: str) -> RpcError:
    return RpcError(ErrorCode.INVALID_REQUEST, f"The server has a question that cannot be answered: {why}")
