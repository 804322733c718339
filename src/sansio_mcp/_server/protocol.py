"""One stream's state: bytes in, events out; answers in, bytes out."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from .._base.envelope import NOTIFICATION, REQUEST, Batch, RequestId, classify, readable_id
from .._base.errors import ErrorCode, LocalProtocolError, RpcError, excerpt
from .._base.framing import Lines
from .._base.json import decode
from .._values.changes import Change, ListChanged, ResourceUpdated
from .._wire.revisions import COLUMNS, Feature
from .changes import notices
from .dispatch import dispatch
from .events import EndOfInput, Event, Notification, Reply, Request, RequestCancelled, Round, refusal
from .peer import Peer
from .server import Server
from .stream import Screen, Stream
from .waiting import Waiting
from .work import failed


class Protocol:
    """The server's end of one stream. It does no I/O, and is for one thread at a time.

    `caller` names who is on the other end; sealed state is bound to it. The rest is for transports
    like HTTP. `revision` is the one that a header named. `screen(revision, method, params)` sees each
    request before it is dispatched, and may raise `RpcError`. `peer` is shared by a session's exchanges.
    With `replies_only`, the transport can carry no report and no question.
    """

    def __init__(
        self,
        server: Server,
        *,
        caller: str | None = None,
        revision: str | None = None,
        screen: Screen | None = None,
        peer: Peer | None = None,
        replies_only: bool = False,
    ) -> None:
        if not isinstance(server, Server):
            raise TypeError(f"Give a Server(ServerInfo(name, version), application) to serve, not {server!r}.")
        self._limits = server.limits
        self._stream = Stream(server, peer or Peer(), revision, caller, screen)
        self._replies_only = replies_only
        self._lines = Lines(server.limits.message_bytes)
        self._messages: deque[tuple[bytes, Batch | None]] = deque()
        self._ready: deque[Event] = deque()
        self._requests: dict[RequestId | None, Request] = {}
        self._waiting = Waiting()
        self._input_ended = self._end_announced = self._closed = False
        if peer is not None:
            peer._protocols[self] = None

    @property
    def in_flight(self) -> int:
        """Requests that the application owes an answer. At `Limits.in_flight`, stop taking events."""
        return len(self._requests) - len(self._waiting.requests)

    @property
    def waiting(self) -> int:
        """Requests that only the client can move on: open subscriptions, and those that asked a question."""
        return len(self._waiting.requests) + len(self._stream.listens)

    def awaits_answers(self, request: Request) -> bool:
        """Whether this request's questions have been sent and are still open. See `time_out`."""
        return request in self._waiting.requests

    # Receiving

    def receive_bytes(self, data: bytes | bytearray | memoryview) -> None:
        """Stores bytes of a stream of lines, split anywhere. `b""` is the end of input."""
        data = self._accept(data, may_be_end=True)
        if not self._closed:
            self._lines.store(data or b"\n")  # The last line may lack its ending.
        self._input_ended = not data

    def receive_message(self, data: bytes | bytearray | memoryview) -> None:
        """Stores one whole message, unframed. `receive_bytes(b"")` ends this kind of input too."""
        data = self._accept(data, may_be_end=False)
        if not self._closed:
            self._messages.append((data, None))

    def _accept(self, data: object, *, may_be_end: bool) -> bytes:
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise LocalProtocolError(f"The engine receives bytes, not {type(data).__name__}. Encode text as UTF-8.")
        if self._input_ended and (data or not may_be_end):
            raise LocalProtocolError("Input came after the end of input. Make a new Protocol for each stream.")
        return bytes(data)

    def events(self) -> Iterator[Event]:
        """Yields what the stored input amounts to. It works no further than the event that it hands over."""
        while True:
            if self._ready:
                yield self._ready.popleft()
            elif self._messages:
                self._read(*self._messages.popleft())
            elif (line := self._lines.take()) is not None:
                self._read(line, None)
            elif self._input_ended and not self._end_announced:
                self._end_input()
            else:
                return

    def _read(self, data: bytes, batch: Batch | None) -> None:
        """The one path of every message, whatever carried it."""
        message = None
        try:
            message = decode(data, self._limits) if batch is None else json.loads(data)
            if type(message) is list and batch is None and not self._peer_lacks(Feature.BATCHES, unknown=True):
                return self._open_batch(message)
            kind = classify(message)
            if kind is REQUEST:
                return self._open_request(message, data, batch)
        except RpcError as error:
            reply = refusal(
                None, readable_id(message), error, null_id=not self._peer_lacks(Feature.NULL_ID, unknown=False)
            )
            reply._batch = batch
            return self._ready.append(reply)
        if kind is NOTIFICATION:
            self._read_notification(message)
        else:
            self._read_response(message)
        self._leave_unanswered(batch)

    def _peer_lacks(self, feature: Feature, *, unknown: bool) -> bool:
        stream = self._stream
        name = stream.stated_revision or stream.peer._revision
        if stream.server._newest_with_handshake is None:
            name = stream.server._newest.revision.name
        return feature in COLUMNS[name].lacks if name in stream.server.revisions else unknown

    def _open_batch(self, members: list[Any]) -> None:
        if not 0 < len(members) <= self._limits.batch:
            raise RpcError(
                ErrorCode.INVALID_REQUEST, f"Invalid request: a batch holds 1 to {self._limits.batch} messages"
            )
        batch = Batch(len(members))
        self._messages.extendleft((json.dumps(member).encode(), batch) for member in reversed(members))

    def _open_request(self, message: dict[str, Any], data: bytes, batch: Batch | None) -> None:
        if message["id"] in self._requests or message["id"] in self._stream.listens:
            raise RpcError(
                ErrorCode.INVALID_REQUEST, "Invalid request: its 'id' belongs to a request that is still in flight"
            )
        event = dispatch(self._stream, message, data, batch is not None)
        if isinstance(event, Request):
            if self.in_flight >= self._limits.in_flight:
                raise RpcError(
                    ErrorCode.INVALID_REQUEST, f"Too many requests: the limit is {self._limits.in_flight} in flight"
                )
            self._requests[event.id] = event
        event._batch = batch
        self._ready.append(event)

    def _read_notification(self, message: dict[str, Any]) -> None:
        if message["method"] != "notifications/cancelled":
            return
        id = readable_id(message.get("params"), "requestId")
        owners = [each for each in self._with_siblings() if id in each._requests]
        if len(owners) == 1:  # One host gives all its exchanges the same id. To guess would hit another's call.
            reason = message["params"].get("reason")
            owners[0].cancel(owners[0]._requests[id], reason=excerpt(reason, 200) if type(reason) is str else None)
        elif id is not None:
            self._stream.listens.pop(id, None)

    def _read_response(self, message: dict[str, Any]) -> None:
        id = readable_id(message)
        for owner in self._with_siblings():
            if id in owner._waiting.questions:
                request, _ = owner._waiting.questions[id]
                try:
                    if owner._waiting.answer(message):
                        owner._ready.append(request)
                except Exception as error:
                    owner._give_up(request, error)

    def _with_siblings(self) -> list["Protocol"]:
        return list(self._stream.peer._protocols) or [self]

    def _end_input(self) -> None:
        self._end_announced = True
        for request in list(self._waiting.requests):
            self._give_up(request, self._cannot_ask())
        self._ready.extend(each.last_messages(self._stream.is_shared) for each in self._stream.listens.values())
        self._stream.listens.clear()
        self._ready.append(EndOfInput())

    # Sending

    def send(self, outgoing: Reply | Notification) -> bytes:
        """The bytes to write: zero or more lines. There are none for a request that is no longer in flight."""
        messages = self.send_messages(outgoing)
        return b"\n".join(messages) + b"\n" if messages else b""

    def notify(self, change: Change) -> bytes:
        """The lines to write for whoever on this stream has subscribed to this change."""
        return b"".join(message + b"\n" for message in self.send_messages(change))

    def send_messages(self, outgoing: Reply | Notification | Change) -> list[bytes]:
        """Like `send` and `notify`, for transports of whole messages: each one unframed."""
        if isinstance(outgoing, Reply):
            return self._send_reply(outgoing)
        if isinstance(outgoing, Notification):
            return self._send_notification(outgoing)
        if isinstance(outgoing, ListChanged | ResourceUpdated):
            return [] if self._closed else notices(outgoing, self._stream.peer, list(self._stream.listens.values()))
        raise LocalProtocolError(
            f"{outgoing!r:.100} cannot be sent. Send a Reply or a Notification, such as request.reply(result)."
        )

    def _send_notification(self, notification: Notification) -> list[bytes]:
        request, done = notification.request, notification.progress
        if notification._message is None or self._replies_only or self._requests.get(request.id) is not request:
            return []
        if done is not None:
            if done <= request._progress_sent:
                return []
            request._progress_sent = done
        return [notification._message]

    def _send_reply(self, reply: Reply) -> list[bytes]:
        request, response = reply.request, reply._response
        if reply._sent or self._closed or (request is not None and self._requests.get(request.id) is not request):
            return []
        reply._sent = True
        if request is None:
            answers = reply._batch.settle(response) if reply._batch else [response] if response else []
            return [*reply._before, *answers, *reply._after]
        if response is None:
            assert reply._round  # Nothing else leaves a request unanswered.
            return self._send_questions(request, reply._round)
        del self._requests[request.id]
        messages = [response] if request._batch is None else request._batch.settle(response)
        return self._waiting.withdraw(request) + messages if self._waiting.requests else messages

    def _send_questions(self, request: Request, round: Round) -> list[bytes]:
        withdrawn = self._waiting.withdraw(request)
        if not round.questions:
            request._resume(round, {}, "")
            self._ready.append(request)
            return withdrawn
        if self._end_announced or self._replies_only or len(self._waiting.requests) >= self._limits.in_flight:
            return withdrawn + self._send_reply(request.fail(self._cannot_ask()))
        return withdrawn + self._waiting.ask(request, round, self._stream.peer)

    def _cannot_ask(self) -> RpcError:
        if self._end_announced:
            why = "the input has ended"
        elif self._replies_only:
            why = "the client accepts no event stream to carry it"
        else:
            why = f"the limit is {self._limits.in_flight} requests that wait for answers"
        return RpcError(ErrorCode.INVALID_REQUEST, f"The server has a question that cannot be answered: {why}")

    # Ending requests

    def cancel(self, request: Request, *, reason: str | None = None) -> None:
        """Cancels one request, as its client could. `RequestCancelled` follows, if it was in flight."""
        if self._requests.get(request.id) is not request:
            return
        del self._requests[request.id]
        request._cancelled = True
        if request in self._ready:
            self._ready.remove(request)
        self._ready.append(RequestCancelled(request, reason))
        self._withdraw_questions(request)
        self._leave_unanswered(request._batch)

    def time_out(self, request: Request) -> None:
        """Stops waiting for the answers to a request's questions, if it still does. Its `Reply` follows."""
        if request in self._waiting.requests:
            self._give_up(request, RpcError(ErrorCode.INVALID_REQUEST, "The client did not answer a question in time"))

    def close(self) -> None:
        """Ends the stream at once: cancels all in flight, drops unread input, and sends nothing more."""
        self._closed = True
        if self._ready:
            self._ready = deque(each for each in self._ready if isinstance(each, RequestCancelled | EndOfInput))
        for request in self._requests.values():
            request._cancelled = True
            self._ready.append(RequestCancelled(request, None))
        self._requests.clear()
        self._waiting.requests.clear()
        self._waiting.questions.clear()
        self._stream.listens.clear()
        self._stream.peer._protocols.pop(self, None)
        self._messages.clear()
        self._lines.clear()

    def _give_up(self, request: Request, error: Exception) -> None:
        self._withdraw_questions(request)
        self._ready.append(failed(request, error))

    def _withdraw_questions(self, request: Request) -> None:
        if withdrawn := self._waiting.withdraw(request):
            self._ready.append(reply := Reply(None, None))
            reply._before = withdrawn

    def _leave_unanswered(self, batch: Batch | None) -> None:
        if batch is not None:
            self._ready.extend(Reply(None, answers) for answers in batch.settle(None))
