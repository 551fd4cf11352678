"""A turn as a row of a list. templates/turn_rows.html draws it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from cortex.monitor.events import Role
from cortex.store.changes import ChangeLog
from cortex.store.database import Database
from cortex.store.journal import Journal, TurnRecord
from cortex.store.reversals import Reversals, TakenBack

_FILES_SHOWN = 3
_PROGRAM_SHOWN = 300  # characters
_PROGRAM_MASKED = 4000  # more than is shown, so that a secret that lies across the cut is still recognised
_CHECK_NAMES: dict[Role, str] = {"tests": "tests", "typecheck": "type check", "lint": "lint", "build": "build"}


class TurnRow(NamedTuple):
    """Its texts are masked."""

    turn: int
    status: str  # the program's
    started: float
    duration: float
    program: str  # its start
    session: str
    is_session_linked: bool  # not if the name holds a secret, which the link would give away
    files: list[str]  # the first few that it changed
    more_files: int
    git: list[str]  # what it changed of git's state, in words
    verdicts: dict[str, int]  # how many operations had each action
    rules: list[str]  # those that fired
    failed: list[str]  # the checks that it left failing, such as `tests`
    taken_back: TakenBack | None


def rows(database: Database, turns: list[TurnRecord], mask: Callable[[str], str]) -> list[TurnRow]:
    journal, log, reversals = Journal(database), ChangeLog(database), Reversals(database)
    mask = cache(mask)
    return [
        TurnRow(
            turn=turn.turn,
            status=turn.status,
            started=turn.started,
            duration=turn.duration,
            program=mask(turn.code[:_PROGRAM_MASKED]).strip()[:_PROGRAM_SHOWN],
            session=mask(turn.session),
            is_session_linked=mask(turn.session) == turn.session,
            files=list(map(mask, turn.changed[:_FILES_SHOWN])),
            more_files=len(turn.changed[_FILES_SHOWN:]),
            git=list(map(mask, log.git_changes(turn.turn))),
            verdicts=journal.verdict_counts(turn.turn),
            rules=journal.rules(turn.turn),
            failed=[_CHECK_NAMES[role] for role in journal.failed_checks(turn.turn)],
            taken_back=reversals.of(turn.turn, turn.changed),
        )
        for turn in turns
    ]
