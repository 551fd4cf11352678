"""The adapter for Windsurf. A hook can only refuse a call, with exit code 2 and the reason on standard error."""

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply, moment_of
from cortex.hooks.payloads import arguments, field, table, text_of

_ACTIONS = ("run_command", "read_code", "write_code", "mcp_tool_use")
_HOOKS = (
    *(Hook(f"pre_{action}", "before") for action in _ACTIONS),
    *(Hook(f"post_{action}", "after") for action in _ACTIONS),
    Hook("pre_user_prompt", "prompt"),
    Hook("post_cascade_response", "stop"),
)


def _parse(payload: Payload, given: str) -> Event | None:
    name = field(payload, "agent_action_name") or given
    if not (moment := moment_of(name, _HOOKS)):
        return None
    info, is_mcp = table(payload.get("tool_info")), name.endswith("mcp_tool_use")
    return Event(
        name,
        moment,
        session=field(payload, "trajectory_id"),
        cwd=field(info, "cwd"),
        launched_in=".",
        sent_at=field(payload, "timestamp"),
        tool=field(info, "mcp_tool_name") if is_mcp else name.partition("_")[2],
        server=field(info, "mcp_server_name"),
        args=arguments(info.get("mcp_tool_arguments")) if is_mcp else info,
        output=text_of(info.get("mcp_result") or info.get("user_prompt")),
    )


def _format(event: Event, answer: Answer) -> Reply:
    return Reply(stderr=answer.reason, exit_code=2) if answer.action == "deny" else Reply()


ADAPTER = Adapter(
    "windsurf",
    "Windsurf",
    Capabilities(ask=False, modify=False, note=False, send_back=False),
    _HOOKS,
    {"run_command": "shell", "read_code": "read", "write_code": "write"},
    _parse,
    _format,
    writable=(".codeium/windsurf/memories", ".windsurf/plans"),
    refuses_by_exit_code=True,
)
