"""Find where each hunk of a patch belongs in a file's text, and apply them. No I/O.

All hunks are looked up in the text as it was, so their order does not matter. A hunk's lines are matched exactly, and
failing that with the tolerance of `edit`. Where several places match, these narrow them down in turn: the hunk's
anchor, the end of the file, the places of other hunks, and its line number. If several remain, the hunk is refused.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, islice, pairwise
from typing import NamedTuple

from cortex.effects import mismatches, tolerance
from cortex.effects.indentation import BLANKS, indent_of, nests_alike, opens_block, width
from cortex.effects.patch_parser import Hunk, Line
from cortex_prompts import render
from cortex_sdk.text import line_end

_MAX_COMPARED = 20_000_000  # lines, for one hunk
_NEAR = 5  # lines by which a number may be off and still break a tie
_MAX_ANCHORS = 1000
_STARTS_STATEMENT = re.compile(r"\s*[A-Za-z_$]")


class Patched(NamedTuple):
    text: str
    tolerated: list[int]  # the lines at which a hunk matched only apart from white space


class _Match(NamedTuple):
    hunk: Hunk
    starts: list[int]
    is_exact: bool


class _Splice(NamedTuple):
    start: int
    end: int
    number: int  # of the hunk
    lines: list[str]  # with their ends


class _Lines:
    """Lines in which a run is found by its rarest line, so that many hunks in a large file stay quick."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.positions: dict[str, list[int]] = defaultdict(list)
        for number, line in enumerate(lines):
            self.positions[line].append(number)

    def find(self, run: list[str]) -> list[int] | None:
        """Where the run starts, or None if all its lines are too common to compare."""
        offset = min(range(len(run)), key=lambda at: len(self.positions.get(run[at], ())))
        starts = [at - offset for at in self.positions.get(run[offset], ()) if at >= offset]
        if len(starts) * len(run) > _MAX_COMPARED:
            return None
        return [start for start in starts if self.lines[start : start + len(run)] == run]


