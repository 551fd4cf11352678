"""The adapter for Cursor. It takes output that is not JSON for a refusal, so a pass needs an explicit `allow` reply.

Cortex installs only the general events. The narrower ones for one kind of tool are understood too.
"""

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply, moment_of
from cortex.hooks.payloads import arguments, field, number, text_of

_HOOKS = (
    Hook("preToolUse", "before"),
    Hook("postToolUse", "after"),
    Hook("postToolUseFailure", "after"),
    Hook("beforeSubmitPrompt", "prompt"),
    Hook("stop", "stop"),
)
_ASKS = Capabilities(ask=True, modify=False, note=False, send_back=False)
_DENIES = Capabilities(ask=False, modify=False, note=False, send_back=False)
# Each narrow event, with the tool that it implies and what a hook can do there. The payload holds the tool's arguments.
_NARROW = {
    "beforeShellExecution": ("Shell", _ASKS),
    "afterShellExecution": ("Shell", _DENIES),
    "beforeMCPExecution": ("", _ASKS),
    "beforeReadFile": ("Read", _DENIES),
    "afterFileEdit": ("Write", _DENIES),
}


def _parse(payload: Payload, given: str) -> Event | None:
    name = field(payload, "hook_event_name") or given
    name = name[:1].lower() + name[1:]  # a hook in Claude Code's settings may get a capitalised event name
    implied, can = _NARROW.get(name, ("", None))
    if not (moment := ("before" if name.startswith("before") else "after") if can else moment_of(name, _HOOKS)):
        return None
    roots, cwd = payload.get("workspace_roots"), field(payload, "cwd")
    roots = [root for root in roots if isinstance(root, str)] if isinstance(roots, list) else []
    root = next((root for root in roots if f"{cwd}/".startswith(f"{root}/")), roots[0] if roots else "")
    result = arguments(payload.get("tool_output"))
    return Event(
        name,
        moment,
        session=field(payload, "conversation_id", "session_id"),
        cwd=cwd or root,
        launched_in=root,
        call=field(payload, "tool_use_id"),
        tool=implied or field(payload, "tool_name").removeprefix("MCP:"),
        args=payload if implied else arguments(payload.get("tool_input")),
        output=text_of(result) or field(payload, "tool_output", "output", "error_message", "prompt"),
        exit_code=number(result.get("exitCode")),
        failed=name == "postToolUseFailure",
        in_background=arguments(payload.get("tool_input")).get("is_background") is True,
        was_sent_back=bool(payload.get("loop_count")),
        can=can,
    )


def _format(event: Event, answer: Answer) -> Reply:
    if event.moment == "prompt":
        return Reply({"continue": True})
    if event.moment != "before":
        key = "followup_message" if event.moment == "stop" else "additional_context"
        return Reply({key: answer.note} if answer.note else {})
    fields: Payload = {"permission": "allow"}
    if answer.action in ("ask", "deny"):
        fields = {"permission": answer.action, "user_message": answer.reason, "agent_message": answer.reason}
    return Reply(fields if answer.args is None else fields | {"updated_input": answer.args})


ADAPTER = Adapter(
    "cursor",
    "Cursor",
    Capabilities(ask=False, modify=True, note=True, send_back=True),
    _HOOKS,
    {
        "Shell": "shell",
        "Bash": "shell",
        "Read": "read",
        "Grep": "search",
        "Write": "write",
        "Edit": "edit",
        "StrReplace": "edit",
        "Delete": "delete",
    },
    _parse,
    _format,
    silence=Reply({"permission": "allow"}),
    writable=(".cursor/plans",),
)
