"""Requests that wait for the client's answers, on revisions where the server sends requests of its own."""

from typing import Any

from .._base import envelope
from .._base.envelope import RequestId
from .._base.errors import ErrorCode, RpcError, quoted
from .._base.json import JsonObject, encode
from .changes import cancellation
from .events import Request, Round
from .peer import Peer


class Waiting:
    def __init__(self) -> None:
        self.requests: dict[Request, tuple[Round, list[str], dict[str, Any]]] = {}
        self.questions: dict[RequestId | None, tuple[Request, str]] = {}

    def ask(self, request: Request, round: Round, peer: Peer) -> list[bytes]:
        ids, messages = [], []
        for key, question in round.questions.items():
            peer._questions_asked += 1
            ids.append(id := f"question-{peer._questions_asked}")
            self.questions[id] = request, key
            messages.append(envelope.request(id, question["method"], encode(question["params"])))
        self.requests[request] = round, ids, {}
        return messages

    def answer(self, response: JsonObject) -> bool:
        """Takes the response to an open question. True if its request can now go on; RpcError if it never can."""
        request, key = self.questions.pop(response["id"])
        if (error := response.get("error")) is not None:
            said = error.get("message") if isinstance(error, dict) else None
            raise RpcError(
                ErrorCode.INVALID_REQUEST, f"The client refused the question {key!r}: {quoted(str(said or ''))}"
            )
        round, _, results = self.requests[request]
        results[key] = response.get("result")
        if len(results) < len(round.questions):
            return False
        request._resume(round, results, "answers.")
        del self.requests[request]
        return True

    def withdraw(self, request: Request) -> list[bytes]:
        """Stops waiting, and tells the client which questions it may close."""
        if request not in self.requests:
            return []
        _, ids, _ = self.requests.pop(request)
        return [cancellation(id) for id in ids if self.questions.pop(id, None)]
