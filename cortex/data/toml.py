"""Read TOML with `tomllib`, and edit it in place.

tomlkit moves out-of-order tables together when it writes a document, and ends new lines with LF in any file. So it only
writes the new keys and strings, and a scan of the text, which `tomllib` has found well-formed, gives their places.
"""

import datetime
import re
import tomllib
from typing import Any, NamedTuple

from cortex.data import limits
from cortex.data.document import LINE_END, Date, Document, Keys, Node
from cortex_prompts import render

Path = tuple[Any, ...]

_STRING = r'''"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}|\'\'\'.*?'{3,5}|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+\''''
_PART = r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'|[\w-]++"""
_KEY = re.compile(rf"[ \t]*+(?:{_PART})(?:[ \t]*+\.[ \t]*+(?:{_PART}))*+[ \t]*+")
_SCALAR = re.compile(rf"{_STRING}|[\w:.+-]++(?: \d\d:[\w:.+-]++)?", re.DOTALL)
_GAP = re.compile(r"(?:\s+|#[^\r\n]*)*+")
_TOKEN = re.compile(rf"{_STRING}|#[^\r\n]*|[][{{}}.,=\n]|\w+", re.DOTALL)
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.+-]+)?|\d\d:\d\d:[\d.]+")
_LINE_WIDTH = 100


def load(text: str, notes: list[str]) -> Any:
    _check_limits(text)
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if place := re.fullmatch(r"(?s)(.*) \(at line (\d+), (column \d+)\)", str(error)):
            raise limits.Malformed(f"{place[1]} at {place[3]}.", int(place[2])) from None
        raise limits.Malformed(f"{error}.", limits.line_at(text, len(text.rstrip()))) from None
    limits.check_depth(data)
    return _without_dates(data)


def _check_limits(text: str) -> None:
    """Before parsing, since `tomllib` takes quadratic time and memory for a key with many dots."""
    depth = dots = 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        depth += (word in ("[", "{")) - (word in ("]", "}"))
        dots = 0 if word in (",", "=", "\n") else dots + (word == ".")
        if max(depth, dots) > limits.MAX_DEPTH:
            raise limits.too_deep(limits.line_at(text, token.start()))
        if word[0].isdigit() and len(word) > limits.MAX_DIGITS * (1 if word.isdigit() else 0.8):
            raise limits.too_long(limits.line_at(text, token.start()))


def _without_dates(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_dates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_dates(item) for item in value]
    return value.isoformat() if isinstance(value, (datetime.date, datetime.time)) else value


class _Statement(NamedTuple):
    """A table's header, or a `key = value`. Paths have an index after the name of an array of tables."""

    path: Path
    table: Path  # the one whose header it is, or is under
    start: int
    end: int
    node: Node | None  # None for a header


