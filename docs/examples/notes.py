"""Notes in SQLite, served on stdio: python notes.py notes.db"""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

from sansio_mcp import CallTool, InputRequired, Request, Server, ServerInfo, ToolAnnotations, ToolError
from sansio_mcp_adapters import stdio
from sansio_mcp_adapters.toolbox import Context, Schema, Toolbox

TABLE = """
CREATE TABLE IF NOT EXISTS notes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    title TEXT NOT NULL UNIQUE,
    body TEXT NOT NULL,
    folder TEXT NOT NULL,
    created TEXT NOT NULL
)
"""

Database = Context[sqlite3.Connection]
NoteId = Annotated[int, Schema("The id of a note.", ge=1, lt=2**53)]


class Folder(Enum):
    INBOX = "inbox"
    WORK = "work"
    HOME = "home"


@dataclass
class Draft:
    title: Annotated[str, Schema("No two notes may share one.", min_length=1, max_length=200)]
    body: str = ""
    folder: Folder = Folder.INBOX


@dataclass
class Note:
    id: int
    title: str
    body: str
    folder: Folder
    created: datetime


@dataclass
class Found:
    notes: list[Note]


@dataclass
class Confirmation:
    delete: Annotated[bool, Schema("This cannot be undone.", title="Delete it")]


box = Toolbox()


def select(database: sqlite3.Connection, condition: str, *values: object) -> list[Note]:
    rows = database.execute(f"SELECT id, title, body, folder, created FROM notes WHERE {condition}", values)
    return [Note(id, title, body, Folder(folder), datetime.fromisoformat(at)) for id, title, body, folder, at in rows]


def existing(database: sqlite3.Connection, id: int) -> Note:
    if not (notes := select(database, "id = ?", id)):
        raise ToolError(f"There is no note {id}. Find its id with search_notes.")
    return notes[0]


@box.tool(annotations=ToolAnnotations(destructive_hint=False))
def add_notes(drafts: Annotated[list[Draft], Schema(min_length=1)], database: Database) -> Found:
    """Saves new notes: all of them, or none."""
    saved = []
    for draft in drafts:
        row = (draft.title, draft.body, draft.folder.value, datetime.now(UTC).isoformat())
        try:
            database.execute("INSERT INTO notes (title, body, folder, created) VALUES (?, ?, ?, ?)", row)
        except sqlite3.IntegrityError:
            raise ToolError(f"There is a note titled {draft.title!r} already. Nothing was saved.") from None
        saved += select(database, "title = ?", draft.title)
    return Found(saved)


@box.tool(annotations=ToolAnnotations(read_only_hint=True))
def search_notes(
    database: Database,
    text: Annotated[str, "What the title or the body must contain."] = "",
    limit: Annotated[int, Schema(ge=1, le=100)] = 20,
) -> Found:
    """Finds notes, newest first."""
    return Found(select(database, "instr(lower(title || ' ' || body), lower(?)) ORDER BY id DESC LIMIT ?", text, limit))


@box.tool(annotations=ToolAnnotations(destructive_hint=False, idempotent_hint=True))
def move_note(id: NoteId, folder: Folder, database: Database) -> Note:
    """Moves a note to another folder."""
    database.execute("UPDATE notes SET folder = ? WHERE id = ?", (folder.value, id))
    return existing(database, id)


@box.tool
def delete_note(id: NoteId, request: CallTool, database: Database) -> str | InputRequired:
    """Deletes a note, once the user has confirmed it."""
    note = existing(database, id)
    answer = box.ask(request, f"Delete the note {note.title!r}?", Confirmation)
    if isinstance(answer, InputRequired):
        return answer
    if answer is None or not answer.delete:
        return f"Kept {note.title!r}."
    database.execute("DELETE FROM notes WHERE id = ?", (id,))
    return f"Deleted {note.title!r}."


@box.resource("notes://note/{id}", mime_type="text/markdown")
def note(id: NoteId, database: Database) -> str | None:
    """One note."""
    return next((f"# {each.title}\n\n{each.body}" for each in select(database, "id = ?", id)), None)


@box.prompt
def summarise(folder: Folder, database: Database, length: Literal["short", "long"] = "short") -> list[str]:
    """Asks for a summary of one folder."""
    notes = select(database, "folder = ? ORDER BY id", folder.value)
    return [f"Write a {length} summary of these notes.", *(f"{each.title}: {each.body}" for each in notes)]


def make_server(path: Path) -> Server:
    with closing(sqlite3.connect(path)) as database:
        database.execute(TABLE)

    @contextmanager
    def transaction(request: Request, context: object) -> Iterator[sqlite3.Connection]:
        # A connection for each call, since an async adapter runs calls on several threads.
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            yield database

    return Server(ServerInfo("notes", "1.0.0"), box, scope=transaction)


if __name__ == "__main__":
    stdio.serve(make_server(Path(sys.argv[1] if sys.argv[1:] else "notes.db")))
