"""`tools`: find, describe and call outside tools."""

import marshal
from typing import Any

import msgspec

from cortex.effects.tools.registry import as_identifier
from cortex.session.handlers.context import Turn, handles
from cortex.types import Operation
from cortex.util.threads import unless_over
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire

_decode = msgspec.msgpack.Decoder(tuple[list[Any], dict[str, Any]]).decode
_KEPT_OUTPUT = 1 << 16


@handles(wire.CallTool, slow=True)
def call_tool(turn: Turn, call: wire.CallTool, blob: bytes) -> Any:
    tool = turn.tools.find(call.name, lambda: turn.over)
    asked = Operation("tool", tool=tool.name, arguments=tool.bind(*_decode(blob)), destructive=tool.destructive)
    with turn.gate.operation(asked) as (op, entry):
        value = unless_over(tool.start(op.arguments or {}), lambda: turn.over)
    turn.handled += (size := len(marshal.dumps(value)))
    if size > turn.max_file:
        raise ValueError(render("tools.too_large", name=tool.name, limit=f"{turn.settings.limits.file_mb:g}"))
    turn.gate.record_exit(op, entry, str(value)[-_KEPT_OUTPUT:], None)
    return value


@handles(wire.SearchTools, slow=True)
def search(turn: Turn, call: wire.SearchTools, blob: bytes) -> list[dict[str, str]]:
    found = turn.tools.search(call.words, lambda: turn.over, turn.note)
    if not found:
        turn.note(_why_nothing(turn.tools.names(), call.words))
    if len(found) > call.limit:
        turn.note(render("tools.more", count=len(found), limit=call.limit))
    return [
        {"name": as_identifier(tool.name), "description": tool.description.strip().partition("\n")[0][:200]}
        for tool in found[: call.limit]
    ]


def _why_nothing(names: list[str], words: str) -> str:
    if not names:
        return render("tools.none_configured")
    section = "tools.no_match" if words.strip() else "tools.none_offered"
    return render(section, words=words[:100], names=abbreviate_list(names, 20))


@handles(wire.DescribeTool, slow=True)
def describe(turn: Turn, call: wire.DescribeTool, blob: bytes) -> dict[str, Any]:
    tool = turn.tools.find(call.name, lambda: turn.over)
    details = {"description": tool.description, "parameters": dict(tool.parameters), "destructive": tool.destructive}
    return {"name": as_identifier(tool.name), **details}
