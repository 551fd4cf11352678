"""Replace the matches of a structural pattern: fill in a template, and lay it out to fit its place.

Matches are filled in from the inside out, so one that lies in another's capture is replaced within that capture. The
line breaks in string literals are hidden meanwhile, since indenting the lines after them would change the string.
"""

import bisect
import re
import textwrap
from collections.abc import Collection
from typing import NamedTuple

from ast_grep_py import SgNode

from cortex.code import patterns
from cortex.code.nodes import span
from cortex.code.patterns import UNNAMED, Capture, Found, Pattern
from cortex_prompts import render

_HIDDEN_BREAK = "\udbff"  # a lone surrogate, which valid text never has
_VARIABLE = re.compile(r"(\$\$\$|\$)([A-Z_]\w*)|\$\$\$")
_QUOTED = re.compile(r'''""".*?"""|\'\'\'.*?\'\'\'|`[^`]*`|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*\'''', re.DOTALL)
_INDENT = re.compile(r"[ \t]*")
_BREAK_BEFORE_BRACKET = re.compile(r"[ \t]*\r?\n\s*(?=[)\]}])")
_BODY_AFTER_COMMENT = re.compile(r"(?:#|//|/\*).*\n(?:[ \t\r]*\n)*([ \t]*)")
_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*(?:\r?\n|\Z)")
_SCRIPT_STRINGS = ("string", "template_string")
_STRINGS = {
    "python": ("string",),
    "javascript": _SCRIPT_STRINGS,
    "typescript": _SCRIPT_STRINGS,
    "tsx": _SCRIPT_STRINGS,
    "go": ("raw_string_literal",),
    "rust": ("string_literal", "raw_string_literal"),
    "java": ("string_literal",),
    "c": ("string_literal",),
    "cpp": ("string_literal", "raw_string_literal"),
}


class Rewritten(NamedTuple):
    text: str
    replaced: int
    lossy_lines: list[int]  # where a match had comments or keywords that neither the pattern nor a capture covers


class _Filled(NamedTuple):
    """A match and its replacement."""

    start: int
    end: int
    text: str
    replaced: int  # itself, and the matches in the captures that it uses


def parse_template(replacement: str, names: Collection[str]) -> list[str]:
    """Plain text and the names of metavariables, in turns. Raises ValueError for a name that is not in `names`."""
    text = replacement.replace("\r\n", "\n")
    text = _QUOTED.sub(lambda quoted: quoted[0].replace("\n", _HIDDEN_BREAK), text)
    text = textwrap.dedent(text).strip() if "\n" in text else text
    quoted = [range(*found.span()) for found in _QUOTED.finditer(text)]
    unnamed = (name for name in names if name.startswith(UNNAMED))
    parts, position = [], 0
    for found in _VARIABLE.finditer(text):
        word = found[2]
        name = _known_prefix(word, names) if word else next(unnamed, None)
        if name:
            parts += [text[position : found.start()], name]
            position = found.start(2) + len(name) if word else found.end()
        elif (not word or word == word.upper()) and not any(found.start() in string for string in quoted):
            known = ", ".join(name for name in names if not name.startswith(UNNAMED)) or "nothing"
            raise ValueError(render("structural.unknown-name", name=found[0], known=known))
    return [*parts, text[position:]]


def _known_prefix(word: str, names: Collection[str]) -> str | None:
    """The name in `$NAME`, `$NAME_async` or `$NAMEAsync`."""
    fitting = (name for name in names if re.fullmatch(rf"{name}(?:(?:_[a-z]|[A-Z][a-z])\w*)?", word))
    return max(fitting, key=len, default=None)


