"""Read a harness's settings files, and remember which were read, so that a change to any of them is noticed."""

import os
from collections.abc import Callable
from typing import Any

from cortex.config.loading import read_small
from cortex.permissions.model import Unsupported
from cortex.types import CortexError
from cortex.util.files import stamp
from cortex_sdk.text import decode


class Sources:
    """No method raises. A file that is missing reads as empty, and so does a broken one, which `broken` then lists."""

    def __init__(self) -> None:
        self.broken: list[Unsupported] = []
        self._stamps: dict[str, object] = {}

    def is_current(self) -> bool:
        return all(stamp(path) == taken for path, taken in self._stamps.items())

    def text(self, path: str) -> str:
        self._stamps[path] = stamp(path)
        try:
            return decode(read_small(path) or b"", path)
        except (CortexError, ValueError) as error:
            self.reject(path, str(error).removeprefix(f"{path}: "))
            return ""

    def json(self, path: str) -> dict[str, Any]:
        """The file's object. Comments and trailing commas are accepted."""
        return self.parse_json(self.text(path), path)

    def parse_json(self, text: str, source: str) -> dict[str, Any]:
        """For settings that are given in a variable or an argument."""
        from cortex.data.jsonc import JsonDocument

        return self._parsed(text, source, lambda text: JsonDocument(text).data)

    def toml(self, path: str) -> dict[str, Any]:
        import tomllib

        return self._parsed(self.text(path), path, tomllib.loads)

    def files(self, directory: str, suffix: str) -> list[str]:
        """The paths in a directory that have this suffix, sorted."""
        self._stamps[directory] = stamp(directory)
        try:
            return sorted(os.path.join(directory, name) for name in os.listdir(directory) if name.endswith(suffix))
        except OSError:
            return []

    def reject(self, source: str, why: str) -> None:
        """Record that a file cannot be used."""
        self.broken.append(Unsupported("", source, why))

    def _parsed(self, text: str, source: str, parse: Callable[[str], object]) -> dict[str, Any]:
        try:
            data = parse(text) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            self.reject(source, f"it is malformed: {error}")
            return {}
        if not isinstance(data, dict):
            self.reject(source, "it holds no object")
            return {}
        return data


def table(data: object, *keys: str) -> dict[str, Any]:
    """The table at these keys, or an empty one if anything else is there."""
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def strings(value: object) -> list[str]:
    """The strings of a list. One string counts as a list of one."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
