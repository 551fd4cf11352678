"""The Agents pages: the list, one agent, its editor, and one run. The `/ui` routes serve their buttons."""

import contextlib
import json
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
from fastapi import APIRouter, HTTPException, Query, Request
from starlette.responses import Response

from cortex.agents import diagram, lint, repository, steps
from cortex.agents.engine.engine import DisabledError
from cortex.agents.engine.records import Run
from cortex.agents.event_types import Event, StepFinished, StepStarted
from cortex.agents.schema import Agent
from cortex.agents.validation import DefinitionError, Problem, parse
from cortex.types import CortexError
from cortex.util import log
from cortex.web import saving
from cortex.web.api import hook_path
from cortex.web.drawing import Drawing, draw
from cortex.web.rendering import page
from cortex.web.state import Body, Server, key_of

router = APIRouter()


@dataclass
class ParsedDefinition:
    """A definition as the pages show it: the agent if it is valid, and otherwise its problems."""

    id: str
    agent: Agent | None = None
    problems: list[Problem] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.agent.name if self.agent else self.id

    @property
    def warnings(self) -> list[Problem]:
        return lint.warnings(self.agent) if self.agent else []

    @property
    def drawing(self) -> Drawing | None:
        return draw(diagram.graph(self.agent)) if self.agent else None

    @property
    def project(self) -> str:
        """The key of the project that the agent works in, or an empty string if there is none."""
        with log.log_errors("the agent's directory is missing", CortexError):
            return key_of(steps.workspace(self.agent)) if self.agent else ""
        return ""


@dataclass
class Attempt:
    """One execution of a step, with the events that it logged. A loop or a resumed run executes a step again."""

    started: StepStarted
    events: list[Event] = field(default_factory=list)
    finished: StepFinished | None = None
    status: str = "interrupted"


@router.get("/")
@router.get("/agents")
def list_agents(server: Server) -> Response:
    cards = []
    for id in repository.ids():
        with log.log_errors("cannot list an agent", CortexError):  # it may just have been deleted
            found = _parsed(id, repository.source(id))
            cards.append((found, server.engine.runs(id, 14), _next_times(server, found)))
    cards.sort(key=lambda card: card[0].name.casefold())
    misnamed = dict.fromkeys(repository.misnamed(), repository.MISNAMED.message)
    return page("agents.html", cards=cards, faults=server.engine.problems(), misnamed=misnamed)


@router.get("/agents/{id}")
def show_agent(server: Server, request: Request, id: str, runs: Annotated[int, Query(ge=1)] = 10) -> Response:
    found, fault = _parsed(id, repository.source(id)), server.engine.problems().get(id)
    values = {"times": _next_times(server, found), "origin": str(request.base_url).rstrip("/"), "hook_path": hook_path}
    return page("agent.html", found=found, runs=server.engine.runs(id, runs + 1), most=runs, fault=fault, **values)


@router.get("/new")
def new_agent(server: Server) -> Response:
    starter = {
        "name": "Uncommitted work",
        "cwd": server.root,
        "triggers": [{"type": "cron", "schedule": "@weekdays"}],
        "steps": [
            {"id": "status", "type": "shell", "run": "git status --short"},
            {"id": "report", "type": "end", "output": "Not committed:\n{{status.stdout}}"},
        ],
        "enabled": False,
    }
    text = json.dumps(starter, indent=2, ensure_ascii=False)
    return page("editor.html", id="", source=text, version="", found=_parsed("", text.encode("utf-8", "replace")))


@router.get("/agents/{id}/edit")
def edit_agent(id: str) -> Response:
    data = repository.source(id)
    text = data.decode(json.detect_encoding(data), "replace")
    if "\n" not in text.strip():  # a program probably posted it, so indent it for people
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            text = msgspec.json.format(text)
    return page("editor.html", id=id, source=text, version=saving.version_of(data), found=_parsed(id, data))


@router.get("/runs/{run_id}")
def show_run(server: Server, run_id: str) -> Response:
    run = server.engine.run(run_id)
    attempts = _attempts(run, server.engine.events(run_id))
    reached = {attempt.started["step"]: attempt.status for attempt in attempts}
    found = _parsed(run.agent_id, repository.source(run.agent_id))
    return page("run.html", run=run, found=found, attempts=attempts, reached=reached)


@router.post("/ui/preview")
def preview(data: Body, id: str = "") -> Response:
    return page("preview.html", found=_parsed(id, data))


@router.post("/ui/save")
def save(data: Body, id: str = "", version: str = "", force: bool = False) -> dict[str, str]:
    """Save from the editor. `version` identifies the text that it loaded; only `force` replaces another."""
    id = id or saving.id_for(data)
    parse(data, id)
    with saving.LOCK:
        if not force and id in repository.ids() and saving.version_of(repository.source(id)) != version:
            raise HTTPException(409, f"{id} has changed since you opened it." if version else f"{id} exists already.")
        repository.save(id, data)
    return {"location": f"/agents/{id}", "message": "Saved."}


@router.post("/ui/run")
def start(server: Server, data: Body, id: str, force: bool = False) -> dict[str, str]:
    try:
        return {"location": f"/runs/{server.engine.start(id, data.decode('utf-8', 'replace'), anyway=force)}"}
    except DisabledError:
        raise HTTPException(409, f"{id} is disabled. Have you read its steps?") from None


@router.post("/ui/delete")
def delete(server: Server, id: str) -> dict[str, str]:
    saving.delete(server.engine, id)
    return {"location": "/agents", "message": f"Deleted {id}."}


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


def _parsed(id: str, data: bytes) -> ParsedDefinition:
    """Parse a definition for display. An empty `id` means a new agent, whose id comes from the definition."""
    try:
        id = id or saving.id_for(data)
        return ParsedDefinition(id, parse(data, id))
    except DefinitionError as error:
        return ParsedDefinition(id, problems=error.problems)


def _next_times(server: Server, found: ParsedDefinition) -> list[float]:
    if found.agent and found.agent.enabled:
        with log.log_errors("cannot work out an agent's next runs", CortexError):  # the page shows why
            return [moment.timestamp() for moment in server.engine.next_times(found.agent)]
    return []
