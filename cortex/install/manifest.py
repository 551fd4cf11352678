"""The manifest: which parts of a settings file `install` found there, and which it made.

`uninstall` reads it to remove only what was made. It is the file `wiring.json` in Cortex's data directory, so a clone
on another machine has none, and everything must work without it. The structs below are its stored format.
"""

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import msgspec

from cortex.config.directories import data_directory
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import read_versioned, write_atomic

FORMAT = 1


class FileRecord(msgspec.Struct, omit_defaults=True):
    """What `install` found in one settings file, and what it made for it."""

    # The directories that were made for the file, the deepest first.
    directories: list[str] = msgspec.field(default_factory=list, name="folders")
    # The keys of lists and tables that were there before, and that stay even if they are empty. () is the file itself.
    kept: list[tuple[str, ...]] = []
    server: Literal["", "ours", "theirs"] = ""  # who wrote the server entry: Cortex or the user
    replaced: dict[str, Any] = {}  # the earlier values in the user's server entry; None for a key that was added
    projects: list[str] = []  # the projects that rely on the file, if several share it

    def keep(self, *keys: str) -> None:
        """Record that the value at these keys was the user's. With no keys, that is the file itself."""
        if keys not in self.kept:
            self.kept.append(keys)


class Record(msgspec.Struct):
    """The whole manifest. `files` is keyed by real path, and every path is in the form of `encode_path`."""

    format: int
    files: dict[str, FileRecord] = {}
    directories: list[str] = msgspec.field(default_factory=list, name="folders")  # made for the manifest itself


class Manifest:
    """The stored manifest, with changes that stay in memory until `save`. Reading it may raise CortexError."""

    def __init__(self) -> None:
        self._path = os.path.join(data_directory(), "wiring.json")
        self._changed: dict[str, FileRecord | None] = {}

    def get(self, path: str) -> FileRecord | None:
        """A file's record, or None if Cortex was not installed in that file on this machine."""
        return self._stored.files.get(_key(path))

    def open_record(self, path: str, *, is_new: bool) -> FileRecord:
        """A file's record, to be changed in place. `is_new` says that the file does not exist yet."""
        if (record := self._changed.get(key := _key(path))) is None:
            record = self._changed[key] = self._stored.files.setdefault(key, FileRecord())
            if is_new:
                made = {directory for other in self._stored.files.values() for directory in other.directories}
                record.directories, record.kept = list(_missing_above(os.path.realpath(path), made)), []
        return record

    def forget(self, path: str) -> None:
        if self.get(path) is not None:
            self._changed[_key(path)] = None

    def save(self) -> None:
        """Merge the changes into what is stored by now. A manifest that is left empty is deleted.

        An install works without the manifest, so a failure to write it is only logged. The doctor reports its cause.
        """
        if not self._changed:
            return
        record = self._read()
        record.files = {key: file for key, file in (record.files | self._changed).items() if file is not None}
        with log.log_errors("cannot save the manifest of the install", OSError):
            if record.files:
                record.directories = record.directories or list(_missing_above(self._path, set()))
                write_atomic(self._path, msgspec.json.encode(record))
            else:
                os.unlink(self._path)
                remove_empty(record.directories)

    @cached_property
    def _stored(self) -> Record:
        return self._read()

    def _read(self) -> Record:
        try:
            return read_versioned(self._path, Record, FORMAT) or Record(FORMAT)
        except (OSError, msgspec.DecodeError) as error:
            raise CortexError(f"{self._path}: {error}; it can be deleted") from None


def encode_path(path: str) -> str:
    """A path as text that JSON can hold, whatever bytes its names have. `decode_path` is the inverse."""
    return os.fsencode(path).decode("latin-1")


def decode_path(text: str) -> str:
    return os.fsdecode(text.encode("latin-1", "replace"))


def remove_empty(directories: list[str]) -> None:
    """Remove those of these directories that are empty. They are in the form of `encode_path`."""
    for directory in directories:
        with contextlib.suppress(OSError):
            os.rmdir(decode_path(directory))


def _key(path: str) -> str:
    return encode_path(os.path.realpath(path))


def _missing_above(path: str, made: set[str]) -> Iterator[str]:
    """The parents of a path that do not exist or that an install has `made`, the deepest first."""
    while encode_path(path := os.path.dirname(path)) in made or not os.path.lexists(path):
        yield encode_path(path)
