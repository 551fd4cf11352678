"""What the routes of one server share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from cortex.agents.engine.engine import Engine
from cortex.agents.validation import MAX_BYTES
from cortex.web.auth import Keys
from cortex.web.limits import Rate, read_body


@dataclass(frozen=True)
class ServerState:
    root: str  # the project that the server was started in
    engine: Engine
    keys: Keys
    hook_rate: Rate
    hook_bytes: int
    hook_hosts: tuple[str, ...]


async def _site(request: Request) -> ServerState:
    site: ServerState = request.app.state.site
    return site


async def _body(request: Request) -> bytes:
    return await read_body(request, MAX_BYTES)


Here = Annotated[ServerState, Depends(_site)]
Body = Annotated[bytes, Depends(_body)]
