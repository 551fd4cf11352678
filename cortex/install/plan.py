"""Changes to files, gathered in memory so that they can be shown first, and then made all or not at all."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass

from cortex.effects import writing
from cortex.install.jsonc import JsonDocument
from cortex.install.manifest import Origins, remove_empty
from cortex.install.toml import TomlDocument
from cortex.types import CortexError
from cortex_sdk.text import UTF8, Encoding, detect

Document = JsonDocument | TomlDocument


@dataclass
class Change:
    path: str
    encoding: Encoding
    old: str | None  # None: there is no such file
    new: str | None


class Plan:
    def __init__(self, root: str) -> None:
        self.root = root
        self._files: dict[str, Change] = {}
        self.origins = Origins()
        self.left: list[str] = []  # files in which the user's own server entry stays

    @property
    def changes(self) -> list[Change]:
        return [change for change in self._files.values() if change.new != change.old]

    def read(self, path: str) -> str | None:
        return self._file(path).new

    def was(self, path: str) -> str | None:
        return self._file(path).old

    def has_mark(self, path: str) -> bool:
        return bool(self._file(path).encoding.mark)

    def write(self, path: str, text: str | None) -> None:
        self._file(path).new = text

    @contextlib.contextmanager
    def editing(self, path: str) -> Iterator[Document]:
        """A ValueError in the block is reported as the file's fault. A file of ours that is left empty is deleted."""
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
            is_theirs = os.path.islink(path) or ((origin := self.origins.get(path)) and () in origin.kept)
            self.write(path, None if document.is_vacant([]) and not is_theirs else document.text)

    def apply(self) -> None:
        for change in self.changes:
            if _load(change.path).old != change.old:
                raise CortexError(f"{change.path} has changed meanwhile, so nothing was written; try again")
        made: list[tuple[Change, int | None]] = []
        try:
            for change in self.changes:
                mode = None if change.old is None else os.stat(change.path).st_mode & 0o7777
                _store(change, change.new, mode)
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
        self.origins.save()

    def _prune(self, path: str) -> None:
        """An empty directory that stayed would go on counting as a sign of its agent."""
        if (origin := self.origins.get(path)) is not None:
            remove_empty(origin.directories)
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
        raise CortexError(f"{path}: it is in {encoding.codec.upper()}, which agents do not read; save it as UTF-8")
    # Stray bytes of a legacy encoding go back as they came.
    encoding = Encoding("utf-8", encoding.mark)
    text = encoding.exact(content)
    return Change(path, encoding, text, text)


def _store(change: Change, text: str | None, mode: int | None) -> None:
    real = os.path.realpath(change.path)
    if text is not None:
        with writing.replacing(real, mode) as file:
            file.write(change.encoding.mark + change.encoding.encode(text))
            file.flush()
            os.fsync(file.fileno())
        return
    os.unlink(real)
