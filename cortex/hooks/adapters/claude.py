"""The adapter for Claude Code. Codex and Copilot CLI use much the same format, and share the public functions here."""

import os

from msgspec.structs import replace

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply, moment_of
from cortex.hooks.payloads import arguments, cut_exit_code, field, number, server_and_tool, table, text_of

_CAN = Capabilities(ask=True, modify=True, note=True, send_back=True)
_HOOKS = (
    Hook("PreToolUse", "before"),
    Hook("PostToolUse", "after"),
    Hook("PostToolUseFailure", "after"),
    Hook("UserPromptSubmit", "prompt"),
    Hook("Stop", "stop"),
)


def read_envelope(payload: Payload, given: str) -> Event | None:
    """The fields that all payloads in Claude Code's format have. `given` is the value of `--event`."""
    name = field(payload, "hook_event_name") or given
    if not (moment := moment_of(name, _HOOKS)):
        return None
    server, tool = server_and_tool(field(payload, "tool_name"))
    return Event(
        name,
        moment,
        session=field(payload, "session_id"),
        cwd=field(payload, "cwd"),
        call=field(payload, "tool_use_id"),
        tool=tool,
        server=server,
        args=arguments(payload.get("tool_input")),
        output=text_of(payload.get("tool_response") or payload.get("error") or payload.get("prompt")),
        failed=name == "PostToolUseFailure",
        was_sent_back=payload.get("stop_hook_active") is True,
    )


def _parse(payload: Payload, given: str) -> Event | None:
    if not (event := read_envelope(payload, given)):
        return None
    if event.moment == "after" and event.tool in ("Bash", "PowerShell"):
        result = table(payload.get("tool_response"))
        if event.failed:
            output, exit_code = cut_exit_code(r"\AExit code (\d{1,9})\n?", event.output)
            event = replace(event, output=output, exit_code=exit_code)
        elif not any(map(result.get, ("interrupted", "backgroundTaskId", "returnCodeInterpretation"))):
            event = replace(event, exit_code=0)
        event = replace(
            event, in_background=bool(result.get("backgroundTaskId") or event.args.get("run_in_background"))
        )
    milliseconds = number(payload.get("duration_ms"))
    event = replace(
        event,
        in_background=event.in_background or event.tool == "Monitor",
        duration=None if milliseconds is None else milliseconds / 1000,
        transcript=field(payload, "transcript_path"),
        facts={key: value for key in ("permission_mode", "agent_type") if (value := field(payload, key))},
    )
    # In `auto` mode a question may be answered without the user.
    can = replace(_CAN, ask=False) if payload.get("permission_mode") == "auto" else None
    return replace(event, launched_in=os.environ.get("CLAUDE_PROJECT_DIR", ""), can=can)


def write_reply(event: Event, answer: Answer) -> Reply:
    """A reply in Claude Code's format. A pass prints nothing, since `allow` would skip the user's own prompt."""
    if event.moment == "stop":
        return Reply({"decision": "block", "reason": answer.note} if answer.note else None)
    fields: Payload = {}
    if answer.action in ("ask", "deny"):
        fields |= {"permissionDecision": answer.action, "permissionDecisionReason": answer.reason}
    if answer.args is not None:
        fields["updatedInput"] = answer.args
    if answer.note:
        fields["additionalContext"] = answer.note
    return Reply({"hookSpecificOutput": {"hookEventName": event.name, **fields}} if fields else None)


def with_warning(reply: Reply, answer: Answer) -> Reply:
    """The reply with the answer's warning added, as a message for the user."""
    return Reply({**(reply.stdout or {}), "systemMessage": answer.warning}) if answer.warning else reply


def _format(event: Event, answer: Answer) -> Reply:
    return with_warning(write_reply(event, answer), answer)


ADAPTER = Adapter(
    "claude",
    "Claude Code",
    _CAN,
    _HOOKS,
    {
        "Bash": "shell",
        "PowerShell": "powershell",
        "Monitor": "shell",
        "Read": "read",
        "Grep": "search",
        "Write": "write",
        "Edit": "edit",
        "MultiEdit": "edit",
        "NotebookEdit": "edit",
    },
    _parse,
    _format,
    writable=(".claude/plans", ".claude/projects/*/memory", ".claude/agent-memory"),
    home_variable="CLAUDE_CONFIG_DIR",
)
