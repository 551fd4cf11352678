"""The list of sessions, and the page of one: its turns and its net change."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query
from starlette.responses import PlainTextResponse, Response

from cortex.history.review.review import Review
from cortex.session.services import open_history
from cortex.store.changes import ChangeLog
from cortex.store.database import Database
from cortex.store.journal import AFTER_ALL, Journal
from cortex.store.sessions import MOST_COUNTED, SessionIndex
from cortex.web import diffs
from cortex.web.rendering import page
from cortex.web.review import Start
from cortex.web.state import ChosenProject, Project
from cortex.web.turn_rows import rows

_PER_PAGE = 50
_MAX_TARGETS = 200  # turns in the menu for rewinding chosen files

# A harness's own tools and its programs are recorded as two sessions, so a page can show several together.
Sessions = Annotated[tuple[str, ...], Query(alias="id", min_length=1, max_length=10)]
Before = Annotated[int, Query(ge=1, le=AFTER_ALL)]

router = APIRouter()


@router.get("/sessions")
def list_sessions(project: ChosenProject, before: Before = AFTER_ALL) -> Response:
    with project.database() as database, project.masking() as mask:
        found, journal = SessionIndex(database).recent(_PER_PAGE + 1, before), Journal(database)
        last_turns = rows(database, journal.among([one.last for one in found[:_PER_PAGE]]), mask)
    older = found[_PER_PAGE - 1].last if len(found) > _PER_PAGE else None
    values = {"sessions": list(zip(found, last_turns, strict=False)), "older": older, "is_first": before == AFTER_ALL}
    return page("sessions.html", project=project, most=MOST_COUNTED, **values)


@router.get("/session")
def show_session(project: ChosenProject, sessions: Sessions, before: Before = AFTER_ALL, start: Start = 0) -> Response:
    with project.database() as database, open_history(project.root) as (history, mask):
        index = SessionIndex(database)
        if unknown := [name for name in sessions if not index.has(name)]:
            raise HTTPException(404, f"this project has no session {mask(unknown[0])!r}, or its turns have been pruned")
        history.recover()
        mark, unended = index.mark(), tuple(one.turn for one in ChangeLog(database).unended())
        net = _net_change(project.root, sessions, (mark, unended, index.oldest_turn()))
        return page(
            "session.html",
            sequence=mark.sequence if mark else 0,
            concurrent=[name for name in index.concurrent(sessions[0]) if name not in sessions and mask(name) == name],
            diff=diffs.changes(history.differ(mask), net.files, mask, start) if net.files else diffs.Changes(),
            notes=net.notes,
            targets=list(dict.fromkeys([*net.turns[:1], *net.turns[-_MAX_TARGETS:]])),
            **_turns(project, database, sessions, before, mask),
        )


@router.get("/ui/session-turns")
def live_turns(project: ChosenProject, sessions: Sessions, before: Before = AFTER_ALL) -> Response:
    with project.database() as database, project.masking() as mask:
        return page("session_turns.html", **_turns(project, database, sessions, before, mask))


@router.get("/ui/session-version")
def session_version(
    project: ChosenProject, sessions: Sessions, sequence: Annotated[int, Query(le=AFTER_ALL)]
) -> Response:
    with project.database() as database:
        return PlainTextResponse("changed" if SessionIndex(database).has_changed(sessions, sequence) else "current")


def _turns(
    project: Project, database: Database, sessions: tuple[str, ...], before: int, mask: Callable[[str], str]
) -> dict[str, object]:
    """What `session_turns.html` shows."""
    index, journal = SessionIndex(database), Journal(database)
    numbers = index.turns(sessions, _PER_PAGE + 1, before)
    return {
        "project": project,
        "mask": mask,
        "sessions": sessions,
        "query": urlencode({"project": project.key, "id": sessions}, doseq=True),
        "rows": rows(database, journal.among(numbers[:_PER_PAGE]), mask),
        "before": before if before != AFTER_ALL else None,
        "older": numbers[_PER_PAGE - 1] if len(numbers) > _PER_PAGE else None,
    }


@lru_cache(maxsize=8)
def _net_change(root: str, sessions: tuple[str, ...], state: Hashable) -> Review:
    """This reads every change of the sessions, so it is kept for as long as the history is in the same `state`."""
    with open_history(root) as (history, mask):
        return history.review(mask, sessions, None, (), "pairs")
