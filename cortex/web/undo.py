"""Undo and rewind: the dialog that previews one, and the request that performs it.

The dialog's button sends the preview's version. So an undo does what its preview showed, or nothing.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, HTTPException, Query
from starlette.responses import Response

from cortex.history.history import History
from cortex.history.net_changes import PathPattern
from cortex.history.review.patches import Differ
from cortex.history.undo.choosing import NoMatchError, OutdatedError, RefusedError, UndoRequest
from cortex.history.undo.conflicts import Conflict
from cortex.history.undo.undo import Preview
from cortex.session.services import open_history
from cortex.store.journal import Journal
from cortex.util.terminal import storable
from cortex.web import diffs
from cortex.web.rendering import page
from cortex.web.review import turn_or_404
from cortex.web.state import ChosenProject, Project
from cortex_prompts import abbreviate_list

router = APIRouter()


@dataclass(frozen=True)
class Choice:
    """What the user has asked for, as query parameters."""

    project: ChosenProject
    number: int
    rewind: bool = False  # take back the later turns too
    session: Annotated[tuple[str, ...], Query()] = ()  # only those of these sessions
    only: Annotated[tuple[str, ...], Query()] = ()  # the keys of files
    spare: bool = False  # leave what is in conflict
    commits: bool = False

    def url(self, **changes: object) -> str:
        """Its URL, with some of the parameters changed."""
        return "/ui/undo?" + urlencode(vars(self) | {"project": self.project.key} | changes, doseq=True)


class ConflictGroup(NamedTuple):
    """The conflicts that one turn caused, or with turn 0, those from outside any turn."""

    turn: int
    session: str
    files: list[diffs.FileView]
    others: list[str]  # what has no diff, such as git's index
    is_shared: bool  # a file was changed while the turn ran, so its diff holds the turn's change too


@router.get("/ui/undo")
def preview(choice: Annotated[Choice, Depends()], chosen: bool = False, outdated: bool = False) -> Response:
    """`chosen` says that the user meant to tick files, and `outdated` that an earlier preview has been refused."""
    values = {"choice": choice, "project": choice.project, "outdated": outdated}
    if chosen and not choice.only:
        return page("undo.html", refusal="No file is chosen. Tick the box beside each file to restore.", **values)
    with open_history(choice.project.root) as (history, mask):
        try:
            found = history.preview_undo(_request(choice, history))
        except NoMatchError:
            return page("undo.html", refusal="None of the chosen files has changed since then.", **values)
        except RefusedError as refusal:
            message = mask(str(refusal))
            return page("undo.html", refusal=f"{message[:1].upper()}{message[1:]}.", **values)
        differ, sessions = history.differ(mask), _sessions(choice.project, found, mask)
        pairs = differ.pairs(found.changes)
        shown = {path for pair in pairs for path in (pair.path, pair.old_path)}
        return page(
            "undo.html",
            refusal="",
            mask=mask,
            preview=found,
            files=diffs.views(differ, pairs, mask),
            without_diff=[path for path in found.paths if path not in shown],
            directories=diffs.directories(found.changes),
            sessions=list(dict.fromkeys(sessions[turn] for turn in found.turns)),
            conflicts=_grouped(found.conflicts, sessions, differ, mask),
            can_spare=_can_spare(found),
            **values,
        )


@router.post("/ui/undo")
@router.post("/ui/turns/{number}/undo")
def undo(choice: Annotated[Choice, Depends()], force: bool = False, version: str = "") -> dict[str, object]:
    with open_history(choice.project.root) as (history, mask):
        try:
            undone = history.undo(_request(choice, history)._replace(force=force, previewed=version), mask)
        except OutdatedError as refusal:
            raise HTTPException(412, str(refusal)) from None
        except RefusedError as refusal:
            raise HTTPException(409, mask(str(refusal))) from None
        changed = [storable(mask(path)) for path in undone.changed]
    message = f"Restored {abbreviate_list(changed)}." if undone.ok and changed else ""
    location = f"/turns/{undone.turn}?project={choice.project.key}"
    return dataclasses.asdict(undone) | {
        "changed": changed,
        "text": storable(undone.text),
        "message": message,
        "location": location,
    }


def _request(choice: Choice, history: History) -> UndoRequest:
    with choice.project.database() as database:
        turn_or_404(Journal(database), choice.number)

    def patterns(paths: set[str]) -> list[PathPattern]:
        return [PathPattern(path, choice.project.root, is_name=True) for path in sorted(paths)]

    only = patterns({path for pair in map(diffs.decode, choice.only) for path in (pair.path, pair.old_path)})
    request = UndoRequest(choice.number, only=only, commits=choice.commits)
    if choice.rewind:
        session = next(iter(choice.session), None)
        request = request._replace(turn=None, to=choice.number, session=session, companions=choice.session[1:])
    if choice.spare:
        conflicts = history.preview_undo(request).conflicts
        request = request._replace(keep=patterns({one.what if one.change else ".git" for one in conflicts}))
    return request


def _sessions(project: Project, found: Preview, mask: Callable[[str], str]) -> dict[int, str]:
    """The masked session of each turn that a preview names."""
    with project.database() as database:
        turns = Journal(database).among({*found.turns, *(conflict.turn for conflict in found.conflicts)})
    masked = {name: mask(name) for name in {turn.session for turn in turns}}
    return {turn.turn: masked[turn.session] for turn in turns}


def _can_spare(found: Preview) -> bool:
    """Whether the conflicts can be left out, and something would remain to restore."""
    names = {conflict.what for conflict in found.conflicts}
    return bool(names) and not names.issuperset(found.paths) and not any(name.startswith("/") for name in names)


def _grouped(
    conflicts: list[Conflict], sessions: dict[int, str], differ: Differ, mask: Callable[[str], str]
) -> list[ConflictGroup]:
    turns = {one.what: one.turn for one in conflicts}
    changes = [one.change for one in conflicts if one.change]
    # Each is paired alone, since two conflicts that look like a move may have different causes.
    pairs = [pair for change in changes for pair in differ.pairs([change])]
    views = list(zip(pairs, diffs.views(differ, pairs, mask), strict=True))
    with_diff, groups = {pair.path for pair in pairs}, []
    for turn in sorted(set(turns.values())):
        files = [view for pair, view in views if turns[pair.path] == turn]
        others = [mask(what) for what, cause in turns.items() if cause == turn and what not in with_diff]
        is_shared = any(change.shared and turns[change.path] == turn for change in changes)
        groups.append(ConflictGroup(turn, sessions.get(turn, ""), files, others, is_shared))
    return groups
