"""The one error that the transports add to those of the engine."""

from collections.abc import Mapping


class HttpError(ConnectionError):
    """The server's HTTP response was not an answer: a 401, a 503, a web page, a redirect that is not safe."""

    status: int
    """The HTTP status code."""
    headers: Mapping[str, str]
    """The response's headers, by names in lower case."""
    body: str
    """The start of the response's body."""

    def __init__(
        self, message: str, *, status: int = 0, headers: Mapping[str, str] | None = None, body: str = ""
    ) -> None:
        super().__init__(message)
        self.status, self.headers, self.body = status, headers or {}, body
