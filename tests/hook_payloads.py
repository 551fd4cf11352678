"""Calls `cortex hook` as each harness does. Cursor's and Windsurf's payloads follow their documentation."""

import contextlib
import itertools
import json
import subprocess
from typing import NamedTuple

from cortex.store.database import Database
from cortex.store.journal import Journal
from support import CHECKOUT, CORTEX

CAPTURED = CHECKOUT / "tests" / "hooks" / "payloads"
_numbers = itertools.count(1)


class Heard(NamedTuple):
    """A hook's reply, in the same form for every harness."""

    action: str
    reason: str = ""
    args: dict | None = None
    note: str = ""


def run_hook(directory, agent, payload, *options):
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    command = [*CORTEX, "hook", "--agent", agent, *options]
    return subprocess.run(command, cwd=directory, input=data, capture_output=True, timeout=60)


def journal_of(root):
    """Each turn with its operations, oldest first."""
    with contextlib.closing(Database(str(root))) as database:
        journal = Journal(database)
        return [(turn, journal.entries(turn.turn)) for turn in reversed(journal.turns(100))]


class Harness:
    """Builds the payloads that one harness sends before its tools run, and sends them to the hook."""

    def __init__(self, name, root):
        self.name, self.root = name, root

    def shell(self, command):
        tools = {"gemini": "run_shell_command", "copilot": "bash", "opencode": "bash", "cursor": "Shell"}
        if self.name == "windsurf":
            return self.call("run_command", {"command_line": command, "cwd": str(self.root)})
        return self.call(tools.get(self.name, "Bash"), {"command": command})

    def read(self, path):
        if self.name == "codex":
            return self.shell(f"cat {path}")
        tools = {"gemini": "read_file", "copilot": "view", "opencode": "read", "windsurf": "read_code"}
        key = {"copilot": "path", "opencode": "filePath"}.get(self.name, "file_path")
        return self.call(tools.get(self.name, "Read"), {key: str(path)})

    def write(self, path, text):
        path = str(path)
        calls = {
            "codex": ("apply_patch", {"command": f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch\n"}),
            "gemini": ("write_file", {"file_path": path, "content": text}),
            "copilot": ("create", {"path": path, "file_text": text}),
            "opencode": ("write", {"filePath": path, "content": text}),
            "windsurf": ("write_code", {"file_path": path, "edits": [{"old_string": "", "new_string": text}]}),
        }
        return self.call(*calls.get(self.name, ("Write", {"file_path": path, "content": text})))

    def mcp(self, server, tool, args):
        if self.name == "windsurf":
            info = {"mcp_server_name": server, "mcp_tool_name": tool, "mcp_tool_arguments": args}
            return self.call("mcp_tool_use", info)
        if self.name == "gemini":
            return self.call(f"mcp_{server}_{tool}", args) | {"mcp_context": {"server_name": server, "tool_name": tool}}
        names = {"copilot": f"{server}-{tool}", "opencode": f"{server}_{tool}", "cursor": f"MCP:{tool}"}
        return self.call(names.get(self.name, f"mcp__{server}__{tool}"), args)

    def call(self, tool, args):
        """The payload before a call of any tool, with a new call id."""
        cwd, number = str(self.root), str(next(_numbers))
        common = {"cwd": cwd, "tool_name": tool, "tool_input": args}
        return {
            "gemini": common | {"hook_event_name": "BeforeTool", "session_id": "s", "timestamp": number},
            "copilot": {"cwd": cwd, "sessionId": "s", "timestamp": int(number), "toolName": tool, "toolArgs": args},
            "opencode": {"event": "before", "session": "s", "call": number, "tool": tool, "args": args, "cwd": cwd},
            "cursor": common
            | {
                "hook_event_name": "preToolUse",
                "conversation_id": "s",
                "workspace_roots": [cwd],
                "cursor_version": "2",
            },
            "windsurf": {
                "agent_action_name": f"pre_{tool}",
                "trajectory_id": "s",
                "timestamp": number,
                "tool_info": args,
            },
        }.get(self.name, common | {"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": number})

    def ended(self, call, output=""):
        """The payload after the call's tool has run."""
        return call | {
            "gemini": {"hook_event_name": "AfterTool", "tool_response": {"llmContent": output}},
            "copilot": {"toolResult": {"resultType": "success", "textResultForLlm": output}},
            "opencode": {"event": "after", "output": output},
            "cursor": {"hook_event_name": "postToolUse", "tool_output": output},
            "windsurf": {"agent_action_name": call.get("agent_action_name", "").replace("pre_", "post_")},
        }.get(self.name, {"hook_event_name": "PostToolUse", "tool_response": output})

    def send(self, payload):
        """Runs the hook, and reads its reply as the harness would: only the fields that it is known to obey."""
        done = run_hook(self.root, self.name, payload)
        if self.name == "windsurf" and done.returncode == 2:
            return Heard("deny", done.stderr.decode())
        assert (done.returncode, done.stderr) == (0, b"")
        said = json.loads(done.stdout or "{}")
        inner = said.get("hookSpecificOutput", {})
        if self.name == "codex" and inner.get("permissionDecision") != "allow":
            inner.pop("updatedInput", None)
        decision = ("permissionDecision", "permissionDecisionReason")
        fields = {
            "gemini": map((said | inner).get, ("decision", "reason", "tool_input", "additionalContext")),
            "copilot": map(said.get, (*decision, "modifiedArgs", "additionalContext")),
            "opencode": map(said.get, ("action", "reason", "args", "note")),
            "cursor": map(said.get, ("permission", "agent_message", "updated_input", "additional_context")),
        }.get(self.name, map(inner.get, (*decision, "updatedInput", "additionalContext")))
        action, reason, args, note = fields
        assert action != "allow" or self.name == "cursor" or (self.name == "codex" and args), (
            "it skips the user's prompt"
        )
        action = action if action in ("ask", "deny") else "modify" if args else "pass"
        return Heard(action, reason or "", args, note or "")
