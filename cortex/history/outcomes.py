"""What a turn changed, in the forms that people and models get."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cortex.history.span import Base, Outcome
from cortex.history.versions import is_cache, is_folder
from cortex.store.changes import Change
from cortex_prompts import few, say


class Changes(NamedTuple):
    paths: list[str]  # sorted, relative to the workspace
    described: Sequence[str] = ()  # one for each path, such as `src/a.py +3 -1`
    notes: Sequence[str] = ()


def listed(changes: Iterable[Change]) -> list[Change]:
    """The files among them."""
    return [
        change
        for change in changes
        if any(side.mode and not is_folder(side) for side in (change.old, change.new)) and not is_cache(change.path)
    ]


def paths_of(changes: Iterable[Change]) -> list[str]:
    return [change.path for change in listed(changes)]


def worth_undoing(outcome: Outcome) -> int:
    return sum(not is_cache(change.path) for change in outcome.changes)


def limits_of(outcome: Outcome, base: Base | None) -> list[str]:
    """What taking these changes back leaves as it is."""
    if base is None:
        return []
    changed = {change.path for change in outcome.changes}
    unseen = [f"{path}/" for path in base.top.large_folders() if path not in changed and not is_cache(path)]
    named = {"history.foreign": outcome.foreign, "history.closed_unseen": sorted(unseen)}
    limits = [say(section, paths=few(paths)) for section, paths in named.items() if paths]
    return [*limits, say("history.beyond")]
