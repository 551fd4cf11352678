"""From a harness's payload to the bytes of its reply. Whatever goes wrong in between lets the call through."""

from typing import TYPE_CHECKING

from cortex.hooks import adapter_for, error_log
from cortex.hooks.adapter import Payload, Reply
from cortex.hooks.client import Output
from cortex.hooks.payloads import decoded, encoded
from cortex.util import log

if TYPE_CHECKING:
    from cortex.hooks.resources import Resources


def reply_to(agent: str, event_name: str, data: bytes, root: str = "", kept: "Resources | None" = None) -> Output:
    """`root` is the project, if the command line named one. `kept` is what the hook server has open."""
    reply = _reply(agent, event_name, data, root, kept)
    stdout = b"" if reply.stdout is None else encoded(reply.stdout) + b"\n"
    return reply.exit_code, stdout, f"{reply.stderr}\n".encode("utf-8", "backslashreplace") if reply.stderr else b""


def _reply(agent: str, event_name: str, data: bytes, root: str, kept: "Resources | None") -> Reply:
    adapter = adapter_for(agent)
    try:
        if adapter.refuses_by_exit_code:
            log.write_to(error_log.log_path("hook-debug.log"))
        payload = _parsed(data)
        adapter = adapter_for(_sender(agent, payload))
        if (event := adapter.parse(payload, event_name)) is None:
            log.debug("the payload names no event that Cortex handles, so the call passes")
            return adapter.silence
        from cortex.hooks.dispatch import dispatch

        return adapter.format(event, dispatch(adapter, event, payload, root, kept))
    except Exception as error:
        if kept:  # the fault may lie in what was kept, so the hook is to try by itself
            raise
        error_log.log(agent, "the call was let through", error)
        return adapter.silence


def _parsed(data: bytes) -> Payload:
    try:
        payload = decoded(data.decode("utf-8", "surrogateescape").removeprefix("\ufeff"))
    except ValueError as error:
        raise ValueError(f"the input is not JSON: {error}") from None
    if not isinstance(payload, dict):
        raise ValueError("the input is not a JSON object")
    return payload


def _sender(agent: str, payload: Payload) -> str:
    """The harness that really sent this. Copilot and Cursor also run the hooks in Claude Code's settings."""
    if agent != "claude":
        return agent
    if "cursor_version" in payload:
        return "cursor"
    is_hybrid = "timestamp" in payload and "permission_mode" not in payload and "tool_use_id" not in payload
    return "copilot" if is_hybrid or "sessionId" in payload else agent
