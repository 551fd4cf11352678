"""Take back the net changes of one or more turns: plan, check the saved copies, save what is there, and write.

That is a turn of its own, which saves all that it overwrites, and so can be undone too.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker
from cortex.history.undo import git_undo, planning
from cortex.history.undo.git_undo import GitPlan
from cortex.history.undo.planning import Period
from cortex.history.undo.restoring import restore
from cortex.history.versions import NOTHING, UNKNOWN, is_directory, is_restorable, listed_files, paths_of
from cortex.store.changes import Change, Version
from cortex.store.contents import dropped_mark
from cortex.store.database import StoreError
from cortex.util import log
from cortex_prompts import abbreviate_list, render


class Selection(NamedTuple):
    """What to take back."""

    turns: Sequence[int]  # oldest first
    files: Sequence[Change]
    repositories: Mapping[str, Sequence[tuple[int, Change]]]  # by git directory, its changes with their turns
    excluded: Sequence[Change] = ()  # the other changes of these turns
    is_chosen: Callable[[str], bool] = lambda path: True  # whether to restore a path in one of the git directories
    commits: bool = False  # also take back the commits that they made
    target: str = ""  # what names these turns to `cortex undo`; empty for a transaction


class Reversed(NamedTuple):
    """The result of a reversal."""

    turn: int  # its own
    paths: list[str]  # the files that it changed
    remarks: list[str]  # about git, and about what it could not restore
    ok: bool  # no write failed
    has_changed: bool  # a file, a directory or git's state


class Reversal:
    """Making one plans the reversal, and changes nothing in the workspace."""

    def __init__(self, store: HistoryStore, selection: Selection) -> None:
        self._store, self._selection = store, selection
        self.damaged = self._damaged_files()  # the paths whose saved copies cannot be used
        changes = [
            change._replace(old=Version(change.old.mode, dropped_mark(change.old.content)))
            if change.path in self.damaged
            else change
            for change in selection.files
        ]
        restores_git = any(not change.new.mode for steps in selection.repositories.values() for _, change in steps)
        period = _period(store, selection.turns)
        self.files = planning.plan(store, changes, selection.excluded, period, restores_git=restores_git)
        self.git: dict[str, GitPlan] = {}
        for path, steps in selection.repositories.items():
            try:
                plan = git_undo.plan(
                    store, steps, selection.is_chosen, commits=selection.commits, has_lost_data=self.files.has_lost_data
                )
                if self._discard_damaged(plan.wanted.values()):
                    raise StoreError("a saved file of the git directory is damaged")
                self.git[path] = plan
            except StoreError:
                log.exception("the saved state of %s is unusable", path)
                self.damaged.append(path)

    def writes(self) -> list[Change]:
        """What `perform` would do to the files that it writes or deletes, from what they hold now."""
        observe = self._store.versions.observe
        changes = (Change(path, observe(path).version, version) for path, version in self.files.wanted.items())
        return [change for change in changes if change.old != change.new]

    def preview(self) -> Reversed:
        """What `perform` would return, if every write succeeds."""
        versions = self._store.versions
        changes = self.writes() + [Change(path, Version(mode), NOTHING) for path, mode in self.files.modes.items()]
        for source, target in self._moved():
            version = Version(status.st_mode) if (status := versions.status(source)) else NOTHING
            changes += Change(source, version, NOTHING), Change(target, NOTHING, version)
        changes = [change for change in changes if change.old != change.new]
        paths = sorted({change.path for change in listed_files(changes)})
        return Reversed(0, paths, self._remarks({}, [], "history.git_would_restore"), True, bool(changes))

    def perform(self, number: int, running: Tracker | None = None, *, all_or_nothing: bool = False) -> Reversed:
        """Write, as the turn `number`, which the caller has begun. Raises OSError or StoreError before any write.

        `running` is the tracker of the reversed turn if that goes on. It is told of these writes, which change its
        result.
        """
        store, plan, versions = self._store, self.files, self._store.versions
        others = [*(path for pair in self._moved() for path in pair), *plan.modes, *self.git]
        log.debug("turn %s takes back turns %s; paths: %s", number, self._selection.turns, len(plan.wanted))
        with Tracker(store, number, reverses=self._selection.turns[0]) as tracker:
            if running:
                running.announce([*plan.wanted, *others])
            present = {path: seen.version for path, seen in tracker.announce(plan.wanted, math.inf).items()}
            tracker.announce(others)  # a move is reversed by another, so its files need no copies
            wanted = dict(plan.wanted)
            for git in self.git.values():
                present |= git.present
                # A `.git` may be a file on one side and a directory on the other.
                wanted |= {path: version for path, version in git.wanted.items() if version.mode or path not in wanted}
            wanted = {path: version for path, version in wanted.items() if present[path] not in (version, UNKNOWN)}
            failed = restore(versions, wanted, present, plan.moves, plan.modes)
            if failed and all_or_nothing:
                failed |= self._put_back({path: present[path] for path in wanted})
            else:
                self._set_index_times()
            found = tracker.finish()
        unsaved = [path for path in wanted if not is_restorable(present[path])]
        if failed and all_or_nothing:
            remarks = [_failures(failed), render("history.put_back")]
        else:
            remarks = self._remarks(failed, unsaved, "history.git_restored")
        return Reversed(number, paths_of(found.changes), remarks, not (failed or self.damaged), bool(found.changes))

    def _moved(self) -> list[tuple[str, str]]:
        """Each path that moves, with all that is below it, and where it moves to."""
        return [
            (path, target + path.removeprefix(source))
            for source, target in self.files.moves.items()
            for path in (source, *self._store.versions.descendants(source))
        ]

    def _put_back(self, before: Mapping[str, Version]) -> dict[str, str]:
        """Reverse what `restore` did. Returns the paths for which that failed."""
        versions = self._store.versions
        now = {path: versions.observe(path).version for path in before}
        wanted = {path: version for path, version in before.items() if version != now[path] and is_restorable(version)}
        moves = {target: source for source, target in self.files.moves.items() if versions.status(target)}
        wanted = {path: version for path, version in wanted.items() if path not in moves.values()}
        modes = {one.path: one.new.mode for one in self._selection.files if one.path in self.files.modes}
        return restore(versions, wanted, now, moves, modes)

    def _set_index_times(self) -> None:
        for git in self.git.values():
            for path, seconds in git.times.items():
                with contextlib.suppress(OSError):
                    os.utime(self._store.versions.real(path), (seconds, seconds), follow_symlinks=False)

    def _remarks(self, failed: Mapping[str, str], unsaved: list[str], git_section: str) -> list[str]:
        plan, gits = self.files, self.git.values()
        lost = [path for path in plan.lost if path not in self.damaged] + [path for git in gits for path in git.lost]
        named = {
            git_section: [what for git in gits if failed.keys().isdisjoint(git.wanted) for what in git.restored],
            "history.damaged": self.damaged,
            "history.not_kept": lost,
            "history.left": plan.left,
            "history.spared": plan.spared,
            "history.unreadable": unsaved,
        }
        remarks = [render(section, paths=abbreviate_list(paths)) for section, paths in named.items() if paths]
        remarks += (remark for git in gits for remark in git.remarks)
        if any(git.keeps_commits for git in gits) and (target := self._selection.target):
            remarks.append(render("history.git_advise_commits", target=target))
        return [_failures(failed), *remarks] if failed else remarks

    def _damaged_files(self) -> list[str]:
        versions, changes = self._store.versions, self._selection.files
        if damaged := self._discard_damaged(side for change in changes for side in (change.old, change.new)):
            for change in changes:
                if change.new.content in damaged:  # the file itself may still have that content
                    versions.observe(change.path, math.inf)
            self._store.contents.flush()
        unusable = {digest for digest in damaged if not self._store.contents.is_intact(digest)}
        return [
            one.path for one in changes if one.old.content in unusable and versions.observe(one.path).version != one.old
        ]

    def _discard_damaged(self, versions: Iterable[Version]) -> set[bytes]:
        """Check the copies of these versions. Returns the digests of those that are damaged or missing."""
        store = self._store
        digests = {one.content for one in versions if one.content and is_restorable(one) and not is_directory(one)}
        if damaged := {digest for digest in digests if not store.contents.is_intact(digest)}:
            store.contents.discard(damaged)
            store.scanner.forget()
        return damaged


def _period(store: HistoryStore, turns: Sequence[int]) -> Period:
    checkpoints = [checkpoint for turn in turns if (checkpoint := store.log.checkpoint(turn))]
    now = time.time()
    started = min((one.started for one in checkpoints), default=now)
    return Period(started, max((one.ended or now for one in checkpoints), default=now), turns[-1])


def _failures(failed: Mapping[str, str]) -> str:
    return render("history.failed", paths=abbreviate_list([f"{path} ({why})" for path, why in failed.items()]))
