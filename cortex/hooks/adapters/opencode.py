"""The adapter for OpenCode. Its payloads come from Cortex's own plugin, `cortex/install/opencode.js`."""

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply, moment_of
from cortex.hooks.payloads import arguments, field, number, text_of
from cortex.types import TOOL_NAMES

_HOOKS = (Hook("before", "before"), Hook("after", "after"), Hook("prompt", "prompt"), Hook("stop", "stop"))
# OpenCode names an MCP tool SERVER_TOOL. These tools have an underscore too, but no server.
_NOT_MCP = ("apply_patch", "plan_enter", "plan_exit", *TOOL_NAMES)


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
    fields = {"action": answer.action, "reason": answer.reason, "args": answer.args, "note": answer.note}
    return Reply({key: value for key, value in fields.items() if value})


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
