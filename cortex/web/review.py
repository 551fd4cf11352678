"""The page of one turn, with its diff and its undo."""

import dataclasses

from fastapi import APIRouter, HTTPException
from starlette.responses import Response

from cortex.history.undo.undo import RefusedError, UndoRequest
from cortex.report.operations import fold
from cortex.session.services import open_history
from cortex.store.changes import ChangeLog
from cortex.store.journal import Journal, TurnRecord
from cortex.types import CortexError
from cortex.web.rendering import page
from cortex.web.state import ChosenProject

_MAX_OPERATIONS = 500

router = APIRouter()


@router.get("/turns/{number}")
def show_turn(project: ChosenProject, number: int) -> Response:
    with project.database() as database:
        journal, log = Journal(database), ChangeLog(database)
        diff = ""
        if _turn(journal, number).status != "running" and log.checkpoint(number):
            with open_history(project.root) as (history, mask):
                diff = history.diff(number, mask)
        turn, entries, undone_by = journal.turn(number), journal.entries(number), log.undone_by(number)
        can_undo = turn.status != "running" and not undone_by and bool(log.changes(number))
    # Past the limit, only the operations that simply passed are left out.
    folded = fold(entries)
    shown = [entry for at, entry in enumerate(folded.entries) if at < _MAX_OPERATIONS or entry.action != "pass"]
    values = {"entries": shown, "left_out": len(entries) - len(shown), "undone_by": undone_by, "can_undo": can_undo}
    return page("turn.html", project=project, turn=turn, diff=diff, folded=folded, **values)


@router.post("/ui/turns/{number}/undo")
def undo(project: ChosenProject, number: int, force: bool = False) -> dict[str, object]:
    with project.database() as database:
        _turn(Journal(database), number)
    with open_history(project.root) as (history, mask):
        try:
            undone = history.undo(UndoRequest(number, force=force), mask)
        except RefusedError as refusal:
            raise HTTPException(409, str(refusal)) from None
    return dataclasses.asdict(undone) | {"location": f"/turns/{undone.turn}?project={project.key}"}


def _turn(journal: Journal, number: int) -> TurnRecord:
    try:
        return journal.turn(number)
    except CortexError as error:
        raise HTTPException(404, str(error)) from None
