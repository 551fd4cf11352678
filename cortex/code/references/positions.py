"""Between offsets in a text and the lines and columns of a language server."""

import re
from bisect import bisect_right
from functools import cached_property

# Servers disagree on whether these end a line, and JSON cannot carry the stand-ins for undecodable bytes.
_AMBIGUOUS = re.compile("\r(?!\n)|[\u2028\u2029\ud800-\udfff]")


class Lines:
    """Lines and columns count from 0, and columns in UTF-16 code units."""

    def __init__(self, text: str) -> None:
        self.text = _AMBIGUOUS.sub(lambda found: "\n" if found[0] == "\r" else " ", text)  # as long as the original
        self._original = text

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset) - 1
        return line, len(self.text[self._starts[line] : offset].encode("utf-16-le")) // 2

    def offset(self, line: int, column: int) -> int:
        if not 0 <= line < len(self._starts):
            return -1
        start = self._starts[line]
        before = self.text[start : start + column].encode("utf-16-le")[: 2 * column]
        return start + len(before.decode("utf-16-le", "ignore"))

    def line(self, number: int) -> str:
        """The line without its end."""
        end = self._starts[number + 1] if number + 1 < len(self._starts) else None
        return self._original[self._starts[number] : end].rstrip("\r\n")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]