class Patcher:
    """Applies hunks to one text. `exact` keeps the file's bytes, and `legible` is the same text as `read` shows it."""

    def __init__(self, exact: str, legible: str, name: str, check_cancelled: Callable[[], None]) -> None:
        self._name, self._check_cancelled = name, check_cancelled
        end = line_end(exact)
        self._is_terminated = not exact or exact.endswith(end)
        self._raw = [line + end for line in exact.removesuffix(end).split(end)] if exact else []
        self._lines = [line.removesuffix("\r") for line in legible.split(end)][: len(self._raw)]
        self._ends = Counter(map(_ending, self._raw[: None if self._is_terminated else -1]))
        usual_end = max(self._ends, key=self._ends.__getitem__, default="\n")
        if not self._is_terminated:
            self._raw[-1] = self._raw[-1].removesuffix(end) + usual_end
        self._exact = _Lines(self._lines)

    @cached_property
    def _bare(self) -> _Lines:
        return _Lines(list(map(tolerance.bare, self._lines)))

    def apply(self, hunks: Sequence[Hunk], *, is_ordered: bool = False, trusts_numbers: bool = True) -> Patched:
        """Raises ValueError, naming the hunk. `is_ordered` is for a format whose hunks follow the file's order."""
        self._hunks, self._is_ordered = hunks, is_ordered
        self._has_cr = any(line.has_cr for hunk in hunks for line in hunk.lines)
        self._growth_before = _growth_before(hunks) if trusts_numbers else {}
        matches = [self._match(number, hunk) for number, hunk in enumerate(hunks)]
        starts = self._settle(matches)
        splices = sorted(one for number, match in enumerate(matches) for one in self._splices(number, match, starts))
        for first, second in pairwise(splices):
            if second.start < first.end or (
                first[:3] != second[:3] and (*first[:2], first[3]) == (*second[:2], second[3])
            ):
                raise self._error("overlap", second.number, other=first.number + 1)
        lines, done = [], 0
        for splice in splices:
            lines += self._raw[done : splice.start] + splice.lines
            done = splice.end
        lines += self._raw[done:]
        is_terminated = self._is_terminated
        for hunk, start in zip(hunks, starts, strict=True):
            if hunk.unterminated & {"+", "-"} and start + len(hunk.old) == len(self._raw):
                is_terminated = "+" not in hunk.unterminated
        if lines and not is_terminated:
            lines[-1] = lines[-1].removesuffix(_ending(lines[-1]))
        return Patched("".join(lines), [at + 1 for at, one in zip(starts, matches, strict=True) if not one.is_exact])

    def _match(self, number: int, hunk: Hunk) -> _Match:
        """Every place that the hunk's own lines allow."""
        self._check_cancelled()
        if not hunk.old:
            return _Match(hunk, [self._insertion_point(number, hunk)], True)
        scopes = self._scopes(hunk.anchors)
        elsewhere = None
        for match in self._readings(number, hunk, scopes):
            if inside := _within(match.starts, len(hunk.old), scopes):
                return self._checked(number, match._replace(starts=inside))
            elsewhere = elsewhere or (match if match.starts else None)
        done = self._applied_at(hunk)
        if elsewhere and scopes and not hunk.numbers:  # the anchor was written on purpose, and is no heading from git
            done = _within(done, len(hunk.new), scopes)
            later = [start for start in elsewhere.starts if start > scopes[0].start]
            if not (done or later):
                raise self._error("before-anchor", number, lines=mismatches.listed(at + 1 for at in elsewhere.starts))
            elsewhere = None if done else elsewhere._replace(starts=later)
        if elsewhere:
            return self._checked(number, elsewhere)
        if done:
            raise self._error("applied", number, line=done[0] + 1)
        raise self._missing(number, hunk)

    def _readings(self, number: int, hunk: Hunk, scopes: Sequence[range]) -> Iterator[_Match]:
        """The hunk's matches, the strictest first."""
        old = _texts(hunk.old)
        yield _Match(hunk, self._find(number, self._exact, old), True)
        # Indented context that lacks its mark looks as if it had one, and one space less.
        unmarked = [Line("", " " + one.text, one.has_cr) if one.mark == " " else one for one in hunk.lines]
        reread = Hunk(hunk.header, hunk.numbers, hunk.anchors, unmarked, hunk.at_end, hunk.unterminated)
        yield _Match(reread, self._find(number, self._exact, _texts(reread.old)), True)
        starts = self._find(number, self._bare, list(map(tolerance.bare, old)))
        starts = _within(starts, len(old), scopes) or starts
        if len(starts) > tolerance.MAX_PLACES:
            raise self._error("ambiguous", number, lines=mismatches.listed(at + 1 for at in starts))
        yield _Match(hunk, [at for at in starts if nests_alike(old, self._lines[at : at + len(old)])], False)

    def _find(self, number: int, lines: _Lines, run: list[str]) -> list[int]:
        if (starts := lines.find(run)) is None:
            raise self._error("too-common", number)
        return starts

    def _checked(self, number: int, match: _Match) -> _Match:
        hunk, size = match.hunk, len(match.hunk.old)
        if (hunk.at_end or hunk.unterminated) and len(self._lines) - size in match.starts:
            match = match._replace(starts=[len(self._lines) - size])
        # Lines that were added at either end of the context leave that context intact.
        added = "".join(line.text for line in hunk.lines if line.mark == "+")
        if len(hunk.new) == len(hunk.lines) and re.search(r"\w", added):
            lead = next(at for at, line in enumerate(hunk.lines) if line.mark != "+")
            if {start - lead for start in match.starts} <= set(self._applied_at(hunk)):
                raise self._error("applied", number, line=match.starts[0] - lead + 1)
        return match

    def _applied_at(self, hunk: Hunk) -> list[int]:
        new = _texts(hunk.new)
        if not "".join(new).strip():
            return []
        starts = self._exact.find(new) or self._bare.find(list(map(tolerance.bare, new))) or []
        return [at for at in starts[: tolerance.MAX_PLACES] if nests_alike(new, self._lines[at : at + len(new)])]

    def _missing(self, number: int, hunk: Hunk) -> ValueError:
        old = _texts(hunk.old)
        if starts := self._bare.find(list(map(tolerance.bare, old))):
            return self._error("nested-otherwise", number, lines=mismatches.numbered(self._lines, starts[0], len(old)))
        if mismatches.has_line_numbers(old, self._lines):
            return self._error("line-numbers", number)
        absent = next((at for at, line in enumerate(old) if tolerance.bare(line) not in self._bare.positions), None)
        cause = "" if absent is None else " " + render("patch.absent", line=repr(old[absent].strip()[:120]))
        if absent is not None and not hunk.old[absent].mark:
            cause += " " + render("patch.unmarked")
        shown = mismatches.nearest_lines("\n".join(self._lines), old[max((absent or 0) - 5, 0) :])
        return self._error("missing-near" if shown else "missing", number, cause=cause, lines=shown)

    def _scopes(self, anchors: Sequence[str]) -> list[range]:
        """The blocks that the anchors name, each inside the one before. An anchor that is not found is left out."""
        scopes: list[range] = []
        for anchor in map(tolerance.bare, anchors):
            found = self._bare.positions.get(anchor) or self._lines_with(anchor)
            inner = [at for at in found[:_MAX_ANCHORS] if not scopes or any(at in scope for scope in scopes)]
            scopes = [self._block(at) for at in inner] or scopes
        return scopes

    def _lines_with(self, anchor: str) -> list[int]:
        whole_words = re.compile(rf"(?<!\w){re.escape(anchor)}" + r"(?!\w)" * anchor[-1].isalnum())
        holding = [at for at, line in enumerate(self._bare.lines) if anchor in line]
        return [at for at in holding if whole_words.search(self._bare.lines[at])] or holding

    def _block(self, first: int) -> range:
        """From a line up to and including the next statement that is not deeper."""
        depth = width(self._lines[first])
        for at in range(first + 1, len(self._lines)):
            if _STARTS_STATEMENT.match(self._lines[at]) and width(self._lines[at]) <= depth:
                return range(first, at + 1)
        return range(first, len(self._lines))

    def _insertion_point(self, number: int, hunk: Hunk) -> int:
        """For a hunk without context."""
        if not self._lines or hunk.at_end or (self._is_ordered and not hunk.anchors and not hunk.numbers):
            return len(self._lines)
        if hunk.numbers and not hunk.numbers.old_count:
            if self._has_sound_numbers(number) and hunk.numbers.old_start <= len(self._lines):
                return hunk.numbers.old_start
        elif not hunk.numbers and len(scopes := self._scopes(hunk.anchors)) == 1:
            anchor, first = self._lines[scopes[0].start], next(filter(str.strip, _texts(hunk.new)), "")
            if not opens_block(anchor) or width(first) > width(anchor):
                return scopes[0].start + 1
        raise self._error("no-context", number)

    def _has_sound_numbers(self, number: int) -> bool:
        """Whether the hunk's two line numbers agree, as they do when a tool or a careful count gave them."""
        if (numbers := self._hunks[number].numbers) is None or number not in self._growth_before:
            return False
        shift = numbers.new_start - numbers.old_start
        empty_sides = (not numbers.old_count) - (not numbers.new_count)  # such a side names the line before
        return bool({shift, shift - empty_sides} & {0, self._growth_before[number]})

    def _settle(self, matches: Sequence[_Match]) -> list[int]:
        """One start for each hunk."""
        starts = {number: match.starts[0] for number, match in enumerate(matches) if len(match.starts) == 1}
        errors = {
            at + 1 - one.old_start for n, at in starts.items() if (one := self._hunks[n].numbers) and one.old_count
        }
        taken = {at + line for number, at in starts.items() for line in _removed(matches[number].hunk)}
        twins = defaultdict(list)
        for number, match in enumerate(matches):
            twins[tuple(match.hunk.lines), match.starts[0], match.starts[-1], len(match.starts)].append(number)
        for numbers in twins.values():  # as many equal hunks as places: the order cannot matter
            if len(numbers) == len(places := matches[numbers[0]].starts):
                starts.update(zip(numbers, places, strict=True))
        for number, (hunk, places, _) in enumerate(matches):
            if number in starts:
                continue
            self._check_cancelled()
            removed = _removed(hunk)
            free = [at for at in places if taken.isdisjoint(at + line for line in removed)] or places
            if self._is_ordered:
                after, before = starts.get(number - 1, -1), starts.get(number + 1, len(self._lines))
                free = [at for at in free if after < at < before] or free
            if len(free) > 1 and hunk.numbers and len(errors) < 2 and self._has_sound_numbers(number):
                free = _by_number(free, hunk.numbers.old_start - 1, sum(errors))
            if len(free) > 1:
                raise self._error("ambiguous", number, lines=mismatches.listed(at + 1 for at in free))
            starts[number] = free[0]
        return [starts[number] for number in range(len(matches))]

    def _splices(self, number: int, match: _Match, starts: Sequence[int]) -> Iterator[_Splice]:
        """The hunk's runs of changed lines. Its context stays as the file has it."""
        hunk, at = match.hunk, starts[number]
        new = iter(_texts(hunk.new) if match.is_exact else self._fitted(number, hunk, at))
        is_literal = self._spells_line_ends(hunk, at)
        for is_change, group in groupby(hunk.lines, lambda line: line.mark in ("+", "-")):
            lines = list(group)
            added, end = [line for line in lines if line.mark != "-"], at + sum(line.mark != "+" for line in lines)
            texts = list(islice(new, len(added)))
            if is_change:
                near = _ending(self._raw[max(at - (at == end), 0)]) if self._raw else "\n"
                ends = [("\r\n" if line.has_cr else "\n") if is_literal else near for line in added]
                yield _Splice(at, end, number, [text + ending for text, ending in zip(texts, ends, strict=True)])
            at = end

    def _fitted(self, number: int, hunk: Hunk, start: int) -> list[str]:
        old, new = hunk.old, hunk.new
        context = ([at for at, line in enumerate(side) if line.mark in ("", " ")] for side in (new, old))
        kept, found = dict(zip(*context, strict=True)), self._lines[start : start + len(old)]
        fitted = tolerance.fit_lines(_texts(old), found, _texts(new), indent_of(old[0].text), self._lines, kept)
        if fitted is not None:
            written = [found[kept[at]] if at in kept else line for at, line in enumerate(fitted)]
            if nests_alike(_texts(new), written):
                return written
        raise self._error("nested-otherwise", number, lines=mismatches.numbered(self._lines, start, len(old)))

    def _spells_line_ends(self, hunk: Hunk, start: int) -> bool:
        """Whether the hunk was made from the file's very bytes, so that it says how each new line ends."""
        ends = [_ending(line) == "\r\n" for line in self._raw[start : start + len(hunk.old)]]
        terminated = len(ends) - bool(hunk.unterminated - {"+"})
        if not self._has_cr or ends[:terminated] != [line.has_cr for line in hunk.old[:terminated]]:
            return False
        return (
            len(self._ends) > 1
            or any(line.has_cr for line in hunk.lines if line.mark == "+")
            or (_texts(hunk.old) == _texts(hunk.new))
        )

    def _error(self, section: str, number: int, **values: object) -> ValueError:
        hunk = self._hunks[number]
        first = next(line.mark + line.text.strip(BLANKS) for line in hunk.lines if line.mark in ("+", "-"))
        label = (hunk.header if hunk.numbers or hunk.anchors else first)[:80]
        return ValueError(render(f"patch.{section}", hunk=f"Hunk {number + 1} of {self._name} ({label})", **values))


