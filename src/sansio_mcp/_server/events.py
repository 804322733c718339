"""What `Protocol.events()` yields, and what `Protocol.send()` takes."""

import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

from .._base import envelope
from .._base.envelope import ID_TYPES, Batch, RequestId
from .._base.errors import ErrorCode, LocalProtocolError, RpcError, ToolError, contain, invalid_params
from .._base.json import JsonObject, echo, encode
from .._values.results import InputRequired
from .._wire.codec import write
from .._wire.meta import LOG_LEVELS, LogLevel
from .._wire.revisions import Feature
from .dialect import Dialect
from .peer import Terms

NOTHING: JsonObject = MappingProxyType({})


class Round(NamedTuple):
    """One `InputRequired`: its questions in their wire shape, and the application's state."""

    questions: JsonObject
    state: Any


class Reply:
    """An answer, ready for `Protocol.send()`. The engine and a request's builders make them."""

    request: "Request | None"
    """What it answers; None if the engine decided without the application."""
    error: RpcError | None = None
    """The JSON-RPC error that it carries, if any."""

    _before: Sequence[bytes] = ()
    _after: Sequence[bytes] = ()
    _round: Round | None = None
    _batch: Batch | None = None
    _tool_failed = False
    _is_overtaken = False  # Its request has gone on to the next round already.
    _sent = False

    def __init__(self, request: "Request | None", response: bytes | None) -> None:
        self.request = request
        self._response = response

    def __repr__(self) -> str:
        return f"<Reply {b' '.join([*self._before, self._response or b''])[:300].decode(errors='replace')}>"


def refusal(request: "Request | None", id: RequestId | None, error: RpcError, *, null_id: bool = True) -> Reply:
    reply = Reply(request, envelope.failure(id, error, null_id=null_id))
    reply.error = error
    return reply


class Notification:
    """A request's progress or log message, ready for `Protocol.send()`. If unwanted, it sends nothing."""

    request: "Request"
    """What it reports on."""
    progress: float | None
    """How much is done; None in a log message."""

    def __init__(self, request: "Request", message: bytes | None, progress: float | None) -> None:
        self.request = request
        self.progress = progress
        self._message = message


