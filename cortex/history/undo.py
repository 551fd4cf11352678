"""Take changes back. That is a turn of its own, which keeps what it overwrites and so can be undone too."""

import math
import stat
import time
from collections.abc import Sequence
from typing import NamedTuple

from cortex.history.outcomes import paths_of
from cortex.history.planning import plan
from cortex.history.restoring import restore
from cortex.history.tracker import Tracker
from cortex.history.vault import Vault
from cortex.history.versions import UNKNOWN, is_cache, is_folder, is_kept, unkept
from cortex.result import Undone
from cortex.store.changes import Change
from cortex.types import CortexError
from cortex.util.locks import FileLock
from cortex_prompts import few, say


class Refused(CortexError):
    """There is nothing to undo, or an undo would overwrite later work."""


class Reversal(NamedTuple):
    turn: int
    paths: list[str]
    remarks: list[str]
    ok: bool


def undo(vault: Vault, turn: int | None, session: str | None, force: bool) -> Undone:
    with FileLock(vault.database.folder, "undo").held(lambda: False), vault.in_use():
        turn = _chosen(vault, turn, session)
        changes = vault.log.changes(turn)
        if not force and (moved_on := [change.path for change in changes if _has_moved_on(vault, change)]):
            raise Refused(say("history.changed_since", turn=turn, paths=few(moved_on)))
        done = reverse(vault, turn, changes, session or "", "Undo")
    return Undone(done.ok, done.turn, turn, done.paths, vault.journal.turn(done.turn).text)


def roll_back(tracker: Tracker, changes: Sequence[Change], is_whole: bool) -> tuple[list[str], list[str]]:
    """Take back a running turn's changes, but for those that another session shares. Returns paths and notes."""
    vault, ours = tracker.vault, [change for change in changes if not change.shared]
    shared = paths_of(change for change in changes if change.shared)
    notes = [say("history.shared", paths=few(shared))] if shared else []
    checkpoint = vault.log.checkpoint(tracker.turn)
    limits = checkpoint.limits if checkpoint and is_whole else []
    if not ours:
        return [], [*notes, *limits]
    done = reverse(vault, tracker.turn, ours, "", "Rollback", None if is_whole else tracker)
    if is_whole and done.paths:
        notes.insert(0, say("history.rolled_back", paths=few(done.paths), turn=done.turn))
    return done.paths, [*notes, *done.remarks, *limits]


def reverse(
    vault: Vault, turn: int, changes: Sequence[Change], session: str, title: str, running: Tracker | None = None
) -> Reversal:
    """`running` is the tracker of a turn that goes on, of which this takes back only a part."""
    started, checkpoint = time.perf_counter(), vault.log.checkpoint(turn)
    assert checkpoint
    steps = plan(vault.keeper, changes, checkpoint.started, checkpoint.ended or time.time())
    moved = [(path, path[len(place) :]) for place in steps.moves for path in (place, *vault.keeper.below(place))]
    ends = [steps.moves[path[: len(path) - len(rest)]] + rest for path, rest in moved]
    touched = [*steps.wanted, *(path for path, _ in moved), *ends]
    number = vault.journal.begin(session or vault.journal.turn(turn).session, f"# {title} of turn {turn}")
    with Tracker(vault, number, reverses=turn) as tracker:
        try:
            if running:
                running.announce(touched)
            present = {path: seen.version for path, seen in tracker.announce(touched, math.inf).items()}
        except (OSError, CortexError) as error:
            vault.journal.finish(number, "error", time.perf_counter() - started, str(error), [], b"", 0)
            raise
        wanted = {path: version for path, version in steps.wanted.items() if present[path] not in (version, UNKNOWN)}
        failed = restore(vault.keeper, wanted, present, steps.moves)
        paths = paths_of(tracker.finish().changes)
    if not (running or failed):
        vault.log.set_whole(number)
    named = {
        "history.failed": [f"{path} ({why})" for path, why in failed.items()],
        "history.not_kept": steps.lost,
        "history.spared": steps.spared,
        "history.unreadable": [path for path in wanted if not is_kept(present[path])],
    }
    remarks = [say(section, paths=few(found)) for section, found in named.items() if found]
    headline = say("history.undone" if paths else "history.undone_nothing", undone=turn, paths=few(paths), turn=number)
    text = "\n".join([headline, *remarks, *checkpoint.limits])
    vault.journal.finish(number, "error" if failed else "ok", time.perf_counter() - started, text, paths, b"", 0)
    return Reversal(number, paths, remarks, not failed)


def _chosen(vault: Vault, turn: int | None, session: str | None) -> int:
    if turn is None:
        if (turn := vault.log.newest_to_undo(session)) is None:
            raise Refused(say("history.nothing_here" if session else "history.nothing"))
        return turn
    if vault.journal.turn(turn).status == "running":
        raise Refused(say("history.running", turn=turn))
    if undo := vault.log.undone_by(turn):
        raise Refused(say("history.undone_already", turn=turn, undo=undo))
    if vault.log.checkpoint(turn) is None:
        raise Refused(say("history.unchanged", turn=turn))
    return turn


def _has_moved_on(vault: Vault, change: Change) -> bool:
    if is_cache(change.path) or not is_kept(change.old):
        return False
    now = vault.keeper.sight(change.path)
    if now.version == change.old or (
        is_folder(now.version) and is_folder(change.new) and not (change.old.mode and is_kept(change.new))
    ):
        return False
    is_as_left = now.version == change.new or (
        now.status is not None and stat.S_ISREG(now.status.st_mode) and unkept(now.status) == change.new
    )
    return change.shared or not is_as_left
