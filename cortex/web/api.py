"""The JSON API for agents and their runs. Its routes and keys are public, and `docs/WEB.md` describes them."""

from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Query, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from cortex.agents import diagram, lint, repository
from cortex.agents.schema import WebhookTrigger
from cortex.agents.validation import DefinitionError, document
from cortex.types import CortexError
from cortex.util import log
from cortex.web import naming, saving
from cortex.web.state import Body, Server
from cortex.web.webhooks import idempotency_key, input_of

router = APIRouter(prefix="/api")


def hook_path(id: str, trigger: WebhookTrigger) -> str:
    """The path at which a webhook is called. It contains the secret."""
    return f"/hooks/{id}/{quote(trigger.secret, safe='')}"


@router.get("/agents")
def list_agents(request: Request) -> Response:
    found = []
    for id in repository.ids():
        with log.log_errors("cannot list an agent", CortexError):  # it may just have been deleted
            found.append(_described(request, id))
    return JSONResponse(
        found + [{"id": name, "problems": [repository.MISNAMED._asdict()]} for name in repository.misnamed()]
    )


@router.post("/agents")
def create(request: Request, data: Body) -> Response:
    with saving.LOCK:
        return _saved(request, naming.id_for_post(data), data)


@router.get("/agents/{id}")
def read(request: Request, id: str) -> Response:
    return JSONResponse(_described(request, id))


@router.put("/agents/{id}")
def replace(request: Request, id: str, data: Body) -> Response:
    with saving.LOCK:
        return _saved(request, id, saving.unwrapped(id, data))


@router.delete("/agents/{id}")
def delete(server: Server, id: str) -> dict[str, str]:
    saving.delete(server.engine, id)
    return {"id": id}


@router.post("/agents/{id}/enable")
def enable(id: str) -> dict[str, object]:
    return _switched(id, on=True)


@router.post("/agents/{id}/disable")
def disable(id: str) -> dict[str, object]:
    return _switched(id, on=False)


@router.get("/agents/{id}/diagram")
def mermaid(id: str) -> Response:
    return PlainTextResponse(diagram.mermaid(diagram.graph(repository.load(id))))


@router.post("/agents/{id}/run", status_code=202)
def start(server: Server, request: Request, id: str, data: Body) -> dict[str, str]:
    return {"runId": server.engine.start(id, input_of(request, data), "manual", idempotency_key(request))}


@router.get("/agents/{id}/runs")
def list_runs(server: Server, id: str, limit: Annotated[int, Query(ge=1)] = 50) -> Response:
    repository.source(id)
    return JSONResponse(msgspec.to_builtins(server.engine.runs(id, limit)))


@router.get("/runs/{run_id}")
def read_run(server: Server, run_id: str) -> Response:
    return JSONResponse(msgspec.to_builtins(server.engine.run(run_id)))


@router.get("/runs/{run_id}/events")
def read_events(server: Server, run_id: str, after: Annotated[int, Query(ge=0)] = 0) -> Response:
    events = server.engine.events(server.engine.run(run_id).id, after)
    return Response(msgspec.json.encode(events), media_type="application/json")


@router.post("/runs/{run_id}/cancel")
def cancel(server: Server, run_id: str) -> dict[str, bool]:
    return {"cancelled": server.engine.cancel(run_id)}


def _switched(id: str, on: bool) -> dict[str, object]:
    with saving.LOCK:
        repository.set_enabled(id, on)
    return {"id": id, "enabled": on}


def _saved(request: Request, id: str, data: bytes) -> Response:
    is_new = not repository.has(id)
    saving.save(id, data)
    return JSONResponse(_described(request, id), 201 if is_new else 200)


def _described(request: Request, id: str) -> dict[str, Any]:
    """An agent as the API returns it. One that is not valid has only `id` and `problems`."""
    try:
        agent = repository.load(id)
    except DefinitionError as error:
        return {"id": id, "problems": [problem._asdict() for problem in error.problems]}
    hooks = [one for one in agent.triggers if isinstance(one, WebhookTrigger) and one.has_secret]
    addresses = [str(request.base_url).rstrip("/") + hook_path(id, hook) for hook in hooks]
    summary = {"id": id, "name": agent.name, "enabled": agent.enabled, "webhooks": addresses, "problems": []}
    warnings = [warning._asdict() for warning in lint.warnings(agent)]
    return summary | {"warnings": warnings, "definition": document(repository.source(id), id)}
