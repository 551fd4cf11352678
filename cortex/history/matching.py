"""Line up two texts. `difflib` alone takes minutes on a long file with many edits, so it only gets the short gaps."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from difflib import Match, SequenceMatcher

_WORTH_A_SEARCH = 40_000  # lines times lines


class Matcher(SequenceMatcher[bytes]):
    """Anchors on the lines that occur once on each side, as git's patience diff does."""

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        self._old, self._new = old, new
        super().__init__(None, (), ())

    def get_matching_blocks(self) -> list[Match]:
        old, new = self._old, self._new
        pairs = _common(old, new, anchored=False)
        blocks: list[Match] = []
        for a, b in pairs:
            if blocks and (last := blocks[-1]).a + last.size == a and last.b + last.size == b:
                blocks[-1] = Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(Match(a, b, 1))
        return [*blocks, Match(len(old), len(new), 0)]


def _common(old: Sequence[bytes], new: Sequence[bytes], anchored: bool) -> list[tuple[int, int]]:
    shortest, head, tail = min(len(old), len(new)), 0, 0
    while head < shortest and old[head] == new[head]:
        head += 1
    while tail < shortest - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    middle: list[tuple[int, int]] = []
    if left and right and len(left) + len(right) > 2:
        if not anchored:
            a = b = 0
            for next_a, next_b in [*_anchors(left, right), (len(left), len(right))]:
                middle += [(a + i, b + j) for i, j in _common(left[a:next_a], right[b:next_b], anchored=True)]
                middle.append((next_a, next_b))
                a, b = next_a + 1, next_b + 1
            middle.pop()
        elif len(left) * len(right) <= _WORTH_A_SEARCH:
            blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
            middle = [(a + at, b + at) for a, b, size in blocks for at in range(size)]
        elif len(left) == len(right):
            middle = [(at, at) for at, line in enumerate(left) if line == right[at]]
    ends = [(len(old) - at, len(new) - at) for at in range(tail, 0, -1)]
    return [*((at, at) for at in range(head)), *((head + a, head + b) for a, b in middle), *ends]


def _anchors(old: Sequence[bytes], new: Sequence[bytes]) -> list[tuple[int, int]]:
    """The longest run of unique lines that is in the same order on both sides."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: at for at, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(at, places[line]) for at, line in enumerate(old) if line in places]
    ends: list[int] = []
    lengths = []
    for _, place in pairs:
        lengths.append(length := bisect_left(ends, place))
        ends[length : length + 1] = [place]
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(run):
            run.append(pair)
    return run[::-1]
