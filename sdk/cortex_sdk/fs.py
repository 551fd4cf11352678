"""`fs`: files. A path is a str or a Path, relative to the workspace. `read`, `write`, `edit` and `exists` need no
`fs.`.

A call that is refused raises Denied. Other failures raise the usual OSError, such as FileNotFoundError.

Saved `state` can hold a `Stat`, so the module path, class names and attributes must not change.
"""

import builtins
import errno
import os
import stat as modes
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from cortex_prompts import render
from cortex_sdk import channel, symbols, text, wire
from cortex_sdk.channel import absolute, request, request_for_path
from cortex_sdk.data import load, query, update  # noqa: F401

__all__ = [
    *("read", "read_bytes", "read_many", "write", "append", "edit"),
    *("exists", "stat", "list", "mkdir", "remove", "move", "copy"),
    *("load", "update", "query"),
]

Path = str | os.PathLike[str]
Named = TypeVar("Named", bound=Path)

_BATCH = 4096


class Stat(NamedTuple):
    """What `fs.stat` returns: `size` in bytes, `mtime` in seconds, the permission bits in `mode`, and the file's kind.

    For a symbolic link, `is_link` is true and the other fields describe its target.
    """

    size: int
    mtime: float
    mode: int
    is_file: bool
    is_dir: bool
    is_link: bool


def read(
    path: Path,
    *,
    start_line: int | None = None,
    end_line: int | None = None,
    max_bytes: int | None = None,
    encoding: str | None = None,
    symbol: str | None = None,
) -> str:
    """A file's text. Lines count from 1, `end_line` is included, and `max_bytes` cuts the result.

    With `symbol`, such as "Cart.total", it is that definition's source, decorators included.
    The encoding is detected unless `encoding` gives it. Raises ValueError for a binary file: use `fs.read_bytes`.

    Example:
        read("app.py", start_line=1, end_line=20)
    """
    _check_encoding(encoding)
    if symbol is None and isinstance(path, str) and "::" in path and not os.path.lexists(path):
        path, _, symbol = path.partition("::")  # an address, as `view` takes it
    if symbol is not None:
        if not (start_line is end_line is max_bytes is None):
            raise TypeError(render("editing.symbol-and-range"))
        return str(symbols.read_symbol(path, symbol, encoding))
    if start_line is end_line is max_bytes is None:
        return decode(read_bytes(path), os.fspath(path), encoding)
    for name, number in (("start_line", start_line), ("end_line", end_line), ("max_bytes", max_bytes)):
        if number is not None and not (isinstance(number, int) and abs(number) < 1 << 63):
            raise TypeError(f"{name} must be a whole number, not {number!r}")
    return str(request_for_path(wire.Read(absolute(path), start_line, end_line, max_bytes, True, encoding), path))


def read_bytes(path: Path) -> bytes:
    """A file's bytes.

    Example:
        fs.read_bytes("app.py")[:4]
    """
    return bytes(request_for_path(wire.Read(absolute(path)), path))


def read_many(paths: Iterable[Path]) -> dict[str, str]:
    """A dict from each path to its text. It is much quicker than a loop over `read`, and raises as `read` does.

    Example:
        sum(text.count("TODO") for text in fs.read_many(glob("**/*.py")).values())
    """
    if isinstance(paths, (str, os.PathLike)):
        raise TypeError(render("sdk.list_of_paths"))
    texts = {}
    for path, data in read_batches([os.fspath(path) for path in paths]):
        # Read alone, a file that failed raises its own error.
        texts[path] = read(path) if isinstance(data, int) else decode(data, path)
    return texts


def read_batches(paths: Iterable[Named]) -> Iterator[tuple[Named, bytes | int]]:
    """Each path with its content, or with an errno. Many files are fetched in each call to the host."""
    wanted, done = [*paths], 0
    while batch := wanted[done : done + _BATCH]:
        joined = os.fsencode("\0".join(map(os.fsdecode, batch)))
        if joined.count(0) >= len(batch):
            raise ValueError("embedded null byte")
        contents = request(wire.ReadMany(os.getcwdb(), joined))
        yield from zip(batch, contents, strict=False)
        done += len(contents)


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """A file's bytes as text, with the host guessing the encoding where that is needed."""
    return text.decode(data, name, encoding=encoding, guess=partial(guess_encoding, name))


def guess_encoding(name: str, data: bytes) -> text.Encoding | None:
    """Have the host guess the encoding of data that is not UTF-8. Given a `name`, the result notes the guess."""
    found = request(wire.GuessEncoding(os.fsencode(name)), data)
    return found and text.Encoding(*found)


def write(path: Path, content: str | bytes, *, encoding: str | None = None, symbol: str | None = None) -> None:
    """Replace or create a file in one step, from text or bytes. Missing directories are made.

    With `symbol`, such as "Cart.total", the text replaces only that definition, decorators included.
    The file keeps its mode, and its encoding unless `encoding` gives another. Raises ValueError for text that the
    encoding cannot hold.

    Example:
        write("docs/notes.md", "# Notes")
    """
    if symbol is None:
        _write(path, content, False, encoding)
    else:
        _check_encoding(encoding)
        symbols.write_symbol(path, symbol, content, encoding)


def append(path: Path, content: str | bytes, *, encoding: str | None = None) -> None:
    """Add text or bytes to the end of a file, which is created if it is missing. Encodings are as for `read`.

    Example:
        fs.append("app.py", "main()")
    """
    _write(path, content, True, encoding)


def _write(path: Path, content: str | bytes, is_append: bool, encoding: str | None) -> None:
    _check_encoding(encoding)
    if encoding is not None and not isinstance(content, str):
        raise TypeError(render("sdk.encoding_of_bytes"))
    request_for_path(
        wire.Write(absolute(path), isinstance(content, str), is_append, encoding), path, blob=_encoded(content)
    )


