"""What a person types, where that differs by system."""

import shlex
from select import select
from typing import IO

from .files import IS_WINDOWS
from .interrupts import longest_wait

END_OF_INPUT_KEYS = "Ctrl-Z and Enter" if IS_WINDOWS else "Ctrl-D"


def read_line(file: IO[bytes]) -> bytes:
    """From an unbuffered file, in short waits until the line begins. On Windows, `select` takes only sockets."""
    while not IS_WINDOWS and not select([file], [], [], longest_wait())[0]:
        pass
    return file.readline()


def split_command(text: str) -> list[str]:
    """Its words, grouped by single or double quotes. ValueError if a quote is not closed."""
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if IS_WINDOWS:  # A backslash is part of a path there, and escapes nothing.
        words.escape = ""
    return list(words)
