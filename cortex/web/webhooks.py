"""Webhooks: `POST /hooks/<id>/<secret>` starts a run. The secret in the URL takes the place of the server's token."""

import contextlib
import json
import os
from email.message import Message

from fastapi import APIRouter, HTTPException, Request
from starlette.concurrency import run_in_threadpool

from cortex.agents import repository
from cortex.agents.schema import WebhookTrigger
from cortex.types import CortexError
from cortex.util import log
from cortex.web.security import is_among, read_body
from cortex.web.state import Server

router = APIRouter()


@router.post("/hooks/{id}/{secret:path}", status_code=202)
async def call(server: Server, request: Request, id: str, secret: str) -> dict[str, str]:
    # A wrong id and a wrong secret get the same answer, and neither counts against the rate limit.
    hooks = [one for one in await run_in_threadpool(_webhooks_of, id) if is_among(os.fsencode(secret), [one.secret])]
    if not hooks:
        raise HTTPException(404, "there is no such webhook: the id or the secret is wrong, or agent.json is not valid")
    if seconds := server.hook_rate.wait(id):
        why = f"more than {server.hook_rate.per_minute:,} calls a minute; `cortex web --hook-rate` sets the limit"
        raise HTTPException(429, why, {"Retry-After": str(seconds)})
    text = input_of(request, await read_body(request, server.hook_bytes))
    key = idempotency_key(request)
    return {"runId": await run_in_threadpool(server.engine.start, id, text, "webhook", key, by=hooks[0])}


def input_of(request: Request, body: bytes) -> str:
    """A run's input: the string under `input` if the body is such a JSON object, and otherwise the whole body."""
    declared = Message()
    declared["content-type"] = kind = request.headers.get("content-type", "")
    charset = declared.get_content_charset() or "utf-8"
    try:
        text = body.decode(charset).removeprefix("\ufeff")
    except (ValueError, LookupError):
        raise HTTPException(400, f"the body is not {charset[:40]} text") from None
    if not kind.lower().startswith("text/"):  # not only application/json: by default curl sends JSON as a form
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(text), dict) and isinstance(found.get("input"), str):
                return str(found["input"])
    return text


def idempotency_key(request: Request) -> str | None:
    return request.headers.get("idempotency-key") or None


def _webhooks_of(id: str) -> list[WebhookTrigger]:
    try:
        triggers = repository.load(id).triggers
    except CortexError:
        log.exception("a webhook was called for an agent that cannot be loaded")
        return []
    return [one for one in triggers if isinstance(one, WebhookTrigger) and one.has_secret]
