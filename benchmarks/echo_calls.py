"""The calls that every section sends, and the check of their answers."""

import json
from collections.abc import Iterable

from processes import BenchmarkError

REVISION, HANDSHAKE_REVISION = "2026-07-28", "2025-06-18"

META = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientInfo": {"name": "benchmark", "version": "1.0.0"},
    "io.modelcontextprotocol/clientCapabilities": {},
}
_encode = json.JSONEncoder(separators=(",", ":")).encode


class EchoCalls:
    """Calls encoded ahead of the clock. Each has its own text, so that no answer can stand in for another."""

    def __init__(self, count: int, *, first_id: int = 1, text_length: int = 24, revision: str = REVISION) -> None:
        self._texts = {id: f"hello {id} ".ljust(text_length, "x") for id in range(first_id, first_id + count)}
        self.lines = [_line(id, text, revision) for id, text in self._texts.items()]

    def check(self, answers: Iterable[bytes]) -> None:
        """Each call must be answered once, in any order, with its own text."""
        unanswered = dict(self._texts)
        for answer in answers:
            try:
                message = json.loads(answer)
                result, text = message["result"], unanswered.pop(message["id"])
                is_right = result["content"] == [{"type": "text", "text": text}] and not result.get("isError")
            except (ValueError, LookupError, TypeError):
                is_right = False
            if not is_right:
                raise BenchmarkError(f"wrong answer: {answer[:300]!r}")
        if unanswered:
            raise BenchmarkError(f"{len(unanswered):,} of {len(self._texts):,} calls were not answered")


def _line(id: int, text: str, revision: str) -> bytes:
    params = {"name": "echo", "arguments": {"text": text}} | ({"_meta": META} if revision == REVISION else {})
    return _encode({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).encode() + b"\n"
