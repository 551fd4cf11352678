"""Find a terminal's escape sequences and backspaces in text, so that they can be applied and cannot hide a secret."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable

from cortex_sdk.checks import scanning

ESCAPE = re.compile(scanning.ESCAPE)
STYLE = re.compile(r"\x1b\[[0-9;:]{0,100}m")  # the sequences that set colours and type
_TO_FIRST_COLUMN = re.compile(scanning.TO_FIRST_COLUMN)
_LINE_START = re.compile(rf"([\r\n]|{scanning.TO_FIRST_COLUMN})")  # no backspace goes back beyond it
_CONTROL = re.compile(rf"({scanning.ESCAPE}|\x1b|\x08+)")
_ERASE_TO_END = ("\x1b[K", "\x1b[0K")
_SECOND_HALF = -1  # of a character that takes two columns
_STYLES_KEPT = 16  # of text that was drawn over


class PlainText:
    """`text` is a text without its escape sequences."""

    def __init__(self, raw: str) -> None:
        self.text = ESCAPE.sub("", raw)
        self._places, self._removed = [0], [0]
        for found in ESCAPE.finditer(raw):
            self._places.append(found.start() - self._removed[-1])
            self._removed.append(self._removed[-1] + len(found[0]))

    def raw_index(self, index: int) -> int:
        """Where a character of `text` stands in the original."""
        return index + self._removed[bisect_right(self._places, index) - 1]


class DrawnText:
    """`text` is a text without its escape sequences, once its backspaces have been applied."""

    def __init__(self, raw: str) -> None:
        self._places: list[int] = []
        start = 0
        for at, line in enumerate(_LINE_START.split(raw)):
            if at % 2 or not ("\b" in line or "\x1b" in line):
                self._places += range(start, start + (1 if at % 2 else len(line)))
            else:
                self._places += (start + place for place in _columns(line)[0] if place != _SECOND_HALF)
            start += len(line)
        self.text = "".join(map(raw.__getitem__, self._places)).replace("\x1b", "\r")

    def raw_span(self, start: int, end: int) -> tuple[int, int]:
        """The part of the original that drew a part of `text`."""
        return min(self._places[start:end]), max(self._places[start:end]) + 1


def replace_across(raw: str, spans_of: Callable[[str], list[tuple[int, int]]], replacement: str) -> str:
    """Replace what `spans_of` finds once the escape sequences are gone, both before and after backspaces are applied.

    Styles that were set within a span stay set.
    """
    if spans := spans_of(ESCAPE.sub("", raw)):
        plain = PlainText(raw)
        spans = [(plain.raw_index(first), plain.raw_index(last - 1) + 1) for first, last in spans]
    if "\b" in raw:
        drawn = DrawnText(raw)
        spans += (drawn.raw_span(*span) for span in spans_of(drawn.text))
    done = 0
    pieces: list[str] = []
    for start, end in sorted(spans):
        if start >= done:
            pieces += (raw[done:start], replacement)
        pieces += STYLE.findall(raw, max(start, done), end)
        done = max(done, end)
    return "".join(pieces) + raw[done:]


def without_controls(text: str) -> str:
    """What a terminal would show of a masked text, but for its colours."""
    return ESCAPE.sub("", without_overdrawn(text)).rstrip("\r\b")


def without_overdrawn(text: str) -> str:
    """Of a line that is drawn again and again, as a progress bar is, keep the last state that shows anything.

    Mask the text first. It may end in a carriage return or in backspaces, which say where more text would go.
    """
    text = _TO_FIRST_COLUMN.sub("\r", text)
    if "\b" in text:
        *parts, last = _LINE_START.split(text)
        text = "".join(_backspaced(part).rstrip("\b") for part in parts) + _backspaced(last)
    if "\r" not in text:
        return text
    *lines, unfinished = map(_last_state, text.split("\n"))
    return "\n".join([*(line.replace("\r", "") for line in lines), unfinished])


def _last_state(line: str) -> str:
    """A final carriage return stays, since what is appended later draws over the line."""
    if "\r" not in line:
        return line
    states = line.split("\r")
    last = next((at for at in reversed(range(len(states))) if ESCAPE.sub("", states[at]).strip()), 0)
    before, after = (
        "".join(STYLE.findall("".join(part))[-_STYLES_KEPT:]) for part in (states[:last], states[last + 1 :])
    )
    return before + states[last] + after + ("\r" if last + 1 < len(states) else "")


def _backspaced(line: str) -> str:
    """A line with its backspaces applied, and then as many as lead back to the cursor."""
    if "\b" not in line:
        return line
    columns, cursor = _columns(line)
    pieces: list[str] = []
    done = 0
    for place in (*columns, len(line)):
        if place > done:
            pieces += STYLE.findall(line, done, place)[-_STYLES_KEPT:]
        if place != _SECOND_HALF:
            pieces.append(line[place : place + 1])
        done = max(done, place + 1)
    return "".join(pieces) + "\b" * (len(columns) - cursor)


def _columns(line: str) -> tuple[list[int], int]:
    """For each column, the index of the character that was drawn there last; and the cursor's column."""
    columns: list[int] = []
    cursor = start = 0
    for at, piece in enumerate(_CONTROL.split(line)):
        if not at % 2:
            places = range(start, start + len(piece)) if piece.isascii() else _with_second_halves(piece, start)
            columns[cursor : cursor + len(places)] = places
            cursor += len(places)
        elif piece[0] == "\b":
            cursor = max(cursor - len(piece), 0)
        elif piece in _ERASE_TO_END:
            del columns[cursor:]
        start += len(piece)
    return columns, cursor


def _with_second_halves(text: str, start: int) -> list[int]:
    places: list[int] = []
    for place, character in enumerate(text, start):
        places += (place, _SECOND_HALF) if unicodedata.east_asian_width(character) in ("W", "F") else (place,)
    return places
