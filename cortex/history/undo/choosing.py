"""A request to undo, and the turns and paths that it means."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cortex.config.zones import inside
from cortex.history.jobs import job_turns
from cortex.history.net_changes import NetChanges, PathPattern
from cortex.history.store import HistoryStore
from cortex.history.undo.reversal import Selection
from cortex.history.versions import is_directory, is_repository, is_restorable, with_parents
from cortex.store.changes import Change
from cortex.types import CortexError
from cortex_prompts import abbreviate_list, render


class RefusedError(CortexError):
    """There is nothing to undo, or an undo would overwrite later work."""


class NoMatchError(RefusedError):
    """The turns changed none of the chosen paths."""


class OutdatedError(CortexError):
    """The undo would no longer do what its preview showed."""


class UndoRequest(NamedTuple):
    """All that a caller says about an undo. `Session.undo` explains the fields that have no comment."""

    turn: int | None = None
    session: str | None = None  # whose turns to choose from; None for everyone's
    force: bool = False
    to: int | None = None
    only: Sequence[PathPattern] = ()
    keep: Sequence[PathPattern] = ()
    commits: bool = False
    dry_run: bool = False
    companions: Sequence[str] = ()  # more sessions whose turns `to` covers
    previewed: str = ""  # the version of a preview that the user has agreed to


def chosen_turns(store: HistoryStore, request: UndoRequest) -> list[int]:
    """The turns to undo, oldest first. Raises RefusedError if there is none, or one cannot be undone."""
    if request.to is not None:
        first = store.journal.turn(request.to)
        turns = store.log.turns_since(first.turn)
        if request.session:
            sessions = {request.session, first.session, *request.companions}
            turns = _with_their_undos(store, turns, store.log.turns_since(first.turn, sessions))
    elif request.turn is not None:
        turns = [request.turn]
    elif newest := job_turns.default_turns(store, request.session):
        return newest
    else:
        raise RefusedError(render("history.nothing_here" if request.session else "history.nothing"))
    for turn in turns:
        if store.journal.turn(turn).status == "running":
            raise RefusedError(render("history.running", turn=turn))
    if request.to is None and store.log.checkpoint(turns[0]) is None:
        raise RefusedError(render("history.unchanged", turn=turns[0]))
    return turns if request.to is None else turns or [request.to]


def passed_over(store: HistoryStore, turn: int) -> list[str]:
    """A warning if a newer turn ran without a checkpoint, since the user may have meant that one."""
    later = filter(None, map(store.log.checkpoint, store.log.turns_since(turn + 1)))
    uncovered = [str(one.turn) for one in later if render("history.not_covered", turn=one.turn) in one.limits]
    return [render("history.passed_over", turns=abbreviate_list(uncovered))] if uncovered else []


def _with_their_undos(store: HistoryStore, every: list[int], own: list[int]) -> list[int]:
    """Of every turn since some turn, a session's own with the undos of them, whoever made those.

    An undo and the undo of it cancel out, so they are taken together or not at all.
    """
    reverses = {turn: one.reverses for turn in every if (one := store.log.checkpoint(turn)) and one.reverses}
    chosen = set(own)
    for turn in reversed(every):
        if turn in chosen and reverses.get(turn) in reverses:
            chosen.add(reverses[turn])
    for turn in every:
        if reverses.get(turn) in chosen:
            chosen.add(turn)
    return sorted(chosen)


def has_git_state(change: Change) -> bool:
    return is_repository(change.path) and is_restorable(change.old)


def file_changes(changes: Sequence[Change]) -> list[Change]:
    """The changes of one turn that are not part of a change to git's state."""
    repositories = tuple(change.path for change in changes if has_git_state(change))

    def is_in_git(change: Change) -> bool:
        is_only_directory = all(is_directory(side) or not side.mode for side in (change.old, change.new))
        return (change.path + "/" * is_only_directory).startswith(repositories)

    return [change for change in changes if not is_in_git(change)]


