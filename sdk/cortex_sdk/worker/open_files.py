"""Replacements for `open` and `os.open`. The host opens each file, and judges the data before it is written.

For reading, the host just hands over a descriptor. For writing there are three layers:

- `_Handle` tracks one descriptor. It shows each piece of data to the host (`wire.CheckWrite`) before it is written.
- `FileIO` holds writes back until the file is flushed, closed or sought in, as Python's own buffer may. So rules see
  the same content as for `write(path, text)`, even where `json.dump` delivers it a word at a time.
- `open` stacks Python's usual buffer and text layers on that.

A file that the program never closed is closed by the garbage collector, where Python ignores errors. A refusal there is
raised by the program's next call instead: see `channel.when_free`.
"""

import _io
import abc
import builtins
import codecs
import contextlib
import errno
import io
import itertools
import os
import threading
import types
import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from cortex_sdk import channel, wire
from cortex_sdk.channel import AnyPath, request_for_path
from cortex_sdk.devices import DEVICES
from cortex_sdk.errors import Denied
from cortex_sdk.worker import files

_STREAMS = {b"/dev/stdin": 0, b"/dev/stdout": 1, b"/dev/stderr": 2, b"/dev/fd/1": 1, b"/dev/fd/2": 2}
_DEVICES = tuple(map(os.fsencode, DEVICES))
_WRITING_MODES = ("w", "a", "x", "+w", "+a", "+x", "+r")  # sorted, and without "b" or "t"
_OVERLAP = 256  # bytes kept of the last piece, since a trigger may be split between two
_MAX_HELD = 4 << 20  # project rules are shown no more than this at once

_real = types.SimpleNamespace(open=builtins.open, open_code=_io.open_code, FileIO=_io.FileIO)
vars(_real).update(os_open=os.open, write=os.write, close=os.close, fstat=os.fstat)
_numbers = itertools.count(1)
_handles: dict[int, "_Handle"] = {}  # by descriptor
unflushed: weakref.WeakSet[Any] = weakref.WeakSet()  # the file objects that `open` has made for writing


def replacements() -> dict[Any, Callable[..., Any]]:
    """Each function of the standard library, with the one to use in its place."""
    of_io: dict[Any, Any] = {builtins.open: open, _io.open_code: open_code, _io.FileIO: FileIO}
    return {**of_io, os.open: open_descriptor, os.write: write, os.close: close}


class _Handle:
    """A descriptor that is open for writing, and that the host knows by a number.

    If the verdict may depend on the content, the file is not opened yet. The handle `is_waiting`, and its descriptor is
    /dev/null until there is a first piece to show.
    """

    def __init__(self, path: AnyPath, whole: bytes, flags: int, mode: int, *, may_wait: bool) -> None:
        self.refusal: Denied | None = None  # once a write is refused, so is every later one
        self._trigger: bytes | None = None  # if set, only a piece that contains it needs a check
        self._unchecked, self._last_bytes = 0, b""
        self._path, self._number = path, next(_numbers)
        self._opening = partial(wire.Open, whole, flags, mode, self._number)
        descriptor = _open(self._opening("later" if may_wait else "unknown"), path)
        self.is_waiting = descriptor is False
        self.descriptor = _open(wire.Open(b"/dev/null", os.O_WRONLY, 0), path) if self.is_waiting else descriptor
        self.needs_check = self.is_waiting or bool(flags & os.O_TRUNC)  # emptying a file is a write too
        self._identity = _real.fstat(self.descriptor)
        _handles[self.descriptor] = self

    @staticmethod
    def of(descriptor: int) -> "_Handle | None":
        """The descriptor's handle, if any. `dup2` or a close in C code may have given the number to another file."""
        with contextlib.suppress(OSError):
            if (handle := _handles.get(descriptor)) and os.path.samestat(_real.fstat(descriptor), handle._identity):
                return handle
        return None

    def checked(self, data: bytes | None, encoding: str = "") -> bytes:
        """Show the data to the host, and return what the caller should now write. Raises Denied.

        The host writes the first piece of a waiting file itself. None means that the content cannot be shown, and only
        opens such a file.
        """
        if self.refusal:
            raise self.refusal
        self.needs_check = False
        try:
            if self.is_waiting:
                content: Literal["unknown", "given"] = "unknown" if data is None else "given"
                descriptor = _open(self._opening(content, encoding), self._path, data or b"")
                os.dup2(descriptor, self.descriptor, inheritable=False)
                _real.close(descriptor)
                self.is_waiting, self._identity = False, _real.fstat(self.descriptor)
                return b""
            if data is None:
                return b""
            return self._check_piece(data, encoding)
        except Denied as refusal:
            self.refusal = Denied(str(refusal), refusal.rule, refusal.reason)  # a traceback would keep the file alive
            raise

    def _check_piece(self, data: bytes, encoding: str) -> bytes:
        """Ask the host about a piece, unless it has named a trigger that the piece lacks.

        That spares a call for each line of a log that is flushed line by line.
        """
        trigger, end = self._trigger, self._last_bytes
        if trigger and trigger not in data and trigger not in end + data[: len(trigger)]:
            self._unchecked, self._last_bytes = self._unchecked + len(data), _last_bytes_of(end, data)
            return data
        replacement: bytes | None
        replacement, self._trigger = channel.request(
            wire.CheckWrite(self._number, encoding, self._unchecked, end), data
        )
        self._unchecked, self._last_bytes = 0, _last_bytes_of(end, data)
        return data if replacement is None else replacement

    def close(self) -> None:
        if _handles.get(self.descriptor) is self:
            del _handles[self.descriptor]
        channel.when_free(partial(channel.request, wire.Close(self._number)))


