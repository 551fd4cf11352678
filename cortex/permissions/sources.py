"""Read a harness's settings files, and remember which were read, so that a change to any of them is noticed."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from cortex.config.loading import read_small
from cortex.permissions.model import Unsupported
from cortex.types import CortexError
from cortex.util.files import stamp
from cortex_sdk.text import decode

STRINGS = list[str] | str  # the type of what `strings` takes whole

_FRONT_MATTER = re.compile(r"---[^\n]*\n(.*?)^---", re.DOTALL | re.MULTILINE)
_NEEDED_KEY = re.compile(r"^(?:name|permission|tools|disallowedTools)[ \t]*:.*\n(?:(?:[ \t#-].*|\r?)\n)*", re.MULTILINE)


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
            if not self._is_path(path):
                return ""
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
        """The YAML at the top of an agent's Markdown file, if it mentions permissions or tools."""
        found = _FRONT_MATTER.match(self.text(path))
        if not found or not re.search("permission|[tT]ools", found[1]):
            return {}
        from cortex.data import yaml_reading

        def parse(text: str) -> object:
            try:
                return yaml_reading.load(text, [])
            except ValueError:  # a description often holds a colon, which YAML forbids and the harnesses forgive
                if not (needed := _NEEDED_KEY.findall(text)):
                    raise
                return yaml_reading.load("".join(needed), [])

        return self._parsed(found[1], path, parse)

    def files(self, directory: str, suffix: str) -> list[str]:
        """The paths in a directory that have this suffix, sorted."""
        return [os.path.join(directory, name) for name in self._listing(directory) if name.endswith(suffix)]

    def reject(self, source: str, why: str) -> None:
        """Record that a file cannot be used."""
        if (item := Unsupported("", source, why)) not in self.broken:
            self.broken.append(item)

    def _is_path(self, path: str) -> bool:
        """A setting may name another file, and JSON can spell characters that no path has."""
        with contextlib.suppress(UnicodeEncodeError):
            if b"\0" not in os.fsencode(path):
                return True
        self.reject(json.dumps(path), "no file can have this name")
        return False

    def _listing(self, directory: str) -> list[str]:
        if directory not in self._listings:
            if not self._is_path(directory):
                return []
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


def mistyped(source: str, data: dict[str, Any], types: Mapping[str, object]) -> Iterator[Unsupported]:
    """The settings whose value has another type, which the functions below would pass over in silence.

    The keys of `types` are dotted, with `*` for any name. All that leads to a setting must be a table.
    """

    def check(value: object, keys: list[str], name: str, wanted: object) -> Iterator[Unsupported]:
        if keys and isinstance(value, dict):
            for key in value if keys[0] == "*" else keys[:1]:
                yield from check(value.get(key), keys[1:], f"{name}.{key}" if name else key, wanted)
        elif value is not None:
            try:
                msgspec.convert(value, dict if keys else wanted)
            except msgspec.ValidationError as error:
                yield Unsupported(name, source, f"it is malformed: {error}")

    for setting, wanted in types.items():
        yield from check(data, setting.split("."), "", wanted)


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
