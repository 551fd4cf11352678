"""Prepare diffs for `templates/diffs.html`.

Every file is listed. Those that fit into a page's budget are shown at once, and each of the others has a URL from which
it is loaded when it is opened. That URL holds the two versions themselves, so it gives the same diff however the
project has changed since. Of very many files, a page has cards for some, and only the names of the rest.
"""

import base64
import math
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from cortex.history.review.patches import Differ, FileDiff, is_in_diff
from cortex.history.versions import listed_directories, listed_files, with_parents
from cortex.store.changes import Change, Version
from cortex.types import CortexError

_MAX_CARDS, _MAX_COMPARED = 500, 100  # files, for one page
_MAX_READ, _MAX_READ_OF_FILE = 16 << 20, 2 << 20  # bytes
_MAX_SHOWN, _MAX_SHOWN_OF_FILE = 200_000, 40_000  # characters of diff
_PART_LINES, _PART_CHARACTERS = 5_000, 500_000  # of a diff that is loaded on demand
_KINDS = {"+": "added", "-": "removed", "@": "hunk", " ": "same"}

_Encoded = tuple[bytes, bytes, Version, Version]


class Line(NamedTuple):
    """A line of a diff. It has a number on each side that it is part of."""

    kind: str
    text: str
    old: int | None = None
    new: int | None = None


@dataclass
class FileView:
    """One file of a diff. Its names are masked."""

    name: str
    old_name: str = ""  # if it was moved
    status: str = ""
    counts: tuple[int, int] | None = None  # added and removed lines; None if it has not been compared
    lines: Sequence[Line] = ()
    remark: str = ""
    key: str = ""  # by which a request names it; empty if its name holds a secret
    is_deferred: bool = False


class Changes(NamedTuple):
    """One page of the files that a turn or a session has changed."""

    files: Sequence[FileView] = ()
    total: int = 0
    start: int = 0  # the index of the first of `files`
    others: str = ""  # the names of those on other pages, one on each line

    @property
    def previous(self) -> int | None:
        return max(self.start - _MAX_CARDS, 0) if self.start else None

    @property
    def next(self) -> int | None:
        return self.start + _MAX_CARDS if self.start + _MAX_CARDS < self.total else None


def changes(differ: Differ, pairs: Sequence[FileDiff], mask: Callable[[str], str], start: int) -> Changes:
    start = start if start < len(pairs) else 0
    others = [*pairs[:start], *pairs[start + _MAX_CARDS :]]
    names = "\n".join(pair.path.replace("\n", "\\n") for pair in others)
    return Changes(views(differ, pairs[start : start + _MAX_CARDS], mask), len(pairs), start, mask(names))


def views(differ: Differ, pairs: Iterable[FileDiff], mask: Callable[[str], str]) -> list[FileView]:
    """A view of each pair, with as many of them compared and shown as the budget allows."""
    found, to_read, to_show = [], _MAX_READ, _MAX_SHOWN
    for at, pair in enumerate(pairs):
        names = mask(pair.path), mask(pair.old_path)
        key = _encode(pair) if names == (pair.path, pair.old_path) else ""
        view = FileView(names[0], names[1] if pair.status == "renamed" else "", pair.status, key=key, is_deferred=True)
        found.append(view)
        if key:
            size = differ.size(pair, _MAX_READ_OF_FILE) if at < _MAX_COMPARED and to_read > 0 else math.inf
            if size > _MAX_READ_OF_FILE:
                continue
            to_read -= int(size)
        file = differ.compare(pair)
        view.counts = file.added, file.removed
        if len(file.hunks) <= min(to_show, _MAX_SHOWN_OF_FILE):
            to_show -= len(file.hunks)
            view.lines, view.remark, view.is_deferred = list(_numbered(file.hunks)), remark(file), False
    return found


def part(file: FileDiff, start: int) -> tuple[list[Line], int]:
    """As many lines of a diff from `start` on as one request returns, and the number of lines after those."""
    lines, shown, size = list(_numbered(file.hunks))[start:], 0, 0
    while shown < min(len(lines), _PART_LINES) and size < _PART_CHARACTERS:
        size += len(lines[shown].text)
        shown += 1
    return lines[:shown], len(lines) - shown