def _last_bytes_of(earlier: bytes, data: bytes) -> bytes:
    return (earlier + data[-_OVERLAP:])[-_OVERLAP:]


class _LikeFileIO(abc.ABCMeta):
    """Makes `isinstance(file, io.FileIO)` true for the original class too, whose name `FileIO` takes over."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _real.FileIO) if cls is FileIO else super().__instancecheck__(instance)


class FileIO(io.FileIO, metaclass=_LikeFileIO):
    """Replaces `io.FileIO`. It checks each write at once, unless `open` has added a buffer and set `_holds_back`."""

    __module__ = "_io"
    _handle: _Handle | None = None
    _holds_back = _is_dropped = False
    _encoding = ""

    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        self._held, self._lock = bytearray(), threading.RLock()
        super().__init__(file, mode, closefd, opener or _opener)
        self._handle = _Handle.of(super().fileno()) if self.writable() else None

    def write(self, data: Any) -> Any:
        if self._handle is None or self.closed:
            return super().write(data)
        with self._lock, memoryview(data) as view:
            self._held += view
            if not self._holds_back or len(self._held) > _MAX_HELD:
                self.release()
            return view.nbytes

    def release(self) -> None:
        """Show the host what is held back, and write it."""
        if self._handle and self._held:
            channel.when_free(self._write_held)

    def _write_held(self) -> None:
        assert self._handle
        with self._lock:
            held, self._held = self._held, bytearray()
            piece = min(len(held), channel.max_size()) or 1
            for start in range(0, len(held), piece):
                with memoryview(self._handle.checked(bytes(held[start : start + piece]), self._encoding)) as data:
                    written = 0
                    while written < len(data):
                        written += super().write(data[written:])

    def _synced(self) -> Any:
        """Write what is held back, and return the plain file, for an operation that the host cannot follow."""
        self.release()
        if self._handle and self._handle.is_waiting and not self._handle.refusal:
            self._handle.checked(None)
        return super()

    def tell(self) -> int:
        return super().tell() + len(self._held)

    def seek(self, position: int, whence: int = os.SEEK_SET, /) -> Any:
        return self.tell() if (position, whence) == (0, os.SEEK_CUR) else self._synced().seek(position, whence)

    def truncate(self, size: int | None = None, /) -> Any:
        if self._handle and self._handle.refusal:
            raise self._handle.refusal
        return self._synced().truncate(size)

    def fileno(self) -> Any:
        descriptor = self._synced().fileno()
        if self._handle:
            self._handle.needs_check = False  # others may write the content now
        return descriptor

    def read(self, size: int | None = -1, /) -> Any:
        return self._synced().read(size)

    def readall(self) -> Any:
        return self._synced().readall()

    def readinto(self, buffer: Any, /) -> Any:
        return self._synced().readinto(buffer)

    def close(self) -> None:
        if self._handle is None or self.closed:
            super().close()
        else:
            # Python ignores an error in a file that nobody closed, as in `open(path, "w").write(text)`.
            channel.when_free(self._close, raise_later=self._is_dropped or self._finalizing)  # type: ignore[attr-defined]

    def _close(self) -> None:
        with self._lock:
            if (handle := self._handle) is None:
                return
            try:
                if self._held:
                    self._write_held()
                elif handle.needs_check and self.closefd:
                    handle.checked(b"")
            finally:
                self._handle = None
                super().close()
                if self.closefd:
                    handle.close()

    def __repr__(self) -> str:
        return super().__repr__().replace("<FileIO ", "<_io.FileIO ", 1)

    def _dealloc_warn(self, source: object) -> None:
        """The layers above call this when they are collected without having been closed."""
        self._is_dropped = True
        super()._dealloc_warn(source)  # type: ignore[misc]


def _buffer_class(buffer: Any) -> Any:
    """A subclass of a buffered writer whose `flush` also releases what `FileIO` holds back.

    The raw file cannot tell by itself whether a write comes from a flush or from a full buffer.
    """

    def flush(self: Any) -> None:
        buffer.flush(self)
        if not self.raw._is_dropped:
            self.raw.release()

    def refuse_pickling(self: Any, protocol: int) -> None:
        raise TypeError(f"cannot pickle '_io.{buffer.__name__}' object")

    return type(buffer.__name__, (buffer,), {"flush": flush, "__reduce_ex__": refuse_pickling, "__module__": "_io"})


_Writer, _Random = _buffer_class(io.BufferedWriter), _buffer_class(io.BufferedRandom)


def open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[Any, int], int] | None = None,
) -> Any:
    """Replaces the built-in `open`."""
    if not _is_for_writing(mode, buffering, (encoding, errors, newline)):
        return _real.open(file, mode, buffering, encoding, errors, newline, closefd, opener or _opener)
    # The same three layers as `io.open` makes, with our own first and second.
    file = os.fspath(file) if isinstance(file, os.PathLike) else file
    opened: Any = FileIO(file, mode.replace("t", ""), closefd, opener)
    try:
        if buffering == 1 and "b" in mode:
            warnings.warn("line buffering (buffering=1) isn't supported in binary mode", RuntimeWarning, stacklevel=2)
        if buffering:
            raw, size = opened, buffering if buffering > 1 else io.DEFAULT_BUFFER_SIZE
            opened = (_Random if "+" in mode else _Writer)(raw, size)
            raw._holds_back = True
        if "b" not in mode:
            opened = io.TextIOWrapper(opened, io.text_encoding(encoding), errors, newline, buffering == 1)
            vars(opened)["mode"] = mode
            raw._encoding = "" if (codec := codecs.lookup(opened.encoding).name) == "utf-8" else codec
    except BaseException:
        opened.close()
        raise
    unflushed.add(opened)
    return opened


def _is_for_writing(mode: object, buffering: object, text_options: tuple[object, ...]) -> bool:
    """Whether `open` should build its own layers. Invalid arguments give False, so `io.open` raises for them."""
    if not (isinstance(mode, str) and isinstance(buffering, int)) or channel.connection is None:
        return False
    if "".join(sorted(mode.replace("b", "", 1) if "b" in mode else mode.replace("t", "", 1))) not in _WRITING_MODES:
        return False
    if not all(option is None or isinstance(option, str) for option in text_options):
        return False
    return text_options == (None, None, None) if "b" in mode else buffering != 0


def open_code(path: str) -> Any:
    """Replaces `io.open_code`, with which `import` reads a module. A workspace's modules come from the host."""
    if channel.connection is None or files.is_library(path):
        return _real.open_code(path)
    if path.endswith(".pyc"):  # it may be older than an edit made within the same second
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    return open(path, "rb")


