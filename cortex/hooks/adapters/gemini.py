"""The adapter for Gemini CLI.

A hook never asks here: a question hangs a headless run, and the payload does not say whether the run is headless.
"""

import re

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply, moment_of
from cortex.hooks.payloads import arguments, cut_exit_code, field, table, text_of

_HOOKS = (
    Hook("BeforeTool", "before"),
    Hook("AfterTool", "after"),
    Hook("BeforeAgent", "prompt"),
    Hook("AfterAgent", "stop"),
)


def _parse(payload: Payload, given: str) -> Event | None:
    name = field(payload, "hook_event_name") or given
    if not (moment := moment_of(name, _HOOKS)):
        return None
    mcp, result = table(payload.get("mcp_context")), table(payload.get("tool_response"))
    tool = field(mcp, "tool_name") or field(payload, "tool_name")
    output = text_of(result).removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    output, exit_code = _command_result(output) if tool == "run_shell_command" and output else (output, None)
    is_background = arguments(payload.get("tool_input")).get("is_background") is True
    return Event(
        name,
        moment,
        session=field(payload, "session_id"),
        cwd=field(payload, "cwd"),
        sent_at=field(payload, "timestamp"),
        tool=tool,
        server=field(mcp, "server_name"),
        args=arguments(payload.get("tool_input")),
        output=field(payload, "prompt") if moment == "prompt" else output,
        exit_code=exit_code,
        failed=bool(result.get("error")),
        in_background=is_background or "\nBackground PIDs: " in text_of(result),
        was_sent_back=payload.get("stop_hook_active") is True,
    )


def _command_result(text: str) -> tuple[str, int | None]:
    """A command's output and exit code. Gemini CLI names the code only if it is not 0.

    The process ids are cut, since they would make every result differ from the last and hide a loop from the monitor.
    """
    bare = re.sub(r"(\nBackground PIDs: [\d, ]+)?\nProcess Group PGID: \d+\Z", "", text)
    output, exit_code = cut_exit_code(r"\nExit Code: (\d{1,9})\Z", bare)
    if exit_code is None and text.startswith("Output: ") and not re.search(r"\n(Signal|Error): .*\Z", bare):
        exit_code = 0
    return output.removeprefix("Output: "), exit_code


def _format(event: Event, answer: Answer) -> Reply:
    reply = _reply(event, answer)
    if not answer.warning or answer.action == "deny":
        return reply
    return Reply({**(reply.stdout or {}), "systemMessage": answer.warning})


def _reply(event: Event, answer: Answer) -> Reply:
    if answer.action == "deny" or (event.moment == "stop" and answer.note):
        return Reply({"decision": "deny", "reason": answer.reason or answer.note})
    if answer.args is not None:
        return Reply({"hookSpecificOutput": {"hookEventName": event.name, "tool_input": answer.args}})
    if answer.note and event.moment == "after":
        return Reply({"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": answer.note}})
    return Reply()


ADAPTER = Adapter(
    "gemini",
    "Gemini CLI",
    Capabilities(ask=False, modify=True, note=True, send_back=True),
    _HOOKS,
    {
        "run_shell_command": "shell",
        "read_file": "read",
        "read_many_files": "read",
        "grep_search": "search",
        "search_file_content": "search",
        "write_file": "write",
        "replace": "edit",
    },
    _parse,
    _format,
    writable=(".gemini/tmp/*/plans", ".gemini/tmp/*/*/plans", ".gemini/tmp/*/memory", ".gemini/GEMINI.md"),
)
