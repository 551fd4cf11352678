"""For the handlers that change text in place: read a file through the gate, and write several files or none."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from cortex.effects import editing, reading, writing
from cortex.gate.decision import Decision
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
    mode: int | None = None  # permission bits to set


class _Write(NamedTuple):
    file: TextFile
    content: bytes | None
    mode: int | None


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
    changes = _distinct(changes)
    decisions: list[Decision] = []
    judged = []
    for change in changes:
        turn.raise_if_over()
        judged.append(_judge(turn, change, decisions))
    with turn.gate.operations(decisions), holding_edit_lock(turn):
        _replace_all(turn, judged)
    return [write.file.name for write in judged]


def holding_edit_lock(turn: Turn) -> contextlib.AbstractContextManager[bool]:
    """Keeps other sessions from editing between a file's read and its write."""
    give_up_at = time.monotonic() + _LOCK_SECONDS
    return turn.edit_lock.held(lambda: time.monotonic() > give_up_at)


def _distinct(changes: Sequence[FileChange]) -> list[FileChange]:
    """Those that change something. Through a link, one file can be among them twice."""
    by_path: dict[str, FileChange] = {}
    for change in changes:
        before = None if change.file.data is None else change.file.text
        if (change.text != before or change.mode is not None) and by_path.setdefault(
            change.file.path, change
        ) != change:
            raise ValueError(render("editing.changed-twice", name=change.file.name))
    return list(by_path.values())


def _judge(turn: Turn, change: FileChange, decisions: list[Decision]) -> _Write:
    """What to write, once rules have had their say. Adds the decisions on it to `decisions`."""
    file, new, mode = change

    def decide(op: Operation) -> Operation:
        decision = turn.gate.decide(op)
        if (decision.operation.paths, decision.operation.replaced) != (op.paths, op.replaced):
            raise ValueError(render("editing.redirected", name=file.name))
        decisions.append(decision)
        return decision.operation

    if new is None:
        decide(turn.gate.file_operation("delete", file.path))
        return _Write(file, None, None)
    content = file.data
    if content is None or new != file.text:
        start, kept = _unchanged_ends(file.text, new)
        op = decide(_edit_operation(turn, file, new, start, kept))
        new = new[:start] + (op.content or b"").decode("utf-8", "surrogateescape") + new[len(new) - kept :]
        content = editing.encode_changed(file.data or b"", file.text, file.encoding, new, file.name)
    if mode is not None:
        decide(turn.gate.file_operation("chmod", file.path, detail=f"to mode {mode:o}"))
    return _Write(file, content, mode)


def _unchanged_ends(old: str, new: str) -> tuple[int, int]:
    """How many characters, in whole lines, the two texts share at their start and at their end."""
    old_lines, new_lines = old.splitlines(True), new.splitlines(True)
    first, last = editing.shared_ends(old_lines, new_lines)
    return sum(map(len, old_lines[:first])), sum(map(len, old_lines[len(old_lines) - last :]))


def _edit_operation(turn: Turn, file: TextFile, new: str, start: int, kept: int) -> Operation:
    """The change as an edit of the lines that differ, which is what rules judge and what a person approves."""
    old_part, new_part = (
        whole[start : len(whole) - kept].encode("utf-8", "surrogateescape") for whole in (file.text, new)
    )
    replaced = None if file.data is None else old_part
    return turn.gate.file_operation("write", file.path, replaced=replaced, content=new_part, new_text=new)


def _replace_all(turn: Turn, writes: Sequence[_Write]) -> None:
    for file, _, _ in writes:
        if _content(turn, file.path) != file.data:
            raise ValueError(render("editing.changed-meanwhile", name=file.name))
    with contextlib.ExitStack() as on_failure:
        # Deletions come last, so that a moved file is never in neither place.
        for file, content, mode in sorted(writes, key=lambda write: write.content is None):
            old_mode = None if file.data is None else stat.S_IMODE(os.stat(file.path).st_mode)
            on_failure.callback(_remove_directories, _missing_directories(file.path))
            try:
                _put(turn, file.path, content, mode)
            except OSError as error:
                error.filename = file.name
                raise
            on_failure.callback(_put_back, turn, file, old_mode)
        on_failure.pop_all()


def _content(turn: Turn, path: str) -> bytes | None:
    try:
        return reading.read(path, turn.max_file)
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise
        return None


def _put(turn: Turn, path: str, content: bytes | None, mode: int | None) -> None:
    if content is None:
        writing.remove(path, files=True, directories=False, recursive=False)
    elif mode is None:
        with writing.creating(path, 0o666, turn.umask):
            writing.write(path, content)
    else:
        with writing.replacing(path, mode) as file:
            file.write(content)


def _put_back(turn: Turn, file: TextFile, mode: int | None) -> None:
    with log.log_errors("a file could not be put back; undo still can", OSError):
        _put(turn, file.path, file.data, mode)


def _missing_directories(path: str) -> list[str]:
    """Those that writing the file will make, the deepest first."""
    missing = []
    while not os.path.lexists(path := os.path.dirname(path)):
        missing.append(path)
    return missing


def _remove_directories(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            writing.remove(path, files=False, directories=True, recursive=False)
