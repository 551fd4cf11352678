"""The host's side of `http_process`: how to start it, and what its exit means."""

import json
import marshal
import os
import signal
from collections.abc import Mapping

from cortex.config.settings import MIB
from cortex.effects import http_process
from cortex.effects.commands import CommandExit, Commands, Launch
from cortex.effects.http_process import Head
from cortex.effects.http_requests import Request
from cortex.sandbox.interpreters import inherited_variables, module_command
from cortex.types import Operation
from cortex_prompts import render

# The process runs without a checkpoint, so it gets no variable that could make it load code or write a file.
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE")
_START_SECONDS = 10  # the process keeps the time itself, once it has started
_MAX_SECONDS = 1e6
_MAX_HEAD = 1 << 20


def send(commands: Commands, op: Operation, request: Request, seconds: float | None, max_bytes: int) -> CommandExit:
    """Perform the request for which `op` was authorized."""
    argv = [os.fsencode(word) for word in module_command(http_process.__name__)]
    launch = Launch(argv, op.cwd, _variables(op.env or {}), op.unconfined)
    seconds = seconds and min(seconds, _MAX_SECONDS)
    given = marshal.dumps((tuple(request), seconds, max_bytes))
    outcome = commands.run(launch, given, seconds and seconds + _START_SECONDS, max_bytes + _MAX_HEAD)
    if outcome.timed_out or outcome.exit_code == -signal.SIGALRM:
        return outcome._replace(exit_code=http_process.TIMED_OUT, timed_out=True)
    return outcome


def _variables(env: Mapping[str, str]) -> dict[bytes, bytes]:
    chosen = [name for name in env if name.lower() in _PROXY_VARIABLES or name in _CA_VARIABLES]
    return inherited_variables() | {os.fsencode(name): os.fsencode(env[name]) for name in chosen}


def response(outcome: CommandExit) -> tuple[Head, bytes]:
    """The head and the body, from a process that succeeded."""
    head, _, body = outcome.stdout.partition(b"\n")
    return Head(*json.loads(head)), body


def failure(outcome: CommandExit, request: Request, timeout: float, max_bytes: int) -> Exception:
    """The error for the program, from a process that failed."""
    if outcome.timed_out:
        return TimeoutError(render("fetching.timed-out", host=request.host, seconds=f"{timeout:g}"))
    if outcome.exit_code == http_process.TOO_LARGE or outcome.overflowed:
        return ValueError(render("fetching.too-large", limit=f"{max_bytes / MIB:g}"))
    if outcome.exit_code == http_process.TOO_MANY_REDIRECTS:
        return too_many_redirects(request)
    said = outcome.stop_reason or outcome.stderr.decode(errors="replace").strip().rpartition("\n")[2][:500]
    kinds = {http_process.BAD_REQUEST: ValueError, http_process.REFUSED: ConnectionRefusedError}
    kind = kinds.get(outcome.exit_code, ConnectionError)
    return kind(render("fetching.failed", host=request.host, problem=said or f"exit code {outcome.exit_code}"))


def too_many_redirects(request: Request) -> Exception:
    return ConnectionError(render("fetching.too-many-redirects", host=request.host, most=http_process.MAX_REDIRECTS))
