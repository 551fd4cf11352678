"""What depends on the MCP client: what it says about itself, and how its user is asked for approval."""

import os
import secrets
from functools import cache

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from msgspec.structs import replace

from cortex.permissions.harness import find
from cortex.permissions.model import Harness
from cortex.result import Request
from cortex.server.questions import Answer, Question
from cortex.util import log, terminal
from cortex_prompts import render

CODEX_SANDBOX = "codex/sandbox-state-meta"  # a server with this capability is told Codex's exact sandbox in each call

_FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))
_PAGES = types.ClientCapabilities(elicitation=types.ElicitationCapability(url=types.UrlElicitationCapability()))
_KEY = "approval"
_STARTED_IN = os.getcwd()  # every harness starts its servers in its own directory
_CODEX_KEYS = ("sandbox_mode", "permissionProfile", "sandboxCwd")


def harness(context: ServerRequestContext) -> Harness:
    """The harness that makes this call. Codex starts servers outside its sandbox, and names the mode in each call."""
    meta = dict(context.meta or {})
    parts = [part for key in ("x-codex-turn-metadata", CODEX_SANDBOX) if isinstance(part := meta.get(key), dict)]
    if parts:
        told = {key: part[key] for part in parts for key in _CODEX_KEYS if key in part}
        return replace(_find_harness("codex"), call=told)
    client = context.session.client_params
    return _find_harness(client.client_info.name if client else "")


@cache
def _find_harness(client: str) -> Harness:
    return find(_STARTED_IN, client) or Harness("unknown", _STARTED_IN, {})


def fit_result(context: ServerRequestContext, text: str) -> str:
    """Two clients parse a result that happens to be JSON: Copilot CLI rewrites it, and Gemini CLI may reject it."""
    client = context.session.client_params
    parses = client is not None and client.client_info.name.startswith(("gemini-cli", "copilot-cli"))
    return render("server.labelled", result=text) if parses else text


def can_ask(context: ServerRequestContext, question: Question) -> bool:
    offers = context.session.check_client_capability
    return offers(_FORMS) or (bool(question.request.url) and offers(_PAGES))


async def ask_now(context: ServerRequestContext, question: Question) -> None:
    """Before protocol 2026-07-28, the server asks in the middle of the call."""
    asked, session = _elicitation(context, question.request), context.session
    try:
        if isinstance(asked, types.ElicitRequestURLParams):
            reply = await session.elicit_url(asked.message, asked.url, secrets.token_hex(16), context.request_id)
        else:
            reply = await session.elicit_form(asked.message, asked.requested_schema, context.request_id)
        question.answer(_answer(reply))
    except (MCPError, ValueError):
        log.exception("the client could not ask its user")
    finally:
        question.answer("nobody")


def input_required(context: ServerRequestContext, question: Question, token: str) -> types.InputRequiredResult:
    """Since 2026-07-28, the call ends with the question, and the client calls again with the answer."""
    requests: types.InputRequests = {_KEY: types.ElicitRequest(params=_elicitation(context, question.request))}
    return types.InputRequiredResult(input_requests=requests, request_state=token)


def answer_in(call: types.CallToolRequestParams) -> Answer:
    return _answer((call.input_responses or {}).get(_KEY))


def _elicitation(context: ServerRequestContext, request: Request) -> types.ElicitRequestParams:
    """An outside server's own form or page, or a form that approves an operation once if it is accepted unchanged.

    A client that cannot offer a page shows its address in a form without fields.
    """
    if request.url and context.session.check_client_capability(_PAGES):
        return types.ElicitRequestURLParams(message=terminal.printable(request.description), url=request.url)
    title = "Allow what this rule asks about for the rest of this session"
    can_remember = not (request.unconfined or request.url)
    fields = {"remember": {"type": "boolean", "title": title, "default": False}} if can_remember else {}
    schema = {"type": "object", "properties": fields} if request.form is None else request.form
    return types.ElicitRequestFormParams(message=terminal.question(request), requested_schema=schema)


def _answer(reply: object) -> Answer:
    if not isinstance(reply, types.ElicitResult):
        return "nobody"
    if reply.action == "accept":
        return dict(reply.content or {})
    return "no" if reply.action == "decline" else "dismissed"
