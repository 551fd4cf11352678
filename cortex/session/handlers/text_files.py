"""For the handlers that change text in place: read a file through the gate, and write several files or none."""

import contextlib
import errno
import time
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from cortex.effects import editing, reading, writing
from cortex.session.handlers.context import Turn
from cortex.types import Operation
from cortex.util import log
from cortex_prompts import render
from cortex_sdk import text

_GUESSES_NOTED = 3
_LOCK_SECONDS = 5


class TextFile(NamedTuple):
    """A file as it was read. `text` has the file's own line ends, and encodes back to the very same bytes."""

    path: str  # the real one
    name: str  # for messages
    data: bytes | None  # None for a file that is yet to be made
    encoding: text.Encoding
    text: str


class FileChange(NamedTuple):
    file: TextFile
    text: str | None  # the whole new text; None deletes the file


def read_text(turn: Turn, path: str | bytes, *, encoding: str | None = None, quietly: bool = False) -> TextFile:
    """Raises Denied, OSError, or ValueError for a binary. `quietly` is for a read that is only part of a change."""
    real = turn.gate.authorize(turn.gate.file_operation("read", path), quietly=quietly).paths[0]
    data, name = reading.read(real, turn.max_file), turn.zones.short(real)
    found, exact = editing.decode_exactly(data, name, encoding, partial(guess_and_note, turn, name))
    return TextFile(real, name, data, found, exact)


def new_file(turn: Turn, path: str | bytes) -> TextFile:
    """The `file` of a change that creates a file."""
    real = turn.gate.file_operation("write", path).paths[0]
    return TextFile(real, turn.zones.short(real), None, text.UTF8, "")


def guess_and_note(turn: Turn, name: str, data: bytes) -> text.Encoding | None:
    """A guess at an encoding can be wrong, so the model is told of it."""
    found = text.guess(data)
    if found and found.is_guess and name and len(turn.guessed) < _GUESSES_NOTED:
        turn.guessed.add(name)
        turn.note(render("editing.guessed", name=name[:200], codec=found.codec))
    return found


def write_all(turn: Turn, changes: Sequence[FileChange]) -> list[str]:
    """Make every change or none, and return the names of the files that changed. Only a `slow` handler may call it.

    All changes pass the gate before the first is made. Raises ValueError if a file is no longer as it was read.
    """
    changes = [change for change in changes if change.file.data is None or change.text != change.file.text]
    with contextlib.ExitStack() as stack:
        contents: list[bytes | None] = []
        for file, new in changes:
            if new is None:
                stack.enter_context(turn.gate.operation(turn.gate.file_operation("delete", file.path)))
                contents.append(None)
                continue
            start, kept = _unchanged_ends(file.text, new)
            op, _ = stack.enter_context(turn.gate.operation(_edit_operation(turn, file, new, start, kept)))
            new = new[:start] + (op.content or b"").decode("utf-8", "surrogateescape") + new[len(new) - kept :]
            contents.append(editing.encode_changed(file.data or b"", file.text, file.encoding, new, file.name))
        give_up_at = time.monotonic() + _LOCK_SECONDS
        with turn.edit_lock.held(lambda: time.monotonic() > give_up_at):
            _replace_all(turn, [change.file for change in changes], contents)
    return [change.file.name for change in changes]


def _unchanged_ends(old: str, new: str) -> tuple[int, int]:
    """How many characters, in whole lines, the two texts share at their start and at their end."""
    old_lines, new_lines = old.splitlines(True), new.splitlines(True)
    first = _shared(old_lines, new_lines)
    last = _shared(old_lines[len(first) :][::-1], new_lines[len(first) :][::-1])
    return sum(map(len, first)), sum(map(len, last))


def _shared(old: list[str], new: list[str]) -> list[str]:
    return [line for line, _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))]


def _edit_operation(turn: Turn, file: TextFile, new: str, start: int, kept: int) -> Operation:
    """The change as an edit of the lines that differ, which is what rules judge and what a person approves."""
    old_part, new_part = (
        whole[start : len(whole) - kept].encode("utf-8", "surrogateescape") for whole in (file.text, new)
    )
    replaced = None if file.data is None else old_part
    return turn.gate.file_operation("write", file.path, replaced=replaced, content=new_part)


def _replace_all(turn: Turn, files: Sequence[TextFile], contents: Sequence[bytes | None]) -> None:
    for file in files:
        if _content(turn, file.path) != file.data:
            raise ValueError(render("editing.changed-meanwhile", name=file.name))
    with contextlib.ExitStack() as on_failure:
        for file, content in zip(files, contents, strict=True):
            _put(turn, file.path, content)
            on_failure.callback(_put_back, turn, file)
        on_failure.pop_all()


def _content(turn: Turn, path: str) -> bytes | None:
    try:
        return reading.read(path, turn.max_file)
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise
        return None


def _put(turn: Turn, path: str, content: bytes | None) -> None:
    if content is None:
        writing.remove(path, files=True, directories=False, recursive=False)
        return
    with writing.creating(path, 0o666, turn.umask):
        writing.write(path, content)


def _put_back(turn: Turn, file: TextFile) -> None:
    with log.log_errors("a file could not be put back; undo still can", OSError):
        _put(turn, file.path, file.data)
