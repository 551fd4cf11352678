"""Find a terminal's escape sequences in text, so that they can be removed and cannot break up a secret."""

import re
from bisect import bisect_right
from collections.abc import Callable

# A control sequence, a string such as a link or a title, or a short escape. None of them spans lines.
ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])")
STYLE = re.compile(r"\x1b\[[0-9;:]{0,100}m")  # the sequences that set colours and type
_TO_FIRST_COLUMN = re.compile(r"\x1b\[(?:[01]?G|\d{3,4}D)")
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


def replace_across(raw: str, spans_of: Callable[[str], list[tuple[int, int]]], replacement: str) -> str:
    """Replace what `spans_of` finds once the escape sequences are gone. Styles that were set within a span stay set."""
    if not (spans := spans_of(ESCAPE.sub("", raw))):
        return raw
    plain, done = PlainText(raw), 0
    pieces: list[str] = []
    for first, last in sorted(spans):
        start, end = plain.raw_index(first), plain.raw_index(last - 1) + 1
        if start >= done:
            pieces += (raw[done:start], replacement)
        pieces += STYLE.findall(raw, max(start, done), end)
        done = max(done, end)
    return "".join(pieces) + raw[done:]


def without_overdrawn(text: str) -> str:
    """Of a line that is drawn again and again, as a progress bar is, keep the last state that shows anything."""
    text = _TO_FIRST_COLUMN.sub("\r", text)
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
