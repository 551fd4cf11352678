"""OpenCode, through Cortex's plugin. The two share a format of their own, in which every event gets an answer."""

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply, moment_of
from cortex.hooks.payloads import arguments, field, number, text_of

_HOOKS = (Hook("before", "before"), Hook("after", "after"), Hook("prompt", "prompt"), Hook("stop", "stop"))
_NOT_MCP = ("apply_patch", "plan_enter", "plan_exit", "code_mode", "dsh_exec")


def _parse(payload: Payload, given: str) -> Event | None:
    name = field(payload, "event") or given
    if not (moment := moment_of(name, _HOOKS)):
        return None
    server, tool = "", field(payload, "tool")
    if "_" in tool and tool not in _NOT_MCP:
        server, _, tool = tool.partition("_")
    return Event(
        name,
        moment,
        session=field(payload, "session"),
        cwd=field(payload, "cwd"),
        call=field(payload, "call"),
        tool=tool,
        server=server,
        args=arguments(payload.get("args")),
        output=text_of(payload.get("output")),
        exit_code=number(payload.get("exit_code")),
        failed=payload.get("failed") is True,
    )


def _format(event: Event, answer: Answer) -> Reply:
    said = {"action": answer.action, "reason": answer.reason, "args": answer.args, "note": answer.note}
    return Reply({key: value for key, value in said.items() if value})


ADAPTER = Adapter(
    "opencode",
    "OpenCode",
    Capabilities(ask=False, modify=True, note=True, send_back=False),
    _HOOKS,
    {
        "bash": "shell",
        "read": "read",
        "grep": "search",
        "write": "write",
        "edit": "edit",
        "multiedit": "edit",
        "patch": "patch",
        "apply_patch": "patch",
    },
    _parse,
    _format,
    silence=Reply({"action": "pass"}),
    writable=(".local/share/opencode/plans",),
)
