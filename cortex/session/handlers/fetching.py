"""`fetch`. A request passes the gate as the `curl` command that would make it, and a sandboxed process sends it.

A redirect to another origin is a new request, with a verdict and a row in the journal of its own.
"""

import contextlib
import math
import os
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cortex.effects import hints
from cortex.session.handlers.commands import operation_of
from cortex.session.handlers.context import Turn, handles
from cortex.types import Operation
from cortex_prompts import render
from cortex_sdk import wire
from cortex_sdk.errors import Denied

if TYPE_CHECKING:
    from cortex.effects.http_process import Head
    from cortex.effects.http_requests import Request

_JOURNALED = 1 << 16  # bytes from the end of a body, which is more than the journal keeps


@handles(wire.Fetch, slow=True)
def fetch(turn: Turn, call: wire.Fetch, blob: bytes) -> tuple[str, int, list[tuple[str, str]], bytes]:
    from cortex.effects import http_client, http_process, http_requests

    if call.timeout is not None and not 0 < call.timeout < math.inf:
        raise ValueError(f"timeout must be a positive number of seconds, not {call.timeout!r}")
    request = http_requests.Request(call.method, call.url, call.headers, blob if call.has_body else None)
    spent = 0.0
    for _ in range(http_process.MAX_REDIRECTS + 1):
        head, body, duration = _send(turn, call, http_requests.checked(request), spent)
        if not head.redirect:
            return head.url, head.status, head.headers, body
        if not http_requests.is_http(head.redirect):
            raise ValueError(render("fetching.bad-redirect", host=request.host, url=repr(head.redirect[:200])))
        if head.method == "GET" != request.method:  # an earlier redirect has dropped the body
            request = http_requests.redirected(request, 303, request.url)
        request = http_requests.redirected(request, head.status, head.redirect)
        spent += duration
    raise http_client.too_many_redirects(request)


def _send(turn: Turn, call: wire.Fetch, request: "Request", spent: float) -> tuple["Head", bytes, float]:
    """Judge, perform and record one request. `spent` is how much of the timeout the ones before it took."""
    from cortex.effects import http_client, http_process, http_requests

    command, stdin = http_requests.as_curl(request)
    asked = operation_of(turn, wire.Command([os.fsencode(command)], True, call.cwd, call.env), stdin or b"", False)
    decision = turn.gate.decide(replace(asked, address=request.url))
    # Not `gate.command`: the process writes no file, so the workspace needs no checkpoint.
    with turn.gate.operation(decision) as (op, entry):
        if op.command != asked.command:
            if (modified := http_requests.from_curl(op.command, op.stdin)) is None:
                message = render("fetching.modified", command=turn.mask(op.command)[:1000])
                raise Denied(message, decision.enforced.rules[0], decision.enforced.reason)
            request = http_requests.checked(modified)
        timeout = min(call.timeout or math.inf, request.max_seconds)
        left = None if timeout == math.inf else max(timeout - spent, 0.001)
        started = time.monotonic()
        with turn.deadline.paused() if call.timeout else contextlib.nullcontext():
            outcome = http_client.send(turn.commands, op, request, left, turn.max_file)
    # The proxy's own 403 or 502 must not pass for the server's answer.
    may_be_proxys = outcome.exit_code or http_client.response(outcome)[0].status in (403, 502)
    if turn.network and may_be_proxys and (problem := turn.network.take_problem(request.url, started)):
        turn.gate.record_exit(op, entry, str(problem), outcome.exit_code or http_process.FAILED)
        if isinstance(problem, Denied):
            turn.gate.refusals[str(problem)] = None
        raise problem
    if outcome.exit_code:
        error = http_client.failure(outcome, request, timeout, turn.max_file)
        entry.outcome = "timed out" if outcome.timed_out else entry.outcome
        turn.gate.record_exit(op, entry, str(error), outcome.exit_code)
        if isinstance(error, ConnectionError) and (hint := _network_hint(turn, op)):
            turn.note(hint)
            turn.gate.events.denied(op)
            error = ConnectionError(f"{error}. {hint}")
        raise error
    head, body = http_client.response(outcome)
    turn.gate.record_exit(op, entry, body[-_JOURNALED:].decode(errors="replace"), 0)
    turn.handled += len(body)
    return head, body, outcome.duration


def _network_hint(turn: Turn, op: Operation) -> str:
    if turn.shell.is_read_only:
        return hints.read_only_hint(turn.shell)
    return " ".join(hints.sandbox_hints(op, "", True, turn.settings, turn.shell))
