"""Read a harness's settings files, and remember which were read, so that a change to any of them is noticed."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import Any

from cortex.config.loading import read_small
from cortex.permissions.model import Unsupported
from cortex.types import CortexError
from cortex.util.files import stamp
from cortex_sdk.text import decode


class Sources:
    """One version of the settings: a file is read once, and then served from memory.

    No method raises. A file that is missing reads as empty, and so does a broken one, which `broken` then lists.
    """

    def __init__(self) -> None:
        self.broken: list[Unsupported] = []
        self._stamps: dict[str, object] = {}
        self._texts: dict[str, str] = {}
        self._listings: dict[str, list[str]] = {}

    def has_changed(self) -> bool:
        for path, taken in self._stamps.items():
            if (now := stamp(path)) != taken:
                fresh = Sources()
                if path in self._texts and fresh.text(path) != self._texts[path]:
                    return True
                if path in self._listings and fresh._listing(path) != self._listings[path]:
                    return True
                self._stamps[path] = now
        return False

    def text(self, path: str) -> str:
        if path not in self._texts:
            self._stamps[path], self._texts[path] = stamp(path), ""
            try:
                self._texts[path] = decode(read_small(path) or b"", path)
            except (CortexError, ValueError) as error:
                self.reject(path, str(error).removeprefix(f"{path}: "))
        return self._texts[path]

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

    def front_matter(self, path: str) -> dict[str, Any]:
        """The YAML at the top of a Markdown file. The harnesses accept a plain value that holds a colon."""
        from cortex.data import yaml_reading

        found = re.match(r"---[ \t]*\r?\n(.*?)^---", self.text(path), re.DOTALL | re.MULTILINE)
        header = re.sub(r"(?m)^(description: *)(?![\"'|> ])(.*?)\r?$", r"\1''", found[1]) if found else ""
        return self._parsed(header, path, lambda text: yaml_reading.load(text, []))

    def files(self, directory: str, suffix: str) -> list[str]:
        """The paths in a directory that have this suffix, sorted."""
        return [os.path.join(directory, name) for name in self._listing(directory) if name.endswith(suffix)]

    def reject(self, source: str, why: str) -> None:
        """Record that a file cannot be used."""
        if (item := Unsupported("", source, why)) not in self.broken:
            self.broken.append(item)

    def _listing(self, directory: str) -> list[str]:
        if directory not in self._listings:
            self._stamps[directory], self._listings[directory] = stamp(directory), []
            with contextlib.suppress(OSError):
                self._listings[directory] = sorted(os.listdir(directory))
        return self._listings[directory]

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


def tables(value: object) -> list[dict[str, Any]]:
    """The tables of a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def strings(value: object) -> list[str]:
    """The strings of a list. One string counts as a list of one."""
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
