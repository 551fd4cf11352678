"""The page of one run of a saved agent, with the runs that it started, and its button "Run again"."""

import contextlib
import itertools
import os
from typing import Annotated, NamedTuple

from fastapi import APIRouter, HTTPException, Query
from starlette.responses import Response

from cortex.agents import repository, steps
from cortex.agents.engine import details, events, records, run_requests
from cortex.agents.engine.engine import Engine
from cortex.agents.engine.records import Run, UnknownRunError
from cortex.config.paths import project_directory
from cortex.store.sessions import SessionIndex
from cortex.types import CortexError
from cortex.util import log
from cortex.web.definitions import ParsedDefinition, parsed
from cortex.web.rendering import page
from cortex.web.run_family import Descendant, chain_status, descendants
from cortex.web.run_path import path_of, predates
from cortex.web.run_steps import attempts_of, defer_surplus
from cortex.web.state import ChosenProject, Project, Server, key_of, require_current

router = APIRouter()

_RUNS_LISTED = 200
_INPUT_LOST = (
    "This run cannot be repeated exactly: its input was stored with secrets masked or a part left out, "
    "and the original is no longer kept."
)


class Again(NamedTuple):
    """What "Run again" would do."""

    obstacle: str = ""  # why it cannot
    warning: str = ""
    version: str = ""  # of the definition that it would run
    number: int = 0  # it makes each repeat of a run one request, however often that is sent


@router.get("/runs/{run_id}")
def show_run(server: Server, project: ChosenProject, run_id: str, full: int = 0) -> Response:
    """`full` is the `seq` of a step of which no event is left out."""
    run = _run(server.engine, run_id)
    attempts = attempts_of(run, events.read(run_id))
    for attempt in attempts:
        attempt.shows_all = attempt.started["seq"] == full
    defer_surplus(attempts)
    found, start, family = _definition(run), details.start(run_id), descendants(server.engine, run)
    worked_in = _project(project, start, found)
    chained = {one.link.run_id: one.status for one in family if one.run}
    return page(
        "run.html",
        run=run,
        found=found,
        attempts=attempts,
        path=path_of(run, start, found.agent, attempts, chained),
        family=_listed(family),
        chain=chain_status(family),
        family_size=len(family),
        called={one.link.run_id: one for one in family if one.depth == 0 and one.how == "call"},
        is_live=not run.finished or any(one.is_active for one in family),
        has_parent=bool(run.parent) and os.path.exists(records.path(run.parent)),
        has_exact_input=start.has_exact_input if start else details.exact_input(run) is not None,
        is_edited=bool(start and found.agent and start.version != details.version_of(found.agent)),
        again=_again(server.engine, run, start, found),
        project_key=worked_in.key if worked_in else "",
        has_turns=bool(worked_in and _has_turns(worked_in, run)),
    )


@router.get("/ui/runs/{run_id}/steps/{seq}")
def show_step(server: Server, project: ChosenProject, run_id: str, seq: int) -> Response:
    """The content of a step that did not come with the page."""
    run = _run(server.engine, run_id)
    attempt = next((one for one in attempts_of(run, events.read(run_id)) if one.started["seq"] == seq), None)
    if not attempt:
        raise HTTPException(404, "the run has no such step")
    worked_in = _project(project, details.start(run_id), _definition(run))
    return page("run_step.html", attempt=attempt, project_key=worked_in.key if worked_in else "")


@router.get("/ui/runs/{run_id}/actions")
def show_actions(server: Server, run_id: str) -> Response:
    """All that still changes on the page of a run that has ended."""
    run = _run(server.engine, run_id)
    found = _definition(run)
    return page(
        "run_actions.html",
        run=run,
        found=found,
        is_live=False,
        again=_again(server.engine, run, details.start(run_id), found),
    )


@router.post("/ui/runs/{run_id}/again")
def run_again(
    server: Server, run_id: str, number: Annotated[int, Query(ge=1)], version: str, force: bool = False
) -> dict[str, str]:
    run = _run(server.engine, run_id)
    if (input := server.engine.input_of(run)) is None:
        raise HTTPException(410, _INPUT_LOST)
    # The checks are made on the request, since that holds the very definition that will run.
    request = run_requests.new_request(run.agent_id, input, "manual", key=_again_key(run, number), anyway=True)
    require_current(version, details.version_of(request.agent), "the agent's definition")
    if not (request.agent.enabled or force):
        raise HTTPException(409, f"{run.agent_id} is disabled. Have you read its steps?")
    return {"location": f"/runs/{server.engine.enqueue(request)}"}


def _run(engine: Engine, run_id: str) -> Run:
    try:
        return engine.run(run_id)
    except UnknownRunError as error:
        raise HTTPException(
            404, f"{error}. Runs are deleted with their agent, and after {records.KEPT:,} newer ones."
        ) from None


def _definition(run: Run) -> ParsedDefinition:
    with log.log_errors("a run's agent has no definition", CortexError):
        return parsed(run.agent_id, repository.source(run.agent_id))
    return ParsedDefinition(run.agent_id)


def _project(known: Project, start: details.Start | None, found: ParsedDefinition) -> Project | None:
    """The project that a run worked in, if the pages can show it."""
    root = start.root if start else ""
    with contextlib.suppress(CortexError):
        root = root or (steps.workspace(found.agent) if found.agent else "")
    return known._replace(key=key_of(root), root=root) if root in known.choices.values() else None


def _has_turns(project: Project, run: Run) -> bool:
    if os.path.isdir(project_directory(project.root)):  # opening the database would make one
        with log.log_errors("cannot look for a run's turns", CortexError), project.database() as database:
            return SessionIndex(database).has(run.id)
    return False


def _again(engine: Engine, run: Run, start: details.Start | None, found: ParsedDefinition) -> Again | None:
    if not run.finished:
        return None
    if not found.agent:
        return Again(f"It cannot run again: the agent {'has errors' if found.problems else 'has been deleted'}.")
    if not engine.has_input_of(run):
        return Again(_INPUT_LOST)
    version, warning = details.version_of(found.agent), ""
    if start and start.version != version:
        warning = "The definition has changed since this run."
    elif not start and not predates(found.agent, run):
        warning = "The definition has been saved since this run, and may have changed."
    ids = ((number, records.new_id(run.agent_id, _again_key(run, number))) for number in itertools.count(1))
    return Again("", warning, version, next(number for number, id in ids if not os.path.exists(records.path(id))))


def _again_key(run: Run, number: int) -> str:
    return f"again {run.id} {number}"


def _listed(family: list[Descendant]) -> list[Descendant]:
    """Of too many runs, first those that have not succeeded, and then the nearest."""
    chosen = sorted(family, key=lambda one: (one.status == "succeeded", one.depth))[:_RUNS_LISTED]
    keys = {one.key for one in chosen}
    return [one for one in family if one.key in keys]
