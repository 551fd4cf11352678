"""What a client tells of its own situation, besides a call's arguments."""

import asyncio
import os
from urllib.parse import unquote, urlsplit

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from cortex_prompts import render

_ROOTS = types.ClientCapabilities(roots=types.RootsCapability())
_PATIENCE = 5.0


def is_read_only(context: ServerRequestContext) -> bool:
    """Codex starts servers outside its sandbox, and names the sandbox's mode in each call."""
    told = dict(context.meta or {}).get("x-codex-turn-metadata")
    return isinstance(told, dict) and told.get("sandbox_mode") == "read-only"


def fitted(context: ServerRequestContext, text: str) -> str:
    """Two clients parse a result that happens to be JSON: Copilot CLI rewrites it, and Gemini CLI may reject it."""
    client = context.session.client_params
    parses = client is not None and client.client_info.name.startswith(("gemini-cli", "copilot-cli"))
    return render("server.labelled", result=text) if parses else text


async def open_directory(context: ServerRequestContext) -> str | None:
    """The first directory that the client has open, if it says. Since protocol 2026-07-28 it cannot be asked."""
    if not context.session.check_client_capability(_ROOTS):
        return None
    try:
        async with asyncio.timeout(_PATIENCE):
            listed = await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult)
    except (MCPError, TimeoutError, ValueError):
        return None
    places = [urlsplit(str(root.uri)) for root in listed.roots]
    directories = (
        unquote(place.path) for place in places if place.scheme == "file" and place.netloc in ("", "localhost")
    )
    return next(filter(os.path.isdir, directories), None)