def _texts(lines: Sequence[Line]) -> list[str]:
    """Without a byte order mark, which git shows as part of the first line."""
    return [line.text.removeprefix("\ufeff") if at == 0 else line.text for at, line in enumerate(lines)]


def _ending(line: str) -> str:
    return "\r\n" if line.endswith("\r\n") else line[-1:]


def _removed(hunk: Hunk) -> list[int]:
    return [at for at, line in enumerate(hunk.old) if line.mark == "-"]


def _within(starts: list[int], size: int, scopes: Sequence[range]) -> list[int]:
    """The runs that touch a scope; all, if there is none."""
    return [at for at in starts if not scopes or any(one.start - size < at < one.stop for one in scopes)]


def _growth_before(hunks: Sequence[Hunk]) -> dict[int, int]:
    """For each hunk with numbers, how many lines the hunks above it add."""
    growth, before = 0, {}
    for _, number in sorted((hunk.numbers, number) for number, hunk in enumerate(hunks) if hunk.numbers):
        before[number] = growth
        growth += len(hunks[number].new) - len(hunks[number].old)
    return before


def _by_number(starts: list[int], wanted: int, error: int) -> list[int]:
    """The start that a line number clearly means, or else all. The other hunks' numbers are off by `error`."""
    if error:
        return [start for start in starts if start in (wanted, wanted + error)] or starts
    nearest, second = sorted(starts, key=lambda start: abs(start - wanted))[:2]
    distance = abs(nearest - wanted)
    # Line 1 is often written for an unknown line.
    is_clear = not distance or (wanted > 0 and distance <= _NEAR and abs(second - wanted) > 3 * distance)
    return [nearest] if is_clear else starts
