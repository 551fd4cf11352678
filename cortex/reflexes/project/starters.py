"""What `cortex reflex new` writes: a reflex that works, with one rule to replace."""

import json

from cortex.config.trust.files import FOLDER, File, Files
from cortex.reflexes.project.discovery import MANIFEST

_PYTHON = '''\
"""Refuse commands that mention NAME-example."""


def on_tool_call(ctx):
    # ctx has tool, command, paths, cwd, agent, raw and options. The actions are pass, ask, deny and modify.
    if ctx.tool == "Bash" and "NAME-example" in ctx.command:
        return {"action": "deny", "reason": "Say why, and what to do instead."}
    return {"action": "pass"}
'''
_JAVASCRIPT = """\
export default {
  name: "NAME",
  // ctx has tool, command, paths, cwd, agent, raw and options. The actions are pass, ask, deny and modify.
  onToolCall(ctx) {
    if (ctx.tool === "Bash" && ctx.command?.includes("NAME-example"))
      return { action: "deny", reason: "Say why, and what to do instead." };
    return { action: "pass" };
  },
};
"""
_SHELL = """\
#!/bin/sh
# Each event is one line of JSON, and gets one line back. The actions are pass, ask, deny and modify.
while IFS= read -r event; do
  case $event in
    *NAME-example*) echo '{"action": "deny", "reason": "Say why, and what to do instead."}' ;;
    *) echo '{"action": "pass"}' ;;
  esac
done
"""


def starter(name: str, language: str) -> tuple[str, Files]:
    """Its path in the project, and its files."""
    path = f"{FOLDER}/{name}"
    if language == "shell":
        manifest = {"name": name, "entry": "main.sh", "events": ["onToolCall"], "tools": ["Bash"]}
        return path, {
            f"{path}/{MANIFEST}": File(f"{json.dumps(manifest, indent=2)}\n".encode()),
            f"{path}/main.sh": File(_SHELL.replace("NAME", name).encode(), executable=True),
        }
    path, source = (f"{path}.py", _PYTHON) if language == "python" else (f"{path}.mjs", _JAVASCRIPT)
    return path, {path: File(source.replace("NAME", name).encode())}
