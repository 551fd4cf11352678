"""A text file as `view` shows it: numbered lines where they fit, and otherwise an outline or the start."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import groupby
from typing import NamedTuple

from cortex.code.definitions import Definition
from cortex.report.text import MAX_LINES
from cortex.report.views.budget import Meter, Piece
from cortex.report.views.targets import TO_THE_END
from cortex.util.masking import MASK
from cortex_prompts import render
from cortex_sdk import text as texts

_LONGEST_LINE = 1000  # prose often has a paragraph in a line; a longer one is minified or data
_CUT_TO = 300
_MASKED_AROUND = 120  # lines; a private key is known only by its first line
_SHORT_DEFINITION = 40  # lines
_WORTH_STARTING = 0.45  # of a file; if less fits, its outline says more than its start
_LEAST_FOR_BOTH = 1000  # room for a start and an outline
_LONGEST_SIGNATURE = 160
_FEW_NAMES = 12
_DATA = ("variable", "constant", "field")
_FUNCTIONS = ("function", "method", "constructor")
_MARKDOWN = (".md", ".markdown", ".mdx")


class Span(NamedTuple):
    """Lines to show."""

    first: int
    last: int
    spots: tuple[int, ...] = ()  # the lines that matter, if the others are only their surroundings
    symbol: str = ""  # if it is exactly one definition


class Source:
    """One text file. `definitions` is called at most once, and only if they are needed."""

    def __init__(
        self,
        name: str,
        text: str,
        definitions: Callable[[], list[Definition]],
        mask: Callable[[str], str],
        meter: Meter,
    ) -> None:
        self.name, self._text, self._definitions, self._mask, self._meter = name, text, definitions, mask, meter
        self._end = texts.line_end(text)
        self.count = text.count(self._end) + (bool(text) and not text.endswith(self._end))
        self.header = f"{name} ({counted(self.count, 'line')})" if text else f"{name} (empty file)"
        self._rows = cache(self._numbered)

    @cached_property
    def definitions(self) -> list[Definition]:
        """In the order of their lines, each before those that it contains."""
        return sorted(self._definitions(), key=lambda entry: (entry.line, -entry.end_line))

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.split(self._end)

    def around(self, line: int, context: int) -> Span:
        """A line's definition if that is short, and otherwise `context` lines on each side."""
        inner = self._enclosing(line)
        if inner and inner.end_line - inner.line < _SHORT_DEFINITION:
            return Span(inner.line, min(inner.end_line, self.count), (line,))
        return Span(max(line - context, 1), min(line + context, self.count), (line,))

    def beside(self, line: int, context: int, below: int | None = None) -> Span:
        """At most `context` lines on each side, or so many `below`, within the definition and without blank ends."""
        inner = self._enclosing(line)
        first = max(line - context, inner.line if inner else 1)
        last = min(line + (context if below is None else below), inner.end_line if inner else self.count, self.count)
        filled = [number for number in range(first, last + 1) if number == line or self.line(number).strip()]
        return Span(filled[0], filled[-1], (line,))

    def line(self, number: int) -> str:
        """Its start, unmasked: not for showing."""
        return self._lines[number - 1][:_CUT_TO].rstrip()

    def is_in_function(self, line: int) -> bool:
        return bool((inner := self._enclosing(line)) and inner.kind in _FUNCTIONS)

    def starts_definition(self, line: int) -> bool:
        """Whether the line is the first of a definition that has its name. Decorators may come before it."""
        if not (inner := self._enclosing(line)):
            return False
        name = re.compile(rf"(?<!\w){re.escape(_own_name(inner))}(?!\w)")
        head = range(inner.line, min(line, inner.line + _SHORT_DEFINITION) + 1)
        return line == next((number for number in head if name.search(self.line(number))), inner.line)

    def size(self, first: int, last: int) -> int:
        return self._meter.cost("\n".join(self._rows(first, min(last, first + MAX_LINES))))

    def pieces(self, spans: Iterable[Span]) -> list[Piece]:
        """The spans, merged where they overlap. A large one does not absorb those in it, since it may give way."""
        merged: list[Span] = []
        inside: list[Span] = []
        for span in sorted(set(spans), key=lambda span: (span.first, -span.last, span.spots)):
            last = merged[-1] if merged else None
            if last and span.last <= last.last and not last.spots:
                inside.append(span)
            elif last and span.symbol and span.symbol == last.symbol and span.first <= last.last + 3:  # overloads
                merged[-1] = last._replace(last=span.last)
            elif last and span.first <= last.last + bool(last.spots and span.spots):
                spots = (*last.spots, *span.spots) if last.spots and span.spots else ()
                merged[-1] = Span(last.first, max(last.last, span.last), tuple(sorted(set(spots))))
            else:
                merged.append(span)
        return [*map(self._piece, merged), *(self.pieces(inside) if inside else ())]

    def _piece(self, span: Span) -> Piece:
        target = f"{self.name}::{span.symbol}" if span.symbol else self._target(span.first, span.last)
        whole = cache(partial(self._whole, span))
        show, is_exact = cache(partial(self._show, span, whole)), not span.spots and span.last <= self.count
        return Piece(target, self.header, show, span.first, span.last, whole, is_exact)

    def _whole(self, span: Span) -> str | None:
        if min(span.last, self.count) - span.first >= MAX_LINES:
            return None
        return "\n".join((*self._gap(span.first, span.spots), *self._rows(span.first, span.last)))

    def _show(self, span: Span, whole: Callable[[], str | None], room: int) -> str:
        if (text := whole()) is not None and self._meter.cost(text) <= room:
            return text
        if span.spots:
            forms = (self._near(span, context) for context in (5, 3, 1, 0))
            return self._meter.first_fit(forms, room) or self._first_spots(span, room)
        is_file = span.last == TO_THE_END or not self.count
        if is_file and self.name.lower().endswith(_MARKDOWN):
            entries = _headings(self._lines[: self.count])
        elif is_file or span.symbol:
            entries = [one for one in self.definitions if span.first <= one.line and one.end_line <= span.last]
            if any(one.name == span.symbol and one.kind in _FUNCTIONS for one in entries):
                return self._start(span, room)
            entries = [one for one in entries if is_file or (one.line, one.end_line) != (span.first, span.last)]
        else:
            entries = []
        if not entries:
            return self._start(span, room)
        if text is not None and room >= max(self._meter.cost(text) * _WORTH_STARTING, _LEAST_FOR_BOTH):
            return self._start_and_outline(span, entries, room)
        return self._overview(span, entries, room)

    def _start_and_outline(self, span: Span, entries: list[Definition], room: int) -> str:
        """As many lines as fit, and the outline of the others in at most a quarter of the room."""

        def outline_after(start_room: int, outline_room: int) -> str:
            first = span.first + len(self._first_rows(span, start_room))
            if not (rest := [entry for entry in entries if entry.end_line >= first]):
                return ""
            head = render("view.rest")
            return self._mask(f"{head}\n{self._outline([*_with_depths(rest)], outline_room - self._meter.cost(head))}")

        reserved = self._meter.cost(outline_after(room - room // 4, room // 4))
        start, _, continued = self._start(span, room - reserved).rpartition("\n")
        return "\n".join(filter(None, (start, outline_after(room - reserved, reserved), continued)))

    def _overview(self, span: Span, entries: list[Definition], room: int) -> str:
        """The outline. Where that tells little of the lines, as in a script or in prose, their start follows."""
        nested = list(_with_depths(entries))
        example = min(entries, key=lambda entry: (entry.kind != "method", entry.kind in _DATA))
        described = sum(
            entry.end_line - entry.line + 1 for depth, entry in nested if not depth and entry.kind not in _DATA
        )
        tells_little = described * 3 < min(span.last, self.count) - span.first
        if span.symbol:
            if tells_little:
                return self._start(span, room)
            head = [render("view.members", name=self.name, symbol=span.symbol, member=example.name)]
            head += self._rows(span.first, min(max(entries[0].line - 1, span.first), span.first + 2))
        else:
            section = "view.outline" if example.name else "view.headings"
            head = [render(section, name=self.name, symbol=example.name, first=example.line, last=example.end_line)]
            tells_little = tells_little or not example.name
        left = (room // 2 if tells_little else room) - self._meter.cost("\n".join(head))
        if left < 100:
            return self._start(span, room)
        shown = self._mask("\n".join((*head, self._outline(nested, left))))
        if tells_little:
            return f"{shown}\n{self._start(span, min(room - self._meter.cost(shown), room // 2))}"
        return shown

    def _outline(self, nested: list[tuple[int, Definition]], room: int) -> str:
        if fitting := self._meter.first_fit(_outlines(nested), room):
            return fitting
        names = [_brief(entry) for depth, entry in nested if not depth]
        more = partial(render, "view.more-symbols", name=self.name)
        kept = self._meter.fitting(names, room - self._meter.cost(more(count=f"{len(names):,}")))
        if not nested[0][1].name:
            return "\n".join((*kept, "..."))
        return "\n".join((*kept, more(count=f"{len(nested) - len(kept):,}")))

    def _start(self, span: Span, room: int) -> str:
        """As many lines as fit, and the target that continues them."""
        if not (kept := self._first_rows(span, room)):
            return render("view.no-room", target=self._target(span.first, span.last))
        rest = render("view.continued", target=f"{self.name}:{span.first + len(kept)}-{min(span.last, self.count)}")
        return "\n".join((*self._gap(span.first, ()), *kept, rest))

    def _first_rows(self, span: Span, room: int) -> list[str]:
        last = min(span.last, self.count)
        longest = render("view.continued", target=f"{self.name}:{last}-{last}")
        rows = self._rows(span.first, min(last, span.first + MAX_LINES - 1))
        return self._meter.fitting(rows, room - self._meter.cost("\n".join((*self._gap(span.first, ()), longest))))

    def _near(self, span: Span, context: int) -> str:
        """Only the lines within `context` of a spot."""
        rows: list[str] = []
        shown = span.first - 1
        for spot in span.spots[:MAX_LINES]:
            first, last = max(spot - context, shown + 1), min(spot + context, span.last)
            if first <= last:
                rows += self._gap(first, (spot,)) if not rows else ["..."] * (first > shown + 1)
                rows += self._rows(first, last)
                shown = last
        return "\n".join(rows)

    def _first_spots(self, span: Span, room: int) -> str:
        longest = render("view.continued", target=f"{self.name}:{span.last}-{span.last}")
        rows = (self._rows(spot, spot)[0] for spot in span.spots)
        if not (kept := self._meter.fitting(rows, room - self._meter.cost(longest))):
            return render("view.no-room", target=self._target(span.first, span.last))
        if len(kept) < len(span.spots):
            kept.append(render("view.continued", target=f"{self.name}:{span.spots[len(kept)]}-{span.last}"))
        return "\n".join(kept)

    def _gap(self, first: int, spots: tuple[int, ...]) -> list[str]:
        """The line that stands for what precedes `first`. It names a spot's definition, if that starts there."""
        outer = self._enclosing(spots[0], before=first) if spots else None
        if outer:
            return [f"... in {outer.name} ({outer.line}-{outer.end_line})"]
        return ["..."] * (first > 1)

    def _enclosing(self, line: int, before: int = TO_THE_END) -> Definition | None:
        """The innermost definition of several lines that holds a line, and starts `before` another."""
        for entry in reversed(self.definitions):
            if entry.line <= line <= entry.end_line and entry.line < min(before, entry.end_line):
                return entry
        return None

    def _target(self, first: int, last: int) -> str:
        return self.name if last == TO_THE_END else f"{self.name}:{first}-{last}"

    def _numbered(self, first: int, last: int) -> list[str]:
        start = max(first - _MASKED_AROUND, 1)
        part = texts.excerpt(self._text, start, last + _MASKED_AROUND, None)
        lines = [line.removesuffix("\r") for line in part.removesuffix(self._end).split(self._end)] if part else []
        shown = legible_lines(lines, self._mask)[first - start : last - start + 1]
        return [f"{number}:{line}" for number, line in enumerate(shown, first)]


def legible_lines(lines: list[str], mask: Callable[[str], str]) -> list[str]:
    """The lines with their secrets masked, and the very long ones cut.

    The report masks too, but would miss a secret that a cut or the lines' numbers have broken up.
    """
    starts = [line[: 8 * _LONGEST_LINE] for line in lines]
    if len(masked := mask("\n".join(starts)).split("\n")) != len(lines):  # a secret of several lines became one
        known = set(masked)
        masked = [line if line in known else MASK for line in map(mask, starts)]
    return [
        shown if len(line) <= _LONGEST_LINE else f"{shown[:_CUT_TO]}...(+{len(line) - _CUT_TO} characters)"
        for line, shown in zip(lines, masked, strict=False)
    ]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _with_depths(entries: Sequence[Definition]) -> Iterator[tuple[int, Definition]]:
    """Each entry with the number of those that contain it. One that is only another name for the last is left out."""
    outer: list[Definition] = []
    for entry in entries:
        if outer and (entry.line, entry.signature) == (outer[-1].line, outer[-1].signature):
            continue
        while outer and (entry.end_line > outer[-1].end_line or outer[-1].line == outer[-1].end_line):
            outer.pop()
        yield len(outer), entry
        outer.append(entry)


def top_level_names(entries: Sequence[Definition]) -> list[str]:
    """Variables and constants are left out where there are many names, unless there is nothing else."""
    ordered = sorted(entries, key=lambda entry: (entry.line, -entry.end_line))
    top = [entry for depth, entry in _with_depths(ordered) if not depth]
    if len(top) > _FEW_NAMES:
        top = [entry for entry in top if entry.kind not in _DATA] or top
    return [*dict.fromkeys(entry.name for entry in top)]


def _outlines(nested: list[tuple[int, Definition]]) -> Iterator[str]:
    """Ever shorter forms of an outline."""
    yield "\n".join(f"{'  ' * depth}{_full(entry)}" for depth, entry in nested)
    if not nested[0][1].name:
        for deepest in (2, 1, 0):
            yield "\n".join(_full(entry) for depth, entry in nested if depth <= deepest)
        return
    nested = [(depth, entry) for depth, entry in nested if entry.kind not in _DATA or _is_large(entry)] or nested
    yield "\n".join(f"{'  ' * depth}{_full(entry)}" for depth, entry in nested)
    for top, member in ((_full, _named_range), (_brief, _named_range), (_brief, _own_name)):
        rows = []
        for is_member, group in groupby((pair for pair in nested if pair[0] < 2), lambda pair: pair[0] == 1):
            entries = [entry for _, entry in group]
            rows += [f"  {', '.join(dict.fromkeys(map(member, entries)))}"] if is_member else list(map(top, entries))
        yield "\n".join(rows)
    for top in (_full, _brief):
        yield "\n".join(top(entry) for depth, entry in nested if not depth)


def _is_large(entry: Definition) -> bool:
    return entry.end_line - entry.line >= 10


def _range(entry: Definition) -> str:
    return str(entry.line) if entry.line == entry.end_line else f"{entry.line}-{entry.end_line}"


def _full(entry: Definition) -> str:
    signature = " ".join(entry.signature.split()) or entry.name
    return f"{_range(entry)} {signature[:_LONGEST_SIGNATURE]}{'...' * (len(signature) > _LONGEST_SIGNATURE)}"


def _brief(entry: Definition) -> str:
    return f"{_range(entry)} {entry.name}" if entry.name else _full(entry)


def _own_name(entry: Definition) -> str:
    return entry.name.rpartition(".")[2]


def _named_range(entry: Definition) -> str:
    return f"{_own_name(entry)} {_range(entry)}"


def _headings(lines: list[str]) -> list[Definition]:
    """Markdown's sections, which have no name."""
    found: list[tuple[int, int, str]] = []  # line, level and text
    fence, paragraph = "", list[str]()
    for number, line in enumerate(lines, 1):
        if mark := re.match(r"\s*(```+|~~~+)", line):
            fence = "" if fence and mark[1].startswith(fence) else fence or mark[1]
        elif fence:
            continue
        elif mark := re.match(r"(#{1,6})[ \t]", line):
            found.append((number, len(mark[1]), line))
        elif re.fullmatch(r"(={3,}|-{3,})\s*", line) and len(paragraph) == 1:
            found.append((number - 1, 1 if line[0] == "=" else 2, paragraph[0]))
        elif line.strip():
            paragraph.append(line)
            continue
        paragraph = []
    entries: list[Definition] = []
    ends = [len(lines)] * 7  # by level: where a section that starts here would end
    for number, level, text in reversed(found):
        entries.append(Definition("", "heading", number, ends[level], text, 0, 0, 0, 0, 0))
        ends[level:] = [number - 1] * (7 - level)
    return entries[::-1]
