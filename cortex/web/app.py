"""Build the application from its routes, turn errors into responses, and serve it on loopback."""

import os
import socket
from collections.abc import Callable
from http import HTTPStatus

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from cortex.agents.engine.engine import DisabledError
from cortex.agents.engine.records import UnknownRunError
from cortex.agents.repository import UnknownAgentError
from cortex.agents.templates import without_surrogates
from cortex.agents.validation import DefinitionError
from cortex.fabric import FabricError
from cortex.store.database import StoreError
from cortex.types import CortexError
from cortex.web import agents, api, approvals, editor, reflexes, review, runs, sessions, turns, undo, webhooks
from cortex.web.rendering import page
from cortex.web.security import SecurityMiddleware
from cortex.web.state import Server, ServerState

HOST = "127.0.0.1"
# The HTTP status for each error. The first class that matches is used.
_STATUSES: dict[type[Exception], int] = {
    UnknownAgentError: 404,
    UnknownRunError: 404,
    DisabledError: 409,
    StoreError: 500,
    FabricError: 500,
    OSError: 500,
    CortexError: 400,
    ClientDisconnect: 400,
}

# These routes are async so that they run on the event loop's thread, which is the one that reads the keys.
_sign_in = APIRouter(prefix="/ui/session")


@_sign_in.post("")
async def sign_in(server: Server, request: Request) -> dict[str, str]:
    return {"key": server.keys.sign_in(request.headers)}


@_sign_in.get("", status_code=204)
async def is_signed_in() -> None:
    """A page without live parts asks this, to learn that the server has stopped."""


@_sign_in.delete("", status_code=204)
async def sign_out(server: Server, request: Request) -> None:
    server.keys.sign_out(request.headers)


def listen(port: int) -> socket.socket:
    """Open the listening socket. It is opened before the engine starts, so that a port in use fails early."""
    try:
        listener = socket.create_server((HOST, port), backlog=1024)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise CortexError(f"cannot listen on {HOST}:{port}: {why}; --port picks another port") from None
    # Connections inherit it. Without it, each answer on a kept connection waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(server: ServerState, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` is called just before the first request can be answered."""
    config = uvicorn.Config(
        build(server),
        access_log=False,  # a webhook's address holds its secret
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    config.load()
    on_ready()
    uvicorn.Server(config).run([listener])


def build(server: ServerState) -> ASGIApp:
    """All routes, wrapped in the security checks."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.server = server
    for module in (webhooks, api, agents, editor, runs, turns, review, sessions, undo, approvals, reflexes):
        app.include_router(module.router)
    app.include_router(_sign_in)
    app.mount("/static", StaticFiles(packages=[("cortex.web", "static")]))
    for kind in (*_STATUSES, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _error_response)
    return SecurityMiddleware(app, server.keys, server.hook_hosts)


def _error_response(request: Request, error: Exception) -> Response:
    """An error as a page for a browser, or as JSON for anything else."""
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), None)
    message, headers = str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, message = 400, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    elif status is None:
        status, message = 500, f"Cortex failed with {type(error).__name__}; its terminal has the details"
    if request.method == "GET" and not request.url.path.startswith(("/api/", "/hooks/", "/static/", "/ui/")):
        return page("problem.html", status, title=HTTPStatus(status).phrase, message=message)
    answer: dict[str, object] = {"error": without_surrogates(message)}
    if isinstance(error, DefinitionError):
        answer["problems"] = [
            {"place": without_surrogates(place), "message": without_surrogates(why)} for place, why in error.problems
        ]
    return JSONResponse(answer, status, headers)
