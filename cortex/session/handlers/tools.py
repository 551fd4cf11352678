"""`tools`: find, describe and call outside tools."""

import marshal
from functools import partial
from typing import Any

import msgspec

from cortex.effects.tools.tool import Caller, as_identifier
from cortex.session.handlers import tool_questions, tool_results
from cortex.session.handlers.context import Turn, handles
from cortex.types import Operation
from cortex.util.threads import unless_over
from cortex_prompts import abbreviate_list, render
from cortex_sdk import wire

_decode = msgspec.msgpack.Decoder(tuple[list[Any], dict[str, Any]]).decode
_KEPT_OUTPUT = 1 << 16
_PROGRESS_CHARS = 200


@handles(wire.CallTool, slow=True)
def call_tool(turn: Turn, call: wire.CallTool, blob: bytes) -> Any:
    tool = turn.tools.find(call.name, lambda: turn.over)
    destructive = tool.is_destructive(turn.settings.appetite)
    asked = Operation("tool", tool=tool.name, arguments=tool.bind(*_decode(blob)), destructive=destructive)
    with turn.gate.operation(asked) as (op, entry):
        reply = unless_over(tool.start(op.arguments or {}, _caller(turn, tool.name)), lambda: turn.over)
        if reply.error is not None:
            tool_results.show(turn, tool.name, reply)
            raise RuntimeError(render("tools.failed", name=tool.name, why=reply.error))
    answer = tool_results.for_program(reply)
    turn.handled += (size := len(marshal.dumps(answer[0])))
    if size > turn.max_file:
        raise ValueError(render("tools.too_large", name=tool.name, limit=f"{turn.settings.limits.file_mb:g}"))
    turn.gate.record_exit(op, entry, tool_results.for_journal(reply)[-_KEPT_OUTPUT:], None)
    tool_results.show(turn, tool.name, reply)
    return answer


def _caller(turn: Turn, name: str) -> Caller:
    def on_progress(text: str) -> None:
        turn.gate.activity = f"tool {name}: {turn.mask(text)[:_PROGRESS_CHARS]}"

    return Caller(on_progress, partial(tool_questions.ask, turn), turn.note, turn.deadline.paused)


@handles(wire.SearchTools, slow=True)
def search(turn: Turn, call: wire.SearchTools, blob: bytes) -> list[dict[str, str]]:
    found = turn.tools.search(call.words, lambda: turn.over, turn.note)
    if not found:
        for why in turn.tools.unavailable.values():
            turn.note(why)
        if turn.tools.names() or not turn.tools.unavailable:
            turn.note(_why_nothing(turn.tools.names(), call.words))
    if len(found) > call.limit:
        turn.note(render("tools.more", words=call.words[:100], count=len(found), limit=call.limit))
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
    return {
        "name": as_identifier(tool.name),
        "description": tool.description,
        "parameters": dict(tool.parameters),
        **({} if tool.output_schema is None else {"outputSchema": dict(tool.output_schema)}),
        "destructive": tool.is_destructive(turn.settings.appetite),
    }
