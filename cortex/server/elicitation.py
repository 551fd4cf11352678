"""A request for approval as an MCP form, and the client's reply as an answer."""

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from cortex.result import Request
from cortex.server.turns import Answer, Question
from cortex.util import terminal

_FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))
_KEY = "approval"


def is_offered(context: ServerRequestContext) -> bool:
    return context.session.check_client_capability(_FORMS)


async def ask_now(context: ServerRequestContext, question: Question) -> None:
    """Before protocol 2026-07-28, the server asks in the middle of the call."""
    form = _form(question.request)
    try:
        reply = await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
    except (MCPError, ValueError):
        question.answer("nobody")
    else:
        question.answer(_answer(reply))


def input_required(question: Question, ticket: str) -> types.InputRequiredResult:
    """Since 2026-07-28, the call ends with the question, and the client calls again with the answer."""
    requests: types.InputRequests = {_KEY: types.ElicitRequest(params=_form(question.request))}
    return types.InputRequiredResult(input_requests=requests, request_state=ticket)


def answer_in(call: types.CallToolRequestParams) -> Answer:
    return _answer((call.input_responses or {}).get(_KEY))


def _form(request: Request) -> types.ElicitRequestFormParams:
    """Accepting it as it stands means once."""
    title = "Allow what this rule asks about for the rest of this session"
    fields = {} if request.unconfined else {"remember": {"type": "boolean", "title": title, "default": False}}
    schema = {"type": "object", "properties": fields}
    return types.ElicitRequestFormParams(message=terminal.question(request), requested_schema=schema)


def _answer(reply: object) -> Answer:
    if not isinstance(reply, types.ElicitResult) or reply.action == "cancel":
        return "nobody"
    if reply.action == "decline":
        return "no"
    return "session" if (reply.content or {}).get("remember") is True else "once"