class Request:
    """Work for the application, to be answered now or later. Treat what it holds as read-only."""

    id: RequestId
    """As the client chose it."""
    meta: JsonObject
    """The request's `_meta`, whole."""
    answers: Mapping[str, Any] = NOTHING
    """After `InputRequired`: an `Answer` for every question of the last round, by key. Else empty."""
    state: Any = None
    """After `InputRequired`: its `state`. Else None."""

    _method: ClassVar[str]
    _work_method: ClassVar[str]
    _result_type: ClassVar[type]
    _may_ask: ClassVar[bool] = True

    _cancelled = False
    _progress_token: RequestId | None = None
    _progress_sent = float("-inf")
    _rounds = 0
    _early_answers: JsonObject = NOTHING
    _batch: Batch | None = None

    def __init__(
        self, id: RequestId, meta: JsonObject, dialect: Dialect, terms: Terms, caller: str | None, source: bytes
    ) -> None:
        self.id = id
        self.meta = meta
        self._dialect = dialect
        self._terms = terms
        self._caller = caller
        self._source = source
        if (token := meta.get("progressToken")) is not None:
            if type(token) not in ID_TYPES:
                raise invalid_params("'_meta.progressToken' must be a string or an integer")
            self._progress_token = token

    def __repr__(self) -> str:
        subject = getattr(self, "name", None) or getattr(self, "uri", "")
        return f"<{type(self).__name__} {subject!r:.100} id={self.id!r:.40}>"

    @property
    def revision(self) -> str:
        """The revision that it is served in."""
        return self._dialect.revision.name

    @property
    def client_capabilities(self) -> JsonObject:
        """What the client declared, as the wire spells it."""
        return self._terms.capabilities or {}

    @property
    def client_info(self) -> JsonObject | None:
        """How the client introduced itself, if it did. It is not verified."""
        return self._terms.info

    @property
    def cancelled(self) -> bool:
        """Whether no answer is wanted any more. It never turns back, and any thread may read it."""
        return self._cancelled

    @property
    def wants_reports(self) -> bool:
        """Whether the client asked for progress or log messages."""
        return self._progress_token is not None or self._log_level() is not None

    def reply(self, result: Any) -> Reply:
        """Answers with a result of this request's kind, or with `InputRequired`."""
        if isinstance(result, self._result_type):
            return self._complete(result)
        if isinstance(result, InputRequired) and self._may_ask:
            return self._ask(result)
        kind = self._result_type.__name__
        advice = f" Use {kind}.text(...), or InputRequired({{name: question}}) to ask." if self._may_ask else ""
        raise LocalProtocolError(f"{self!r} takes a {kind}, not {type(result).__name__}.{advice}")

    def fail(self, error: BaseException) -> Reply:
        """Answers as if the work method had raised this. An unexpected error is logged, and not revealed."""
        if not isinstance(error, BaseException):
            raise LocalProtocolError(f"fail() takes an exception, such as RpcError(code, message), not {error!r}.")
        advice = ": ToolError is for tools, so raise RpcError here" if isinstance(error, ToolError) else ""
        told = error if isinstance(error, RpcError) else contain(error, f"handling {self!r}{advice}")
        return refusal(self, self.id, self._dialect.error(told))

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> Notification:
        """Reports progress. It is sent only if the client asked for it, and `done` has risen."""
        if self._progress_token is None:
            return Notification(self, None, done)
        if not _is_number(done) or not (total is None or _is_number(total)) or not isinstance(message, str | None):
            raise LocalProtocolError(f"progress() takes two numbers and a string, not {(done, total, message)!r}.")
        params: dict[str, Any] = {"progress": done}
        if total is not None:
            params["total"] = total
        if message is not None and Feature.PROGRESS_MESSAGE not in self._dialect.revision.lacks:
            params["message"] = message
        encoded = envelope.prepend(b'"progressToken":' + echo(self._progress_token), encode(params))
        return Notification(self, envelope.notification("notifications/progress", encoded), done)

    def log(self, level: LogLevel, data: Any, *, logger: str | None = None) -> Notification:
        """Logs any JSON value. It is sent only if the server declares logging, and the client asked."""
        if level not in LOG_LEVELS or not isinstance(logger, str | None):
            raise LocalProtocolError(f"log() takes one of {LOG_LEVELS} and a logger's name, not {level!r}, {logger!r}.")
        wanted = self._log_level()
        if wanted is None or LOG_LEVELS.index(level) < LOG_LEVELS.index(wanted):
            return Notification(self, None, None)
        params = {"level": level, "data": data} | ({} if logger is None else {"logger": logger})
        return Notification(self, envelope.notification("notifications/message", encode(params)), None)

    def _log_level(self) -> str | None:
        return self._terms.log_level if self._dialect.logs else None

    def _complete(self, result: Any) -> Reply:
        return self._succeed(write(result, self._dialect.revision))

    def _succeed(self, members: dict[str, Any], kind: str = "complete") -> Reply:
        if kind == "complete" and "_meta" not in members:
            return Reply(self, envelope.success(self.id, self._dialect.stamp, members))
        return Reply(self, envelope.success(self.id, b"", self._dialect.stamped(members, kind)))

    # Asking the client. Its modules load on first use: most servers never ask.

    def can_ask(self, asked: InputRequired) -> bool:
        """Whether its revision has these questions, and its client declared that it can answer them."""
        from .._wire.asking import pose

        if not isinstance(asked, InputRequired):
            raise LocalProtocolError(f"can_ask() takes an InputRequired({{name: question}}), not {asked!r:.100}.")
        try:
            pose(asked.questions, self._dialect.revision, self.client_capabilities, self._dialect.validator)
        except RpcError:
            return False
        return self._may_ask

    def _ask(self, asked: InputRequired) -> Reply:
        from .._wire import asking

        dialect, declared = self._dialect, self._terms.capabilities
        try:
            if self._rounds >= dialect.limits.rounds:
                raise RpcError(
                    ErrorCode.INTERNAL_ERROR, f"The request is over the limit of {self._rounds} rounds of questions"
                )
            if declared is None and asked.questions:
                raise RpcError(
                    ErrorCode.INVALID_REQUEST,
                    "The server has a question, and no way to ask it: this stream saw no 'initialize'. "
                    "Over HTTP, this revision needs a server with sessions=Sessions(), and the Mcp-Session-Id header",
                )
            questions = asking.pose(asked.questions, dialect.revision, declared or {}, dialect.validator)
        except RpcError as error:
            return self.fail(error)
        # Through JSON in both eras, so that what works in one works in the other.
        round = Round(questions, json.loads(encode(asked.state)))
        reply = self._input_required(round, self._seal(round)) if dialect.revision.stateless else Reply(self, None)
        reply._round = round
        return reply

    def _ask_again(self, round: Round, sealed: str) -> Reply:
        from .._wire.asking import pose, read_question

        # Posed anew, because this request declares its own capabilities.
        questions = {key: read_question(each) for key, each in round.questions.items()}
        pose(questions, self._dialect.revision, self.client_capabilities, self._dialect.validator)
        return self._input_required(round, sealed)

    def _input_required(self, round: Round, sealed: str) -> Reply:
        members = {"inputRequests": round.questions} if round.questions else {}
        return self._succeed({**members, "requestState": sealed}, "input_required")

    def _seal(self, round: Round) -> str:
        from .._wire import asking
        from . import sealing

        contents = [self._rounds, asking.worth_sealing(round.questions), round.state]
        sealed = sealing.seal(self._dialect.sealer or sealing.PROCESS_SEALER, contents, self._binding())
        if len(sealed) > self._dialect.limits.message_bytes // 2:  # The retry carries arguments and answers too.
            raise LocalProtocolError("The state is too large for the client to send back. Store it, and pass its key.")
        return sealed

    def _unseal(self, sealed: str) -> Round:
        from . import sealing

        sealer = self._dialect.sealer or sealing.PROCESS_SEALER
        self._rounds, questions, state = sealing.unseal(sealer, sealed, self._binding())
        return Round(questions, state)

    def _binding(self) -> list[Any]:
        params = self._params_as_sent()
        subject = params.get("uri" if self._method == "resources/read" else "name")
        return [self._dialect.info.name, self._caller, self._method, subject, params.get("arguments") or {}]

    def _params_as_sent(self) -> JsonObject:
        """Read again, since a work method may have changed the arguments that it was given."""
        params: JsonObject = json.loads(self._source)["params"]
        return params

    def _resume(self, round: Round, responses: JsonObject, within: str) -> None:
        """Takes on a round's answers, which must all be there. -32602 if one is invalid."""
        from .._wire.asking import read_answer

        self.answers = {
            key: read_answer(question, responses[key], self._dialect.validator, within + key)
            for key, question in round.questions.items()
        }
        self.state = round.state
        self._rounds += 1
        self._restore_arguments()

    def _restore_arguments(self) -> None:
        """Each round starts from what the client sent, as it does where each round is a new request."""


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


class RequestCancelled:
    """The request needs no answer any more: stop its work."""

    __match_args__ = ("request",)
    request: Request
    reason: str | None
    """The start of what the client said, if anything."""

    def __init__(self, request: Request, reason: str | None) -> None:
        self.request = request
        self.reason = reason


class EndOfInput:
    """Nothing more will arrive. Requests in flight may still be answered."""


Event = Reply | Request | RequestCancelled | EndOfInput
"""Anything that `Protocol.events()` yields."""
