"""The diff that operations on files would make. They are carried out on copies in memory, which the history compares.

It is apart from `previews` so that a question about a command does not load the diff writer.
"""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from cortex.config.zones import Zones
from cortex.effects import editing, reading
from cortex.history.diffs import as_text
from cortex.history.review.patches import Differ, FileDiff, quoted
from cortex.history.review.secret_copies import SecretCopies, present_secrets
from cortex.store.changes import Version
from cortex.store.chunks import digest_of
from cortex.store.contents import Contents
from cortex.types import Operation
from cortex.util.secrets import is_secret

_LARGEST = 1 << 20  # bytes of one file
_MAX_READ = 2 << 20  # of all files together, since a hook has little time
_MAX_FILES = 50
_MAX_COUNTED = 10_000  # files in a directory
_MAX_DIFF = 200_000  # characters
_REGULAR = stat.S_IFREG | 0o644
_LINK = "as a link to "
_EVERYWHERE = r"everywhere|replace_?[aA]ll=|allow_multiple=|expected_replacements="


class _File(NamedTuple):
    mode: int = 0  # as git has it; 0 where there is nothing
    data: bytes | None = b""  # None if it was not read


class _Memory(Contents):
    """As much of the store of contents as a `Differ` uses, with no database."""

    def __init__(self) -> None:
        self._data: dict[bytes, bytes] = {}

    def version(self, file: _File) -> Version:
        if not file.mode:
            return Version()
        self._data[digest := digest_of(file.data or b"")] = file.data or b""
        return Version(file.mode, digest)

    def read(self, digest: bytes, limit: int = -1) -> bytes:
        return self._data[digest] if limit < 0 else self._data[digest][:limit]

    def is_intact(self, digest: bytes) -> bool:
        return digest in self._data


class Simulation:
    """`remarks`, `compared` and `has_secret_content` are complete once `diff` has been called."""

    def __init__(self, operations: Sequence[Operation], zones: Zones, mask: Callable[[str], str]) -> None:
        self.remarks: list[str] = []  # not masked
        self.compared: list[str] = []  # the paths whose present state the diff depends on
        self.has_secret_content = False
        self._zones, self._mask = zones, mask
        self._before: dict[str, _File] = {}
        self._after: dict[str, _File] = {}
        self._sources: dict[str, str] = {}  # of the files that are moved, by their new paths
        self._secret: set[str] = set()  # paths that are secret by the name of a link or of their source
        self._unread, self._left_out = _MAX_READ, 0
        for op in operations:
            if any(map(is_secret, op.paths + op.spelled)):
                self._secret.update(op.paths)
            if op.kind == "write":
                self._write(op)
            else:
                self._relocate(op)

    def diff(self) -> str:
        memory = _Memory()
        differ = Differ(
            memory, SecretCopies((), memory, self._is_secret, present_secrets(self._zones.root)), self._mask
        )
        pieces = []
        for old_path, path, old, new in self._pairs():
            name = self._zones.short(path)
            if old.data is None or new.data is None:
                if old != new:
                    self.remarks.append(f"The content of {name} is not shown: it is too large, or cannot be read.")
                old, new = old._replace(data=b""), new._replace(data=b"")
            if old == new and old_path == path:
                continue
            pair = FileDiff(name, self._zones.short(old_path), memory.version(old), memory.version(new))
            if (file := differ.compare(pair)).left_out == "refused_name":
                file = self._compare_in_git(differ, pair)
            self.has_secret_content |= file.left_out == "secret" and bool(new.mode)
            pieces.append(file.readable())
        if self._left_out:
            least = "At least " if self._left_out >= _MAX_COUNTED - _MAX_FILES else ""
            self.remarks.append(f"{least}{self._left_out:,} more files would change, and are not shown.")
        if not (pieces or self.remarks) and self._after:
            self.remarks.append("The content would stay as it is.")
        diff, lines = first_lines("".join(pieces), _MAX_DIFF)
        if lines:
            self.remarks.append(f"The diff is too long to keep: its last {lines:,} lines are not shown.")
        return diff

    def _compare_in_git(self, differ: Differ, pair: FileDiff) -> FileDiff:
        """A patch cannot hold git's own files, but a change to a hook must be seen. So it gets another name."""
        if self._is_secret(pair.path) or self._is_secret(pair.old_path):
            return replace(pair, left_out="secret")
        file = differ.compare(FileDiff("file", "file", pair.old, pair.new))
        hunks = file.hunks.replace("/file\n", f"/{quoted(pair.path)}\n", bool(pair.old.mode) + bool(pair.new.mode))
        return replace(file, path=pair.path, old_path=pair.old_path, hunks=hunks)

    def _pairs(self) -> Iterator[tuple[str, str, _File, _File]]:
        """The old and the new path of each file, and what it holds before and after."""
        moved = set(self._sources.values())
        for path, new in self._after.items():
            old = self._before[path]
            if source := self._sources.get(path):
                if old.mode:  # the move replaces it
                    yield path, path, old, _File()
                yield source, path, self._before[source], new
            elif path not in moved:
                yield path, path, old, new
            elif new.mode:
                yield path, path, _File(), new

    def _is_secret(self, name: str) -> bool:
        path = os.path.join(self._zones.root, name)
        return path in self._secret or is_secret(path)

    def _has_room_for(self, path: str) -> bool:
        has_room = path in self._after or len(self._after) < _MAX_FILES
        self._left_out += not has_room
        return has_room

    def _now(self, path: str) -> _File:
        """What the path holds after the operations so far."""
        if path not in self._before:
            self._before[path] = self._read(path)
            self.compared.append(path)
        return self._after.get(path, self._before[path])

    def _read(self, path: str) -> _File:
        try:
            mode = os.lstat(path).st_mode
        except OSError:
            return _File()
        data = None
        with contextlib.suppress(OSError):
            if stat.S_ISLNK(mode):
                return _File(stat.S_IFLNK, os.fsencode(os.readlink(path)))
            if stat.S_ISREG(mode):
                data = reading.read(path, min(_LARGEST, self._unread))
                self._unread -= len(data)
        return _File(stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644), data)

    def _relocate(self, op: Operation) -> None:
        """A deletion, a move or a copy, of a file or of all that is in a directory."""
        top = op.paths[0]
        if not (os.path.lexists(top) or top in self._after):
            self.remarks.append(f"There is nothing at {self._zones.short(top)} now.")
            self.compared.append(top)
            return
        for source in islice(_files_at(top), _MAX_COUNTED):
            if not self._has_room_for(source):
                continue
            file = self._now(source)
            if op.kind != "copy":
                self._after[source] = _File()
            if op.kind != "delete":
                self._now(target := op.paths[1] + source.removeprefix(top))
                self._after[target] = file if op.content is None else file._replace(data=op.content)
                if top in self._secret or is_secret(source):
                    self._secret.add(target)
                if op.kind == "move":
                    self._sources[target] = source
        if os.path.isdir(top):
            self.compared.append(top)

    def _write(self, op: Operation) -> None:
        path, name = op.paths[0], self._zones.short(op.paths[0])
        if (op.content is None and not op.detail.startswith(_LINK)) or not self._has_room_for(path):
            return
        if op.previous is not None:  # opening may have emptied the file
            self._before.setdefault(path, _File(self._read(path).mode or _REGULAR, op.previous))
        old = self._now(path)
        if op.is_streamed and path in self.compared:  # the refusal has yet to put the file back
            self.compared.remove(path)
        if op.content is None:
            self._after[path] = _File(stat.S_IFLNK, os.fsencode(op.detail.removeprefix(_LINK)))
            return
        new = _written(op, old)
        if new is None or old.data is None:
            # The operation's own texts are still worth seeing.
            why = "is too large or cannot be read" if old.data is None else "does not show where this change would go"
            self.remarks.append(f"The file {name} {why}, so the diff has only the operation's own text.")
            replaced, new = _sides(op.hunks) if op.hunks else (op.replaced or b"", op.content)
            self._before[self._sources.get(path, path)] = old = _File(old.mode or _REGULAR, replaced)
        if len(new) > _LARGEST + len(old.data or b""):
            self.remarks.append(f"{name} would get {len(new):,} bytes. Only the start is shown.")
            new = new[:_LARGEST].decode(errors="ignore").encode()
        self._after[path] = _File(old.mode or _REGULAR, new)