def edit(
    path: Path, old: str, new: str, *, all: bool = False, encoding: str | None = None, cell: int | None = None
) -> int:
    """Replace the one occurrence of `old` with `new`, or with `all` every occurrence. Returns how many there were.

    If `old` is not there exactly, it may differ in indentation, trailing or no-break spaces, where just one place
    matches so; `new` is then re-indented to fit. With `cell`, counted from 0, it edits a notebook cell's source.
    The file keeps its line ends and its encoding, which is detected unless it is given. Raises ValueError, and changes
    nothing, if `old` is missing or, without `all`, occurs more than once.

    Example:
        edit("app.py", "retries = 1", "retries = 3")
    """
    _check_encoding(encoding)
    if not (isinstance(old, str) and isinstance(new, str)):
        raise TypeError(render("sdk.edit_takes_text"))
    if cell is not None and not (type(cell) is int and abs(cell) < 1 << 63):
        raise TypeError(render("editing.bad-cell", value=repr(cell)))
    before = _encoded(old)
    both = channel.check_size(before + _encoded(new), "The edit")
    return int(request_for_path(wire.Edit(absolute(path), len(before), bool(all), encoding, cell), path, blob=both))


def exists(path: Path) -> bool:
    """Whether there is a file or directory at the path.

    Example:
        exists("pyproject.toml")
    """
    return os.path.exists(path)


def stat(path: Path) -> Stat:
    """A file's `size`, `mtime`, `mode`, `is_file`, `is_dir` and `is_link`.

    Example:
        fs.stat("app.py").size
    """
    found = os.lstat(path)
    is_link = modes.S_ISLNK(found.st_mode)
    if is_link and os.path.exists(path):
        found = os.stat(path)
    mode = found.st_mode
    return Stat(found.st_size, found.st_mtime, modes.S_IMODE(mode), modes.S_ISREG(mode), modes.S_ISDIR(mode), is_link)


def list(path: Path = ".", *, recursive: bool = False) -> builtins.list[str]:
    """The names in a directory, sorted and relative to it. `recursive` goes into all directories but `.git`.

    Raises ValueError if there are more names than the setting `limits.listed` allows.

    Example:
        fs.list("src", recursive=True)
    """
    names: builtins.list[str] = []
    directories = [""]
    while directories:
        prefix = directories.pop()
        with os.scandir(os.path.join(path, prefix) if prefix else path) as entries:
            for entry in entries:
                names.append(prefix + entry.name)
                if recursive and entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                    directories.append(f"{prefix}{entry.name}/")
        if len(names) > channel.limits["listed"]:
            raise ValueError(render("sdk.too_many_names", path=os.fspath(path), limit=f"{channel.limits['listed']:,}"))
    return sorted(names)


def mkdir(path: Path) -> None:
    """Make a directory and its parents. It is no error if the directory exists.

    Example:
        fs.mkdir("build/reports")
    """
    if not os.path.isdir(path):
        request_for_path(wire.MakeDirectory(absolute(path), 0o777, parents=True), path)


def remove(path: Path, *, recursive: bool = False) -> None:
    """Delete a file, a link or an empty directory; with `recursive`, a directory and all that it holds.

    Example:
        fs.remove("src/old.py")
    """
    try:
        request_for_path(wire.Remove(absolute(path), files=True, directories=True, recursive=bool(recursive)), path)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY and not recursive:
            error.strerror = render("sdk.not_empty")
        raise


def move(source: Path, target: Path) -> None:
    """Move or rename a file or directory; into `target`, if that is a directory.

    Missing directories are made, and a file at the target is replaced.

    Example:
        fs.move("src/old.py", "src/new.py")
    """
    destination = _destination(source, target)
    try:
        request_for_path(wire.Move(absolute(source), absolute(destination), parents=True), source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        import shutil

        shutil.move(source, destination)


def copy(source: Path, target: Path) -> None:
    """Copy a file (into `target`, if that is a directory), or a directory's content.

    Missing directories are made, and a file at the target is replaced.

    Example:
        fs.copy("app.py", "backup/app.py")
    """
    if not os.path.isdir(source):
        request_for_path(wire.Copy(absolute(source), absolute(_destination(source, target))), source, target)
        return
    for directory, directories, files in [*os.walk(source)]:  # listed first, as the target may lie inside the source
        new_directory = os.path.normpath(os.path.join(target, os.path.relpath(directory, source)))
        mkdir(new_directory)
        for name in directories + files:
            original, duplicate = os.path.join(directory, name), os.path.join(new_directory, name)
            if os.path.islink(original):
                if os.path.lexists(duplicate):
                    os.unlink(duplicate)
                os.symlink(os.readlink(original), duplicate)
            elif os.path.isfile(original):
                request_for_path(wire.Copy(absolute(original), absolute(duplicate)), original, duplicate)


def _destination(source: Path, target: Path) -> Path:
    """The path that `source` gets: `target` itself, or a name inside it if it is a directory."""
    is_directory = os.path.isdir(target) or (os.fspath(target).endswith("/") and not os.path.isdir(source))
    return os.path.join(target, os.path.basename(os.path.normpath(source))) if is_directory else target


def _check_encoding(name: str | None) -> None:
    if name is not None:
        text.Encoding.named(name)


def _encoded(content: object) -> bytes:
    if isinstance(content, str):
        content = content.encode("utf-8", "surrogateescape")
    if not isinstance(content, (bytes, bytearray, memoryview)):
        raise TypeError(render("sdk.content_type", type=type(content).__name__))
    return channel.check_size(bytes(content), "The content")
