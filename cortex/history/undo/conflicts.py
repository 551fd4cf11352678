"""Find the later work that an undo would overwrite, and say who did it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cortex.history import git_state
from cortex.history.net_changes import NetChanges
from cortex.history.store import HistoryStore
from cortex.history.undo.git_undo import GitConflict
from cortex.history.versions import has_same_data, is_cache, is_directory, is_restorable
from cortex.store.changes import Change, Version
from cortex.store.database import StoreError
from cortex_prompts import abbreviate_list, render


class Conflict(NamedTuple):
    """Later work that an undo would overwrite."""

    what: str  # a path, or a part of git's state in words
    turn: int  # that did it; 0 if it was done outside any turn
    change: Change | None  # None for git's state


def in_files(store: HistoryStore, changes: Iterable[Change], net: NetChanges) -> dict[str, Version]:
    """The paths where an undo would overwrite work that is not the turns' own, each with what that work left."""
    found = {}
    for change in changes:
        if is_cache(change.path) or not is_restorable(change.old):
            continue
        now = store.versions.observe(change.path)
        if now.version == change.old:
            continue
        is_new_or_large = not (change.old.mode and is_restorable(change.new))
        if is_directory(now.version) and is_directory(change.new) and is_new_or_large:
            continue  # what others have put into it stays
        is_same_file = has_same_data(change.new, now.status) and now.version.mode == change.new.mode
        if change.shared or not (now.version == change.new or is_same_file):
            found[change.path] = now.version
        elif (between := net.interrupted.get(change.path)) and is_restorable(between[1].old):
            found[change.path] = between[1].old
    return found


def explain(
    store: HistoryStore,
    turns: Sequence[int],
    files: Mapping[str, Version],
    git: Sequence[GitConflict],
    net: NetChanges,
) -> list[Conflict]:
    """Each conflict with its cause: first the files, as `in_files` gives them, and then those in git."""
    others = [turn for turn in store.log.ended_since(turns[0]) if turn not in turns]
    causes: dict[str, int] = {}
    git_changes: list[tuple[int, Change]] = []
    for turn in others:
        for change in store.log.changes(turn):
            if change.path in files and (change.new == files[change.path] or net.changes[change.path].shared):
                causes[change.path] = turn
            elif any(conflict.repository == change.path for conflict in git):
                git_changes.append((turn, change))
    found = [Conflict(path, causes.get(path, 0), _work(store, net, path, files[path])) for path in sorted(files)]
    items = [(turn, change.path, _items(store, change)) for turn, change in git_changes]
    for conflict in git:
        later = (turn for turn, path, changed in items if path == conflict.repository and conflict.path in changed)
        found.append(Conflict(render("history.in_git", what=conflict.what), max(later, default=0), None))
    return found


def refusal(store: HistoryStore, turns: Sequence[int], conflicts: Iterable[Conflict]) -> str:
    """The message that names each conflict and its cause."""
    by_cause: dict[int, list[str]] = {}
    for conflict in conflicts:
        by_cause.setdefault(conflict.turn, []).append(conflict.what)
    session = store.journal.turn(turns[0]).session
    lines = [render("history.changed_since", turn=turns[0])]
    for cause, names in sorted(by_cause.items()):
        theirs = store.journal.turn(cause).session if cause else ""
        section = "by_user" if not cause else "by_own_turn" if theirs == session else "by_other_turn"
        listed = abbreviate_list(list(dict.fromkeys(names)))
        lines.append(render(f"history.{section}", turn=cause, session=theirs, paths=listed))
    if len(turns) == 1 and max(by_cause) > turns[0]:
        lines.append(render("history.advise_rewind", turn=turns[0]))
    return "\n".join([*lines, render("history.advise_force")])


def _work(store: HistoryStore, net: NetChanges, path: str, left: Version) -> Change:
    """The change that somebody else made to a path. One made during a turn cannot be told from the turn's own."""
    own = net.changes[path]
    if left != own.new:
        between = net.interrupted.get(path)
        if not (between and left == between[1].old):
            return Change(path, own.new, left)
        earlier = max(turn for turn in net.turns[path] if turn < between[0])
        return Change(path, next(one.new for one in store.log.changes(earlier) if one.path == path), left)
    return Change(path, own.old, left, shared=True)


def _items(store: HistoryStore, change: Change) -> list[str]:
    try:
        return git_state.summarize(store, change).items
    except StoreError:
        return []