def first_lines(diff: str, most: int) -> tuple[str, int]:
    """The start of a diff, in about `most` characters, and how many lines are left out or cut."""
    if len(diff) <= most:
        return diff, 0
    end = diff.rfind("\n", 0, most) + 1
    if end < most // 2:  # one line is very long
        return f"{diff[:most]}…\n", diff.count("\n", most)
    return diff[:end], diff.count("\n", end)


def _files_at(path: str) -> Iterator[str]:
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    for directory, directories, files in os.walk(path):
        directories.sort()
        links = (name for name in directories if os.path.islink(os.path.join(directory, name)))
        yield from (os.path.join(directory, name) for name in sorted([*files, *links]))


def _written(op: Operation, old: _File) -> bytes | None:
    """What the file holds after a write. None if that cannot be told."""
    data, content = old.data or b"", op.content or b""
    if op.new_text is not None and content in (whole := op.new_text.encode("utf-8", "surrogateescape")):
        return whole  # unless a rule has changed the content
    if op.detail.startswith("appending"):
        return (as_text(data) or "").encode() + content if b"\0" in data and as_text(data) else data + content
    if op.detail.startswith("in place") and data:
        return None
    if op.replaced is None or not (op.replaced or op.hunks or data):
        return content
    hunks = [_sides(hunk) for hunk in re.split(r"(?m)^@@.*\n", op.hunks) if hunk]
    cell = re.search(r"in cell (\d+)", op.detail)
    try:
        for sides in hunks or [(op.replaced, content)]:
            before, after = (side.decode("utf-8", "surrogateescape") for side in sides)
            everywhere = bool(re.search(_EVERYWHERE, op.detail))
            data, _ = editing.edit(data, before, after, everywhere, "", cell=int(cell[1]) if cell else None)
    except (ValueError, LookupError):
        return None
    return data


def _sides(hunks: str) -> tuple[bytes, bytes]:
    """The old and the new lines of a patch's hunks, with their context."""
    lines = [line.encode("utf-8", "replace") + b"\n" for line in hunks.split("\n") if line]
    old, new = (b"".join(line[1:] for line in lines if line[:1] in signs) for signs in (b" -", b" +"))
    return old, new
