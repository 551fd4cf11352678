"""YAML as plain data, in nodes that know their offsets.

The libraries only parse the text into events. The values are built here, by the core schema of YAML 1.2, so that no tag
runs code and the limits apply before anything is expanded.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from cortex.data import limits
from cortex.data.document import Node
from cortex_prompts import render

_STANDARD = "tag:yaml.org,2002:"
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_INTEGER = re.compile(r"[-+]?[0-9]+|(0o[0-7]+|0x[0-9a-fA-F]+)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_MAX_FOR_RUAMEL = 256 << 10  # characters; it is some thirty times slower


@dataclass
class YamlNode(Node):
    """`start` is where its anchor or tag begins. A block ends with its last value, before any comment."""

    kind: Literal["scalar", "alias", "mapping", "sequence"] = "scalar"
    style: str = ""  # a scalar's quote, `|` or `>`; "flow" for a collection in brackets
    anchor: str = ""
    tag: str = ""  # only a custom one, which makes the value `{tag: value}`
    properties: int = 0  # how many of an anchor and a tag it has
    key_end: int = 0
    size: int = 1  # with aliases expanded
    height: int = 0


def load(text: str, notes: list[str]) -> Any:
    return value_of(parse(text, notes))


def value_of(documents: list[YamlNode]) -> Any:
    values = [document.value for document in documents]
    return values if len(values) > 1 else next(iter(values), None)


def parse(text: str, notes: list[str]) -> list[YamlNode]:
    """The documents that are not empty. Raises `Malformed`."""
    try:
        events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return _Builder(text, events, notes).documents()
    except yaml.YAMLError as error:
        problem = _malformed(error, text)
    if len(text) <= _MAX_FOR_RUAMEL:
        # libyaml has the syntax of YAML 1.1, which lacks a few forms, such as an anchor with a dot.
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        try:
            return _Builder(text, YAML(typ="safe", pure=True).parse(text), notes).documents()
        except (YAMLError, AssertionError):  # it asserts the version in a %YAML line
            raise problem from None
    raise problem


def plain_value(text: str) -> Any:
    """What a scalar without quotes means."""
    if text in _WORDS:
        return _WORDS[text]
    if integer := _INTEGER.fullmatch(text):
        if len(text) > limits.MAX_DIGITS * (0.8 if integer[1] else 1):
            raise limits.too_long()
        return int(text, 0 if integer[1] else 10)
    return float(text) if _FLOAT.fullmatch(text) else text


def _malformed(error: Any, text: str) -> limits.Malformed:
    if (mark := getattr(error, "problem_mark", None)) is None:
        position = text.find(chr(error.character)) if isinstance(error.character, int) else 0
        return limits.Malformed(f"{error.reason}.", limits.line_at(text, position))
    opened = error.context_mark
    context = f" ({error.context} from line {opened.line + 1})" if opened and opened.line != mark.line else ""
    return limits.Malformed(f"{error.problem} at column {mark.column + 1}{context}.", mark.line + 1)


class _Builder:
    def __init__(self, text: str, events: Iterator[Any], notes: list[str]) -> None:
        self._text, self._events, self._notes = text, events, notes
        self._anchors: dict[str, YamlNode | None] = {}  # None while the node is still being read
        self._aliased = 0

    def documents(self) -> list[YamlNode]:
        found = []
        for event in self._events:
            if type(event).__name__ == "DocumentStartEvent":
                self._anchors.clear()
                if (node := self._node(next(self._events), 1)).end > node.start:
                    found.append(node)
        return found

    def _node(self, event: Any, depth: int) -> YamlNode:
        kind, line = type(event).__name__, event.start_mark.line + 1
        node = YamlNode(event.start_mark.index, event.end_mark.index)
        if kind == "AliasEvent":
            return self._alias(node, event.anchor, depth, line)
        tag = str(event.tag or "")
        node.anchor, node.properties = event.anchor or "", bool(event.anchor) + bool(tag)
        if node.anchor:
            self._anchors[node.anchor] = None
        if kind == "ScalarEvent":
            self._scalar(node, event, tag, line)
        elif depth > limits.MAX_DEPTH:
            raise limits.too_deep(line)
        else:
            node.kind = "mapping" if kind == "MappingStartEvent" else "sequence"
            node.style = "flow" if event.flow_style else ""
            self._collection(node, depth)
        if tag not in ("", "!") and not re.fullmatch(rf"{_STANDARD}\w+", tag):
            node.tag = tag.replace(_STANDARD, "!!")
            node.value = {node.tag: node.value}
        if node.anchor:
            self._anchors[node.anchor] = node
        return node

    def _alias(self, node: YamlNode, name: str, depth: int, line: int) -> YamlNode:
        if (target := self._anchors.get(name)) is None:
            section = "data.recursive_alias" if name in self._anchors else "data.unknown_alias"
            raise limits.Malformed(render(section, alias=name), line)
        self._aliased += target.size
        if self._aliased > limits.MAX_ALIASED:
            raise limits.Malformed(render("data.many_aliases", limit=f"{limits.MAX_ALIASED:,}"), line)
        if depth + target.height > limits.MAX_DEPTH + 1:
            raise limits.too_deep(line)
        node.kind, node.value, node.size, node.height = "alias", _copy(target.value), target.size, target.height
        return node

    def _scalar(self, node: YamlNode, event: Any, tag: str, line: int) -> None:
        node.style, node.value, node.size = event.style or "", str(event.value), 1 + len(event.value) // 100
        kind = tag.removeprefix(_STANDARD)
        if kind in ("int", "float", "bool", "null") or not (node.style or kind in ("str", "!", "binary")):
            try:
                node.value = plain_value(node.value)
            except limits.Malformed:
                raise limits.too_long(line) from None
            if kind == "float" and isinstance(node.value, int):
                node.value = float(str(node.value))
        if node.style in ("|", ">"):
            node.end = node.start + len(self._text[node.start : node.end].rstrip(" \t\r\n"))

    def _collection(self, node: YamlNode, depth: int) -> None:
        members: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        while not type(event := next(self._events)).__name__.endswith("EndEvent"):
            line, child = event.start_mark.line + 1, self._node(event, depth + 1)
            if node.kind == "sequence":
                child.key, child.key_start = len(node.children), child.start
            else:
                key, child = child, self._node(next(self._events), depth + 1)
                child.key, child.key_start, child.key_end = key.value, key.start, key.end
                node.size += key.size
                if isinstance(key.value, (dict, list)):
                    raise limits.Malformed(render("data.complex_key"), line)
                if key.value in members and not self._notes:
                    self._notes.append(render("data.duplicate_key", key=f"{key.value!r} (line {line})"))
                if key.value == "<<" and not key.style and (sources := _merge_sources(child.value)) is not None:
                    for source in sources:
                        merged |= {name: value for name, value in source.items() if name not in merged}
                else:
                    members[key.value] = child.value
            node.children.append(child)
            node.size, node.height = node.size + child.size, max(node.height, child.height)
        node.height += 1
        has_bracket = node.style and event.end_mark.index > event.start_mark.index
        node.end = event.end_mark.index if has_bracket else node.children[-1].end
        node.value = merged | members if node.kind == "mapping" else [child.value for child in node.children]


def _merge_sources(value: Any) -> list[dict[Any, Any]] | None:
    sources = value if isinstance(value, list) else [value]
    return sources if all(isinstance(source, dict) for source in sources) else None


def _copy(value: Any) -> Any:
    """Each alias gets its own, so that a program that changes one does not change the others."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
