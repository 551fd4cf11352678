"""Match the lines of two texts, and count those that a change added and removed. `patches` writes the diffs.

Lines are counted at the end of every turn that changes a file, outside its timeout, so matching must stay near linear
time on any input. That is why `Matcher` is written here. The libraries fall short as follows:

- difflib is far too slow on a long file with many edits. cydifflib, the same algorithm compiled, still takes over three
  times as long as `Matcher` on 50,000 lines.
- rapidfuzz is faster on ordinary files, and right where no line is unique, but its time is quadratic: `Indel` takes 4 s
  for two edits in 200,000 lines. `Levenshtein` can be told to expect few edits, but leaves some equal lines unmatched.
  Both split a changed block at a blank line nearly twice as often, and the import takes 9 ms.
- fast-diff-match-patch takes 10 s when 50,000 lines are all replaced.
- patiencediff is under the GPL.

The price: where a long stretch has no unique line and its length changes, all of it is shown as replaced. Such a diff
is correct, but longer than it need be.
"""

import io
import stat
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from difflib import Match, SequenceMatcher

from cortex.history.versions import NOTHING, is_directory, is_restorable, listed_directories, listed_files
from cortex.store.changes import Change, Version
from cortex.store.contents import Contents
from cortex.store.database import StoreError
from cortex_sdk import text

_LARGEST = 8 << 20  # bytes; a larger file is not compared
_COUNTED = 200  # files whose lines are counted; no result shows more
_MAX_GAP = 40_000  # old lines times new lines of a gap that difflib is given


def describe(changes: Sequence[Change], contents: Contents) -> list[str]:
    """One line for each listed file, such as `src/a.py +3 -1`. If there is none, one for each directory."""
    if not (files := listed_files(changes)):
        return [f"{change.path}/ ({_remark(change.old, change.new)})" for change in listed_directories(changes)]
    return [*(_described(change, contents) for change in files[:_COUNTED]), *(one.path for one in files[_COUNTED:])]


def as_text(data: bytes) -> str | None:
    """The data decoded, whatever its encoding. None if it is binary."""
    try:
        return text.decode(data, "")
    except ValueError:
        return None


def _described(change: Change, contents: Contents) -> str:
    old, new = _sides(change)
    remarks = [_remark(old, new)] if old.mode != new.mode else []
    counts = ""
    if old.content != new.content:
        before, after = _lines(old, contents), _lines(new, contents)
        if before is None or after is None:
            remarks.append("binary or large")
        else:
            same = sum(block.size for block in Matcher(before, after).get_matching_blocks())
            counts = f" +{len(after) - same} -{len(before) - same}"
    return change.path + counts + (f" ({', '.join(remarks)})" if remarks else "")


def _remark(old: Version, new: Version) -> str:
    return "new" if not old.mode else "deleted" if not new.mode else f"mode {stat.filemode(new.mode)}"


def _sides(change: Change) -> tuple[Version, Version]:
    """The old and the new version. To a diff, a directory is the same as nothing."""
    return NOTHING if is_directory(change.old) else change.old, NOTHING if is_directory(change.new) else change.new


def _lines(version: Version, contents: Contents) -> list[bytes] | None:
    """The lines in UTF-8, with their endings. None if the content is not text, is too large, or was not saved."""
    if not is_restorable(version):
        return None
    try:
        data = contents.read(version.content, _LARGEST + 1) if version.content else b""
    except StoreError:  # pruning has dropped the copy
        return None
    if len(data) > _LARGEST:
        return None
    if not data.isascii() or b"\0" in data:
        if (decoded := as_text(data)) is None:
            return None
        data = decoded.encode("utf-8", "replace")
    return io.BytesIO(data).readlines()


class Matcher(SequenceMatcher[bytes]):
    """A patience diff, with difflib's methods for opcodes and hunks.

    Lines that occur once on each side, in the same order, are the anchors. difflib only gets short gaps between them.
    """

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        self._old, self._new = old, new
        super().__init__(None, (), ())
        self._blocks = self._find_blocks()

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks

    def get_opcodes(self):  # type: ignore[no-untyped-def]
        """A copy, since `get_grouped_opcodes` trims the list that it gets."""
        return list(super().get_opcodes())

    def _find_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for a, b in _matching_lines(self._old, self._new, is_gap=False):
            if blocks and (last := blocks[-1]).a + last.size == a and last.b + last.size == b:
                blocks[-1] = Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(Match(a, b, 1))
        return [*blocks, Match(len(self._old), len(self._new), 0)]


def _matching_lines(old: Sequence[bytes], new: Sequence[bytes], is_gap: bool) -> list[tuple[int, int]]:
    """The indexes of equal lines, in order. `is_gap` says that these lie between anchors, so none are looked for."""
    shortest, head, tail = min(len(old), len(new)), 0, 0
    while head < shortest and old[head] == new[head]:
        head += 1
    while tail < shortest - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    middle: list[tuple[int, int]] = []
    if left and right and len(left) + len(right) > 2:
        if not is_gap:
            a = b = 0
            for next_a, next_b in [*_anchors(left, right), (len(left), len(right))]:
                middle += [(a + i, b + j) for i, j in _matching_lines(left[a:next_a], right[b:next_b], is_gap=True)]
                middle.append((next_a, next_b))
                a, b = next_a + 1, next_b + 1
            middle.pop()  # the end, which is no line
        elif len(left) * len(right) <= _MAX_GAP:
            blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
            middle = [(a + at, b + at) for a, b, size in blocks for at in range(size)]
        elif len(left) == len(right):  # probably edited in place
            middle = [(at, at) for at, line in enumerate(left) if line == right[at]]
    ends = [(len(old) - at, len(new) - at) for at in range(tail, 0, -1)]
    return [*((at, at) for at in range(head)), *((head + a, head + b) for a, b in middle), *ends]


def _anchors(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """The indexes of the most unique lines that are in the same order on both sides.

    That is a longest increasing subsequence, found by patience sorting: `tops` has the top card of each pile.
    """
    in_old, in_new = Counter(old), Counter(new)
    new_index = {line: at for at, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(at, new_index[line]) for at, line in enumerate(old) if line in new_index]
    tops: list[int] = []
    piles = []
    for _, index in pairs:
        piles.append(pile := bisect_left(tops, index))
        tops[pile : pile + 1] = [index]
    backwards: list[tuple[int, int]] = []
    for pair, pile in zip(reversed(pairs), reversed(piles), strict=True):
        if pile == len(tops) - 1 - len(backwards):
            backwards.append(pair)
    return backwards[::-1]
