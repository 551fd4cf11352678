"""Take turns back: afterwards (an undo), or while one runs or ends (a rollback).

`choosing.py` finds the turns and their changes, `reversal.py` does the work, and this module words the result. An undo
refuses if it would overwrite later work or if a saved copy is damaged, unless it is forced. A rollback does not refuse:
it leaves the paths that another session changed too, or whose copies are damaged, and says so.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cortex.history.jobs import job_turns
from cortex.history.net_changes import combine
from cortex.history.store import HistoryStore
from cortex.history.tracker import Tracker
from cortex.history.undo import conflicts
from cortex.history.undo.choosing import (
    OutdatedError,
    RefusedError,
    UndoRequest,
    chosen_turns,
    file_changes,
    has_git_state,
    passed_over,
    select,
)
from cortex.history.undo.conflicts import Conflict
from cortex.history.undo.reversal import Reversal, Reversed, Selection
from cortex.history.versions import is_repository, listed_files, paths_of
from cortex.result import Undone
from cortex.store.changes import Change
from cortex.store.chunks import digest_of
from cortex.store.journal import TurnEnd
from cortex.types import CortexError
from cortex.util.locks import FileLock
from cortex.util.masking import mask_for_any_project
from cortex_prompts import abbreviate_list, render


class RolledBack(NamedTuple):
    """The result of a rollback."""

    paths: list[str]  # the files that were restored
    notes: list[str]  # for the model


class Preview(NamedTuple):
    """What an undo would do if it were forced."""

    turns: list[int]  # those that it takes back, oldest first
    changes: list[Change]  # from what each path holds now to what it would hold
    paths: list[str]  # of all files that would change; also those that have no copy, and are only moved back
    conflicts: list[Conflict]
    remarks: list[str]
    needs_force: bool
    has_effect: bool
    keeps_commits: bool
    version: str  # differs if the undo would do something else; see `UndoRequest.previewed`


def undo(store: HistoryStore, request: UndoRequest, mask: Callable[[str], str]) -> Undone:
    """Take back finished turns. See `History.undo`."""
    with FileLock(store.database.directory, "undo").held(), store.in_use():
        plan = _Plan(store, request)
        turns, undone, reversal = plan.turns, plan.first, plan.reversal
        if request.previewed and request.previewed != plan.version():
            raise OutdatedError(render("history.outdated"))
        if not request.force and (found := plan.conflicts()):
            raise RefusedError(conflicts.refusal(store, turns, found))
        if not request.force and reversal.damaged:
            raise RefusedError(render("history.refused_damaged", paths=abbreviate_list(reversal.damaged)))

        is_partial = bool(plan.selection.excluded) or any(git.is_partial for git in reversal.git.values())
        section = "turns_from" if request.to else "one_turn" if len(turns) == 1 else "several_turns"
        what = render(f"history.{section}", turn=undone, turns=abbreviate_list(list(map(str, turns))))
        what = render("history.part_of", what=what) if is_partial else what

        def text(done: Reversed) -> str:
            return mask("\n".join([_headline(done, what, request.dry_run), *plan.remarks(done)]))

        if request.dry_run:
            return Undone(True, 0, undone, (done := reversal.preview()).paths, text(done))
        session = request.session or store.journal.turn(undone).session
        done = _as_turn(store, reversal, session, f"# Undo of {what}", text, all_or_nothing=request.to is not None)
        if done.ok and not is_partial and (done.has_changed or request.to is None):
            store.log.mark_fully_reversed(done.turn, turns[1:])
    return Undone(done.ok, done.turn, undone, done.paths, text(done))


def preview(store: HistoryStore, request: UndoRequest) -> Preview:
    """See `History.preview_undo`."""
    with FileLock(store.database.directory, "undo").held(), store.in_use():
        plan = _Plan(store, request, advises_flags=False)
        # The version comes first, so that it never covers an edit which the rest of the preview lacks.
        version, reversal, gits = plan.version(), plan.reversal, plan.reversal.git.values()
        done, changes, found = reversal.preview(), reversal.writes(), plan.conflicts()
        store.contents.flush()  # the copies of what is there now, from which diffs are made
        return Preview(
            plan.turns,
            changes,
            done.paths,
            found,
            plan.remarks(done),
            needs_force=bool(found or reversal.damaged),
            has_effect=done.has_changed or any(git.restored for git in gits),
            keeps_commits=any(git.keeps_commits for git in gits),
            version=version,
        )


class _Plan:
    """The turns that a request means, and how to take them back. Raises RefusedError if that cannot be done."""

    def __init__(self, store: HistoryStore, request: UndoRequest, *, advises_flags: bool = True) -> None:
        if request.turn is not None and request.to is not None:
            raise CortexError(render("history.turn_and_to"))
        self._store = store
        self.turns = turns = chosen_turns(store, request)
        self.first = turns[0] if request.to is None else request.to
        earlier_undo = store.log.undone_by(self.first) if request.to is None else None
        self._net = combine((turn, file_changes(store.log.changes(turn))) for turn in ([] if earlier_undo else turns))
        self.selection = select(store, request, turns, self._net)
        self.reversal = Reversal(store, self.selection if advises_flags else self.selection._replace(target=""))
        if earlier_undo and not (request.commits and any(git.restored for git in self.reversal.git.values())):
            raise RefusedError(render("history.undone_already", turn=self.first, undo=earlier_undo))
        self._limits = [limit for turn in turns if (one := store.log.checkpoint(turn)) for limit in one.limits]
        self._limits += passed_over(store, turns[-1]) if request.turn is None and request.to is None else []

    def conflicts(self) -> list[Conflict]:
        """The later work that the reversal would overwrite."""
        to_write = [change for change in self.selection.files if change.path in self.reversal.files.wanted]
        files = conflicts.in_files(self._store, to_write, self._net)
        for path in job_turns.written_meanwhile(self._store, [change for change in to_write if change.path in files]):
            del files[path]
        git = [conflict for plan in self.reversal.git.values() for conflict in plan.conflicts]
        return conflicts.explain(self._store, self.turns, files, git, self._net) if files or git else []

    def remarks(self, done: Reversed) -> list[str]:
        return list(dict.fromkeys([*done.remarks, *self._limits, *job_turns.remarks(self._store, self.turns)]))

    def version(self) -> str:
        """A hash of what would be overwritten, and with what. Caches and what a job keeps writing are left out."""
        reversal, writes = self.reversal, listed_files(self.reversal.writes())
        by_jobs = job_turns.written_meanwhile(self._store, self.selection.files)
        files = sorted(change for change in writes if change.path not in by_jobs)
        git = [(plan.restored, plan.conflicts, plan.remarks) for plan in reversal.git.values()]
        return digest_of(ascii((files, reversal.files.moves, git)).encode()).hex()


def roll_back(tracker: Tracker, changes: Sequence[Change], is_whole: bool) -> RolledBack:
    """Take back changes of the tracker's turn, except those that another session shares.

    With `is_whole`, these are all the changes of a turn whose checkpoint has ended. Otherwise they are those of a
    transaction, and the turn goes on.
    """
    store, turn, ours = tracker.store, tracker.turn, [change for change in changes if not change.shared]
    shared = [change for change in changes if change.shared]
    names = [*paths_of(shared), *(change.path for change in shared if is_repository(change.path))]
    notes = [render("history.shared", paths=abbreviate_list(names))] if names else []
    checkpoint = store.log.checkpoint(turn)
    limits = checkpoint.limits if checkpoint and is_whole else []
    if not ours:
        return RolledBack([], [*notes, *limits])
    repositories = {change.path: [(turn, change)] for change in ours if has_git_state(change)}
    selection = Selection([turn], file_changes(ours), repositories, target=str(turn) if is_whole else "")
    reversal = Reversal(store, selection)
    what = render("history.one_turn", turn=turn)

    def text(done: Reversed) -> str:
        return mask_for_any_project("\n".join([_headline(done, what, False), *done.remarks, *limits]))

    session = store.journal.turn(turn).session
    done = _as_turn(store, reversal, session, f"# Rollback of {what}", text, None if is_whole else tracker)
    if not is_whole:
        store.log.mark_nested(done.turn)
    elif done.ok:
        store.log.mark_fully_reversed(done.turn)
    if is_whole and (paths := done.paths or (list(repositories) if done.has_changed else [])):
        notes.insert(0, render("history.rolled_back", paths=abbreviate_list(paths), turn=done.turn))
    return RolledBack(done.paths, [*notes, *done.remarks, *limits])


def _as_turn(
    store: HistoryStore,
    reversal: Reversal,
    session: str,
    title: str,
    text: Callable[[Reversed], str],
    running: Tracker | None = None,
    *,
    all_or_nothing: bool = False,
) -> Reversed:
    """Perform a reversal as a new turn in the journal."""
    started, number = time.perf_counter(), store.journal.begin(session, title)
    try:
        done = reversal.perform(number, running, all_or_nothing=all_or_nothing)
    except (OSError, CortexError) as error:
        store.journal.finish(number, TurnEnd("error", time.perf_counter() - started, mask_for_any_project(str(error))))
        raise
    store.journal.finish(
        number, TurnEnd("ok" if done.ok else "error", time.perf_counter() - started, text(done), done.paths)
    )
    return done


def _headline(done: Reversed, what: str, is_dry_run: bool) -> str:
    files = f": {abbreviate_list(done.paths, 1000 if is_dry_run else 10)}" if done.paths else ""
    if is_dry_run:
        return render("history.would_undo", what=what, files=files)
    return render(
        "history.undone" if done.has_changed else "history.undone_nothing", what=what, files=files, turn=done.turn
    )