def remark(file: FileDiff) -> str:
    """What has changed that the lines do not show."""
    parts = [file.remark]
    if stat.S_ISLNK(file.new.mode or file.old.mode):
        parts.append("A symbolic link; its text is the path that it points to")
    elif file.old.mode and file.new.mode and file.old.mode != file.new.mode:
        parts.append(f"Its mode changed from {file.old.mode & 0o777:o} to {file.new.mode & 0o777:o}")
    elif not file.old.mode and file.new.mode & stat.S_IXUSR:
        parts.append("It is executable")
    # A line's ending cannot be seen, so such lines would look unchanged.
    with_crlf = [bool(re.search(rf"(?m)^[{sign}].*\r$", file.hunks)) for sign in "-+"]
    if file.added and file.removed and with_crlf[0] != with_crlf[1]:
        parts.append(f"The changed lines now end in {'CRLF, not LF' if with_crlf[1] else 'LF, not CRLF'}")
    if not (file.hunks or any(parts)):
        parts.append("Moved, with its content unchanged" if file.status == "renamed" else "An empty file")
    return ". ".join(filter(None, parts))


def directories(changes: Sequence[Change]) -> list[tuple[str, str]]:
    """Each directory whose change no file in it shows, with what happened to it."""
    around_files = {parent for change in listed_files(changes) for parent in with_parents(change.path)}
    found = []
    for path, old, new, _ in sorted(listed_directories(changes)):
        if not is_in_diff(path):
            continue
        if old.mode and new.mode:
            found.append((f"{path}/", f"mode {old.mode & 0o777:o} to {new.mode & 0o777:o}"))
        elif path not in around_files:
            found.append((f"{path}/", "added" if new.mode else "deleted"))
    return found


def from_text(diff: str) -> list[FileView]:
    """The files of a git diff, all shown at once."""
    found = []
    for section in re.split(r"(?m)^diff --git ", diff)[1:]:
        head, start, rest = section.partition("\n@@")
        names, *remarks = head.split("\n")  # the same name twice, unless a line "rename to" follows
        name = names[: len(names) // 2].strip('"').removeprefix("a/")
        view = FileView(name, lines=list(_numbered(start.lstrip() + rest)))
        for line in remarks:
            if line.startswith("rename to "):
                view.name, view.old_name, view.status = line.removeprefix("rename to ").strip('"'), name, "renamed"
            elif line.startswith(("new file ", "deleted file ")):
                view.status = "added" if line.startswith("new") else "deleted"
            elif line and not line.startswith(("--- ", "+++ ", "rename from ", "similarity ")):
                view.remark += f". {line}" if view.remark else line
        kinds = [line.kind for line in view.lines]
        view.counts = kinds.count("added"), kinds.count("removed")
        found.append(view)
    return found


def decode(key: str) -> FileDiff:
    """The pair that a `FileView.key` stands for."""
    try:
        path, old_path, old, new = msgspec.msgpack.decode(base64.urlsafe_b64decode(key), type=_Encoded)
    except (ValueError, msgspec.DecodeError):
        raise CortexError("that names no changed file") from None
    return FileDiff(os.fsdecode(path), os.fsdecode(old_path or path), old, new)


def _encode(pair: FileDiff) -> str:
    old_path = pair.old_path if pair.status == "renamed" else ""
    encoded: _Encoded = os.fsencode(pair.path), os.fsencode(old_path), pair.old, pair.new
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(encoded)).decode()


def _numbered(hunks: str) -> Iterator[Line]:
    """The lines of a file's hunks. What comes before the first hunk is skipped."""
    old = new = -1
    for text in hunks.removesuffix("\n").split("\n"):
        if heading := re.match(r"@@ -(\d+)(?:,\d+)? \+(\d+)", text):
            old, new = map(int, heading.groups())
        if old >= 0:
            kind = _KINDS.get(text[:1], "remark")
            in_old, in_new = kind in ("same", "removed"), kind in ("same", "added")
            yield Line(kind, text.removesuffix("\r"), old if in_old else None, new if in_new else None)
            old, new = old + in_old, new + in_new
