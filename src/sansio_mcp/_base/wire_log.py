"""A log of every message, which the environment turns on. It goes through `logging`, as failures do."""

import os
from collections.abc import Callable

_LONGEST = 2000


def open_log(destination: str) -> Callable[[str, bytes], None]:
    import logging

    handler: logging.Handler = logging.StreamHandler()
    if destination not in ("1", "stderr"):
        file = logging.FileHandler(destination, encoding="utf-8")
        if file.stream and os.path.sameopenfile(file.stream.fileno(), 1):  # Standard output may be the wire.
            file.close()
        else:
            handler = file
    handler.setFormatter(logging.Formatter("%(asctime)s %(process)d %(message)s"))
    logger = logging.Logger("sansio_mcp.wire")  # Outside the program's tree of loggers, which may lead to stdout.
    logger.addHandler(handler)

    def record(direction: str, message: bytes) -> None:
        text = message[:_LONGEST].decode(errors="backslashreplace")
        shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
        logger.info("%s %s%s", direction, shown, f"... ({len(message)} bytes)" if len(message) > _LONGEST else "")

    return record


_destination = os.environ.get("SANSIO_MCP_WIRE_LOG", "")
wire_log = None if _destination in ("", "0") else open_log(_destination)
