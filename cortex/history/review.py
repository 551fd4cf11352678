"""A session's net change, for `cortex diff` and `Session.diff`: which turns count, and what a reader must be told.

For all sessions together, that is simply every change from some turn on, as `undo --to` sees it. For some sessions
only, an undo does not count as a change by whoever ran it. It strikes out the changes that it took back, and undoing
the undo brings them back. So a session's diff is right even if one undo has taken back the turns of several.
"""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from cortex.history.net_changes import NetChanges, PathPattern, combine
from cortex.history.patches import Differ, FileDiff, commented, quoted
from cortex.history.secret_copies import SecretCopies, present_secrets
from cortex.history.store import HistoryStore
from cortex.store.changes import Change
from cortex.store.sessions import ChangingTurn, SessionIndex
from cortex.util.secrets import is_secret
from cortex.util.terminal import one_line, storable
from cortex_prompts import render

Steps = list[tuple[int, list[Change]]]


class Review(NamedTuple):
    """A net change."""

    turns: list[int]  # those that were looked at, oldest first
    files: list[FileDiff]
    notes: list[str]  # about changes by others that it holds, and turns that it lacks

    def patch(self) -> str:
        """For `git apply`."""
        return commented("\n".join(self.notes)) + "".join(file.exact() for file in self.files)


def review(
    store: HistoryStore,
    mask: Callable[[str], str],
    sessions: Collection[str],
    since: int | None,
    patterns: Sequence[PathPattern],
    is_patch: bool,
) -> Review:
    """See `History.review`."""
    index, names = SessionIndex(store.database), set(map(storable, sessions))
    with store.in_use():
        if since is not None and since != index.next_turn():
            store.journal.turn(since)
        turns = index.changing_turns(since or 0)
        own = [turn for turn in turns if not names or turn.session in names]
        steps = _own_steps(store, turns, names) if names else [(one.turn, store.log.changes(one.turn)) for one in turns]
        net = combine(steps)
        chosen = [one for path, one in net.changes.items() if not patterns or any(p.matches(path) for p in patterns)]
        files = (
            differ(store, mask, _hash_algorithm(store.zones.root) if is_patch else "").files(chosen) if chosen else []
        )
        notes = [mask(note) for note in _changes_by_others(index, steps, net, files)]
    notes += [render("review.running", turn=one.turn) for one in own if one.is_running]
    if since is None and (oldest := index.oldest_turn()) and oldest[0] > 1 and oldest[1] in names:
        notes.append(render("review.pruned", turn=oldest[0]))
    return Review([one.turn for one in own if not one.is_running], files, notes)


def differ(store: HistoryStore, mask: Callable[[str], str], algorithm: str = "") -> Differ:
    """A `Differ` that knows the secret files of the workspace and of its whole history."""
    root, history = store.zones.root, SessionIndex(store.database).all_changes()
    secrets = SecretCopies(
        history, store.contents, lambda path: is_secret(os.path.join(root, path)), present_secrets(root)
    )
    return Differ(store.contents, secrets, mask, algorithm)


def _own_steps(store: HistoryStore, turns: Sequence[ChangingTurn], sessions: Collection[str]) -> Steps:
    """The changes of these sessions that no undo has struck out."""
    taken_back = {target for turn in turns for target in turn.targets}
    concerned: set[int] = set()  # the sessions' turns, and the undos of those
    standing = defaultdict[str, list[tuple[int, Change]]](list)  # by path
    before: dict[tuple[int, str], tuple[Change, list[tuple[int, Change]]]] = {}  # what stood when a turn made a change
    for turn in turns:
        is_own, strikes = turn.session in sessions, not concerned.isdisjoint(turn.targets)
        if is_own or strikes:
            concerned.add(turn.turn)
        elif turn.turn not in taken_back and not turn.targets:
            continue
        for change in store.log.changes(turn.turn):
            path = change.path
            if turn.turn in taken_back:
                before[turn.turn, path] = change, list(standing[path])
            earlier = (before[target, path] for target in turn.targets if (target, path) in before)
            restored = next((stood for undone, stood in earlier if undone.old == change.new), None)
            if restored is not None and (strikes or not is_own):
                standing[path] = list(restored)
            elif is_own:
                standing[path].append((turn.turn, change))
    steps = defaultdict[int, list[Change]](list)
    for entries in standing.values():
        for number, change in entries:
            steps[number].append(change)
    return sorted(steps.items())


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
