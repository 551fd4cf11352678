"""The host's record of the files that a program has open for writing."""

import contextlib
import os
import threading
from collections.abc import Iterator

from msgspec.structs import replace

from cortex.effects import reading, writing
from cortex.types import Operation
from cortex_prompts import render

_CONTEXT = 64 << 10  # how much of what was written earlier is judged again with each piece
_LARGEST_IN_PLACE = 8 << 20  # a larger file that is not emptied is not copied each time that it is opened


class OpenFile:
    """What was written through one descriptor, and how to take that back."""

    def __init__(self, asked: Operation, flags: int) -> None:
        self.path = ""  # the real one, once it is open
        self.accepted: Operation | None = None  # the newest write that passed
        self.original: bytes | None = None
        # Why the rules asked about the file before they saw any content, and whether the user has approved that.
        self.objection: object = None
        self.is_approved = False
        self._asked, self._flags = asked, flags
        self._before: os.stat_result | None = None
        self._opened: os.stat_result | None = None
        self._context = b""
        self._written = 0

    @property
    def is_whole(self) -> bool:
        """Whether all of the file's content comes through this descriptor."""
        return self._before is None or bool(self._flags & os.O_TRUNC)

    def open(self, op: Operation, mode: int, data: bytes, max_copied: int) -> int:
        """Open the file, and write the data. Returns the descriptor."""
        path = op.paths[0]
        with contextlib.suppress(OSError):  # opening says what is wrong
            self._before = os.lstat(path)
            if not self._flags & os.O_EXCL and (self._flags & os.O_TRUNC or not self._flags & os.O_APPEND):
                self.original = reading.read(path, max_copied if self._flags & os.O_TRUNC else _LARGEST_IN_PLACE)
        descriptor = reading.open_file(path, self._flags, mode)
        try:
            self.path, self.accepted, self._opened = path, op, os.fstat(descriptor)
            writing.write_all(descriptor, data)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def skip(self, size: int, end: bytes) -> None:
        """Count pieces that were written without being shown."""
        if size:
            self._written, self._context = self._written + size, end[-_CONTEXT:]

    def writing(self, data: bytes, encoding: str) -> Operation:
        """The write of the next piece. It starts with earlier ones, since a word may be split between two."""
        return replace(self._asked, content=_as_utf8(self._context + data, encoding), previous=self.original)

    def accept(self, op: Operation, data: bytes, encoding: str) -> bytes:
        """What to write for a piece that has passed as `op`, which a rule may have modified."""
        if op.content != _as_utf8(whole := self._context + data, encoding):
            whole = op.content or b""
            whole = whole.decode("utf-8", "surrogateescape").encode(encoding) if encoding else whole
            if not whole.startswith(self._context):
                raise ValueError(render("effects.cannot_rewrite", name=os.path.basename(op.paths[0])))
        data = whole[len(self._context) :]
        self.accepted, self._context = op, whole[-_CONTEXT:]
        self._written += len(data)
        return data

    def approve(self, *, covers_all: bool) -> None:
        """Record an approval: of the file with all its pieces, or only of the content so far, not to be shown again."""
        self.is_approved = self.is_approved or covers_all
        if not covers_all:
            self._context = b""

    def restore(self) -> bool:
        """Put the file back as it was before it was opened. Returns whether that was possible."""
        try:
            now = os.lstat(self.path)
            if self._opened is None or not os.path.samestat(now, self._opened):
                return False
            if self._before is None:
                writing.remove(self.path, files=True, directories=False, recursive=False)
            elif self.original is not None:
                self._overwrite(0, self.original)
            elif self._flags & os.O_APPEND and now.st_size == self._before.st_size + self._written:
                self._overwrite(self._before.st_size, b"")  # nobody else has appended meanwhile
            else:
                return not (self._written or self._flags & os.O_TRUNC)
        except OSError as error:
            return isinstance(error, FileNotFoundError) and self._before is None  # a temporary file, gone already
        return True

    @contextlib.contextmanager
    def as_it_was(self) -> Iterator[None]:
        """During the block, a file that has only been emptied so far holds its old content."""
        is_emptied = bool(self.original and self._flags & os.O_TRUNC and not os.path.getsize(self.path))
        is_restored = is_emptied and self.restore()
        yield
        if is_restored:
            os.close(reading.open_file(self.path, os.O_WRONLY | os.O_TRUNC))

    def _overwrite(self, start: int, data: bytes) -> None:
        """In place, so that the file keeps its inode and its other names."""
        assert self._before
        with open(reading.open_file(self.path, os.O_WRONLY), "wb") as file:
            file.seek(start)
            file.write(data)
            file.truncate()
        with contextlib.suppress(PermissionError):  # only its owner may
            writing.set_times(self.path, (self._before.st_atime_ns, self._before.st_mtime_ns))


class OpenFiles:
    """One turn's open files, by the number that the worker gave each. Safe to share between threads."""

    def __init__(self, max_kept: int) -> None:
        self.authored: set[str] = set()  # the paths whose whole content the program wrote
        self.moved: dict[str, str] = {}  # where the program has renamed files to
        self._files: dict[int, OpenFile] = {}
        self._max_kept, self._kept = max_kept, 0
        self._lock = threading.Lock()

    def get(self, handle: int) -> OpenFile | None:
        return self._files.get(handle)

    def add(self, handle: int, file: OpenFile) -> None:
        """Past the limit, the files that were opened first lose their old content."""
        with self._lock:
            self._files[handle] = file
            if file.path and file.is_whole:
                self.authored.add(file.path)
            self._kept += len(file.original or b"")
            for older in self._files.values():
                if self._kept <= self._max_kept:
                    break
                self._kept, older.original = self._kept - len(older.original or b""), None

    def bring_back(self, path: str) -> None:
        """After a refused write, restore a file that the program had renamed to make way for its new version.

        `fileinput` deletes that backup whatever happens, which would leave neither version.
        """
        if path in self.moved and not os.path.lexists(path):
            with contextlib.suppress(OSError):
                writing.copy(self.moved[path], path)

    def pop(self, handle: int) -> OpenFile | None:
        with self._lock:
            if file := self._files.pop(handle, None):
                self._kept -= len(file.original or b"")
            return file


def _as_utf8(data: bytes, encoding: str) -> bytes:
    """Rules see text as UTF-8, whatever encoding the file gets."""
    with contextlib.suppress(LookupError):  # no encoding, or one of the program's own
        return data.decode(encoding, "replace").encode("utf-8", "replace") if encoding else data
    return data
