"""A session's net change, for `cortex diff` and `Session.diff`: which turns count, and what a reader must be told.

For all sessions together, that is simply every change from some turn on, as `undo --to` sees it. For some sessions
only, an undo does not count as a change by whoever ran it. It strikes out the changes that it took back, and undoing
the undo brings them back. So a session's diff is right even if one undo has taken back the turns of several.
"""

import contextlib
import math
import os
import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import dropwhile, pairwise
from typing import Literal, NamedTuple

from cortex.history.net_changes import NetChanges, PathPattern, combine
from cortex.history.review import secret_copies
from cortex.history.review.patches import Differ, FileDiff, commented, quoted
from cortex.history.store import HistoryStore
from cortex.store.changes import Change, Version
from cortex.store.sessions import ChangingTurn, SessionIndex
from cortex.util.terminal import one_line, storable
from cortex_prompts import abbreviate_list, render

Steps = list[tuple[int, list[Change]]]
# How far the files of a review are worked out: for `git apply`, to be read, or as `Differ.pairs` leaves them.
Form = Literal["patch", "readable", "pairs"]


class Review(NamedTuple):
    """A net change."""

    turns: list[int]  # those that were looked at, oldest first
    files: list[FileDiff]
    notes: list[str]  # about changes by others that it holds, and turns that it lacks

    def patch(self) -> str:
        """For `git apply`."""
        return commented("\n".join(self.notes)) + "".join(file.exact() for file in self.files)


class _Moment(NamedTuple):
    """A path just before a turn changed it. The first `length` of `standing` were the sessions' changes to it."""

    turn: int
    version: Version
    standing: list[tuple[int, Change]]
    length: int


def review(
    store: HistoryStore,
    mask: Callable[[str], str],
    sessions: Collection[str],
    since: int | None,
    patterns: Sequence[PathPattern],
    form: Form,
) -> Review:
    """See `History.review`."""
    index, names = SessionIndex(store.database), set(map(storable, sessions))
    with store.in_use():
        if since is not None and since != index.next_turn():
            store.journal.turn(since)
        every = _turns_that_count(index, names, since or 0)
        turns = [turn for turn in every if not turn.is_doubtful]
        own = [turn for turn in turns if not names or turn.session in names]
        steps = _own_steps(store, turns, names) if names else [(one.turn, store.log.changes(one.turn)) for one in turns]
        net = combine(steps)
        chosen = [one for path, one in net.changes.items() if not patterns or any(p.matches(path) for p in patterns)]
        files = []
        if chosen:
            found = differ(store, mask, _hash_algorithm(store.zones.root) if form == "patch" else "")
            files = found.pairs(chosen) if form == "pairs" else found.files(chosen)
        notes = [mask(note) for note in _changes_by_others(index, steps, net, files)]
    notes += [render("review.running", turn=one.turn) for one in own if one.is_running]
    if doubtful := [str(one.turn) for one in every if one.is_doubtful and (not names or one.session in names)]:
        notes.append(render("review.doubtful", turns=abbreviate_list(doubtful)))
    if since is None and (oldest := index.oldest_turn()) and oldest[0] > 1 and oldest[1] in names:
        notes.append(render("review.pruned", turn=oldest[0]))
    return Review([one.turn for one in own if not one.is_running], files, notes)


def differ(store: HistoryStore, mask: Callable[[str], str], algorithm: str = "") -> Differ:
    """A `Differ` that knows the secret files of the workspace and of its whole history."""
    return Differ(store.contents, secret_copies.of_project(store), mask, algorithm)


def _turns_that_count(index: SessionIndex, sessions: Collection[str], first: int) -> list[ChangingTurn]:
    """The sessions' turns with a checkpoint, oldest first, with each undo that spans one and all else that it spans."""
    if not sessions:
        return index.changing_turns(first)
    found = {one.turn: one for session in sessions for one in index.changing_turns(first, session=session)}
    if not (concerned := sorted(found)):
        return []
    spans = []
    for undo, reverses in index.undos(after=concerned[0]):
        if bisect_left(concerned, reverses) < bisect_left(concerned, undo):
            insort(concerned, undo)
            spans.append((reverses, undo))
    for start, end in sorted(spans):
        found |= {one.turn: one for one in index.changing_turns(max(start, first), end)}
        first = max(first, end + 1)
    return sorted(found.values())


def _own_steps(store: HistoryStore, turns: Sequence[ChangingTurn], sessions: Collection[str]) -> Steps:
    """The changes of these sessions that no undo has struck out."""
    first_undone = min((turn.reverses for turn in turns if turn.reverses), default=math.inf)
    concerned: set[int] = set()  # the sessions' turns, and the undos of those
    standing = defaultdict[str, list[tuple[int, Change]]](list)  # by path; a list is replaced or grows, never shrinks
    past = defaultdict[str, list[_Moment]](list)
    for turn in turns:
        if not (is_own := turn.session in sessions) and turn.turn < first_undone:
            continue
        changes = store.log.changes(turn.turn)
        undone = {one.path: _undone_by(one, turn.reverses, past[one.path]) for one in changes if turn.reverses}
        strikes = any(moment.turn in concerned for moments in undone.values() for moment in moments)
        if is_own or strikes:
            concerned.add(turn.turn)
        for change in changes:
            entries = standing[change.path]
            past[change.path].append(_Moment(turn.turn, change.old, entries, len(entries)))
            if strikes and (moments := undone[change.path]):
                standing[change.path] = moments[0].standing[: moments[0].length]
            elif is_own:
                entries.append((turn.turn, change))
    steps = defaultdict[int, list[Change]](list)
    for entries in standing.values():
        for number, change in entries:
            steps[number].append(change)
    return sorted(steps.items())


def _undone_by(change: Change, first: int, past: list[_Moment]) -> list[_Moment]:
    """The changes to a path that an undo took back, if it goes back to turn `first`."""
    later = past[bisect_left(past, first, key=lambda moment: moment.turn) :]
    return list(dropwhile(lambda moment: moment.version != change.new, later))


def _changes_by_others(index: SessionIndex, steps: Steps, net: NetChanges, files: Sequence[FileDiff]) -> Iterator[str]:
    """A sentence for each file whose diff holds more than the turns' own changes."""
    shown = {path for file in files for path in (file.path, file.old_path)}
    edits = defaultdict[str, list[tuple[int, Change]]](list)
    for turn, changes in steps:
        for change in changes:
            if change.path in shown and change.path in net.turns and turn >= net.turns[change.path][0]:
                edits[change.path].append((turn, change))
    for path, entries in sorted(edits.items()):
        if gaps := [(a, b) for (a, first), (b, second) in pairwise(entries) if first.new != second.old]:
            authors = dict.fromkeys(_author(index, path, *gap) for gap in gaps)
            who, earlier, later = ", and ".join(authors), gaps[0][0], gaps[-1][1]
            yield render("review.edited_between", path=quoted(path), who=who, earlier=earlier, later=later)
        if any(change.shared for _, change in entries):
            yield render("review.shared", path=quoted(path))


def _author(index: SessionIndex, path: str, earlier: int, later: int) -> str:
    if found := index.changed_between(path, earlier, later):
        return render("review.other_turn", turn=found[0], session=one_line(found[1]))
    return render("review.somebody")


def _hash_algorithm(root: str) -> str:
    """The hash with which the project's repository names objects. Outside a repository, git uses SHA-1."""
    with contextlib.suppress(OSError), open(os.path.join(root, ".git", "config"), "rb") as config:
        if re.search(rb"(?im)^\s*objectformat\s*=\s*sha256", config.read()):
            return "sha256"
    return "sha1"
