"""What a stream has yet to write: filled from any thread, and bounded however slowly it drains."""

import threading
from collections.abc import Callable

from sansio_mcp import Change, Notification, Protocol, Reply, Request

# Past this, reading pauses. One more reply for each request in flight can still arrive.
_REPLY_BYTES = 256 * 1024
# Past this, only each request's latest progress and one of each change notice are kept, and no log message.
_REPORT_BYTES = 1024 * 1024


class Outbox:
    """`wake` is called, on any thread, when there is something to take where there was nothing."""

    def __init__(self, protocol: Protocol, wake: Callable[[], object]) -> None:
        self.lock = threading.RLock()  # For every use of the protocol. Nothing blocks while holding it.
        self.last_reply: Reply | None = None
        self._protocol = protocol
        self._wake = wake
        self._messages: list[bytes] = []
        self._reports: list[tuple[int, Request]] = []
        self._latest: dict[Request | bytes, int] = {}
        self._reply_bytes = self._report_bytes = 0

    @property
    def is_empty(self) -> bool:
        return not self._messages

    @property
    def is_full(self) -> bool:
        return self._reply_bytes > _REPLY_BYTES

    def put(self, outgoing: Reply | Notification | Change) -> None:
        with self.lock:
            was_empty = not self._messages
            for message in self._protocol.send_messages(outgoing):
                if isinstance(outgoing, Reply):
                    self.last_reply = outgoing
                    self._reply_bytes += len(message)
                    self._messages.append(message)
                else:
                    self._put_report(message, outgoing)
            if was_empty and self._messages:
                self._wake()

    def _put_report(self, message: bytes, report: Notification | Change) -> None:
        if self._report_bytes > _REPORT_BYTES:
            if isinstance(report, Notification) and report.progress is None:
                return
            subject = report.request if isinstance(report, Notification) else message
            if (position := self._latest.setdefault(subject, len(self._messages))) < len(self._messages):
                self._messages[position] = message
                return
        if isinstance(report, Notification):
            self._reports.append((len(self._messages), report.request))
        self._report_bytes += len(message)
        self._messages.append(message)

    def take(self) -> list[bytes]:
        with self.lock:
            messages, self._messages = self._messages, []
            self._reply_bytes = self._report_bytes = 0
            self._latest.clear()
            if not self._reports:
                return messages
            # Hosts drop the connection over a report that follows their cancellation.
            late = {position for position, request in self._reports if request.cancelled}
            self._reports.clear()
        return [message for position, message in enumerate(messages) if position not in late]
