"""Tasks in an SQLite file, which the processes of one machine can share."""

import os
import sqlite3
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ._stores import Key, Outages

_SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS mcp_tasks (owner TEXT, id TEXT, expires_at REAL, data BLOB, PRIMARY KEY (owner, id));
CREATE INDEX IF NOT EXISTS mcp_tasks_by_expiry ON mcp_tasks (expires_at);
"""
_BUSY_SECONDS = 5.0


class SqliteStore:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser().absolute()
        with suppress(FileExistsError):  # It holds callers' arguments and results, so only its owner may read it.
            self._path.touch(0o600, exist_ok=False)
        self._outages = Outages("store", sqlite3.Error)
        self._idle: dict[int, list[sqlite3.Connection]] = {}  # By process: a connection must not cross a fork.
        weakref.finalize(self, _close, self._idle)

    def now(self) -> float:
        return time.time()

    def get(self, key: Key) -> bytes | None:
        with self._connection() as database:
            query = "SELECT data FROM mcp_tasks WHERE owner = ? AND id = ? AND expires_at > ?"
            rows = database.execute(query, (*key, self.now())).fetchall()
            return rows[0][0] if rows else None

    def add(self, key: Key, data: bytes, expires_at: float, most: int) -> bool:
        with self._connection() as database:
            database.execute("DELETE FROM mcp_tasks WHERE expires_at <= ?", (self.now(),))
            query = "INSERT INTO mcp_tasks SELECT ?, ?, ?, ? WHERE (SELECT count(*) FROM mcp_tasks WHERE owner = ?) < ?"
            return database.execute(query, (*key, expires_at, data, key.owner, most)).rowcount == 1

    def swap(self, key: Key, old: bytes, new: bytes, expires_at: float) -> bool:
        with self._connection() as database:
            query = "UPDATE mcp_tasks SET data = ?, expires_at = ? WHERE owner = ? AND id = ? AND data = ?"
            return database.execute(query, (new, expires_at, *key, old)).rowcount == 1

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """One that fails is closed, so that the next use starts afresh."""
        idle = self._idle.setdefault(os.getpid(), [])
        with self._outages.reported():
            try:
                database, is_new = idle.pop(), False
            except IndexError:
                database = sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
                is_new = True
            try:
                if is_new:
                    with suppress(sqlite3.OperationalError):  # It does not wait for another who is doing the same.
                        database.execute("PRAGMA journal_mode = WAL").fetchall()
                    database.executescript(_SCHEMA)
                yield database
            except BaseException:
                database.close()
                raise
        idle.append(database)


def _close(idle: dict[int, list[sqlite3.Connection]]) -> None:
    for database in idle.pop(os.getpid(), []):
        database.close()
