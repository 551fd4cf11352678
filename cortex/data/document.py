"""What the editors of JSON, YAML and TOML share: nodes that know their offsets, and edits between brackets.

An edit splices the text, which is then parsed again. So whatever an edit does not touch stays exactly as it was.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Keys = Sequence[Any]

LINE_END = re.compile(r"\r\n|\n|\r")


class Date(str):
    """A date or a time in ISO 8601, which YAML and TOML write without quotes."""

    __slots__ = ()


@dataclass
class Node:
    """A value, and where it lies in the text. As a member of a collection, it begins at `key_start`."""

    start: int
    end: int = 0
    value: Any = None
    children: list[Any] = field(default_factory=list)  # of the same class
    key: Any = ""
    key_start: int = 0
    comma: int | None = None  # the position of the comma that follows it

    def child(self, key: object) -> Any:
        """The member with this key or index, or None. Of two equal keys, the last counts."""
        return next((child for child in reversed(self.children) if child.key == key), None)


class Document(ABC):
    """A text (`text`) and its value (`data`), edited together."""

    text: str
    _comment = r"#[^\r\n]*"
    _indent_step = "  "

    def __init__(self, text: str) -> None:
        self._newline = found[0] if (found := LINE_END.search(text)) else "\n"
        self._load(text)

    @property
    @abstractmethod
    def data(self) -> Any: ...

    @abstractmethod
    def put(self, keys: Keys, value: object) -> None:
        """Set the value at these keys. Its parent must exist, and an index past the end appends."""

    @abstractmethod
    def insert(self, keys: Keys, value: object) -> None:
        """Add an item to a list, before the one at these keys."""

    @abstractmethod
    def remove(self, keys: Keys) -> None: ...

    def is_written_out(self, keys: Keys) -> bool:
        """Whether the members of the collection at these keys have text of their own, which can be edited."""
        return True

    @abstractmethod
    def _load(self, text: str) -> None: ...

    @abstractmethod
    def _inline(self, value: object, like: Any) -> str:
        """The value on one line, in the style of the node `like`, if that is not None."""

    def _formatted(self, value: object, indent: str, like: Any) -> str:
        """The value for a member that has a line of its own."""
        return self._inline(value, like)

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        """Each edit is a start, an end, and the text that replaces that range."""
        text = self.text
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        self._load(text)

    def _line_start(self, position: int) -> int:
        start = self.text.rfind("\n", 0, position) + 1
        return max(start, self.text.rfind("\r", start, position) + 1)

    def _line_end(self, position: int) -> int:
        return found.start() if (found := LINE_END.search(self.text, position)) else len(self.text)

    def _indent_at(self, position: int) -> str:
        line = self.text[self._line_start(position) : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _starts_line(self, position: int) -> bool:
        return not self.text[self._line_start(position) : position].strip()

    def _whole_lines(self, start: int, end: int) -> tuple[int, int, str]:
        """The edit that removes the lines of this range. A text without a final line end stays without one."""
        start, end = self._line_start(start), self._line_end(end)
        if found := LINE_END.match(self.text, end):
            return start, found.end(), ""
        return len(self.text[:start].removesuffix("\n").removesuffix("\r")), end, ""

    def _separator(self, parent: Node) -> str:
        """What lies between two members on one line."""
        first = parent.children[0]
        return "," if first.comma is not None and not self.text[first.comma + 1].isspace() else ", "

    def _append(self, parent: Node, label: str, value: object) -> None:
        """Add a last member between brackets, laid out like the others. `label` is its key, or empty in a list."""
        outer = self._indent_at(parent.start)
        if not parent.children:
            inside, indent = self.text[parent.start + 1 : parent.end - 1], outer + self._indent_step
            line = self._newline + indent + label + self._formatted(value, indent, None)
            after = inside[len(inside.rstrip()) :]
            closing = after if LINE_END.search(after) else self._newline + outer
            self._splice((parent.end - 1 - len(after), parent.end - 1, line + closing))
            return
        last = parent.children[-1]
        position = last.end if last.comma is None else last.comma + 1
        if rest := re.compile(rf"(?s)(?:[ \t]+|{self._comment})*+(?=[\r\n])").match(self.text, position):
            starts_line = LINE_END.search(self.text, parent.start, last.key_start)
            indent = self._indent_at(last.key_start) if starts_line else outer + self._indent_step
            position, added = rest.end(), self._newline + indent + label + self._formatted(value, indent, last)
        else:
            added = self._separator(parent)[1:] + label + self._inline(value, last)
        if last.comma is not None:
            self._splice((position, position, added + ","))
        else:
            self._splice((last.end, position, "," + self.text[last.end : position] + added))

    def _insert_before(self, parent: Node, node: Node, value: object) -> None:
        """Add an item between brackets."""
        indent = self._indent_at(node.key_start)
        if self._starts_line(node.key_start):
            added = f"{self._formatted(value, indent, node)},{self._newline}{indent}"
        else:
            added = self._inline(value, node) + self._separator(parent)
        self._splice((node.key_start, node.key_start, added))

    def _cut(self, parent: Node, node: Node) -> None:
        """Remove a member between brackets with its comma, and its line if nothing else is on that."""
        before = self.text[parent.start : node.key_start]
        start, end = parent.start + len(before.rstrip(" \t")), node.end
        # Joining the rest of this line to the one above could put it inside a comment.
        if self.text[end + 1 if node.comma == end else end] in "\r\n":
            start = parent.start + len(before.rstrip(" \t").removesuffix("\n").removesuffix("\r"))
        elif LINE_END.match(self.text, start - 1):
            start = node.key_start
        cuts = [(start, end, "")]
        if node.comma is not None:
            is_first_of_line = start == node.key_start and self.text[node.comma + 1] == " "
            cuts.append((node.comma, node.comma + 1 + is_first_of_line, ""))
        elif len(parent.children) > 1 and (comma := parent.children[-2].comma):
            cuts.append((comma, comma + 1, ""))
        self._splice(*cuts)
