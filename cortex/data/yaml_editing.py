"""Edit YAML in place. A library's dump lays a file out anew, so only new values are written, in the file's style."""

import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

from cortex.data import yaml_reading
from cortex.data.document import LINE_END, Date, Document, Keys
from cortex.data.yaml_reading import YamlNode

_GAP = re.compile(r"(?:\s+|#[^\r\n]*)*+")
_PROPERTY = re.compile(r"[&!][^\s,\]}]*")
_COMMENT = re.compile(r"[ \t]+#[^\r\n]*")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_NOT_FOR_BLOCK = re.compile(r"\A\s|[ \t\n]\n\Z|[ \t]\Z|[\x00-\x08\x0b-\x1f]")
_STYLE_SAMPLE = 2000  # nodes, from which the indentation is taken
_EMITTER: Any = yaml.emitter.Emitter(io.StringIO(), allow_unicode=True)
_OLD_SCHEMA: Any = yaml.resolver.Resolver()


class YamlDocument(Document):
    """Several documents count as a list. Without `block_scalars`, a text of several lines is written in quotes."""

    def __init__(self, text: str, *, block_scalars: bool = True) -> None:
        super().__init__(text)
        self._block_scalars = block_scalars
        nodes = list(_walk(self._root))
        steps: dict[str, Counter[int]] = {"mapping": Counter(), "sequence": Counter()}
        for parent in nodes[:_STYLE_SAMPLE]:
            for child in parent.children if parent.kind == "mapping" else ():
                if _is_block(child):
                    steps[child.kind][self._column(self._content(child)) - self._column(child.key_start)] += 1
        self._step = max(steps["mapping"], key=steps["mapping"].__getitem__, default=2)
        self._list_step = max(steps["sequence"], key=steps["sequence"].__getitem__, default=self._step)
        quotes = Counter(node.style for node in nodes)
        self._quote = "'" if quotes["'"] > quotes['"'] else '"'

    @property
    def data(self) -> Any:
        return self._root.value

    def is_written_out(self, keys: Keys) -> bool:
        node = self._find(keys)
        return node is not None and node.kind != "alias"

    def put(self, keys: Keys, value: object) -> None:
        parent = self._get(keys[:-1]) if keys else self._root
        if not keys or (parent is self._root and self._is_stream and parent.child(keys[-1]) is None):
            self._add_document(value)
        elif parent.tag and keys[-1] == parent.tag:
            self.put(keys[:-1], {parent.tag: value})
        elif old := parent.child(keys[-1]):
            self._replace(parent, old, value)
        elif parent.style and not parent.children and keys[:-1]:
            member = [value] if parent.kind == "sequence" else {keys[-1]: value}
            self._splice((self._content(parent), parent.end, self._inline(member, None)))
        elif parent.style and self.text[self._content(parent)] not in "[{":  # a pair in a list needs no braces
            self._splice((parent.start, parent.start, "{"), (parent.end, parent.end, "}"))
            self.put(keys, value)
        elif parent.style:
            label = f"{self._scalar(keys[-1], '', in_flow=True)}: " if parent.kind == "mapping" else ""
            self._append(self._bracketed(parent), label, value)
        else:
            last, column = parent.children[-1], self._column(self._content(parent))
            end = self._after_block(last, column)
            lines = self._member(parent.kind, keys[-1], value, column, last.style if parent.kind == "sequence" else "")
            self._splice((end, end, self._lines(f"\n{' ' * column}{lines}")))

    def insert(self, keys: Keys, value: object) -> None:
        parent, node = self._get(keys[:-1]), self._get(keys)
        if parent.style:
            self._insert_before(self._bracketed(parent), node, value)
            return
        start = self._member_start(parent, node)
        column = self._column(start)
        self._splice((start, start, self._lines(f"{self._member('sequence', 0, value, column)}\n{' ' * column}")))

    def remove(self, keys: Keys) -> None:
        parent, node = self._get(keys[:-1]), self._get(keys)
        if parent.style:
            self._cut(self._bracketed(parent), node)
        elif self._starts_line(start := self._member_start(parent, node)):
            self._splice(self._whole_lines(start, node.end))
        else:  # it follows a dash, which the next member takes over
            self._splice((start, self._member_start(parent, parent.children[1]), ""))

    def _load(self, text: str) -> None:
        documents = yaml_reading.parse(text, [])
        self.text, self._is_stream = text, len(documents) > 1
        for index, document in enumerate(documents):
            document.key = index
        whole = YamlNode(0, len(text), yaml_reading.value_of(documents), documents, kind="sequence")
        self._root: YamlNode = documents[0] if len(documents) == 1 else whole

    def _find(self, keys: Keys) -> YamlNode | None:
        node: YamlNode | None = self._root
        for key in keys:
            if node and not (node.tag and key == node.tag):
                node = node.child(key)
        return node

    def _get(self, keys: Keys) -> YamlNode:
        if (node := self._find(keys)) is None:
            raise KeyError(keys)
        return node

    # Places in the text.

    def _column(self, position: int) -> int:
        return position - self._line_start(position)

    def _skip(self, position: int, pattern: re.Pattern[str] = _GAP) -> int:
        return found.end() if (found := pattern.match(self.text, position)) else position

    def _content(self, node: YamlNode) -> int:
        """Where a node begins, after its anchor and tag."""
        position = node.start
        for _ in range(node.properties):
            position = self._skip(self._skip(position, _PROPERTY))
        return min(position, node.end)

    def _member_start(self, parent: YamlNode, node: YamlNode) -> int:
        """The position of the key or the dash of a block's member."""
        if parent is self._root and self._is_stream:
            raise KeyError(node.key)
        if parent.kind == "mapping":
            return node.key_start
        return self._skip(parent.children[node.key - 1].end) if node.key else self._content(parent)

    def _after_block(self, last: YamlNode, column: int) -> int:
        """The end of the line after which a block takes a new member. Comments that are indented more stay above."""
        deeper = re.compile(rf"(?:(?:\r\n|\n|\r) {{{column + 1},}}#[^\r\n]*)*")
        end = self._skip(self._line_end(last.end), deeper)
        while last.children and not last.style:
            last = last.children[-1]
        if last.style in ("|", ">") and "+" in self.text[self._content(last) :][:3]:  # its blank lines are content
            return self._skip(end, re.compile(r"(?:(?>\r\n|\n|\r) *(?=[\r\n]))*"))
        return end

    def _bracketed(self, node: YamlNode) -> YamlNode:
        """A flow collection, with the positions that the edits between brackets need."""
        node.start, node.properties = self._content(node), 0
        for child in node.children:
            child.comma = after if self.text.startswith(",", after := self._skip(child.end)) else None
        return node

    # Edits.

    def _add_document(self, value: object) -> None:
        start = "\n" if self.text and not self.text.endswith(("\n", "\r")) else ""
        marker = "---\n" if self._is_stream else ""
        self._load(self.text + self._lines(f"{start}{marker}{self._block(value, 0)}\n"))

    def _replace(self, parent: YamlNode, old: YamlNode, value: object) -> None:
        anchor = f"&{old.anchor} " if old.anchor else ""
        if parent.style or (old.style == "flow" and old.children):
            space = " " if self.text[old.start - 1] == ":" else ""
            self._splice((old.start, old.end, space + anchor + self._inline(value, old)))
            return
        start = self._member_start(parent, old)
        lead = (self._skip(old.key_end) if parent.kind == "mapping" else start) + 1  # after the colon or the dash
        new = self._after_lead(parent.kind, value, self._column(start), old.style, anchor)
        is_block = _is_block(old) or old.style in ("|", ">")
        if not (is_block or "\n" in new or old.start == old.end):
            self._splice((old.start, old.end, new[1:]))
            return
        header = lead if _is_block(old) else self._content(old) if is_block else old.end
        comment = _COMMENT.search(self.text, header, self._line_end(header))
        first, newline, rest = new.partition("\n")
        lines = first + (comment[0] if comment else "") + newline + rest
        self._splice((lead, self._line_end(old.end), self._lines(lines)))

    # New text. Its lines end with "\n" until `_lines` converts them.

    def _lines(self, text: str) -> str:
        return LINE_END.sub(self._newline, text)

    def _member(self, kind: str, key: object, value: object, column: int, style: str = "") -> str:
        lead = f"{self._scalar(key, '')}:" if kind == "mapping" else "-"
        return lead + self._after_lead(kind, value, column, style if style in ("'", '"') else "")

    def _after_lead(self, kind: str, value: object, column: int, style: str, properties: str = "") -> str:
        """What follows the colon or the dash of a member in this column."""
        if tag := _tag_of(value):
            properties, value = f"{properties}{tag[0]} ", tag[1]
        if isinstance(value, (dict, list)) and value:
            if kind == "sequence" and not properties:
                return " " + self._block(value, column + 2)
            inner = column + (2 if kind == "sequence" else self._step if isinstance(value, dict) else self._list_step)
            return f"{f' {properties}'.rstrip()}\n{' ' * inner}{self._block(value, inner)}"
        if self._block_scalars and isinstance(value, str) and _suits_block(value, style):
            indent = " " * (column + (2 if kind == "sequence" else self._step))
            body = "".join(f"\n{line and indent + line}" for line in value.removesuffix("\n").split("\n"))
            return f" {properties}|{'' if value.endswith(chr(10)) else '-'}{body}"
        return f" {properties}{self._scalar(value, style)}"

    def _block(self, value: object, column: int) -> str:
        if isinstance(value, dict) and value:
            members = [self._member("mapping", key, item, column) for key, item in value.items()]
        elif isinstance(value, list) and value:
            members = [self._member("sequence", 0, item, column) for item in value]
        else:
            members = [self._scalar(value, "")]
        return f"\n{' ' * column}".join(members)

    def _inline(self, value: object, like: YamlNode | None) -> str:
        if tag := _tag_of(value):
            return f"{tag[0]} {self._inline(tag[1], like)}"
        inner = like.children[0] if like and like.children else None
        if isinstance(value, dict):
            pairs = (f"{self._inline(key, None)}: {self._inline(item, inner)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, list):
            return f"[{', '.join(self._inline(item, inner) for item in value)}]"
        return self._scalar(value, like.style if like else "", in_flow=True)

    def _scalar(self, value: object, style: str, *, in_flow: bool = False) -> str:
        if isinstance(value, float):
            return yaml.safe_dump(value).split()[0]
        if not isinstance(value, str):
            return json.dumps(value)
        if isinstance(value, Date) and ":" not in value[:3]:
            return value
        found = _EMITTER.analyze_scalar(value)
        is_quoted = style in ("'", '"')
        if not is_quoted and (found.allow_flow_plain if in_flow else found.allow_block_plain) and _stays_text(value):
            return value
        if (style if is_quoted else self._quote) == "'" and found.allow_single_quoted and not found.multiline:
            return "'" + value.replace("'", "''") + "'"
        return _UNPRINTABLE.sub(lambda char: f"\\u{ord(char[0]):04x}", json.dumps(value, ensure_ascii=False))


def _stays_text(value: str) -> bool:
    """Whether it is a string without quotes, also for a reader of YAML 1.1, to which `no` and `1:30` are not."""
    is_old_text = _OLD_SCHEMA.resolve(yaml.ScalarNode, value, (True, False)) == _OLD_SCHEMA.DEFAULT_SCALAR_TAG
    return is_old_text and value not in ("y", "Y", "n", "N") and isinstance(yaml_reading.plain_value(value), str)


def _suits_block(value: str, style: str) -> bool:
    is_wanted = "\n" in value or (bool(value) and style in ("|", ">"))
    return is_wanted and not _NOT_FOR_BLOCK.search(value) and not _UNPRINTABLE.search(value)


def _tag_of(value: object) -> tuple[str, object] | None:
    """The tag and the content of a value that stands for a tagged one, such as `{"!Ref": "name"}`."""
    if isinstance(value, dict) and len(value) == 1:
        ((key, content),) = value.items()
        if isinstance(key, str) and re.fullmatch(r"![A-Za-z][\w:.-]*|!!\w+/[\w:./-]+", key) and not _tag_of(content):
            return key, content
    return None


def _is_block(node: YamlNode) -> bool:
    return bool(node.children) and not node.style


def _walk(node: YamlNode) -> Iterator[YamlNode]:
    yield node
    for child in node.children:
        yield from _walk(child)
