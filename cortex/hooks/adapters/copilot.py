"""The adapter for Copilot CLI.

Copilot also runs the hooks in Claude Code's settings. Those get Claude Code's event names, fields and tool names, but
Copilot's own tool arguments, so both formats are read here.
"""

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply, moment_of
from cortex.hooks.adapters import claude
from cortex.hooks.payloads import arguments, cut_exit_code, field, table, text_of

_HOOKS = (
    Hook("preToolUse", "before"),
    Hook("postToolUse", "after"),
    Hook("postToolUseFailure", "after"),
    Hook("userPromptSubmitted", "prompt"),
    Hook("agentStop", "stop"),
)
_EXIT = r"\n?<(?:shellId: \S+ completed|exited) with exit code (\d{1,9})>\s*\Z"


def _parse(payload: Payload, given: str) -> Event | None:
    name = field(payload, "hook_event_name") or given or _guessed_event(payload)
    if not (moment := moment_of(name, _HOOKS + claude.ADAPTER.hooks)):
        return None
    result = table(payload.get("toolResult") or payload.get("tool_result"))
    server, _, tool = field(payload, "toolName", "tool_name").rpartition("-")
    output = text_of(result or payload.get("error") or payload.get("prompt"))
    output, exit_code = cut_exit_code(_EXIT, output) if tool.lower() in ("bash", "powershell") else (output, None)
    args = arguments(payload.get("toolArgs") or payload.get("tool_input"))
    return Event(
        name,
        moment,
        session=field(payload, "sessionId", "session_id"),
        cwd=field(payload, "cwd"),
        sent_at=field(payload, "timestamp"),
        tool=tool,
        server=server,
        args=args,
        output=output,
        exit_code=exit_code,
        failed=name.endswith("Failure") or field(result, "resultType", "result_type") not in ("", "success"),
        # A command that outlasts its `initial_wait` runs on too.
        in_background=args.get("mode") in ("async", "background") or "is still running" in output[-400:],
        was_sent_back=payload.get("stop_hook_active") is True,
    )


def _guessed_event(payload: Payload) -> str:
    """The event, judging by the payload's keys. Payloads in Copilot's own format do not name it."""
    events = {"toolResult": "postToolUse", "error": "postToolUseFailure", "toolName": "preToolUse"}
    events |= {"stopReason": "agentStop", "prompt": "userPromptSubmitted"}
    return next((name for key, name in events.items() if key in payload), "")


def _format(event: Event, answer: Answer) -> Reply:
    as_claude = claude.write_reply(event, answer)
    if event.moment == "stop" or not as_claude.stdout:
        return as_claude
    fields = dict(as_claude.stdout["hookSpecificOutput"])
    del fields["hookEventName"]
    if "updatedInput" in fields:
        fields["modifiedArgs"] = fields.pop("updatedInput")
    # An event with a capital letter came through Claude Code's settings, and is answered in both formats.
    return Reply(fields | as_claude.stdout if event.name[0].isupper() else fields)


ADAPTER = Adapter(
    "copilot",
    "Copilot CLI",
    Capabilities(ask=True, modify=True, note=True, send_back=True),
    _HOOKS,
    {
        **claude.ADAPTER.tools,
        "bash": "shell",
        "powershell": "powershell",
        "write_bash": "keys",
        "write_powershell": "powershell-keys",
        "view": "read",
        "grep": "search",
        "rg": "search",
        "create": "write",
        "edit": "edit",
        "apply_patch": "patch",
    },
    _parse,
    _format,
    writable=(".copilot/session-state/*/plan.md", ".copilot/session-state/*/files"),
    home_variable="COPILOT_HOME",
)