def rewrite(pattern: Pattern, replacement: str, source: str) -> Rewritten:
    """The source with every match replaced."""
    if "\n" not in source and "\r" in source:
        done = rewrite(pattern, replacement, source.replace("\r", "\n"))
        return done._replace(text=done.text.replace("\n", "\r"))
    root = patterns.parse(source, pattern.language)
    matches = patterns.find(pattern, root)
    rewriter = _Rewriter(_hide_breaks(source, root, pattern.language), parse_template(replacement, pattern.names))
    for found in reversed(matches):
        rewriter.fill(found)
    text, replaced = rewriter.result()
    lossy = [found.start for found in matches if _loses_words(pattern, found, source)]
    return Rewritten(text, replaced, [source.count("\n", 0, start) + 1 for start in lossy[:10]])


def _hide_breaks(source: str, root: SgNode, language: str) -> str:
    pieces, position = [], 0
    for node in root.find_all(any=[{"kind": kind} for kind in _STRINGS[language]], regex="\n"):
        start, end = span(node)
        if start >= position:
            pieces += [source[position:start], source[start:end].replace("\n", _HIDDEN_BREAK)]
            position = end
    return "".join(pieces) + source[position:]


def _loses_words(pattern: Pattern, found: Found, source: str) -> bool:
    """ast-grep skips comments and some keywords, so that `yield $A` matches `yield from a` too."""
    if pattern.has_wildcard:
        return False
    spans = sorted((capture.start, capture.end) for capture in found.captures.values() if capture.end)
    edges = [found.start, *(edge for part in spans for edge in part), found.end]
    rest = " ".join(source[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    repeated = " ".join(source[start:end] for start, end in spans)  # a name that is used twice has one capture
    return any(word not in pattern.words and word not in repeated for word in re.findall(r"\w+", rest, re.ASCII))


class _Rewriter:
    """The replacements in one file. Give `fill` the matches from the last to the first."""

    def __init__(self, source: str, template: list[str]) -> None:
        self._source = source
        self._newline = "\r\n" if source.count("\r\n") * 2 > source.count("\n") else "\n"
        uses_tabs = source.count("\n\t") > source.count("\n  ")
        self._template = [self._in_style(part, uses_tabs) for part in template]
        self._filled: list[_Filled] = []  # the outermost ones so far, last first

    def _in_style(self, text: str, uses_tabs: bool) -> str:
        if uses_tabs:
            text = re.sub(r"(?<=\n)(?: {4})+", lambda spaces: "\t" * (len(spaces[0]) // 4), text)
        return text.replace("\n", self._newline).replace(_HIDDEN_BREAK, self._newline[:-1] + _HIDDEN_BREAK)

    def fill(self, found: Found) -> None:
        inner = []
        while self._filled and self._filled[-1].start < found.end:
            inner.append(self._filled.pop())
        # A match can begin inside this one and go on after it, if this one is only the head of its node.
        if inner and inner[-1].end > found.end:
            self._filled += reversed(inner)
            return
        indent = self._indent_at(found.start)
        text, *rest = self._parts(found, indent)
        counts = {}
        for name, following in zip(rest[::2], rest[1::2], strict=True):
            capture = found.captures[name]
            captured, counts[name] = self._spliced(capture.start, capture.end, inner)
            text = self._joined(text, captured, following, capture, indent)
        start, end = found.start, found.end
        if text.endswith(";") and self._source.startswith(";", end):
            text = text[:-1]
        elif not text:
            start, end = self._deleted(start, end)
        self._filled.append(_Filled(start, end, text, 1 + sum(counts.values())))

    def _deleted(self, start: int, end: int) -> tuple[int, int]:
        """What to delete for a match: its whole line, if nothing else is on it."""
        if not (self._starts_line(start) and (rest := _REST_OF_LINE.match(self._source, end))):
            return start, end
        if ";" in rest[0] and self._source[max(start - 200, 0) : start].rstrip().endswith((")", "else")):
            return start, end  # the semicolon stays, as the body of an `if` without braces
        return self._line_start(start), rest.end()

    def _parts(self, found: Found, indent: str) -> list[str]:
        """The template for one match: indented, and without the metavariables that captured nothing."""
        texts = [re.sub(r"\n(?!\r?\n)", "\n" + indent, text) for text in self._template[::2]]
        parts = texts[:1]
        for name, text in zip(self._template[1::2], texts[1:], strict=True):
            if found.captures[name].end:
                parts += [name, text]
            else:
                parts[-1] = _closed_up(parts[-1], text)
        return parts

    def result(self) -> tuple[str, int]:
        text, count = self._spliced(0, len(self._source), self._filled[::-1])
        return text.replace(_HIDDEN_BREAK, "\n"), count

    def _spliced(self, start: int, end: int, filled: list[_Filled]) -> tuple[str, int]:
        """A part of the source with the replacements that lie in it, and their number."""
        pieces, count = [], 0
        for one in filled[bisect.bisect_right(filled, start, key=lambda one: one.end) :]:
            if one.start >= end:
                break
            if not one.text or (start <= one.start and one.end <= end):  # a deleted line reaches beyond a capture
                pieces += [self._source[start : one.start], one.text]
                start, count = one.end, count + one.replaced
        return "".join(pieces) + self._source[start:end], count

    def _joined(self, before: str, captured: str, after: str, capture: Capture, indent: str) -> str:
        """A capture between two parts of the template. `indent` is that of the line on which the match starts."""
        line = before.rpartition("\n")[2]
        here = _indent_of(line) if "\n" in before else indent
        there = self._indent_at(capture.start)
        had_own_line = self._starts_line(capture.start)
        if not had_own_line and not line.strip() and (body := _BODY_AFTER_COMMENT.match(captured)):
            there = body[1]  # the comment stood on the line that opens the block
        opens = ("(", "[", "{", ",", ":") if capture.is_list else (":",) if "\n" in captured else ()
        if had_own_line and line.rstrip().endswith(opens):
            # A block or a list that had lines of its own keeps them.
            nested = here + there.removeprefix(indent)
            before, captured = before.rstrip() + self._newline + nested, _shifted(captured, there, nested)
            if _BREAK_BEFORE_BRACKET.match(self._source, capture.end) and re.match(r" *[)\]}]", after):
                return before + captured + self._newline + here + after.lstrip(" ")
        else:
            captured = _shifted(captured, there, here)
        if capture.is_generator and before.endswith("(") and after.startswith(")"):
            captured = captured[1:-1]
        if capture.ends_in_comma and not capture.ends_in_comment:
            captured = captured.removesuffix(",")
        elif capture.ends_in_comma:
            after = after.lstrip(" ").removeprefix(",")
        if capture.ends_in_comment and after.partition("\n")[0].strip():
            after = self._newline + here + after.lstrip(" ")
        return before + captured + after

    def _line_start(self, position: int) -> int:
        return self._source.rfind("\n", 0, position) + 1

    def _indent_at(self, position: int) -> str:
        return _indent_of(self._source, self._line_start(position))

    def _starts_line(self, position: int) -> bool:
        return self._line_start(position) + len(self._indent_at(position)) == position


def _indent_of(text: str, start: int = 0) -> str:
    return _INDENT.match(text, start)[0]  # type: ignore[index]


def _shifted(text: str, old: str, new: str) -> str:
    """The text with its lines after the first moved from one indentation to another. Blank lines stay blank."""
    if new.startswith(old):
        old, new = "", new[len(old) :]
    elif old.startswith(new):
        old, new = old[len(new) :], ""
    return re.sub(rf"\n{old}(?![ \t]*\r?\n)", "\n" + new, text) if old != new else text


def _closed_up(before: str, after: str) -> str:
    """Two parts of the template without the empty capture between them, and without its comma or its line."""
    if comma := re.match(r"[ \t]*,\s*", after):
        rest = after[comma.end() :]
        return before.rstrip() + after.lstrip(" \t,") if rest[:1] in (")", "]", "}") else before + rest
    if before.rstrip().endswith(","):
        return before.rstrip()[:-1] + after
    if line := re.search(r"\r?\n[ \t]*\Z", before):
        return before[: line.start()] + after if re.match(r"\r?\n|\Z", after) else before + after
    return before + (after.removeprefix(" ") if before.endswith(" ") else after)
