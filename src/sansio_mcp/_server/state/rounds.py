"""One round of questions to the client: posed, sealed or sent, and answered. Only servers that ask load this."""

import json
from typing import Any

from ..._base.envelope import optional
from ..._base.errors import ErrorCode, LocalProtocolError, RpcError
from ..._base.json import JsonObject, encode
from ..._values.results import InputRequired
from ..._wire import asking
from . import sealing
from .record import NOTHING, Record, Response, Step, Table

_OF_THE_ROUND = ("_meta", "inputResponses", "requestState")


class Round(Step):
    """Asks the client. `questions` are in their wire shape, and `state` is the application's."""

    response: Response | None = None
    """On a stateless revision, the result that carries it. Elsewhere each question is a request of the server's."""

    def __init__(self, questions: JsonObject, state: Any) -> None:
        super().__init__([])
        self.questions = questions
        self.state = state

    def take(self, table: Table, record: Record | None) -> list[bytes]:
        assert record is not None
        return table.finish(record, self.response) if self.response else table.ask(record, self.questions, self.resume)

    def resume(self, record: Record, responses: JsonObject, within: str = "answers.") -> bool:
        """Starts the call's next round, if every question has a response. -32602 if one is invalid."""
        if not self.questions.keys() <= responses.keys():
            return False
        validator = record.revision.settings.validator
        record.answers = {
            key: asking.read_answer(question, responses[key], validator, path=within + key)
            for key, question in self.questions.items()
        }
        record.request_state = self.state
        record.rounds += 1
        record.params = record.params_as_sent()  # Each round starts from what the client sent.
        if record.read_arguments is not None:
            record.arguments = record.read_arguments(record.params)
        return True

    def resumes_at_once(self, record: Record) -> bool:
        """Starts the next round, if that needs nothing more from the client.

        Answers that came with no state could not be checked until now, when their questions are known.
        A round with no question goes to the client only where it is a result of its own.
        """
        answers, record.early_answers = record.early_answers, NOTHING
        return bool(self.questions or self.response is None) and self.resume(record, answers, "inputResponses.")

    def as_result(self, record: Record, sealed: str) -> Response:
        members = {"inputRequests": self.questions} if self.questions else {}
        return record.succeed({**members, "requestState": sealed}, kind="input_required", outcome="input_required")


def pose(record: Record, questions: Any) -> dict[str, Any]:
    """RpcError if this client cannot answer them all."""
    revision = record.revision
    return asking.pose(questions, revision.column, record.client.capabilities or {}, revision.settings.validator)


def begin(record: Record, asked: InputRequired) -> Round:
    """RpcError if the client cannot be asked."""
    if record.rounds >= record.revision.settings.limits.rounds:
        why = f"The request is over the limit of {record.rounds} rounds of questions"
        raise RpcError(ErrorCode.INTERNAL_ERROR, why)
    if asked.questions and record.client.capabilities is None:
        raise RpcError(
            ErrorCode.INVALID_REQUEST,
            "The server has a question, and no way to ask it: this stream saw no 'initialize'. "
            "Over HTTP, use a client of revision 2026-07-28. An older one needs the Mcp-Session-Id header, "
            "which a server gives only if it has sessions=Sessions()",
        )
    # The state goes through JSON in both eras, so that what works in one works in the other.
    round = Round(pose(record, asked.questions), json.loads(encode(asked.state)))
    if record.revision.column.stateless:
        round.response = round.as_result(record, _seal(record, round))
    return round


def resume_retry(record: Record) -> Response | None:
    """On a stateless revision, a request may be the retry of one that was answered with questions.

    Returns those questions again, if answers are missing.
    """
    given = optional(record.params, "inputResponses", dict) or {}
    responses = {key: each for key, each in given.items() if each is not None}
    if (sealed := optional(record.params, "requestState", str)) is None:
        record.early_answers = responses
        return None
    record.rounds, questions, state = sealing.unseal(_sealer(record), sealed, _binding(record))
    round = Round(questions, state)
    # Multi round-trip requests, "Error Handling": ask again rather than fail. Where a question was
    # not sealed whole, only the application can put it again, so the request starts over.
    if round.resume(record, responses, "inputResponses.") or not all("params" in each for each in questions.values()):
        return None
    pose(record, {key: asking.read_question(each) for key, each in questions.items()})  # Capabilities may have changed.
    return round.as_result(record, sealed)


def _seal(record: Record, round: Round) -> str:
    contents = [record.rounds, asking.worth_sealing(round.questions), round.state]
    sealed = sealing.seal(_sealer(record), contents, _binding(record))
    if len(sealed) > record.revision.settings.limits.message_bytes // 2:  # The retry carries arguments and answers too.
        raise LocalProtocolError("The state is too large for the client to send back. Store it, and pass its key.")
    return sealed


def _sealer(record: Record) -> sealing.Sealer:
    return record.revision.settings.sealer or sealing.PROCESS_SEALER


def _binding(record: Record) -> list[Any]:
    params, settings = record.params_as_sent(), record.revision.settings
    subject, arguments = params.get("uri" if record.method == "resources/read" else "name"), params.get("arguments")
    if record.method in settings.methods:
        subject, arguments = None, {name: each for name, each in params.items() if name not in _OF_THE_ROUND}
    return [settings.info.name, record.caller, record.method, subject, arguments or {}]
