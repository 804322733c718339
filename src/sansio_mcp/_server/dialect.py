"""How one server speaks one revision. What depends on these two alone is worked out once."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._base.errors import RpcError
from .._base.json import encode
from .._base.limits import Limits
from .._values.descriptions import ServerInfo
from .._wire.codec import write
from .._wire.meta import SERVER_INFO
from .._wire.revisions import Column, Feature
from .._wire.schemas import Validator

if TYPE_CHECKING:
    from .sealing import Sealer


class Dialect:
    def __init__(
        self,
        revision: Column,
        info: ServerInfo,
        limits: Limits,
        validator: Validator,
        sealer: "Sealer | None",
        logs: bool,
    ) -> None:
        self.revision = revision
        self.info = info
        self.limits = limits
        self.validator = validator
        self.sealer = sealer
        self.logs = logs

    @cached_property
    def introduction(self) -> dict[str, Any]:
        return write(self.info, self.revision)

    @cached_property
    def stamp(self) -> bytes:
        """What the revision adds to a complete result that has no `_meta` of its own, encoded."""
        return encode(self.stamped({}, "complete"))[1:-1]

    def stamped(self, members: dict[str, Any], kind: str) -> dict[str, Any]:
        if not self.revision.stateless:
            return members
        return {"resultType": kind, **members, "_meta": {SERVER_INFO: self.introduction, **members.get("_meta", {})}}

    def cache_hints(self, ttl_ms: int, cache_scope: str) -> dict[str, Any]:
        return {} if Feature.CACHE_HINTS in self.revision.lacks else {"ttlMs": ttl_ms, "cacheScope": cache_scope}

    def error(self, error: RpcError) -> RpcError:
        """The error as this revision can say it."""
        code = self.revision.error_code(error.code)
        return error if code == error.code else RpcError(code, error.message, error.data)