def open_descriptor(path: AnyPath, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    """Replaces `os.open`."""
    return _descriptor(path, flags, mode, dir_fd, may_wait=False)


def write(descriptor: int, data: Any, /) -> int:
    """Replaces `os.write`."""
    if (handle := _Handle.of(descriptor) if descriptor in _handles else None) is None:
        return int(_real.write(descriptor, data))
    given = memoryview(data).tobytes()[: channel.max_size()]
    written = int(_real.write(descriptor, checked := handle.checked(given)))
    return written if checked is given else len(given)


def close(fd: int) -> None:
    """Replaces `os.close`."""
    handle = _handles.get(fd)
    _real.close(fd)
    if handle:
        handle.close()


def flush_all() -> None:
    """Flush every open file. An error is raised by the next `channel.catch_up`."""
    for file in list(unflushed):
        with contextlib.suppress(ValueError):  # closed
            channel.when_free(file.flush, raise_later=True)


def close_all() -> None:
    """Close every open file, as the interpreter would at exit. An error is raised by the next `channel.catch_up`."""
    for file in list(unflushed):
        with contextlib.suppress(ValueError):  # its buffer was detached
            channel.when_free(file.close, raise_later=True)
    for handle in list(_handles.values()):
        handle.close()


def _opener(path: AnyPath, flags: int) -> int:
    return _descriptor(path, flags, 0o666, None, may_wait=flags & os.O_ACCMODE == os.O_WRONLY)


def _descriptor(path: AnyPath, flags: int, mode: int, dir_fd: int | None, *, may_wait: bool) -> int:
    """Open a path, through the host unless it is a standard stream or a directory. For `may_wait`, see `_Handle`."""
    if channel.connection is None:
        return int(_real.os_open(path, flags, mode, dir_fd=dir_fd))
    whole = files.absolute_at(path, dir_fd)
    if whole in _STREAMS:
        return os.dup(_STREAMS[whole])
    if flags & files.WRITING and whole not in _DEVICES:
        return _Handle(path, whole, flags, mode, may_wait=may_wait).descriptor
    if not flags & files.WRITING and os.path.isdir(whole):
        return int(_real.os_open(path, flags | os.O_DIRECTORY, dir_fd=dir_fd))
    return _open(wire.Open(whole, flags, mode), path)


def _open(call: wire.Open, path: AnyPath, blob: bytes = b"") -> int:
    descriptor: int | None = request_for_path(call, path, blob=blob)
    if descriptor is None:  # the kernel dropped it, because the worker has too many open files
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE), os.fspath(path))
    return descriptor