class TomlDocument(Document):
    """The key of a `Node` is a path here, since a key in an inline table may have dots."""

    _indent_step = "    "

    @property
    def data(self) -> Any:
        return self._data

    def put(self, keys: Keys, value: object) -> None:
        path = tuple(keys)
        node, rest, _ = self._locate(path)
        if node and not rest:
            self._splice((node.start, node.end, self._replacement(node, value)))
        elif node and any(_is_under(child.key, rest) for child in node.children):  # a table made of dotted keys
            self.remove(path)
            self.put(path, value)
        elif node:
            self._add_inline(node, rest, value)
        elif any(_is_under(one.path, path) for one in self._statements):
            self._replace_table(path, value)
        else:
            self._add(path, value)

    def insert(self, keys: Keys, value: object) -> None:
        node, _, parent = self._locate(path := tuple(keys))
        if node and parent:
            self._insert_before(parent, node, value)
        else:
            start = self._above_comments(next(one.start for one in self._statements if one.path == path))
            self._splice((start, start, self._lines(self._section(path, value) + "\n\n")))

    def remove(self, keys: Keys) -> None:
        node, rest, parent = self._locate(path := tuple(keys))
        if node and rest:
            while node and (dotted := [child for child in node.children if _is_under(child.key, rest)]):
                self._cut(node, dotted[0])
                node = self._locate(path)[0]
        elif node and parent:
            self._cut(parent, node)
        else:
            text = self.text
            for one in reversed([one for one in self._statements if _is_under(one.path, path)]):
                start, end, _ = self._whole_lines(one.start, one.end)
                if not one.node and text[:start].endswith(self._newline * 2):
                    start -= len(self._newline)
                text = self.text = text[:start] + text[end:]
            self._load(text)

    def _load(self, text: str) -> None:
        self.text, self._data, self._statements = text, load(text, []), _scan(text)

    def _locate(self, path: Path) -> tuple[Node | None, Path, Node | None]:
        """The innermost value on the way to this path, the rest of the path, and the brackets around that value."""
        for statement in self._statements:
            if (node := statement.node) and _is_under(path, statement.path):
                rest, parent = path[len(statement.path) :], None
                while child := next((child for child in node.children if _is_under(rest, child.key)), None):
                    parent, node, rest = node, child, rest[len(child.key) :]
                return node, rest, parent
        return None, path, None

    def _replace_table(self, path: Path, value: object) -> None:
        self.remove(path)
        if not isinstance(path[-1], int):
            self.put(path, value)
        elif any(one.path == path for one in self._statements):
            self.insert(path, value)
        else:
            self._add(path, value)

    def _add_inline(self, node: Node, rest: Path, value: object) -> None:
        label = "" if isinstance(rest[0], int) else f"{_dotted(rest)} = "
        if node.children or LINE_END.search(self.text, node.start, node.end):
            self._append(node, label, value)
        else:
            inside = label + self._inline(value, None)
            self._splice((node.start + 1, node.end - 1, f" {inside} " if label else inside))

    def _add(self, path: Path, value: object) -> None:
        """Add a key that no brackets enclose: as a line beside its siblings, or as a table with a header."""
        parent = path[:-1]
        lines = [one for one in self._statements if _is_under(one.path, parent) and _is_under(parent, one.table)]
        has_inline_tables = any(one.node and self.text[one.node.start] == "{" for one in lines)
        prefers_inline = bool(parent and lines) and (
            has_inline_tables or lines[-1].table != parent or str(parent[-1]).endswith("dependencies")
        )
        if isinstance(path[-1], int) or (_is_tables(value) and not prefers_inline):
            self._add_section(path, value)
        elif lines:
            last, end = lines[-1], self._line_end(lines[-1].end)
            indent, equals = self._indent_at(last.start), " = "
            if last.node and self.text[last.node.start - 1] == "=":
                equals = "="
            line = f"\n{indent}{_dotted(path[len(last.table) :])}{equals}{self._laid_out(value, indent)}"
            self._splice((end, end, self._lines(line)))
        elif parent:
            self._add_section(parent, {path[-1]: value})
        else:
            line = f"{_dotted(path)} = {self._laid_out(value, '')}"
            if not self._statements:
                self._add_at_end(line)
                return
            start = self._above_comments(self._statements[0].start)
            self._splice((start, start, self._lines(line + "\n\n")))

    def _add_section(self, path: Path, value: object) -> None:
        """Add a table after the last of its nearest relatives."""
        for length in range(len(path), -1, -1):
            if relatives := [one for one in self._statements if _is_under(one.table, path[:length])]:
                end = self._line_end(relatives[-1].end)
                end = _skip(self.text, end, re.compile(r"(?:\r?\n[ \t]*#[^\r\n]*)*+(?=\r?\n\r?\n|\s*\Z)"))
                self._splice((end, end, self._lines("\n\n" + self._section(path, value))))
                return
        self._add_at_end(self._section(path, value))

    def _add_at_end(self, lines: str) -> None:
        self._load(self.text + self._lines(f"\n{lines}" if self.text[-1:] not in "\n" else f"{lines}\n"))

    def _above_comments(self, position: int) -> int:
        """The start of a header's line, or of the comments just above it."""
        start = self._line_start(position)
        while start and self.text[(above := self.text.rfind("\n", 0, start - 1) + 1) : start].lstrip()[:1] == "#":
            start = above
        return start

    # New text. Its lines end with "\n" until `_lines` converts them.

    def _lines(self, text: str) -> str:
        return LINE_END.sub(self._newline, text)

    def _section(self, path: Path, value: object) -> str:
        if isinstance(value, list) and not isinstance(path[-1], int):
            return "\n\n".join(self._section((*path, index), item) for index, item in enumerate(value))
        if not isinstance(value, dict):
            raise limits.Malformed(render("data.only_tables", key=_dotted(path)))
        header = f"[[{_dotted(path)}]]" if isinstance(path[-1], int) else f"[{_dotted(path)}]"
        lines = [
            f"{_dotted((key,))} = {self._laid_out(item, '')}" for key, item in value.items() if not _is_tables(item)
        ]
        own = ["\n".join([header, *lines])] if lines or isinstance(path[-1], int) or not value else []
        return "\n\n".join(own + [self._section((*path, key), item) for key, item in value.items() if _is_tables(item)])

    def _replacement(self, old: Node, value: object) -> str:
        if old.children and LINE_END.search(self.text, old.start, old.end):
            return self._lines(self._laid_out(value, self._indent_at(old.start), width=0))
        return self._lines(self._inline(value, old))

    def _laid_out(self, value: object, indent: str, width: int = _LINE_WIDTH) -> str:
        """As `_inline`, but a long list gets a line for each item."""
        line = self._inline(value, None)
        if not (isinstance(value, list) and value and len(line) > width):
            return line
        return "[\n" + "".join(f"{indent}    {self._inline(item, None)},\n" for item in value) + f"{indent}]"

    def _inline(self, value: object, like: Node | None) -> str:
        inner = like.children[0] if like and like.children else None
        if isinstance(value, dict):
            pairs = ", ".join(f"{_dotted((key,))} = {self._inline(item, inner)}" for key, item in value.items())
            return f"{{ {pairs} }}" if pairs else "{}"
        if isinstance(value, list):
            return f"[{', '.join(self._inline(item, inner) for item in value)}]"
        if value is None:
            raise limits.Malformed(render("data.toml_none"))
        if not isinstance(value, str):
            return repr(value).lower()
        old = self.text[like.start : like.end] if like else ""
        if isinstance(value, Date) or (_DATE.match(old) and _DATE.fullmatch(value)):
            return value
        return self._lines(_string(value, old))


