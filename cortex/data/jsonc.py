"""Read JSON that may have comments and trailing commas, and edit it so that the rest of its text stays as it was.

The libraries that keep comments either lay the document out anew or need a newer Python.
"""

import json
import re
from typing import Any

from cortex.data.document import LINE_END, Document, Node
from cortex.data.document import Keys as Keys

_COMMENT = r"//[^\r\n]*|/\*.*?\*/"
_GAP = re.compile(rf"(?:[ \t\r\n]+|{_COMMENT})*+", re.DOTALL)
_STRING_OR_COMMENT = re.compile(rf'"(?:[^"\\]|\\.)*+"|{_COMMENT}', re.DOTALL)
_DECODER = json.JSONDecoder()
_CLOSERS = {"{": "}", "[": "]"}


class JsonDocument(Document):
    """A JSON text (`text`) and its value (`data`), edited together. Blank text counts as an empty object.

    Raises ValueError, with the line and column, for text that is malformed.
    """

    _comment = _COMMENT

    def __init__(self, text: str) -> None:
        if _skip(text, 0) == len(text):
            newline = found[0] if (found := LINE_END.search(text)) else "\n"
            if text and not text.endswith(("\r", "\n")):
                text += newline
            text += "{}" + newline
        super().__init__(text)
        first = self._root.children[:1]
        self._indent_step = (first and self._indent_at(first[0].key_start)) or "  "
        self._colon = ": "

    @property
    def data(self) -> Any:
        return self._root.value

    def put(self, keys: Keys, value: object) -> None:
        parent = self._find(keys[:-1])
        if old := parent.child(keys[-1]):
            self._splice((old.start, old.end, self._replacement(old, value)))
        else:
            self._append(parent, "" if isinstance(keys[-1], int) else self._inline(keys[-1]) + self._colon, value)

    def insert(self, keys: Keys, value: object) -> None:
        self._insert_before(self._find(keys[:-1]), self._find(keys), value)

    def remove(self, keys: Keys) -> None:
        """Remove the value at these keys with its comma, and its line if nothing else is on that."""
        self._cut(self._find(keys[:-1]), self._find(keys))
        parent = self._find(keys[:-1])
        if not self.text[parent.start + 1 : parent.end - 1].strip():
            self._splice((parent.start + 1, parent.end - 1, ""))

    def is_empty(self, keys: Keys) -> bool:
        """Whether the object or list at these keys holds nothing, not even a comment."""
        node = self._find(keys)
        return (self.text[node.start : node.end] if keys else self.text.strip()) in ("{}", "[]")

    def _replacement(self, old: Node, value: object) -> str:
        return self._formatted(value, self._indent_at(old.key_start), old)

    def _inline(self, value: object, like: Node | None = None) -> str:
        return json.dumps(value, ensure_ascii=False)

    def _formatted(self, value: object, indent: str, like: Node | None) -> str:
        return json.dumps(value, indent=self._indent_step, ensure_ascii=False).replace("\n", self._newline + indent)

    def _find(self, keys: Keys) -> Node:
        node = self._root
        for key in keys:
            if (child := node.child(key)) is None:
                raise KeyError(key)
            node = child
        return node

    def _load(self, text: str) -> None:
        self.text, self._root = text, _parse(text, _skip(text, 0))
        if (end := _skip(text, self._root.end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)


class StyledJsonDocument(JsonDocument):
    """Also keeps on one line what was on one line, and a minified text minified."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        root = self._root
        self._is_one_line = bool(root.children) and not LINE_END.search(self.text, root.start, root.end)
        self._is_minified = self._is_one_line and not re.search(r"[:,] ", _STRING_OR_COMMENT.sub('""', text))
        self._colon = ":" if self._is_minified else ": "

    def put(self, keys: Keys, value: object) -> None:
        parent = self._find(keys[:-1])
        is_bare = not self.text[parent.start + 1 : parent.end - 1].strip(" ")
        if keys[:-1] and is_bare and not self._starts_line(parent.key_start):
            super().put(keys[:-1], [value] if isinstance(keys[-1], int) else {keys[-1]: value})
        else:
            super().put(keys, value)

    def _replacement(self, old: Node, value: object) -> str:
        was_inline = old.children and not LINE_END.search(self.text, old.start, old.end)
        if was_inline or not self._starts_line(old.key_start):
            return self._inline(value)
        return super()._replacement(old, value)

    def _inline(self, value: object, like: Node | None = None) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":") if self._is_minified else None)

    def _separator(self, parent: Node) -> str:
        return "," if self._is_minified else super()._separator(parent)


def extensions_in(text: str) -> set[str]:
    """The names of what a well-formed text uses beyond plain JSON."""
    bare = _STRING_OR_COMMENT.sub(lambda found: '""' if found[0].startswith('"') else "", text)
    comments = any(found[0] != '"' for found in _STRING_OR_COMMENT.findall(text))
    uses = {"comments": comments, "a trailing comma": re.search(r",\s*[]}]", bare)}
    return {name for name, is_used in uses.items() if is_used}


def _skip(text: str, position: int) -> int:
    """The position after any white space and comments."""
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _parse(text: str, start: int) -> Node:
    if (closer := _CLOSERS.get(text[start : start + 1])) is None:
        value, end = _DECODER.raw_decode(text, start)
        if text.startswith(("N", "I", "-I"), start):  # Python's NaN and Infinity
            raise json.JSONDecodeError("Expecting value", text, start)
        return Node(start, end, value)
    children: list[Node] = []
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
    return Node(start, position + 1, values if closer == "}" else list(values.values()), children)


def _key(text: str, start: int) -> tuple[str | int, int]:
    """A member's name, and the position at which its value starts."""
    if not text.startswith('"', start):
        raise json.JSONDecodeError("Expecting a name in double quotes", text, start)
    key, end = _DECODER.raw_decode(text, start)
    if not text.startswith(":", colon := _skip(text, end)):
        raise json.JSONDecodeError("Expecting ':'", text, colon)
    return key, _skip(text, colon + 1)
