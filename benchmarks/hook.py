"""Hooks

The whole process, from start to exit, on a call from Claude Code. cc-safety-net runs only before a tool and records
nothing, so its run before the same tool is the baseline of every row.

Most of Cortex's time is Python's start and the imports: `typing`, msgspec, SQLite, and the shell analysis with its
rules. A checkpoint and the monitor each import more.
"""

import compileall
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import CHECKOUT, Row, compare
from benchmarks.verdicts import PEER_VERSION, install_peer

_ROUNDS = 30
_CALLS = {
    "Hook before a command": ("PreToolUse", "Bash", {"command": "npm test"}),
    "Hook that refuses a command": ("PreToolUse", "Bash", {"command": "git push --force"}),
    "Hook before a write, with its checkpoint": ("PreToolUse", "Write", {"content": "new"}),
    "Hook after a command": ("PostToolUse", "Bash", {"command": "npm test"}),
}


def measure() -> list[Row]:
    for package in ("cortex", "sdk", "prompts"):
        compileall.compile_dir(CHECKOUT / package, quiet=1)  # as an installer does
    with tempfile.TemporaryDirectory() as directory:
        root, home = Path(directory, "project").resolve(), Path(directory, "home").resolve()
        (root / ".git").mkdir(parents=True)
        home.mkdir()
        return [_row(name, root, home) for name in _CALLS]


def _row(name: str, root: Path, home: Path) -> Row:
    event, tool, args = _CALLS[name]
    ours = [str(Path(sys.executable).with_name("cortex")), "hook", "--agent", "claude"]
    theirs = [str(install_peer() / "node_modules" / ".bin" / "cc-safety-net"), "hook", "--claude-code"]
    payload = {"session_id": name, "cwd": str(root), "tool_name": tool}
    env, calls = {"PATH": os.environ["PATH"], "HOME": str(home)}, itertools.count()

    def call(hook: list[str], event: str) -> None:
        file = root / f"{next(calls)}.txt"
        file.write_text(file.name)
        tool_input = args | {"file_path": str(file)} if tool == "Write" else args
        given = json.dumps(payload | {"hook_event_name": event, "tool_use_id": file.stem, "tool_input": tool_input})
        done = subprocess.run(hook, input=given, cwd=root, env=env, capture_output=True, text=True, check=True)
        if ('"deny"' in done.stdout) != ("refuses" in name) or (home / ".local/share/cortex/hook.log").exists():
            raise RuntimeError(f"{hook[0]} did not judge {args}: {done.stdout}{done.stderr}")

    times = compare(lambda: call(ours, event), lambda: call(theirs, "PreToolUse"), _ROUNDS)
    return Row(name, times[0] * 1e3, times[1] * 1e3, "ms", f"cc-safety-net {PEER_VERSION}", 0.7)
