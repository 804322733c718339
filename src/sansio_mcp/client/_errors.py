"""The ways in which a call fails, beyond the server's own errors and Python's."""

from typing import Any

from .._base.errors import ErrorCode, ResourceNotFound, RpcError


class InvalidResult(RpcError):
    """The server answered, but with something malformed, over a limit, or unlike the tool's output schema."""

    result: Any
    """What could be read: the `ToolResult` that failed its schema, the list so far, the raw JSON, or None."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(ErrorCode.INTERNAL_ERROR, message)
        self.args = (message, result)
        self.result = result


class Cancelled(Exception):
    """The call was cancelled at this end."""


class SessionLost(Exception):
    """The server refused a request without running it, because it no longer knows the session."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def is_temporary(error: Exception) -> bool:
    if isinstance(error, RpcError):
        return error.code == ErrorCode.INTERNAL_ERROR and not isinstance(error, InvalidResult)
    status = getattr(error, "status", 500)  # An HTTP transport's errors have one.
    return status >= 500 or status in (408, 429)


def retry_after(error: Exception) -> float:
    return getattr(error, "retry_after", None) or 0


def read_error(shape: Any, method: str | None = None) -> RpcError:
    """The `error` member of a response. Even a malformed one says that the request failed."""
    members = shape if type(shape) is dict else {"message": shape}
    code, message = members.get("code"), members.get("message")
    error = RpcError(
        code if type(code) is int else ErrorCode.INTERNAL_ERROR,
        message if type(message) is str else "The server sent an error with no message",
        members.get("data"),
    )
    # Revisions give a missing resource different codes. One class lets one `except` serve them all.
    missing = ResourceNotFound()
    names_a_uri = error.code == ErrorCode.INVALID_PARAMS and type(error.data) is dict and "uri" in error.data
    is_missing = method == "resources/read" and (error.code == missing.code or names_a_uri)
    if not is_missing and error.message != missing.message:
        return error
    missing.code, missing.message, missing.data = error.code, error.message, error.data
    return missing
