"""What the languages share: parsing, the walk over a tree, qualified names and signatures."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ast_grep_py import SgNode, SgRoot

from cortex.code.definitions import Definition
from cortex.code.nodes import span, start_of
from cortex.code.outline import repair
from cortex_sdk.text import line_end

Visitor = Callable[[SgNode, "Collector"], object]

COMMENTS = ("comment", "line_comment", "block_comment")
_CALLABLE = frozenset(("function", "method", "constructor"))
_MAX_SIGNATURE = 200
_MAX_VALUE = 80
_MAX_NAME = 500
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?:(?<=\s)#\s|//)[^\n]*|/\*.*?\*/""", re.DOTALL)


class Scope(NamedTuple):
    """What encloses a node."""

    end: int
    prefix: str  # of the names in it
    kind: str


def parseable(text: str) -> str:
    """ASCII text of the same length and structure.

    ast-grep refuses the surrogates that stand for invalid bytes, and in other text than ASCII it counts characters from
    the start of the file for each offset. Names are cut from the original, so they are not affected.
    """
    if not text.isascii():
        text = _NOT_ASCII.sub(lambda found: " " if found[0].isspace() or found[0] == "\ufeff" else "Z", text)
    return text.replace("\r", "\n") if line_end(text) == "\r" else text


def one_line(source: str, most: int = _MAX_SIGNATURE) -> str:
    """Source as a signature: without comments and line breaks, and cut."""
    source = source[: 10 * most].strip()
    if "\n" in source or "\r" in source:
        source = " ".join(_COMMENT.sub(r"\1", source.replace("\r", "\n")).split())
        source = source.replace("( ", "(").replace(", )", ")").replace(" )", ")")
    if not source.isascii():
        source = source.encode("utf-8", "replace").decode()
    source = source.rstrip(" \t{:;=")
    return source if len(source) <= most else source[:most] + "..."


class Collector:
    """Gathers one file's definitions. Nodes are visited in the order of the text, so a stack knows what is open."""

    def __init__(self, text: str, language: str) -> None:
        self.text = text
        self.language = language
        self.source = parseable(text)  # a language may blank out what its grammar cannot read
        self.found: list[Definition] = []
        self._scopes = [Scope(len(text) + 1, "", "file")]

    def parse(self) -> SgNode:
        root = SgRoot(self.source, self.language).root()
        source = repair.repaired(self.source, self.language)
        # The parser marks an error with an ERROR node, or with an empty node for a token that it misses.
        if source != self.source and root.find(any=[{"kind": "ERROR"}, {"regex": "^$"}]):
            self.source = source
            return SgRoot(source, self.language).root()
        return root

    def visit(self, root: SgNode, visitors: Mapping[str, Visitor]) -> None:
        """Call the visitor of each node whose kind has one. The search is native, and also enters broken syntax."""
        scopes = self._scopes
        for node in root.find_all(any=[{"kind": kind} for kind in visitors]):
            start = start_of(node)
            while scopes[-1].end <= start:
                scopes.pop()
            visitors[node.kind()](node, self)

    @property
    def scope(self) -> Scope:
        return self._scopes[-1]

    @property
    def is_local(self) -> bool:
        """Whether the node that is being visited is in a function, where a variable is not worth listing."""
        return self._scopes[-1].kind in _CALLABLE

    def enter(self, node: SgNode, kind: str, prefix: str | None = None) -> None:
        """Open a scope that is no definition, such as a function without a name."""
        self._scopes.append(Scope(node.range().end.index, self.scope.prefix if prefix is None else prefix, kind))

    def text_of(self, node: SgNode) -> str:
        start, end = span(node)
        return self.text[start:end]

    def add(
        self,
        node: SgNode,
        name_node: SgNode | None,
        kind: str,
        body: SgNode | None = None,
        *,
        name: str | None = None,
        prefix: str | None = None,
        first: SgNode | None = None,
        header: SgNode | None = None,
        opens: bool = True,
    ) -> None:
        """Record a definition and open its scope. One whose name is lost to a syntax error is passed over.

        Arguments:
            body     Where the signature ends. Without one, the signature is the start of the source.
            name     If it is not the text of `name_node`.
            prefix   If it is not that of the enclosing scope.
            first    A decorator that stands before `node`.
            header   Where the signature starts, if `node` starts with decorators.
            opens    False if `node` may define further names, which are not within this one.
        """
        if name_node is None:
            return
        name_start, name_end = span(name_node)
        if not (name := name or self.text[name_start:name_end]):
            return
        name = ((self.scope.prefix if prefix is None else prefix) + name)[-_MAX_NAME:]
        extent = node.range()
        begin, finish = (first.range() if first else extent).start, extent.end
        end, end_line = finish.index, finish.line + 1
        while end > name_end and self.source[end - 1].isspace():  # some nodes take their line's end with them
            end -= 1
            end_line -= self.source[end] == "\n"
        header_start = (header.range() if header else extent).start.index
        if body:
            signature = one_line(self.text[header_start : start_of(body)])
        else:
            is_callable = kind in _CALLABLE or kind == "prototype"
            most = _MAX_SIGNATURE if is_callable else _MAX_VALUE + name_end - header_start
            signature = one_line(self.text[header_start:end], min(most, _MAX_SIGNATURE))
        self.found.append(
            Definition(
                name, kind, begin.line + 1, end_line, signature, begin.index, end, name_start, name_end, header_start
            )
        )
        if opens:
            self._scopes.append(Scope(end, name + ".", kind))


def named(kind: str) -> Visitor:
    """The visitor for a node with the fields `name` and `body`."""
    return lambda node, out: out.add(node, node.field("name"), kind, node.field("body"))


def variable_kind(name: str) -> str:
    """For languages in which only the spelling marks a constant."""
    return "constant" if name.isupper() else "variable"
