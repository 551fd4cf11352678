"""What the user has agreed to in one project. It is kept with Cortex's data, out of any program's reach."""

import os
from typing import Any

import msgspec

from cortex.config.paths import project_directory
from cortex.types import CortexError

FORMAT = 1


class Record(msgspec.Struct):
    format: int = FORMAT
    settings: list[tuple[str, Any]] = []

    def covers(self, key: str, value: object) -> bool:
        """A list is covered item by item, so that shortening or reordering it needs no new trust."""
        plain = msgspec.json.decode(msgspec.json.encode(value))
        trusted = [known for name, known in self.settings if name == key]
        if isinstance(plain, list):
            return all(any(item in known for known in trusted if isinstance(known, list)) for item in plain)
        return plain in trusted


class _Versioned(msgspec.Struct):
    format: int = FORMAT


def path(root: str) -> str:
    return os.path.join(project_directory(root), "trust.json")


def read(root: str) -> Record:
    try:
        with open(path(root), "rb") as file:
            content = file.read()
        if msgspec.json.decode(content, type=_Versioned).format > FORMAT:
            raise CortexError(f"{path(root)} was written by a newer Cortex; upgrade to use it")
        return msgspec.json.decode(content, type=Record)
    except (FileNotFoundError, NotADirectoryError):
        return Record()
    except (OSError, msgspec.DecodeError) as error:
        raise CortexError(f"{path(root)}: {error}; delete it and run `cortex trust` again") from None


def write(root: str, record: Record) -> None:
    target = path(root)
    draft = f"{target}.{os.urandom(4).hex()}"
    try:
        os.makedirs(os.path.dirname(target), mode=0o700, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(record)))
        os.replace(draft, target)
    except OSError as error:
        raise CortexError(f"{target} cannot be written: {error.strerror}") from None
