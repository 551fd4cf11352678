"""Find a text that differs from a file only in its white space, and fit its replacement to the file. No I/O.

Three differences are accepted: indentation that nests alike, white space at a line's end, and a plain space for a
no-break space. All texts here have a line feed for every line end.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

from cortex.effects.editing import shared_ends
from cortex.effects.indentation import BLANKS, first_indent, indent_of, is_blank, opens_block, reindent, width
from cortex_prompts import render

MAX_PLACES = 200  # that are looked at; a text with more is ambiguous

_NO_BREAK = re.compile(f"[{BLANKS[2:]}]")
_TOKEN = re.compile(r"\w+|\W")
_TWO_WORD_CHARACTERS = re.compile(r"\w\w")
_MAX_COMPARED = 2000  # lines or tokens; comparing takes quadratic time


class Place(NamedTuple):
    """Where a text's words are. It may start and end inside a line."""

    line: int  # the first one's index
    before: str  # what that line has before the text, if more than indentation
    found: list[str]
    after: str  # what the last line has after the text
    indent: str | None  # what the indentation of the text's first line stands for; None if it nests in another way


class Fit(NamedTuple):
    """An edit as it must be spelled to match exactly."""

    old: str
    new: str
    line: int
    differences: str


def bare(line: str) -> str:
    """The line as it is compared."""
    line = line.strip(BLANKS)
    return line if line.isascii() else _NO_BREAK.sub(" ", line)


def fit(text: str, old: str, new: str) -> Fit | None:
    """The edit for the one place that `old` means, or None if there is no such place."""
    lines = text.split("\n")
    every = places(lines, old, new)
    matching = [place for place in every if place.indent is not None]
    if len(matching) != 1 or len(every) > MAX_PLACES:
        return None
    line, before, found, after, indent = matching[0]
    given, wanted = old.split("\n"), new.split("\n")
    if len(given) > 1 and given[-1] and is_blank(given[-1]):  # the start of the next line's indentation
        if is_blank(wanted[-1]):
            given[-1] = wanted[-1] = ""
        else:
            found, after = [*found[:-1], indent_of(after)], after.lstrip(BLANKS)
    fitted = fit_lines(given, [indent_of(before) + found[0], *found[1:]], wanted, indent or "", lines)
    if fitted is None:
        return None
    if before:
        fitted[0] = indent_of(wanted[0]) + fitted[0].lstrip(BLANKS)
    elif after and not is_blank(found[-1]) and is_blank(fitted[-1]):  # the rest of the line stays at its depth
        fitted[-1] = indent_of(found[0])
    start = sum(map(len, lines[:line])) + line + len(before)
    old, new = _made_unique(text, start, "\n".join(found), "\n".join(fitted))
    first = line + next(number for number, one in enumerate(given) if not is_blank(one))
    return Fit(old, new, first + 1, differences(given, found))


def places(lines: Sequence[str], old: str, new: str = "") -> list[Place]:
    """Where the lines have the words of `old`, however they are nested. At most one more than `MAX_PLACES`."""
    if not old.strip():
        return []
    return list(islice(_places(lines, old.split("\n"), new.split("\n")), MAX_PLACES + 1))


def _places(lines: Sequence[str], given: list[str], new: list[str]) -> Iterator[Place]:
    text, wanted = "\n".join(map(bare, lines)), "\n".join(map(bare, given))
    line = counted = 0
    offset = -1
    while (offset := text.find(wanted, offset + 1)) >= 0:
        end = offset + len(wanted)
        if any(edge and _TWO_WORD_CHARACTERS.match(text, edge - 1) for edge in (offset, end)):
            continue
        line, counted = line + text.count("\n", counted, offset), offset
        column, end_column = (at - text.rfind("\n", 0, at) - 1 for at in (offset, end))
        found = list(lines[line : line + len(given)])
        if (cut := _cut(given, found, column, end_column)) is None:
            continue
        before, after = found[0][: cut[0]], found[-1][cut[1] :]
        found[-1] = found[-1][: cut[1]]
        found[0] = found[0][cut[0] :]
        first = given[0].lstrip(BLANKS) if before else given[0]
        indent = first_indent([first, *given[1:]], [indent_of(before) + found[0], *found[1:]], new)
        yield Place(line, before, found, after, indent)


def _cut(given: Sequence[str], found: Sequence[str], column: int, end_column: int) -> tuple[int, int] | None:
    """Turn columns of the bare first and last line into real ones. A space at either end of the text must be there."""
    start, end = 0, len(found[-1])
    if is_blank(given[0]):
        start = len(found[0].rstrip(BLANKS))
    elif column:
        start = len(indent_of(found[0])) + column
        if indent_of(given[0]):
            if found[0][start - 1] not in BLANKS:
                return None
            start = len(found[0][:start].rstrip(BLANKS))
    if is_blank(given[-1]):
        end = 0
    elif end_column < len(bare(found[-1])):
        end = len(indent_of(found[-1])) + end_column
        if given[-1][-1] in BLANKS:
            if found[-1][end] not in BLANKS:
                return None
            end += len(indent_of(found[-1][end:]))
    return start, end


