"""The one error of signing in, and how it quotes a peer."""

from collections.abc import Iterable
from urllib.parse import quote_plus

_QUOTED_CHARACTERS = 300


class OAuthError(Exception):
    """The client could not get a token that the server accepts. The message never holds a token or a secret."""

    step: str
    """What failed: "discovery", "registration", "authorization", "token", "refresh", "store" or "access"."""

    def __init__(self, step: str, reason: str) -> None:
        super().__init__(step, reason)
        self.step = step

    def __str__(self) -> str:
        return "OAuth failed at the {} step: {}".format(*self.args)


def quoted(text: object, secrets: Iterable[str | None] = ()) -> str:
    """A peer's words, made short and fit for one line of a log. Some servers repeat the token that they refuse."""
    shown = str(text)
    for secret in filter(None, secrets):
        shown = shown.replace(secret, "[hidden]").replace(quote_plus(secret), "[hidden]")
    return repr(shown[:_QUOTED_CHARACTERS]) + ("..." if len(shown) > _QUOTED_CHARACTERS else "")
