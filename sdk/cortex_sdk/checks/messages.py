"""Shorten a failing test's message to the values that differ."""

import os
import re

from cortex_sdk.checks.excerpts import clipped

_VALUE = (
    r"\s*(?:[-+>?] ?|(?i:expected|received|actual|left|right|got|want|found|caused by|at index|differing)\b"
    r"|\S+ != |\.\.\.Full output)"
)
_CHANGED = r"\s*[-+](?! +(?:where|and) | \w+ - \w+$)"
_LEGEND = r" ?\(- expected, \+ actual\)$|^\s*\+ \w+ - \w+$"
_ELIDED = r"\.\.\.|…|\[\d+ chars\]|\[(?:Array|Object)\b"
_LONG_VALUE = 100
_MOST_COMPARED = 200  # lines; difflib takes quadratic time


def difference(expected: str, actual: str) -> str:
    """The lines in which two values differ, each change with the line before it."""
    import difflib

    old, new = expected.split("\n"), actual.split("\n")
    start = max(len(os.path.commonprefix([old, new])) - 1, 0)  # noqa: RUF071
    rows = difflib.unified_diff(old[start : start + _MOST_COMPARED], new[start : start + _MOST_COMPARED], n=1)
    return "\n".join(row for row in list(rows)[2:] if not row.startswith("@@"))


def without_repeats(message: str) -> str:
    """The message without a diff of values that its first line has in full, and without the marks below a diff."""
    first, *rest = message.split("\n")
    if any(re.match(_CHANGED, row) for row in rest):
        rest = [row for row in rest if not re.fullmatch(r"\s*\?[-+^\s]*", row)]
    if len(first) <= 140 and re.search(r" [=!]==? |expected .+ to ", first) and not re.search(_ELIDED, first):
        words = set(re.findall(r"\w+", first))
        values = (re.sub(rf"{_LEGEND}|^\s*(?:Expected|Received):", "", row) for row in rest)
        if all(words.issuperset(re.findall(r"\w+", row)) for row in values):
            return re.sub(_LEGEND, "", first)
    return "\n".join([first, *rest])


def in_one_line(message: str) -> str:
    """Where the message's first line is a general phrase, the values below stand for it."""
    first, *rest = message_lines(without_repeats(message), 4, 200)
    is_general = re.search(r"^expect\(|^expected: |(?:equal|failed|:|actual\))$", first)
    if not rest or not (is_general or rest[0].startswith("expected: ")):
        return first
    rows = [first, *rest] if first.startswith("expected: ") else rest
    return " ".join(row.strip() for row in rows if not re.search(_LEGEND, row))


def message_lines(message: str, count: int, width: int) -> list[str]:
    """At most `count` lines of a failure's message. The values that differ come before a diff's context."""
    rows = message.split("\n")
    if len(rows) > count or (count < 20 and len(rows) > 6):
        rows = _without_context(rows)
    if len(rows) > count:
        seen: dict[str, int] = {}

        def rank(at: int) -> tuple[int, int]:
            """Removed and added lines take turns, so that a long diff shows some of both."""
            value = re.match(_VALUE, rows[at])
            if not at or not value or value[0].strip() == "?":
                return (-1 if not at else 2 if at == 1 and rows[0].endswith(":") else 1000), at
            seen[value[0].strip()] = seen.get(value[0].strip(), 0) + 1
            return seen[value[0].strip()], at

        rows = [rows[at] for at in sorted(sorted(range(len(rows)), key=rank)[:count])]
        rows[-1] += " …"
    return [_near_difference(row, rows, width) for row in rows]


def _without_context(rows: list[str]) -> list[str]:
    """Of a diff's unchanged lines, only the one before each change stays."""
    changed = [at for at, row in enumerate(rows) if at and re.match(_CHANGED, row)]
    if not changed:
        return rows
    column = min(len(rows[at]) - len(rows[at].lstrip()) for at in changed)
    near = {0, *changed, *(at - 1 for at in changed)}
    return [row for at, row in enumerate(rows) if at in near or (row[: column + 1].strip() and row.strip() != "...")]


def _near_difference(row: str, rows: list[str], width: int) -> str:
    """A long expected or actual value, without the start and the end that it shares with the other."""
    label = r"\s*(?:[-+]|\w+:) *"
    if len(row) > min(width, max(_LONG_VALUE, width // 2)) and (own := re.match(label, row)):
        value, margin = row[own.end() :], width // 8
        labelled = filter(None, (re.match(label, other) for other in rows))
        others = [found.string[found.end() :] for found in labelled if found[0].strip() != own[0].strip()]
        other = max(others, key=lambda other: _shared(value, other), default="")
        if value != other:
            start = _shared(value, other)
            end = _shared(value[start:][::-1], other[start:][::-1])
            value = value[: margin - end] + "…" if end > 2 * margin else value
            row = own[0] + ("…" + value[start - margin :] if start > 2 * margin else value)
    return clipped(row, width)


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071
