"""What `install` found and what it made, for `uninstall` to tell apart. It is kept with Cortex's data."""

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import msgspec

from cortex.config.paths import data_directory
from cortex.effects import writing
from cortex.types import CortexError

FORMAT = 1


class Origin(msgspec.Struct, omit_defaults=True):
    """Of one file."""

    directories: list[str] = msgspec.field(default_factory=list, name="folders")  # made for it, the deepest first
    kept: list[tuple[str, ...]] = []  # the keys of what was there, and stays even if empty; () is the file
    server: Literal["", "ours", "theirs"] = ""
    replaced: dict[str, Any] = {}  # in their server entry; None for a key that was added
    projects: list[str] = []  # that rely on it, for a file that projects share

    def keep(self, *keys: str) -> None:
        if keys not in self.kept:
            self.kept.append(keys)


class _Versioned(msgspec.Struct):
    format: int


class Record(_Versioned):
    files: dict[str, Origin] = {}
    directories: list[str] = msgspec.field(default_factory=list, name="folders")  # made for the record itself


class Origins:
    def __init__(self) -> None:
        self._path = os.path.join(data_directory(), "wiring.json")
        self._changed: dict[str, Origin | None] = {}

    def get(self, path: str) -> Origin | None:
        """None for a file that was not wired on this machine, as in a clone."""
        return self._stored.files.get(_key(path))

    def note(self, path: str, *, is_new: bool) -> Origin:
        """The file's record, to add to."""
        if (origin := self._changed.get(key := _key(path))) is None:
            origin = self._changed[key] = self._stored.files.setdefault(key, Origin())
            if is_new:
                made = {directory for other in self._stored.files.values() for directory in other.directories}
                origin.directories, origin.kept = list(_missing_above(os.path.realpath(path), made)), []
        return origin

    def forget(self, path: str) -> None:
        if self.get(path) is not None:
            self._changed[_key(path)] = None

    def save(self) -> None:
        """Wiring works without the record, so a data directory that cannot be written is left to the doctor."""
        if not self._changed:
            return
        record = self._read()
        record.files = {key: origin for key, origin in (record.files | self._changed).items() if origin is not None}
        with contextlib.suppress(OSError):
            if record.files:
                record.directories = record.directories or list(_missing_above(self._path, set()))
                os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
                writing.write(self._path, msgspec.json.encode(record))
            else:
                os.unlink(self._path)
                remove_empty(record.directories)

    @cached_property
    def _stored(self) -> Record:
        return self._read()

    def _read(self) -> Record:
        try:
            with open(self._path, "rb") as file:
                content = file.read()
            if msgspec.json.decode(content, type=_Versioned).format > FORMAT:
                raise CortexError(f"{self._path} was written by a newer Cortex; upgrade to use it")
            return msgspec.json.decode(content, type=Record)
        except (FileNotFoundError, NotADirectoryError):
            return Record(FORMAT)
        except (OSError, msgspec.DecodeError) as error:
            raise CortexError(f"{self._path}: {error}; it can be deleted") from None


def as_text(path: str) -> str:
    """In a form that JSON can hold, whatever bytes its names have. `as_path` is the inverse."""
    return os.fsencode(path).decode("latin-1")


def as_path(text: str) -> str:
    return os.fsdecode(text.encode("latin-1", "replace"))


def remove_empty(directories: list[str]) -> None:
    for directory in directories:
        with contextlib.suppress(OSError):
            os.rmdir(as_path(directory))


def _key(path: str) -> str:
    return as_text(os.path.realpath(path))


def _missing_above(path: str, made: set[str]) -> Iterator[str]:
    while as_text(path := os.path.dirname(path)) in made or not os.path.lexists(path):
        yield as_text(path)
