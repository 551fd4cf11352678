"""Say why a text matches no single place in a file, so that the next attempt can succeed. No I/O."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import islice

from cortex.effects import tolerance
from cortex.effects.editing import occurrences
from cortex_prompts import render

_OCCURRENCES_SHOWN = 12
_LINES_SHOWN = 12
_LINE_WIDTH = 200
_TELLING_LENGTH = 4  # a shorter text is in a file by chance
_LINE_NUMBER = re.compile(r"\s*\d+(?: ?[|│]|[:→\t -]|$)")


def ambiguous(text: str, old: str, name: str) -> str:
    """The error for a text that occurs more than once."""
    numbers, line, counted = [], 1, 0
    for offset in islice(occurrences(text, old, 1), _OCCURRENCES_SHOWN):
        line, counted = line + text.count("\n", counted, offset), offset
        numbers.append(str(line))
    count = max(text.count(old), len(numbers))
    lines = ", ".join(dict.fromkeys(numbers)) + (", ..." if count > len(numbers) else "")
    return render("editing.ambiguous", name=name, count=count, lines=lines)


def missing(text: str, old: str, new: str, name: str) -> str:
    """The error for a text that does not occur. It names the cause where that can be told."""
    if name.endswith(".ipynb") and (in_cell := in_cells(text, old, name)):
        return in_cell
    lines = text.split("\n")
    places = tolerance.places(lines, old, new)
    matching = [place for place in places if place.indent is not None]
    if len(matching) > 1 or len(places) > tolerance.MAX_PLACES:
        return render("editing.ambiguous-spacing", name=name, lines=listed(one.line + 1 for one in matching or places))
    if matching and tolerance.fit(text, old, new) is None:
        return render("editing.no-room", name=name, lines=numbered(lines, matching[0].line, len(matching[0].found)))
    if places and not matching:
        return render(
            "editing.nested-otherwise", name=name, lines=numbered(lines, places[0].line, len(places[0].found))
        )
    if has_line_numbers(old.split("\n"), lines):
        return render("editing.line-numbers", name=name)
    there = tolerance.places(lines, new) if len(new.strip()) >= _TELLING_LENGTH else []
    done = [place.line + 1 for place in there if place.indent is not None]
    already = " " + render("editing.already-there", lines=listed(done)) if done else ""
    if shown := nearest_lines(text, old.split("\n", _LINES_SHOWN)):
        return render("editing.missing-near", name=name, already=already, lines=shown)
    return render("editing.missing", name=name, already=already)


def in_cells(notebook: str, old: str, name: str, asked: int | None = None) -> str:
    """The error for a text that is in the source of other cells than the one asked for. Empty if it is in none."""
    from cortex.effects import notebook_cells

    try:
        sources = notebook_cells.sources(notebook, name)
    except ValueError:
        return ""
    cells = [
        number
        for number, source in enumerate(sources)
        if old in source or tolerance.places(source.replace("\r\n", "\n").split("\n"), old)
    ]
    if not cells or asked in cells:
        return ""
    return render("editing.in-cell", name=name, cells=listed(cells), cell=cells[0])


def has_line_numbers(given: Sequence[str], lines: Sequence[str]) -> bool:
    """Whether the given lines are a file's, each behind its number, as `view` and `grep` print them."""
    marks = [(_LINE_NUMBER.match(line), line) for line in given if line.strip()]
    rests = {tolerance.bare(line[mark.end() :]) for mark, line in marks if mark} - {""}
    # The first line may have been copied from its first word on.
    return bool(rests) and all(mark for mark, _ in marks[1:]) and rests <= set(map(tolerance.bare, lines))


def listed(numbers: Iterable[int]) -> str:
    shown = list(islice(dict.fromkeys(numbers), _OCCURRENCES_SHOWN + 1))
    return ", ".join(map(str, shown[:_OCCURRENCES_SHOWN])) + (", ..." if shown[_OCCURRENCES_SHOWN:] else "")


def numbered(lines: Sequence[str], start: int, count: int) -> str:
    return _numbered(lines[start : start + min(count, _LINES_SHOWN)], start + 1)


def nearest_lines(text: str, given: Sequence[str]) -> str:
    """The lines that are most like the given ones, with their numbers. Empty if none are."""
    wanted = [line.strip()[:_LINE_WIDTH] for line in given[:_LINES_SHOWN]]
    if (start := _nearest(text, wanted)) is None:
        return ""
    start = _lines_back(text, start, 1)
    return _numbered(_lines_from(text, start, len(wanted) + 2), text.count("\n", 0, start) + 1)


def _numbered(lines: Sequence[str], first: int) -> str:
    return "\n".join(f"{number:>6} | {line[:_LINE_WIDTH]}" for number, line in enumerate(lines, first))


def _nearest(text: str, wanted: list[str]) -> int | None:
    """Where the most similar lines start. Only the surroundings of shared words are compared, to stay quick."""
    clues: dict[str, int] = {}  # a piece of text, and the wanted line that it is in
    for number, line in enumerate(wanted):
        for clue in (line, *re.findall(r"\w{3,}", line), line[:4], line[-4:]):
            clues.setdefault(clue, number)
    clues.pop("", None)
    starts: dict[int, None] = {}
    for clue in sorted(clues, key=len, reverse=True)[:16]:
        for offset in islice(occurrences(text, clue, len(clue)), 12):
            starts[_lines_back(text, offset, clues[clue])] = None

    def similarity(start: int) -> float:
        pairs = zip(wanted, _lines_from(text, start, len(wanted)), strict=False)
        return sum(SequenceMatcher(None, ours, theirs.strip()).ratio() * len(ours) for ours, theirs in pairs)

    score, start = max(((similarity(start), -start) for start in starts), default=(0, 0))
    return -start if score > 0.3 * sum(map(len, wanted)) else None


def _lines_back(text: str, offset: int, lines: int) -> int:
    start = text.rfind("\n", 0, offset) + 1
    for _ in range(lines):
        start = text.rfind("\n", 0, max(start - 1, 0)) + 1
    return start


def _lines_from(text: str, start: int, count: int) -> list[str]:
    lines: list[str] = []
    while len(lines) < count and start < len(text):
        if (stop := text.find("\n", start)) < 0:
            stop = len(text)
        lines.append(text[start : min(stop, start + _LINE_WIDTH)])
        start = stop + 1
    return lines
