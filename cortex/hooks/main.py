"""The hook's process: a payload in, a reply out. Whatever goes wrong in between lets the call through."""

import os
import sys
from typing import TYPE_CHECKING, NoReturn

from cortex.hooks import NAMES, adapter_for, error_log, fast_imports
from cortex.util import log

if TYPE_CHECKING:
    from cortex.hooks.adapter import Payload, Reply


def run_and_exit(arguments: list[str]) -> NoReturn:
    fast_imports.install()
    os._exit(run(arguments))  # all is written and closed, so the interpreter need not tidy up


def run(arguments: list[str], root: str = "") -> int:
    """Answer the event on standard input. Returns the exit code."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    options = dict(zip(words[::2], words[1::2], strict=False))
    if (agent := options.get("--agent", "")) not in NAMES:
        problem = f"hook needs --agent, with one of {', '.join(NAMES)}"
        error_log.log(agent, problem)
        _write(2, f"cortex: {problem}\n".encode())
        return 1  # most harnesses take 2 for a refusal
    reply = _reply(agent, options.get("--event", ""), root)
    if reply.stdout is not None:
        from cortex.hooks.payloads import encoded

        _write(1, encoded(reply.stdout) + b"\n")
    if reply.stderr:
        _write(2, f"{reply.stderr}\n".encode("utf-8", "backslashreplace"))
    return reply.exit_code


def _reply(agent: str, event_name: str, root: str) -> "Reply":
    adapter = adapter_for(agent)
    try:
        if adapter.refuses_by_exit_code:
            log.write_to(error_log.log_path("hook-debug.log"))
        payload = _read_payload()
        adapter = adapter_for(_sender(agent, payload))
        if (event := adapter.parse(payload, event_name)) is None:
            log.debug("the payload names no event that Cortex handles, so the call passes")
            return adapter.silence
        from cortex.hooks.dispatch import dispatch

        return adapter.format(event, dispatch(adapter, event, payload, root))
    except Exception as error:
        error_log.log(agent, "the call was let through", error)
        return adapter.silence


def _read_payload() -> "Payload":
    from cortex.hooks.payloads import decoded

    try:
        payload = decoded(sys.stdin.buffer.read().decode("utf-8", "surrogateescape").removeprefix("\ufeff"))
    except ValueError as error:
        raise ValueError(f"the input is not JSON: {error}") from None
    if not isinstance(payload, dict):
        raise ValueError("the input is not a JSON object")
    return payload


def _sender(agent: str, payload: "Payload") -> str:
    """The harness that really sent this. Copilot and Cursor also run the hooks in Claude Code's settings."""
    if agent != "claude":
        return agent
    if "cursor_version" in payload:
        return "cursor"
    is_hybrid = "timestamp" in payload and "permission_mode" not in payload and "tool_use_id" not in payload
    return "copilot" if is_hybrid or "sessionId" in payload else agent


def _write(descriptor: int, data: bytes) -> None:
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError:
        pass  # the harness has stopped listening