def fit_lines(
    given: Sequence[str],
    found: Sequence[str],
    new: Sequence[str],
    indent: str,
    file: Sequence[str],
    kept: Mapping[int, int] | None = None,
) -> list[str] | None:
    """The lines that replace `found`, or None if their relative depths cannot be kept.

    `indent` is what `first_indent` gave. `kept` leads from each unchanged new line to the given one, where known.
    """
    if indent != indent_of(given[0]) and not is_blank(given[0]):
        if new and (not indent_of(new[0]) or indent_of(new[0]) == indent_of(given[0])):
            new = [indent + new[0].lstrip(BLANKS), *new[1:]]
        given = [indent + given[0].lstrip(BLANKS), *given[1:]]
    if kept is None:
        kept = _unchanged(given, new)
    if (indents := reindent(new, given, found, kept, file)) is None:
        return None
    words = _with_no_break_spaces(*([line.strip(BLANKS) for line in lines] for lines in (given, found, new)))
    fitted = []
    for number, line in enumerate(new):
        if number in kept:
            line = found[kept[number]]
            fitted.append(line if is_blank(line) else indents[number] + line.lstrip(BLANKS))
        else:
            fitted.append(words[number] and indents[number] + words[number] + _trailing(line))
    return fitted


def differences(given: Sequence[str], found: Sequence[str]) -> str:
    """What had to be overlooked, in words."""
    pairs = list(zip(given, found, strict=True))
    kinds = {
        "indentation": any(indent_of(ours) != indent_of(theirs) for ours, theirs in pairs if not is_blank(ours)),
        "no-break spaces": any(ours.strip(BLANKS) != theirs.strip(BLANKS) for ours, theirs in pairs),
    }
    return " and ".join(kind for kind, differs in kinds.items() if differs) or "trailing spaces"


def remark_on_exact(text: str, old: str, new: str, everywhere: bool, name: str) -> str:
    """An exact edit is made as it is written. This is a note for one that likely does less or other than was meant."""
    if everywhere and "\n" in old.strip():
        missed = [
            str(place.line + 1)
            for place in places(text.split("\n"), old, new)
            if place.indent is not None and old not in place.before + "\n".join(place.found) + place.after
        ]
        if missed:
            return render("editing.others-left", name=name, lines=", ".join(missed[:12]))
    offset = text.find(old)
    lead = text[text.rfind("\n", 0, offset) + 1 : offset]
    first, second, *_ = *new.split("\n", 2), ""
    if not lead or not is_blank(lead) or "\n" in old.strip() or is_blank(first) or is_blank(second):
        return ""
    if second.lstrip(BLANKS)[0] in ")]}" or width(second) >= width(lead + first) + opens_block(first):
        return ""
    return render("editing.not-reindented", name=name, line=text.count("\n", 0, offset) + 2)


def _trailing(line: str) -> str:
    return line[len(line.rstrip(BLANKS)) :]


def _unchanged(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    return {at + step: start + step for start, at, size in _shared(old, new) for step in range(size)}


def _shared(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """The runs that both have: the start in each, and the length."""
    head, tail = shared_ends(old, new)
    yield 0, 0, head
    yield len(old) - tail, len(new) - tail, tail
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) <= _MAX_COMPARED:
        for start, at, size in SequenceMatcher(None, old, new).get_matching_blocks():
            yield head + start, head + at, size


def _with_no_break_spaces(given: list[str], found: list[str], new: list[str]) -> list[str]:
    """The new lines, with the file's own spaces wherever they repeat the given ones."""
    if given == found:
        return new
    ours, theirs, wanted = (_TOKEN.findall("\n".join(lines)) for lines in (given, found, new))
    for start, at, size in _shared(ours, wanted.copy()):
        if size > 1:  # a lone space between changed words is a new one
            wanted[at : at + size] = theirs[start : start + size]
    return "".join(wanted).split("\n")


def _made_unique(text: str, start: int, old: str, new: str) -> tuple[str, str]:
    """Add surrounding text to both until `old` occurs only at `start`."""
    end, margin = start + len(old), 0
    while True:
        first = max(start - margin, 0)
        wider = text[first : end + margin]
        if text.find(wider) == first and text.find(wider, first + 1) < 0:
            return wider, text[first:start] + new + text[end : end + margin]
        margin = 2 * margin or 1
