"""Edit TOML without losing comments or layout. The standard parser checks every edit.

Whole tables are added and cut as lines: tomlkit counts the comments above the next table as part of the one before,
so it would separate them from their subject, or delete them. Any other edit goes through tomlkit.
"""

import copy
import re
import tomllib
from collections.abc import Callable
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable

from cortex.data.jsonc import Keys

_MARK = "  # for Cortex"
_HEADING = re.compile(r"(?:#.*\n)+(?=\r?\n)|(?:#:.*\n)*")  # comments about the whole file, or `#:schema`


class TomlDocument:
    """A TOML text (`text`) and its value (`data`), with the methods of a JsonDocument.

    Raises ValueError for text that is malformed, and for an edit that cannot be made safely.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.data: Any = tomllib.loads(text)
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def put(self, keys: Keys, value: Any) -> None:
        expected = copy.deepcopy(self.data)
        _at(expected, keys[:-1])[keys[-1]] = value
        if isinstance(value, dict):
            table = tomlkit.dumps(reduce(lambda inner, key: {key: inner}, reversed(keys), value))
            gap = self._newline if self.text else ""
            if self._accept(self.text + gap + table.replace("\n", self._newline), expected):
                return

        def assign(parent: Any) -> None:
            if isinstance(value, dict) and isinstance(parent, InlineTable):
                inline = tomlkit.inline_table()
                inline.update(value)
                parent[str(keys[-1])] = inline
            else:
                parent[keys[-1]] = value

        self._edit(keys, assign, expected)

    def remove(self, keys: Keys) -> None:
        expected = copy.deepcopy(self.data)
        del _at(expected, keys[:-1])[keys[-1]]
        outcomes = [expected]
        if len(keys) > 1 and not _at(expected, keys[:-1]):  # a parent that was only implied goes too
            outcomes.append(copy.deepcopy(expected))
            del _at(outcomes[1], keys[:-2])[keys[-2]]
        lines = re.findall(r".*\n|.+", self.text)
        # A line inside a long string may look like the header, so each is tried.
        starts = [at for at, line in enumerate(lines) if (_header(line) or [])[: len(keys)] == list(keys)]
        if not any(self._accept(self._without_table(keys, lines, start), *outcomes) for start in starts):
            self._edit(keys, lambda parent: parent.pop(keys[-1]), *outcomes)

    def is_empty(self, keys: Keys) -> bool:
        """Only a blank file counts as empty. An empty table that is spelled out is the user's."""
        return not keys and not self.text.strip()

    def put_marked(self, key: str, value: object) -> None:
        """Add a top-level setting with a comment, by which `remove_marked` can tell it from one of the user's."""
        start = heading.end() if (heading := _HEADING.match(self.text)) else 0
        line = tomlkit.dumps({key: value}).rstrip() + _MARK + self._newline
        self._accept(self.text[:start] + line + self.text[start:], {**self.data, key: value})

    def remove_marked(self, key: str) -> None:
        text = re.sub(rf"(?m)^{re.escape(key)} = .*{_MARK}\r?\n", "", self.text, count=1)
        self._accept(text, {name: value for name, value in self.data.items() if name != key})

    def _without_table(self, keys: Keys, lines: list[str], start: int) -> str:
        """The text without the table at `keys` and its subtables, from line `start` on. Comments stay."""
        kept: list[str] = []
        pending: list[str] = []  # blank lines and comments, which belong to what follows them
        is_inside = False
        for at, line in enumerate(lines):
            if not line.strip() or line.lstrip().startswith("#"):
                pending.append(line)
                continue
            was_inside = is_inside
            if (names := _header(line)) is not None:
                is_inside = at >= start and names[: len(keys)] == list(keys)
            if is_inside and not was_inside and pending and not pending[-1].strip():
                pending.pop()
            kept += [*pending, line] if not is_inside else [old for old in pending if old.strip() or not was_inside]
            pending = []
        text = "".join(kept + pending)
        # If the file had no final line end, `put` added one in place of the blank line. It is taken out again.
        if is_inside and not pending and self.text.startswith(text + "["):
            return text.removesuffix(self._newline)
        return text

    def _edit(self, keys: Keys, edit: Callable[[Any], object], *outcomes: object) -> None:
        """Have tomlkit apply `edit` to the parent of `keys`. The result must parse to one of the `outcomes`."""
        try:
            document = tomlkit.parse(self.text)
            edit(_at(document, keys[:-1]))
        except TOMLKitError as error:
            raise ValueError(str(error)) from None
        text = document.as_string()
        if self.text.count("\n") == self.text.count("\r\n") > 0:
            text = text.replace("\r\n", "\n").replace("\n", "\r\n")
        if not self._accept(text, *outcomes):
            raise ValueError("it is laid out in a way that cannot be edited safely")

    def _accept(self, text: str, *outcomes: object) -> bool:
        """Take this as the new text if it parses to one of the `outcomes`, and say whether it did."""
        try:
            data = tomllib.loads(text)
        except ValueError:
            return False
        if is_right := any(_same(data, outcome) for outcome in outcomes):
            self.text, self.data = text, data
        return is_right


def _header(line: str) -> list[str] | None:
    """The names in a table's header, or None if the line is not a header."""
    if not line.lstrip().startswith("["):
        return None
    try:
        table: object = tomllib.loads(line)
    except ValueError:
        return None
    names = []
    while isinstance(table, dict) and table:
        name, table = table.popitem()
        names.append(name)
    return names


def _at(data: Any, keys: Keys) -> Any:
    return reduce(getitem, keys, data)


def _same(one: Any, other: Any) -> bool:
    """Equality of parsed values, under which `nan` equals itself."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    return bool(one == other) or repr(one) == repr(other)
