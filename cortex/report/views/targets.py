"""The ways in which a string names a place in a file: the documented ones, and those that models paste."""

import re
from collections.abc import Iterator
from typing import NamedTuple

TO_THE_END = 1 << 40

Lines = tuple[int, int | None]  # the first and the last; without a last, a line to show in its surroundings

_NUMBER = r"L?(\d{1,12})(?:C\d+)?"
_RANGE = re.compile(rf"(?:{_NUMBER})?\s*(?:(-|\u2013|\.\.)\s*(?:{_NUMBER}|end|\$)?)?")
_TRACEBACK = re.compile(r'File "(.+)", line (\d{1,12})\b.*')
_PARENTHESES = re.compile(r"(.+)\((\d{1,12})(?:, ?\d+)?\)(?::.*)?")  # as tsc and MSVC write a place
_NAME = re.compile(r"[\w$#~]+(?:(?:\.|::)[\w$#~]+)*")


class Reading(NamedTuple):
    """One way to understand a string. It holds if `path` exists."""

    path: str
    lines: tuple[Lines, ...] = ()
    symbol: str = ""


def readings(target: str) -> Iterator[Reading]:
    """From the longest path to the shortest, so that a file whose name looks like an address wins."""
    yield Reading(target)
    if (text := target.strip()) != target:
        yield Reading(text)
    if found := _TRACEBACK.fullmatch(text) or _PARENTHESES.fullmatch(text):
        yield Reading(found[1], ((int(found[2]), None),))
    for mark in reversed([*re.finditer(r"::|[:#]", text)][:20]):
        path, rest = text[: mark.start()], text[mark.end() :]
        if not path:
            continue
        if mark[0] == "::":
            yield Reading(path, symbol=symbol_name(rest))
        elif lines := line_ranges(rest.partition(":")[0]):  # a column or grep's text may follow
            yield Reading(path, lines)
        elif not rest or is_name(rest):
            yield Reading(path, symbol=symbol_name(rest))


def line_ranges(text: str) -> tuple[Lines, ...]:
    """The ranges in `10`, `10-40`, `10-`, `L10-L40` or `1-5,20-30`. Empty for any other text."""
    ranges: list[Lines] = []
    for part in text.split(","):
        if not (found := _RANGE.fullmatch(part.strip())) or not (found[1] or found[3]):
            return ()
        ranges.append((int(found[1] or 0), int(found[3] or TO_THE_END) if found[2] else None))
    return tuple(ranges)


def symbol_name(text: str) -> str:
    """A name without what follows it in pytest's output: `test_b[1] - assert 0` is `test_b`."""
    found = re.match(rf"({_NAME.pattern})(?:\[| - | [A-Z]{{5,7}}\b)", text.strip())
    return found[1] if found else text.strip()


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))
