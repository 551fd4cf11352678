"""Pair deleted files with new ones that have the same content, or mostly the same lines."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from cortex.history.versions import is_restorable
from cortex.store.changes import Change, Version

_MAX_PAIRS = 10_000  # of deleted and new files with different names that are compared line by line

Read = Callable[[Version], bytes]


def find_renames(changes: Sequence[Change], read: Read) -> dict[str, Change]:
    """For the path of each new file that is a moved one, the change that deleted its source.

    `read` gives the bytes by which to compare a version with others; none if it should not be compared.
    """
    deleted = {one.path: one for one in changes if not one.new.mode and is_restorable(one.old)}
    added = {one.path: one for one in changes if not one.old.mode and is_restorable(one.new)}
    renames: dict[str, Change] = {}

    def pair(source: str, target: str) -> None:
        if source in deleted and target in added:
            renames[added.pop(target).path] = deleted.pop(source)

    def groups(key: Callable[[str, Version], Hashable]) -> Iterator[tuple[list[str], list[str]]]:
        """The deleted and the new paths that are not paired yet, and have the same file type and key."""
        found = defaultdict[Hashable, tuple[list[str], list[str]]](lambda: ([], []))
        for path, change in (deleted | added).items():
            version = change.new if change.new.mode else change.old
            found[stat.S_IFMT(version.mode), key(os.path.basename(path), version)][path in added].append(path)
        return (group for group in found.values() if all(group))

    for sources, targets in groups(lambda name, version: (name, version.content)):
        for source, target in zip(sources, targets, strict=False):
            pair(source, target)
    for sources, targets in groups(lambda _, version: version.content):
        if read(deleted[sources[0]].old) or len(sources) == len(targets) == 1:  # empty files are all alike
            for source, target in zip(sources, targets, strict=False):
                pair(source, target)
    for key in (lambda name, _: name, lambda *_: None):
        for sources, targets in groups(key):
            if len(sources) * len(targets) <= _MAX_PAIRS:
                olds, news = ({p: deleted[p].old for p in sources}, {p: added[p].new for p in targets})
                for source, target in _similar(olds, news, read):
                    pair(source, target)
    return renames


def _similar(olds: dict[str, Version], news: dict[str, Version], read: Read) -> list[tuple[str, str]]:
    """The pairs of paths that share at least half of their lines, the most alike first."""
    lines = {path: {hash(one) for one in read(version).splitlines() if one} for path, version in (olds | news).items()}
    scored = [
        (-len(lines[old] & lines[new]) / max(len(lines[old]), len(lines[new]), 1), old, new)
        for old in olds
        for new in news
    ]
    return [(old, new) for score, old, new in sorted(scored) if score <= -0.5]
