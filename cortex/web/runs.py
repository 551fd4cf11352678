"""The page of one run of a saved agent."""

from dataclasses import dataclass, field

from fastapi import APIRouter
from starlette.responses import Response

from cortex.agents import repository
from cortex.agents.engine.records import Run
from cortex.agents.event_types import Event, StepFinished, StepStarted
from cortex.web.definitions import parsed
from cortex.web.rendering import page
from cortex.web.state import Server

router = APIRouter()


@dataclass
class Attempt:
    """One execution of a step, with the events that it logged. A loop or a resumed run executes a step again."""

    started: StepStarted
    events: list[Event] = field(default_factory=list)
    finished: StepFinished | None = None
    status: str = "interrupted"


@router.get("/runs/{run_id}")
def show_run(server: Server, run_id: str) -> Response:
    run = server.engine.run(run_id)
    attempts = _attempts(run, server.engine.events(run_id))
    reached = {attempt.started["step"]: attempt.status for attempt in attempts}
    found = parsed(run.agent_id, repository.source(run.agent_id))
    return page("run.html", run=run, found=found, attempts=attempts, reached=reached)


def _attempts(run: Run, events: list[Event]) -> list[Attempt]:
    """Group a run's events by the step that they belong to."""
    attempts: list[Attempt] = []
    for event in events:
        if event["type"] == "step_started":
            attempts.append(Attempt(event))
        elif attempts and event["type"] == "step_finished":
            attempts[-1].finished, attempts[-1].status = event, "ok" if event["ok"] else "failed"
        elif attempts and not attempts[-1].finished and event["type"] != "run_finished":
            attempts[-1].events.append(event)
    if attempts and not attempts[-1].finished and run.status != "succeeded":
        attempts[-1].status = run.status if run.finished else "running"
    return attempts
