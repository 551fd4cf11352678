"""The Turns page: the journal as a list."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from cortex.policy.engine import PolicyEngine
from cortex.store.journal import Journal
from cortex.web import approvals
from cortex.web.rendering import page
from cortex.web.state import ChosenProject
from cortex.web.turn_rows import rows

_PER_PAGE = 50

router = APIRouter()


@router.get("/turns")
def list_turns(project: ChosenProject, skip: Annotated[int, Query(ge=0, le=1 << 32)] = 0) -> Response:
    with PolicyEngine(project.root) as policy, project.database() as database:
        journal = Journal(database)
        found = journal.turns(_PER_PAGE + 1, skip=skip)
        turns = rows(database, found[:_PER_PAGE], policy.mask)
        permits = approvals.listing(database)
    older = skip + _PER_PAGE if len(found) > _PER_PAGE else None
    return page("turns.html", project=project, turns=turns, older=older, is_first=not skip, permits=permits)
