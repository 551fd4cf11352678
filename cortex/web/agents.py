"""The Agents pages: the list, and one agent. The `/ui` routes serve their buttons."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from starlette.responses import Response

from cortex.agents import repository
from cortex.agents.engine.engine import DisabledError
from cortex.types import CortexError
from cortex.util import log
from cortex.web import saving
from cortex.web.api import hook_path
from cortex.web.definitions import ParsedDefinition, parsed
from cortex.web.rendering import page
from cortex.web.state import Body, Server

router = APIRouter()


@router.get("/")
@router.get("/agents")
def list_agents(server: Server) -> Response:
    cards = []
    for id in repository.ids():
        with log.log_errors("cannot list an agent", CortexError):  # it may just have been deleted
            found = parsed(id, repository.source(id))
            cards.append((found, server.engine.runs(id, 14), _next_times(server, found)))
    cards.sort(key=lambda card: card[0].name.casefold())
    misnamed = dict.fromkeys(repository.misnamed(), repository.MISNAMED.message)
    return page("agents.html", cards=cards, faults=server.engine.problems(), misnamed=misnamed)


@router.get("/agents/{id}")
def show_agent(server: Server, request: Request, id: str, runs: Annotated[int, Query(ge=1)] = 10) -> Response:
    found, fault = parsed(id, repository.source(id)), server.engine.problems().get(id)
    values = {"times": _next_times(server, found), "origin": str(request.base_url).rstrip("/"), "hook_path": hook_path}
    return page("agent.html", found=found, runs=server.engine.runs(id, runs + 1), most=runs, fault=fault, **values)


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


def _next_times(server: Server, found: ParsedDefinition) -> list[float]:
    if found.agent and found.agent.enabled:
        with log.log_errors("cannot work out an agent's next runs", CortexError):  # the page shows why
            return [moment.timestamp() for moment in server.engine.next_times(found.agent)]
    return []
