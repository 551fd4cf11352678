"""`Match`, and finding the matching lines of one file with Python's `re`. It does no I/O.

Saved `state` can hold a `Match` or `Matches`, so the module path, class names and attributes must not change.
"""

import re
from collections.abc import Iterator
from itertools import compress, count, groupby
from typing import Any

from msgspec import Struct

from cortex_sdk.listing import Listing
from cortex_sdk.text import line_end

_MAX_SHOWN = 200


class Match(Struct, frozen=True, order=True, gc=False):
    """A line that `grep` found: `file`, `line` (from 1) and `text`. It unpacks into those three.

    If `grep` was given a `context`, `before` and `after` hold the lines around it, and `context` joins them all.
    """

    file: str
    line: int
    text: str
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()

    @property
    def context(self) -> str:
        """The line together with its neighbours."""
        return "\n".join((*self.before, self.text, *self.after))

    def _asdict(self) -> dict[str, object]:
        around = {"before": list(self.before), "after": list(self.after)} if self.before or self.after else {}
        return {"file": self.file, "line": self.line, "text": self.text, **around}

    def __iter__(self) -> Iterator[Any]:
        return iter((self.file, self.line, self.text))

    def __getitem__(self, key: str | int) -> Any:
        if not isinstance(key, str):
            return tuple(self)[key]
        if key not in self.__struct_fields__:
            raise KeyError(key)
        return getattr(self, key)

    @property
    def _remark(self) -> str:
        """What a kind of match adds to its line when it is printed."""
        return ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{_cut(self.text)}{self._remark}"

    def __repr__(self) -> str:
        shown = f"{self.file!r}, {self.line}, {_short(self.text)}"
        for name, lines in (("before", self.before), ("after", self.after)):
            if lines:
                shown += f", {name}=[{', '.join(map(_short, lines))}]"
        return f"Match({shown})"


class Matches(Listing[Match]):
    """A list of matches that prints as ripgrep does: each file's name, and below it `line:text`."""

    def __repr__(self) -> str:
        if not all(isinstance(match, Match) for match in self):  # a program may put anything into a list
            return super().__repr__()
        files = groupby(self, lambda match: match.file)
        return "\n\n".join("\n".join((file, *_rows(list(matches)))) for file, matches in files) or "[]"


def _rows(matches: list[Match]) -> Iterator[str]:
    """One file's lines. Context has `-` in the place of `:`, and `--` stands between groups that do not touch."""
    rows: dict[int, str] = {}
    for match in matches:
        lines = match.text.split("\n")
        around = (
            *enumerate(match.before, match.line - len(match.before)),
            *enumerate(match.after, match.line + len(lines)),
        )
        for number, text in around:
            rows.setdefault(number, f"{number}-{_cut(text)}")
        for number, text in enumerate(lines, match.line):
            row = f"{number}:{_cut(text)}{match._remark if number == match.line else ''}"
            if not rows.get(number, "").startswith(row):  # a line keeps the remark of an earlier match in it
                rows[number] = row
    has_context = any(match.before or match.after for match in matches)
    for index, number in enumerate(sorted(rows)):
        if has_context and index and number - 1 not in rows:
            yield "--"
        yield rows[number]


def _cut(line: str) -> str:
    return line if len(line) <= _MAX_SHOWN else f"{line[:_MAX_SHOWN]}...(+{len(line) - _MAX_SHOWN} characters)"


def _short(text: str) -> str:
    return repr(text) if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]!r}...(+{len(text) - _MAX_SHOWN} characters)"


class Finder:
    """Applies one `grep` call's pattern to files.

    The pattern sees each line without its end. If it is multiline, it sees the whole file, with a line feed for each
    line end. With `keeps_carriage_returns`, line ends are left as they are, so that the pattern can match a carriage
    return.
    """

    def __init__(self, pattern: re.Pattern[str], context: int, multiline: bool, keeps_carriage_returns: bool) -> None:
        self._pattern = re.compile(pattern.pattern, pattern.flags | re.MULTILINE) if multiline else pattern
        self._context = context
        self._multiline = multiline
        self._keeps_carriage_returns = keeps_carriage_returns

    def in_rows(self, file: str, rows: str) -> list[Match]:
        """The matches among ripgrep's candidates. Each row is `number:text`, and the rows include the context."""
        if "\r" in rows and not self._keeps_carriage_returns:
            rows = rows.replace("\r\n", "\n").removesuffix("\r")
        if rows.startswith("1:\ufeff"):
            rows = "1:" + rows[3:]
        search = self._pattern.search
        matches = []
        if not self._context:
            for row in rows.split("\n"):
                number, _, text = row.partition(":")
                if search(text):
                    matches.append(Match(file, int(number), text))
            return matches
        numbers, _, lines = zip(*(row.partition(":") for row in rows.split("\n")), strict=True)
        for index in compress(count(), map(search, lines)):
            matches.append(self._match(file, int(numbers[index]), lines, index, index))
        return matches

    def in_text(self, file: str, text: str) -> Iterator[Match]:
        """The matches in a file's whole text."""
        end = line_end(text)
        if not self._keeps_carriage_returns:
            text = text.replace("\r\n", "\n").replace(end, "\n").removesuffix("\r")
        lines = text.removesuffix("\n").split("\n") if text else []
        if not self._multiline:
            for index in compress(count(), map(self._pattern.search, lines)):
                yield self._match(file, index + 1, lines, index, index)
            return
        first, counted, reported = 0, 0, (-1, -1)
        for found in self._pattern.finditer(text):
            start, stop = found.span()
            first, counted = first + text.count("\n", counted, start), start
            last = first + text.count("\n", start, max(start, stop - 1))
            if first < len(lines) and (first, last) != reported:
                reported = (first, last)
                yield self._match(file, first + 1, lines, first, last)

    def _match(self, file: str, number: int, lines: list[str] | tuple[str, ...], first: int, last: int) -> Match:
        before = tuple(lines[max(first - self._context, 0) : first])
        after = tuple(lines[last + 1 : last + 1 + self._context])
        return Match(file, number, "\n".join(lines[first : last + 1]), before, after)
