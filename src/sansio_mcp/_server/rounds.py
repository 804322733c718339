"""One round of questions to the client: posed, sealed or sent, and answered. Only servers that ask load this."""

import json
from typing import Any

from .._base.envelope import optional
from .._base.errors import ErrorCode, LocalProtocolError, RpcError
from .._base.json import JsonObject, encode
from .._values.results import InputRequired
from .._wire import asking
from . import sealing
from .call import NOTHING, Call, Response, Step

_OF_THE_ROUND = ("_meta", "inputResponses", "requestState")


class Round(Step):
    """Asks the client. `questions` are in their wire shape, and `state` is the application's."""

    response: Response | None = None
    """On a stateless revision, the result that carries it. Elsewhere each question is a request of the server's."""

    def __init__(self, questions: JsonObject, state: Any) -> None:
        self.questions = questions
        self.state = state

    def resume(self, call: Call, responses: JsonObject, within: str) -> bool:
        """Starts the call's next round, if every question has a response. -32602 if one is invalid."""
        if not self.questions.keys() <= responses.keys():
            return False
        validator = call.revision.settings.validator
        call.answers = {
            key: asking.read_answer(question, responses[key], validator, within + key)
            for key, question in self.questions.items()
        }
        call.request_state = self.state
        call.rounds += 1
        call.params = call.params_as_sent()  # As it is where each round is a new request.
        if call.read_arguments is not None:
            call.take_arguments(call.read_arguments)
        return True

    def skips_ahead(self, call: Call) -> bool:
        """Starts the next round, if that needs nothing more from the client.

        Answers that came with no state could not be checked until now, when their questions are known.
        A round with no question goes to the client only where it is a result of its own.
        """
        answers, call.early_answers = call.early_answers, NOTHING
        return bool(self.questions or self.response is None) and self.resume(call, answers, "inputResponses.")

    def as_result(self, call: Call, sealed: str) -> Response:
        members = {"inputRequests": self.questions} if self.questions else {}
        return call.succeed({**members, "requestState": sealed}, kind="input_required", outcome="input_required")


def pose(call: Call, questions: Any) -> dict[str, Any]:
    """RpcError if this client cannot answer them all."""
    revision = call.revision
    return asking.pose(questions, revision.column, call.client.capabilities or {}, revision.settings.validator)


def begin(call: Call, asked: InputRequired) -> Round:
    """RpcError if the client cannot be asked."""
    if call.rounds >= call.revision.settings.limits.rounds:
        raise RpcError(ErrorCode.INTERNAL_ERROR, f"The request is over the limit of {call.rounds} rounds of questions")
    if asked.questions and call.client.capabilities is None:
        raise RpcError(
            ErrorCode.INVALID_REQUEST,
            "The server has a question, and no way to ask it: this stream saw no 'initialize'. "
            "Over HTTP, this revision needs a server with sessions=Sessions(), and the Mcp-Session-Id header",
        )
    # The state goes through JSON in both eras, so that what works in one works in the other.
    round = Round(pose(call, asked.questions), json.loads(encode(asked.state)))
    if call.revision.column.stateless:
        round.response = round.as_result(call, _seal(call, round))
    return round


def take_up(call: Call) -> Response | None:
    """On a stateless revision, a request may be the retry of one that was answered with questions.

    Returns those questions again, if answers are missing.
    """
    given = optional(call.params, "inputResponses", dict) or {}
    responses = {key: each for key, each in given.items() if each is not None}
    if (sealed := optional(call.params, "requestState", str)) is None:
        call.early_answers = responses
        return None
    call.rounds, questions, state = sealing.unseal(_sealer(call), sealed, _binding(call))
    round = Round(questions, state)
    # Multi round-trip requests, "Error Handling": ask again rather than fail. Where a question was
    # not sealed whole, only the application can put it again, so the request starts over.
    if round.resume(call, responses, "inputResponses.") or not all("params" in each for each in questions.values()):
        return None
    pose(call, {key: asking.read_question(each) for key, each in questions.items()})  # Capabilities may have changed.
    return round.as_result(call, sealed)


def _seal(call: Call, round: Round) -> str:
    contents = [call.rounds, asking.worth_sealing(round.questions), round.state]
    sealed = sealing.seal(_sealer(call), contents, _binding(call))
    if len(sealed) > call.revision.settings.limits.message_bytes // 2:  # The retry carries arguments and answers too.
        raise LocalProtocolError("The state is too large for the client to send back. Store it, and pass its key.")
    return sealed


def _sealer(call: Call) -> sealing.Sealer:
    return call.revision.settings.sealer or sealing.PROCESS_SEALER


def _binding(call: Call) -> list[Any]:
    params, settings = call.params_as_sent(), call.revision.settings
    if call.method in settings.methods:
        subject, arguments = None, {name: each for name, each in params.items() if name not in _OF_THE_ROUND}
    else:
        subject, arguments = (
            params.get("uri" if call.method == "resources/read" else "name"),
            params.get("arguments") or {},
        )
    return [settings.info.name, call.caller, call.method, subject, arguments]