def select(store: HistoryStore, request: UndoRequest, turns: list[int], net: NetChanges) -> Selection:
    repositories = _git_changes(store, turns)
    checkpoint = store.log.checkpoint(turns[0])
    # Undoing an undo means getting back exactly what was there.
    commits = request.commits or (request.to is None and bool(checkpoint and checkpoint.reverses))
    changes = [*net.changes.values(), *(steps[0][1] for steps in repositories.values())]
    chosen = _matching(store, request, turns, changes)
    return Selection(
        turns,
        sorted(change for change in net.changes.values() if change.path in chosen),
        {path: steps for path, steps in repositories.items() if path in chosen},
        [change for change in changes if change.path not in chosen],
        lambda path: _is_chosen(request, _name(path, repositories)),
        commits,
        f"--to {request.to}" if request.to else str(turns[0]),
    )


def _git_changes(store: HistoryStore, turns: list[int]) -> dict[str, list[tuple[int, Change]]]:
    """The turns' changes to each git directory.

    Later turns that have been undone are included with their undos. What is left of those is their commits, which then
    count as the turns' own and not as a conflict.
    """
    found: dict[str, list[tuple[int, Change]]] = {}
    included, changes = set(turns), store.log.repository_changes(turns[0])
    for turn, change in changes:
        if turn in included and has_git_state(change):
            found[change.path] = []
    for turn, change in changes:
        if change.path in found and has_git_state(change):
            checkpoint = store.log.checkpoint(turn)
            reversed_turn = checkpoint.reverses if checkpoint else None
            if turn in included or store.log.undone_by(turn) or (reversed_turn or 0) >= turns[0]:
                found[change.path].append((turn, change))
    return found


def _name(path: str, repositories: Iterable[str]) -> str:
    """A path as a pattern sees it. The workspace's git directory is `.git`, wherever it lies."""
    outer = next((one for one in repositories if one.startswith(("/", "../")) and path.startswith(one)), None)
    return (f".git/{path.removeprefix(outer)}" if outer else path).rstrip("/")


def _is_chosen(request: UndoRequest, name: str) -> bool:
    is_wanted = not request.only or any(pattern.matches(name) for pattern in request.only)
    return is_wanted and not any(pattern.matches(name) for pattern in request.keep)


def _matching(store: HistoryStore, request: UndoRequest, turns: list[int], changes: Sequence[Change]) -> set[str]:
    """The paths that `only` and `keep` leave to be restored. Raises CortexError for a mistyped path."""
    if not (request.only or request.keep):
        return {change.path for change in changes}
    repositories = [change.path for change in changes if is_repository(change.path)]
    names = {change.path: _name(change.path, repositories) for change in changes}

    def matched(pattern: PathPattern) -> set[str]:
        reached = {path for path in repositories if inside(pattern.path, names[path]) and pattern in request.only}
        return reached | {path for path, name in names.items() if pattern.matches(name)}

    for pattern in (*request.only, *request.keep):
        is_in_git = any(inside(pattern.path, names[path]) for path in repositories)
        needs_no_match = pattern.is_glob or pattern.is_name or is_in_git
        if not (needs_no_match or matched(pattern) or store.versions.status(pattern.path)):
            raise CortexError(render("history.no_such_path", path=pattern.text, turn=turns[0]))
    allowed = names.keys() - {path for pattern in request.keep for path in matched(pattern)}
    if not request.only:
        return allowed
    if not (chosen := {path for pattern in request.only for path in matched(pattern)} & allowed):
        texts = abbreviate_list([pattern.text for pattern in request.only])
        raise NoMatchError(render("history.nothing_matches", paths=texts, turns=abbreviate_list(list(map(str, turns)))))
    # A file that was moved goes back to its old name, and the directories above it are made or removed as needed.
    arrived = {one.new.content for one in changes if one.path in chosen} - {b"", store.contents.add(b"")}
    chosen |= {one.path for one in changes if one.old.content in arrived and not one.new.mode} & allowed
    return allowed.intersection(with_parents(*chosen))
