"""Compare the nesting of two runs of lines, and carry new lines over from one's indentation to the other's. No I/O.

`given` lines are as a program wrote them, and `found` lines as the file has them.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

BLANKS = " \t\u00a0\u2007\u202f"  # the last three are no-break spaces

_TAB = 8
_USUAL_STEP = 4
_STEPS = (2, 4, 3, 8)  # the first wins a tie
_LIST_MARKS = re.compile(r"(?:- +)+(?=\S)")
_OPENS_BLOCK = re.compile(r"(?:[:{\[(>|]|\b(?:do|then))\s*(?:(?:#|//).*)?$")
_LINES_SAMPLED = 2000


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(BLANKS))]


def width(line: str) -> int:
    return len(indent_of(line).expandtabs(_TAB))


def is_blank(line: str) -> bool:
    return not line.strip(BLANKS)


def opens_block(line: str) -> bool:
    return bool(_OPENS_BLOCK.search(line[-200:]))


def nests_alike(given: Sequence[str], found: Sequence[str]) -> bool:
    """Whether each line is deeper than, level with or outside the same earlier lines in both."""
    levels: list[tuple[int, int]] = []  # of the blocks that are open
    for ours, theirs in zip(given, found, strict=True):
        if is_blank(ours):
            continue
        here, there = width(ours), width(theirs)
        while levels and here <= levels[-1][0]:
            our_level, their_level = levels.pop()
            if there > their_level or (here == our_level) != (there == their_level):
                return False
        if levels and there <= levels[-1][1]:
            return False
        levels.append((here, there))
        if marks := _list_marks(ours):
            levels.append((here + marks, there + marks))
    return True


def first_indent(given: Sequence[str], found: Sequence[str], new: Sequence[str]) -> str | None:
    """The indentation that the first given line stands for, or None if the lines cannot mean the found ones.

    A text is often copied from its first word on, so that only its later lines have their indentation.
    """
    as_written = indent_of(given[0]) if nests_alike(given, found) else None
    later = [(ours, theirs) for ours, theirs in zip(given[1:], found[1:], strict=True) if not is_blank(ours)]
    if indent_of(given[0]) or not indent_of(found[0]) or not later:
        return as_written
    if all(indent_of(ours) == indent_of(theirs) for ours, theirs in later):
        return indent_of(found[0])
    ours, theirs = later[0]
    deeper = width(theirs) - width(found[0])
    step = _TAB if "\t" in indent_of(ours) else _step(given[1:], new[1:]) or _USUAL_STEP
    if as_written is not None and (width(ours) <= step or (width(ours) == deeper and "\t" not in indent_of(theirs))):
        return as_written
    may_have_children = opens_block(given[0]) or _list_marks(given[0])
    if not all(indent_of(line) for line, _ in later) or (may_have_children and deeper <= 0):
        return as_written
    guesses = [width(line) for line, other in later if width(other) == width(found[0])][:1]
    if width(theirs) and not width(found[0]) * width(ours) % width(theirs):  # the file's depths in another step
        guesses.append(width(found[0]) * width(ours) // width(theirs))
    for guess in (*guesses, width(ours) - step if deeper > 0 else width(ours) + step):
        if guess > 0 and nests_alike([" " * guess + given[0], *given[1:]], found):
            return " " * guess
    return as_written


def reindent(
    new: Sequence[str], given: Sequence[str], found: Sequence[str], kept: Mapping[int, int], file: Sequence[str]
) -> list[str] | None:
    """The indentation for each new line, or None if the file has no room for their relative depths.

    `kept` leads from the index of each unchanged new line to its index in `given` and `found`.
    """
    pairs = [(ours, theirs) for ours, theirs in zip(given, found, strict=True) if not is_blank(ours)]
    if all(indent_of(ours) == indent_of(theirs) for ours, theirs in pairs):
        return [indent_of(line) for line in new]
    known = {width(ours): indent_of(theirs) for ours, theirs in reversed(pairs)}
    our_step, their_step = _steps(new, given, found, file)
    levels: list[tuple[int, str]] = []  # of the blocks that are open
    indents = []
    for number, line in enumerate(new):
        if is_blank(line):
            indents.append("")
            continue
        here = width(line)
        while levels and here < levels[-1][0]:
            levels.pop()
        if levels and here == levels[-1][0]:
            indent = levels.pop()[1]
        else:
            indent = indent_of(found[kept[number]]) if number in kept else _scaled(here, known, our_step, their_step)
            if levels and (width(indent) <= width(levels[-1][1]) or (here not in known and levels[-1][0] > min(known))):
                indent = _scaled(here, dict(levels), our_step, their_step)
        levels.append((here, indent))
        if marks := _list_marks(line):
            levels.append((here + marks, indent + " " * marks))
        indents.append(indent)
    return indents if nests_alike(new, indents) else None


def _list_marks(line: str) -> int:
    """The width of a YAML item's dashes. What follows them is a level of its own, whatever the file's step."""
    marks = _LIST_MARKS.match(line.lstrip(BLANKS))
    return marks.end() if marks else 0


def _scaled(level: int, known: Mapping[int, str], our_step: int, their_step: str) -> str:
    """The file's indentation for a given level, measured from the nearest known one."""
    if outer := [other for other in known if other <= level]:
        steps, rest = divmod(level - max(outer), our_step)
        return known[max(outer)] + their_step * steps + " " * rest
    steps, rest = divmod(level - min(known), our_step)
    indent = known[min(known)]
    return indent[: max(len(indent) + steps * len(their_step), 0)] + " " * rest


def _steps(new: Sequence[str], given: Sequence[str], found: Sequence[str], file: Sequence[str]) -> tuple[int, str]:
    """The width of one level in the given lines, and one level as the file writes it."""
    sample = file[:_LINES_SAMPLED]
    has_tabs = _uses_tabs(found if any(indent_of(line) for line in found if not is_blank(line)) else sample)
    theirs = _TAB if has_tabs else min(filter(None, (_step(found), _step(sample))), default=0)
    ours = _TAB if _uses_tabs([*given, *new]) else _step(given, new)
    levels = {(width(one), width(other)) for one, other in zip(given, found, strict=True) if not is_blank(one)}
    our_span, their_span = (high - low for low, high in zip(min(levels), max(levels), strict=True))
    if our_span and our_span == their_span and not has_tabs and ours != _TAB:  # shifted, and not scaled
        return 1, " "
    if ours != _TAB and our_span and their_span > 0 and our_span * theirs / their_span in _STEPS:
        ours = our_span * theirs // their_span
    if has_tabs:
        return ours or _USUAL_STEP, "\t"
    return (ours, " " * (theirs or min(ours, _USUAL_STEP))) if ours else (1, " ")


def _uses_tabs(lines: Iterable[str]) -> bool:
    starts = Counter(line[0] for line in lines if not is_blank(line) and not line.startswith(" *"))
    return starts["\t"] > 0 and starts["\t"] >= starts[" "]


def _step(*runs: Sequence[str]) -> int:
    """By how much the first line of a block is usually deeper, or 0 if no block starts."""
    steps = Counter(
        width(inner) - width(outer)
        for run in runs
        for outer, inner in pairwise(line for line in run if not is_blank(line))
        if opens_block(outer) and not _list_marks(outer)
    )
    return max((step for step in _STEPS if steps[step]), key=steps.__getitem__, default=0)
