"""The page of one turn, and the diffs that pages load on demand."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from starlette.responses import PlainTextResponse, Response

from cortex.history.versions import paths_of
from cortex.report.operations import fold
from cortex.session.services import open_history
from cortex.store.changes import ChangeLog
from cortex.store.journal import Journal, TurnRecord
from cortex.store.sessions import SessionIndex
from cortex.types import CortexError
from cortex.web import diffs
from cortex.web.rendering import page
from cortex.web.state import ChosenProject
from cortex.web.turn_rows import rows

_MAX_OPERATIONS = 500

Start = Annotated[int, Query(ge=0)]  # the index of the first file or line to show

router = APIRouter()


@router.get("/turns/{number}")
def show_turn(project: ChosenProject, number: int, start: Start = 0) -> Response:
    with project.database() as database, project.masking() as mask:
        journal, log, diff, problem = Journal(database), ChangeLog(database), diffs.Changes(), ""
        if turn_or_404(journal, number).status != "running" and log.checkpoint(number):
            try:
                diff = _diff(project.root, log, number, start)
            except CortexError as error:  # such as broken settings, which this very turn may have caused
                problem = mask(str(error))
        turn, entries, changes = journal.turn(number), journal.entries(number), log.changes(number)
        checkpoint, undone_by = log.checkpoint(number), log.undone_by(number)
        # Past the limit, only the operations that simply passed are left out.
        folded = fold(entries)
        shown = [one for at, one in enumerate(folded.entries) if at < _MAX_OPERATIONS or one.action != "pass"]
        return page(
            "turn.html",
            project=project,
            mask=mask,
            turn=turn,
            row=rows(database, [turn], mask)[0],
            version=_version(turn, log),
            neighbours=SessionIndex(database).neighbours(turn.session, number),
            entries=shown,
            left_out=len(entries) - len(shown),
            folded=folded,
            diff=diff,
            problem=problem,
            paths=paths_of(changes),
            directories=diffs.directories(changes),
            caveats=[*checkpoint.losses, *checkpoint.limits] if checkpoint and changes else [],
            in_git=log.git_changes(number),
            reverses=checkpoint.reverses if checkpoint else None,
            undone_by=undone_by,
            can_undo=turn.status != "running" and not undone_by and bool(changes),
        )


@router.get("/ui/turns/{number}/version")
def turn_version(project: ChosenProject, number: int) -> Response:
    with project.database() as database:
        return PlainTextResponse(_version(turn_or_404(Journal(database), number), ChangeLog(database)))


@router.get("/ui/diff")
def load_diff(project: ChosenProject, key: str, start: Start = 0) -> Response:
    with open_history(project.root) as (history, mask):
        file = history.differ(mask).compare(diffs.decode(key))
    lines, left = diffs.part(file, start)
    remark = "" if start else diffs.remark(file)
    return page("diff_part.html", project=project, key=key, start=start, lines=lines, left=left, remark=remark)


def turn_or_404(journal: Journal, number: int) -> TurnRecord:
    try:
        return journal.turn(number)
    except CortexError as error:
        raise HTTPException(404, str(error)) from None


def _diff(root: str, log: ChangeLog, turn: int, start: int) -> diffs.Changes:
    with open_history(root) as (history, mask):
        history.recover()
        if not (changes := log.changes(turn)):
            return diffs.Changes()
        differ = history.differ(mask)
        return diffs.changes(differ, differ.pairs(changes), mask, start)


def _version(turn: TurnRecord, log: ChangeLog) -> str:
    """What can change about a turn once it has ended."""
    return f"{turn.status} {len(turn.changed)} {log.undone_by(turn.turn)}"
