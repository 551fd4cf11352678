"""The adapter for Codex. It runs a call even if a hook asks about it, and it does not report a command's exit code.

No hook runs before `write_stdin`, so what the model types into a running command cannot be judged.
"""

from msgspec.structs import replace

from cortex.hooks.adapter import Adapter, Answer, Capabilities, Event, Hook, Payload, Reply
from cortex.hooks.adapters.claude import read_envelope, with_warning, write_reply
from cortex.hooks.payloads import cut_exit_code, table


def _parse(payload: Payload, given: str) -> Event | None:
    if not (event := read_envelope(payload, given)):
        return None
    if event.tool == "apply_patch":
        output, exit_code = cut_exit_code(r"\AExit code: (\d{1,9})\nWall time: .*\nOutput:\n", event.output)
        return replace(event, output=output, failed=bool(exit_code))
    failed = table(payload.get("tool_response")).get("isError") is True
    # A command's `workdir` arrives as `cwd`, so that need not be in the project.
    return replace(event, launched_in="." if event.tool == "Bash" else "", failed=failed)


def _format(event: Event, answer: Answer) -> Reply:
    reply = write_reply(event, answer)
    if reply.stdout and answer.action == "modify":
        reply.stdout["hookSpecificOutput"]["permissionDecision"] = "allow"  # otherwise the new input is ignored
    return with_warning(reply, answer)


ADAPTER = Adapter(
    "codex",
    "Codex",
    Capabilities(ask=False, modify=True, note=True, send_back=True),
    (
        Hook("PreToolUse", "before"),
        Hook("PostToolUse", "after"),
        Hook("UserPromptSubmit", "prompt"),
        Hook("Stop", "stop"),
    ),
    {"Bash": "shell", "apply_patch": "patch", "view_image": "read"},
    _parse,
    _format,
    writable=(".codex/memories",),
    home_variable="CODEX_HOME",
)
