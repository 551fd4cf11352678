"""Find turns by text, changed path, status, rule and session, for `cortex log` and the list on the web page.

`TurnFilter` alone decides whether a turn matches. `find` tries every turn on it. `find_page` tries only those that the
index names, and gives up after a fixed number of misses, so that a request takes no longer in a long history.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import NamedTuple, get_args

from cortex.history.net_changes import PathPattern
from cortex.monitor.events import CHECKS
from cortex.result import Status
from cortex.store import search_index
from cortex.store.changes import ChangeLog
from cortex.store.database import Database
from cortex.store.journal import AFTER_ALL, Journal, TurnRecord
from cortex.store.reversals import Reversals
from cortex.types import CortexError

MOST_MISSES = 1000
_BATCH = 64  # turns that are tried with one query
_INDEXING_SECONDS = 8  # the page takes a server for gone after 10
# What a turn can be besides its own status, and the labels that the index has for each.
_DERIVED = {
    "tests-failed": ["failed tests"],
    "checks-failed": [f"failed {role}" for role in CHECKS],
    "undone": [search_index.TAKEN_BACK],
    "rolled-back": [search_index.TAKEN_BACK],
}
STATUSES = (*get_args(Status), "running", "interrupted", *_DERIVED)
_WILDCARD = re.compile(r"/?(?:\*|\?|\[.*\]|\[|\\)/?", re.DOTALL)  # `**/` may match nothing, so its slash goes too


class TurnFilter(NamedTuple):
    """A turn must pass every part that is not empty, and a part with several values takes any of them."""

    text: str = ""  # in the program, a command, the name of a changed file or a change to git; in any case
    paths: Sequence[PathPattern] = ()
    statuses: Collection[str] = ()  # from `status_named`
    rules: Collection[str] = ()  # from `rules_named`
    session: str | None = None


class Page(NamedTuple):
    turns: list[TurnRecord]  # the newest first
    next: int | None  # the `before` of the next page; None if no older turn matches
    is_cut_short: bool = False  # the search gave up at the turn `next`


def status_named(name: str) -> str:
    """Raises CortexError if there is no such status. `tests failed` is `tests-failed`."""
    if (status := re.sub("[ _]", "-", name.lower())) not in STATUSES:
        raise CortexError(f"there is no status {name!r}; a turn is {', '.join(STATUSES[:-1])} or {STATUSES[-1]}")
    return status


def rules_named(names: Collection[str], journal: Journal, root: str) -> set[str]:
    """The names, and the rules of those that are groups.

    Raises CortexError for a name that has never fired, and that no rule or group has.
    """
    if not names:
        return set()
    from difflib import get_close_matches

    from cortex.reflexes import catalogue, listing

    fired = [rules for rules, _ in journal.rule_counts()]
    known = {*chain.from_iterable(fired), *catalogue.OTHER_NAMES}
    # The journal joins names with commas, which a pattern from the settings may hold itself.
    known |= {name for name in names if "," in name and any(f",{name}," in f",{','.join(one)}," for one in fired)}
    if not known.issuperset(names):
        known |= listing.names(root)
    for name in names:
        if name not in known:
            nearest = get_close_matches(name, known, n=1, cutoff=0)[0]
            raise CortexError(f"there is no rule or group {name!r}; the nearest is {nearest!r}")
    return {*names, *(rule.id for rule in catalogue.rules() if rule.reflex in names)}


def find(database: Database, wanted: TurnFilter, limit: int) -> list[TurnRecord]:
    """The newest turns that match."""
    numbers = Journal(database).numbers(AFTER_ALL, session=wanted.session)
    return list(islice((turn for _, turn in _tried(database, wanted, numbers) if turn), limit))


def find_page(database: Database, wanted: TurnFilter, size: int, before: int = AFTER_ALL, skip: int = 0) -> Page:
    """The newest turns below the number `before` that match, less the first `skip` of them."""
    if not (wanted.text or wanted.paths or wanted.statuses or wanted.rules):
        found = Journal(database).turns(size + 1, wanted.session, skip, before)
        return Page(found[:size], found[size - 1].turn if found[size:] else None)
    most = skip + size + 1 + MOST_MISSES
    indexed = search_index.candidates(database, _query(wanted), before, most, _INDEXING_SECONDS)
    numbers = chain(Journal(database).numbers(before, indexed.covered, wanted.session), indexed.turns)
    turns: list[TurnRecord] = []
    misses = 0
    for number, turn in _tried(database, wanted, numbers):
        if turn is None:
            if (misses := misses + 1) > MOST_MISSES:
                return Page(turns, number + 1, is_cut_short=True)
        elif skip:
            skip -= 1
        elif len(turns) < size:
            turns.append(turn)
        else:
            return Page(turns, turns[-1].turn)
    return Page(turns, None)


def _tried(database: Database, wanted: TurnFilter, numbers: Iterable[int]) -> Iterator[tuple[int, TurnRecord | None]]:
    """Each number, with its turn if that matches."""
    journal, text, remaining = Journal(database), search_index.folded(wanted.text), iter(numbers)
    is_wanted = cache(lambda path: any(pattern.matches(path) for pattern in wanted.paths)) if wanted.paths else None
    stored = () if _DERIVED.keys() & set(wanted.statuses) else wanted.statuses
    while batch := list(islice(remaining, _BATCH)):
        found = journal.among(batch, wanted.session, stored, wanted.rules, is_wanted)
        turns = {turn.turn: turn for turn in found}
        for number in batch:
            turn = turns.get(number)
            is_match = turn and _has_text(database, turn, text) and _has_status(database, turn, wanted.statuses)
            yield number, turn if is_match else None


def _has_text(database: Database, turn: TurnRecord, text: str) -> bool:
    def texts() -> Iterator[str]:
        yield from (turn.code, *turn.changed)
        yield from Journal(database).commands(turn.turn)
        yield from ChangeLog(database).git_changes(turn.turn)

    return not text or any(text in search_index.folded(one) for one in texts())


def _has_status(database: Database, turn: TurnRecord, statuses: Collection[str]) -> bool:
    if not statuses or turn.status in statuses:
        return True
    if "tests-failed" in statuses or "checks-failed" in statuses:
        failed = Journal(database).failed_checks(turn.turn)
        if "tests" in failed or (failed and "checks-failed" in statuses):
            return True
    back = Reversals(database).of(turn.turn, turn.changed) if {"undone", "rolled-back"} & set(statuses) else None
    return back is not None and back.how.replace(" ", "-") in statuses


def _query(wanted: TurnFilter) -> search_index.Query:
    statuses = [label for status in wanted.statuses for label in _DERIVED.get(status, [f"status {status}"])]
    if "interrupted" in wanted.statuses:
        statuses.append("status running")  # its host may have died since
    sessions = [] if wanted.session is None else [f"session {wanted.session}"]
    labels = [statuses, [f"rule {rule.partition(',')[0]}" for rule in wanted.rules], sessions]
    return search_index.Query(wanted.text, list(map(_fixed_parts, wanted.paths)), labels)


def _fixed_parts(pattern: PathPattern) -> list[str]:
    """Texts that every matching path holds, if it is written with a slash at each end."""
    if pattern.path == ".":
        return []
    return list(filter(None, _WILDCARD.split(f"/{pattern.path}/") if pattern.is_glob else [f"/{pattern.path}/"]))