def _string(value: str, old: str) -> str:
    """A string with the kind of quotes that the old value had, if those can hold it."""
    import tomlkit

    if old.startswith("'") and "'" not in value and value.isprintable():
        return f"'{value}'"
    if "\n" in value and "\r" not in value:
        return '"""\n' + "\n".join(tomlkit.string(line).as_string()[1:-1] for line in value.split("\n")) + '"""'
    # Newer versions of tomlkit write ESC in a form that TOML 1.0 lacks.
    return '"' + "\\u001b".join(tomlkit.string(part).as_string()[1:-1] for part in value.split("\x1b")) + '"'


def _dotted(path: Path) -> str:
    names = (name for name in path if not isinstance(name, int))
    return ".".join(name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name, "") for name in names)


def _is_tables(value: object) -> bool:
    """Whether a value can be written under one header or several."""
    return isinstance(value, dict) or (
        isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)
    )


def _is_under(path: Path, top: Path) -> bool:
    return path[: len(top)] == top


def _skip(text: str, position: int, pattern: re.Pattern[str] = _GAP) -> int:
    return found.end() if (found := pattern.match(text, position)) else position


def _scan(text: str) -> list[_Statement]:
    statements: list[_Statement] = []
    lengths: dict[Path, int] = {}  # of the arrays of tables
    table: Path = ()
    start = _skip(text, 0)
    while start < len(text):
        if text[start] == "[":
            brackets = 2 if text[start + 1] == "[" else 1
            names, end = _key(text, start + brackets)
            table = ()
            for count, name in enumerate(names, 1):
                table += (name,)
                if brackets == 2 and count == len(names):
                    lengths[table] = lengths.get(table, 0) + 1
                if table in lengths:
                    table += (lengths[table] - 1,)
            statements.append(_Statement(table, table, start, end + brackets, None))
        else:
            node = _pair(text, start)
            statements.append(_Statement(table + node.key, table, start, node.end, node))
        start = _skip(text, statements[-1].end)
    return statements


def _key(text: str, start: int) -> tuple[Path, int]:
    end = _skip(text, start, _KEY)
    parts = re.findall(_PART, text[start:end])
    return tuple(tomllib.loads(f"a = {part}")["a"] if part[0] in "\"'" else part for part in parts), end


def _pair(text: str, start: int) -> Node:
    key, equals = _key(text, start)
    node = _value(text, _skip(text, equals + 1))
    node.key, node.key_start = key, start
    return node


def _value(text: str, start: int) -> Node:
    if text[start] not in "[{":
        return Node(start, _skip(text, start, _SCALAR))
    children: list[Node] = []
    position = _skip(text, start + 1)
    while text[position] not in "]}":
        child = _pair(text, position) if text[start] == "{" else _value(text, position)
        if text[start] == "[":
            child.key, child.key_start = (len(children),), position
        if text[position := _skip(text, child.end)] == ",":
            child.comma, position = position, _skip(text, position + 1)
        children.append(child)
    return Node(start, position + 1, children=children)
