"""The operations that wait for approval.

No update may put another approval's button where the user is about to click. So the list's own URL names the rows that
the page has, in their order. One that has gone leaves a placeholder, which keeps its height, and new ones go last.
"""

import re
from dataclasses import dataclass

from fastapi import APIRouter, HTTPException
from msgspec.structs import replace
from starlette.responses import Response

from cortex.gate.preview_diff import first_lines
from cortex.gate.previews import Preview, Text, decode, state_of
from cortex.store.database import Database
from cortex.store.journal import Journal, TurnRecord
from cortex.store.permits import Permit, Permits
from cortex.types import CortexError
from cortex.web import saving
from cortex.web.rendering import page
from cortex.web.state import ChosenProject, require_current

_MAX_WAITING = 100  # rows; the rest are listed as these are dealt with
_MAX_ROWS = 500  # with the placeholders, which bounds the URL
_MAX_PROGRAM = 100_000  # characters
# The list is fetched again and again, so its rows have only the start of a long text. A dialog has all of it.
_TEXT_IN_LIST = 4000
_TEXT_IN_LONG_LIST = 1000
_LONG_LIST = 10

router = APIRouter()


@dataclass
class Approval:
    """A permit as the page shows it."""

    permit: Permit
    preview: Preview
    version: str  # changes with what the permit would do, and not with each further refusal
    changed_files: bool  # since the diff was made
    turn: TurnRecord | None  # None if it is not known, or has been pruned
    program: Text | None
    is_shortened: bool = False

    def shorten(self, most: int) -> None:
        texts, program = [_start(text, most) for text in self.preview.texts], self.program
        diff, lines = first_lines(self.preview.diff, most)
        self.program = program and _start(program, most)
        self.is_shortened = bool(lines) or texts != self.preview.texts or program != self.program
        remarks = [f"{lines:,} more lines of the diff are not shown here."] if lines else []
        self.preview = replace(self.preview, texts=texts, diff=diff, remarks=[*remarks, *self.preview.remarks])


@dataclass
class Listing:
    rows: dict[str, Approval | None]  # by id; None for one that has gone since the page showed it
    count: int  # of all that wait, with or without a row


def listing(database: Database, shown: str = "") -> Listing:
    """What templates/approvals.html needs. `shown` has the ids of the page's rows, joined by dots."""
    permits = Permits(database)
    waiting = permits.waiting()
    ids = dict.fromkeys([*re.findall(r"\w+", shown, re.ASCII), *waiting[:_MAX_WAITING]])
    rows: dict[str, Approval | None] = {}
    for id in list(ids)[:_MAX_ROWS]:
        rows[id] = approval = _approval(database, permit) if (permit := permits.find(id)) else None
        if approval:
            approval.shorten(_TEXT_IN_LIST if len(rows) <= _LONG_LIST else _TEXT_IN_LONG_LIST)
    return Listing(rows, len(waiting))


@router.get("/ui/permits")
def list_approvals(project: ChosenProject, shown: str = "") -> Response:
    with project.database() as database:
        return page("approvals.html", project=project, permits=listing(database, shown))


@router.get("/ui/permits/{permit}")
def show_approval(project: ChosenProject, permit: str) -> Response:
    with project.database() as database:
        return page("approval_dialog.html", project=project, approval=_current(database, permit))


@router.post("/ui/permits/{permit}")
def allow(project: ChosenProject, permit: str, version: str = "") -> dict[str, str]:
    with project.database() as database, database.transaction():
        approval = _current(database, permit, version)
        Permits(database).grant(permit)
    return {"message": f"Allowed once: {approval.preview.title}"}


@router.delete("/ui/permits/{permit}")
def dismiss(project: ChosenProject, permit: str, version: str = "") -> dict[str, str]:
    with project.database() as database, database.transaction():
        _current(database, permit, version)
        Permits(database).withdraw(permit)
    return {"message": "It stays refused."}


def _current(database: Database, id: str, version: str = "") -> Approval:
    """Raises HTTP 412 if the approval has gone, or is not the version that the page showed."""
    if not (permit := Permits(database).find(id)):
        raise HTTPException(412, "Nothing was done: this approval has been used or dismissed, or has expired.")
    approval = _approval(database, permit)
    if permit.granted and version and version == _version(approval.preview, False, approval.changed_files):
        raise HTTPException(412, "Nothing was done: this has been allowed since the page showed it.")
    require_current(version, approval.version, "this approval")
    return approval


def _approval(database: Database, permit: Permit) -> Approval:
    preview = decode(permit.details) or _from_description(permit.description)
    changed = any(state_of(path) != state for path, state in preview.states.items())
    try:
        turn = Journal(database).turn(permit.turn) if permit.turn else None
    except CortexError:
        turn = None
    # A hook's turn has no program, only a title.
    is_shown = not (preview.harness or preview.has_secret_content)
    program = _start(Text("Program", turn.code), _MAX_PROGRAM) if turn and is_shown else None
    return Approval(permit, preview, _version(preview, permit.granted, changed), changed, turn, program)


def _version(preview: Preview, granted: bool, changed_files: bool) -> str:
    """Each run of a saved agent is another session, and asks for the same."""
    shown = replace(preview, session="", states={})
    return saving.version_of(ascii((shown, bool(granted), changed_files)).encode())


def _from_description(description: str) -> Preview:
    """For a permit without a preview, such as one that an earlier release stored."""
    found = re.fullmatch(r"(?s)(.*?)(, outside the confinement)? \(for (?:session (.+)|agent (\S+))\)", description)
    what, unconfined, session, agent = found.groups("") if found else (description, "", "", "")
    return Preview(
        title=what if len(what) <= 300 else f"{what[:300]}…",
        session=session,
        agent=agent,
        unconfined=bool(unconfined),
        texts=[Text("Operation", what)],
        remarks=["Only this description was stored, with no rule and no diff."],
    )


def _start(text: Text, most: int) -> Text:
    return Text(text.label, text.text[:most], text.left_out + max(len(text.text) - most, 0))
