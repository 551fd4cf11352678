"""Put the routes behind the guard, and turn errors into answers."""

from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from cortex.agents.engine.engine import DisabledError
from cortex.agents.engine.records import UnknownRun, storable
from cortex.agents.repository import UnknownAgent
from cortex.agents.validation import DefinitionError
from cortex.fabric import FabricError
from cortex.store.database import StoreError
from cortex.types import CortexError
from cortex.web import agents, api, reflexes, turns, webhooks
from cortex.web.middleware import SecurityMiddleware
from cortex.web.rendering import page
from cortex.web.state import ServerState

# The first that fits counts.
_STATUSES: dict[type[Exception], int] = {
    UnknownAgent: 404,
    UnknownRun: 404,
    DisabledError: 409,
    StoreError: 500,
    FabricError: 500,
    OSError: 500,
    CortexError: 400,
    ClientDisconnect: 400,
}


def build(site: ServerState) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.site = site
    for module in (webhooks, api, agents, turns, reflexes):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("cortex.web", "static")]))
    app.post("/ui/session")(lambda: {"key": site.keys.session})
    for kind in (*_STATUSES, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _explain)
    return SecurityMiddleware(app, site.keys, site.hook_hosts)


def _explain(request: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)
    message, headers = str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, message = 400, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    elif status is None:
        status, message = 500, f"Cortex failed with {type(error).__name__}; its terminal has the details"
    if request.method == "GET" and not request.url.path.startswith(("/api/", "/hooks/", "/static/")):
        return page("problem.html", status, title=HTTPStatus(status).phrase, message=message)
    answer: dict[str, object] = {"error": storable(message)}
    if isinstance(error, DefinitionError):
        answer["problems"] = [{"place": storable(place), "message": storable(why)} for place, why in error.problems]
    return JSONResponse(answer, status, headers)
