"""Changes to files, gathered in memory so that they can be shown first, and then made all or not at all."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from cortex.data.jsonc import JsonDocument
from cortex.effects import writing
from cortex.install.manifest import Manifest, remove_empty
from cortex.install.toml import TomlDocument
from cortex.types import CortexError
from cortex.util import log
from cortex_sdk.text import UTF8, Encoding, detect

Document = JsonDocument | TomlDocument


@dataclass
class Change:
    """One file's text as it is on disk, and as it is to become."""

    path: str
    encoding: Encoding
    old: str | None  # None if there is no such file
    new: str | None


class Plan:
    """Reads see earlier writes, so several harnesses can edit one file. Nothing reaches the disk before `apply`."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._files: dict[str, Change] = {}
        self.manifest = Manifest()
        self.kept_servers: list[str] = []  # files in which the user's own server entry stays

    @property
    def changes(self) -> list[Change]:
        return [change for change in self._files.values() if change.new != change.old]

    def read(self, path: str) -> str | None:
        """The file's text with the changes so far, or None if there is no such file."""
        return self._file(path).new

    def original(self, path: str) -> str | None:
        """The file's text before any change."""
        return self._file(path).old

    def has_byte_order_mark(self, path: str) -> bool:
        return bool(self._file(path).encoding.mark)

    def write(self, path: str, text: str | None) -> None:
        """Plan the file's new text. None deletes it."""
        self._file(path).new = text

    @contextlib.contextmanager
    def editing(self, path: str) -> Iterator[Document]:
        """Yields the parsed file, and plans the edits made to it. A file that Cortex made is deleted if left empty.

        A malformed file, or a ValueError in the block, raises a CortexError that names the file.
        """
        text = self.read(path) or ""
        try:
            document = TomlDocument(text) if path.endswith(".toml") else JsonDocument(text)
            if not isinstance(document.data, dict):
                raise ValueError("expected an object of settings")
            before = document.text
            yield document
        except ValueError as error:
            raise CortexError(f"{path}: {error}") from None
        except RecursionError:
            raise CortexError(f"{path}: it is nested too deeply") from None
        if document.text != before:
            is_users = os.path.islink(path) or ((record := self.manifest.get(path)) and () in record.kept)
            self.write(path, None if document.is_empty([]) and not is_users else document.text)

    def apply(self) -> None:
        """Write every change and save the manifest. If one write fails, the earlier ones are taken back."""
        for change in self.changes:
            if _load(change.path).old != change.old:
                raise CortexError(f"{change.path} has changed meanwhile, so nothing was written; try again")
        made: list[tuple[Change, int | None]] = []
        try:
            for change in self.changes:
                mode = None if change.old is None else os.stat(change.path).st_mode & 0o7777
                _store(change, change.new, mode)
                log.debug("%s %s", "deleted" if change.new is None else "wrote", change.path)
                made.append((change, mode))
        except BaseException as error:
            for earlier, mode in reversed(made):
                _store(earlier, earlier.old, mode)
                self._prune(earlier.path)
            if isinstance(error, OSError):
                raise CortexError(f"{change.path}: {error.strerror}; nothing was changed") from None
            raise
        for change in self.changes:
            if change.new is None:
                self._prune(change.path)
        self.manifest.save()

    def _prune(self, path: str) -> None:
        """Remove the empty directories above a deleted file. They would make the harness count as in use."""
        if (record := self.manifest.get(path)) is not None:
            remove_empty(record.directories)
            return
        directory = os.path.dirname(path)
        with contextlib.suppress(OSError):
            while directory.startswith(self.root + os.sep):
                os.rmdir(directory)
                directory = os.path.dirname(directory)

    def _file(self, path: str) -> Change:
        if (real := os.path.realpath(path)) not in self._files:
            self._files[real] = _load(path)
        return self._files[real]


def _load(path: str) -> Change:
    if os.path.exists(path) and not os.path.isfile(path):
        raise CortexError(f"{path}: not a file")
    try:
        with open(path, "rb") as file:
            content = file.read()
    except (FileNotFoundError, NotADirectoryError):
        return Change(path, UTF8, None, None)
    except OSError as error:
        raise CortexError(f"{path}: {error.strerror}") from None
    if (encoding := detect(content)) is None:
        raise CortexError(f"{path}: not a text file")
    if encoding.unit > 1:
        raise CortexError(
            f"{path}: it is in {encoding.codec.upper()}, which coding agents do not read; save it as UTF-8"
        )
    # Read as UTF-8 whatever was detected. Bytes that are not valid in it are written back unchanged.
    encoding = Encoding("utf-8", encoding.mark)
    text = encoding.exact(content)
    return Change(path, encoding, text, text)


def _store(change: Change, text: str | None, mode: int | None) -> None:
    """Write or delete a file. A symbolic link is followed, so that it stays a link."""
    real = os.path.realpath(change.path)
    if text is not None:
        with writing.replacing(real, mode) as file:
            file.write(change.encoding.mark + change.encoding.encode(text))
            file.flush()
            os.fsync(file.fileno())
        return
    os.unlink(real)
