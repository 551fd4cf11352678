"""Edit JSON that may have comments and trailing commas, and leave the rest of its text exactly as it was.

The text is parsed into nodes that know their offsets. An edit splices the text, which is then parsed again. The
libraries that keep comments either lay the document out anew or need a newer Python.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Keys = Sequence[str | int]

_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_GAP = re.compile(rf"(?:[ \t\r\n]+|{_COMMENT})*+", re.DOTALL)
_REST_OF_LINE = re.compile(rf"(?:[ \t]+|{_COMMENT})*+(?=[\r\n])", re.DOTALL)
_LINE_END = re.compile(r"\r\n|\n|\r")
_STRING_OR_COMMENT = re.compile(rf'"(?:[^"\\]|\\.)*+"|{_COMMENT}', re.DOTALL)
_DECODER = json.JSONDecoder()
_CLOSERS = {"{": "}", "[": "]"}


@dataclass
class _Node:
    """A value, and where it lies in the text. As a member of an object, it begins at `key_start`."""

    start: int
    end: int = 0
    value: Any = None
    children: list["_Node"] = field(default_factory=list)
    key: str | int = ""
    key_start: int = 0
    comma: int | None = None  # the position of the comma that follows it


class JsonDocument:
    """A JSON text (`text`) and its value (`data`), edited together. Blank text counts as an empty object.

    Raises ValueError, with the line and column, for text that is malformed.
    """

    def __init__(self, text: str) -> None:
        self._newline = found[0] if (found := _LINE_END.search(text)) else "\n"
        if _skip(text, 0) == len(text):
            if text and not text.endswith(("\r", "\n")):
                text += self._newline
            text += "{}" + self._newline
        self._load(text)
        first = self._root.children[:1]
        self._indent_step = (first and self._indent_at(first[0].key_start)) or "  "

    @property
    def data(self) -> Any:
        return self._root.value

    def put(self, keys: Keys, value: object) -> None:
        """Set the value at these keys. Its parent must exist, and an index past the end appends."""
        parent = self._find(keys[:-1])
        if old := _child(parent, keys[-1]):
            self._splice((old.start, old.end, self._formatted(value, self._indent_at(old.key_start))))
        else:
            self._append(parent, "" if isinstance(keys[-1], int) else f"{json.dumps(keys[-1])}: ", value)

    def remove(self, keys: Keys) -> None:
        """Remove the value at these keys with its comma, and its line if nothing else is on that."""
        parent, node = self._find(keys[:-1]), self._find(keys)
        before = self.text[parent.start : node.key_start]
        start = parent.start + len(before.rstrip(" \t"))
        # Joining the rest of this line to the one above could put it inside a comment.
        if self.text[node.end + 1 if node.comma == node.end else node.end] in "\r\n":
            start = parent.start + len(before.rstrip(" \t").removesuffix("\n").removesuffix("\r"))
        elif _LINE_END.match(self.text, start - 1):
            start = node.key_start
        cuts = [(start, node.end, "")]
        if node.comma is not None:
            cuts.append((node.comma, node.comma + 1, ""))
        elif len(parent.children) > 1 and (comma := parent.children[-2].comma):
            cuts.append((comma, comma + 1, ""))
        self._splice(*cuts)
        parent = self._find(keys[:-1])
        if not self.text[parent.start + 1 : parent.end - 1].strip():
            self._splice((parent.start + 1, parent.end - 1, ""))

    def is_empty(self, keys: Keys) -> bool:
        """Whether the object or list at these keys holds nothing, not even a comment."""
        node = self._find(keys)
        return (self.text[node.start : node.end] if keys else self.text.strip()) in ("{}", "[]")

    def _append(self, parent: _Node, label: str, value: object) -> None:
        """Add a last member, laid out like the others. `label` is its name and colon, or empty in a list."""
        outer = self._indent_at(parent.start)
        if not parent.children:
            inside = self.text[parent.start + 1 : parent.end - 1]
            line = self._newline + outer + self._indent_step + label + self._formatted(value, outer + self._indent_step)
            after = inside[len(inside.rstrip()) :]
            closing = after if _LINE_END.search(after) else self._newline + outer
            self._splice((parent.end - 1 - len(after), parent.end - 1, line + closing))
            return
        last = parent.children[-1]
        position = last.end if last.comma is None else last.comma + 1
        if rest := _REST_OF_LINE.match(self.text, position):
            starts_line = _LINE_END.search(self.text, parent.start, last.key_start)
            indent = self._indent_at(last.key_start) if starts_line else outer + self._indent_step
            position, added = rest.end(), self._newline + indent + label + self._formatted(value, indent)
        else:
            added = f" {label}{json.dumps(value, ensure_ascii=False)}"
        if last.comma is not None:
            self._splice((position, position, added + ","))
        else:
            self._splice((last.end, position, "," + self.text[last.end : position] + added))

    def _formatted(self, value: object, indent: str) -> str:
        return json.dumps(value, indent=self._indent_step, ensure_ascii=False).replace("\n", self._newline + indent)

    def _indent_at(self, position: int) -> str:
        line = self.text[max(self.text.rfind(end, 0, position) for end in "\r\n") + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _find(self, keys: Keys) -> _Node:
        node = self._root
        for key in keys:
            if (child := _child(node, key)) is None:
                raise KeyError(key)
            node = child
        return node

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        """Each edit is a start, an end, and the text that replaces that range."""
        text = self.text
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        self._load(text)

    def _load(self, text: str) -> None:
        self.text, self._root = text, _parse(text, _skip(text, 0))
        if (end := _skip(text, self._root.end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)


def extensions_in(text: str) -> set[str]:
    """The names of what a well-formed text uses beyond plain JSON."""
    bare = _STRING_OR_COMMENT.sub(lambda found: '""' if found[0].startswith('"') else "", text)
    comments = any(found[0] != '"' for found in _STRING_OR_COMMENT.findall(text))
    uses = {"comments": comments, "a trailing comma": re.search(r",\s*[]}]", bare)}
    return {name for name, is_used in uses.items() if is_used}


def _child(parent: _Node, key: str | int) -> _Node | None:
    """The member with this key or index. Of two equal keys, the last counts."""
    return next((child for child in reversed(parent.children) if child.key == key), None)


def _skip(text: str, position: int) -> int:
    """The position after any white space and comments."""
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _parse(text: str, start: int) -> _Node:
    if (closer := _CLOSERS.get(text[start : start + 1])) is None:
        value, end = _DECODER.raw_decode(text, start)
        if text.startswith(("N", "I", "-I"), start):  # Python's NaN and Infinity
            raise json.JSONDecodeError("Expecting value", text, start)
        return _Node(start, end, value)
    children: list[_Node] = []
    position = _skip(text, start + 1)
    while not text.startswith(closer, position):
        if children and children[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, position)
        key, value_start = _key(text, position) if closer == "}" else (len(children), position)
        children.append(child := _parse(text, value_start))
        child.key, child.key_start = key, position
        if text.startswith(",", position := _skip(text, child.end)):
            child.comma, position = position, _skip(text, position + 1)
    values = {child.key: child.value for child in children}
    return _Node(start, position + 1, values if closer == "}" else list(values.values()), children)


def _key(text: str, start: int) -> tuple[str | int, int]:
    """A member's name, and the position at which its value starts."""
    if not text.startswith('"', start):
        raise json.JSONDecodeError("Expecting a name in double quotes", text, start)
    key, end = _DECODER.raw_decode(text, start)
    if not text.startswith(":", colon := _skip(text, end)):
        raise json.JSONDecodeError("Expecting ':'", text, colon)
    return key, _skip(text, colon + 1)
