"""Hooks

The whole process, from start to exit, on a call from Claude Code. cc-safety-net runs only before a tool and records
nothing, so its run before the same tool is the baseline of every row.

Most of Cortex's time is Python's start and the imports: `typing`, msgspec, SQLite, and the shell analysis with its
rules. A checkpoint and the monitor each import more. A command that may write costs a snapshot in both of its hooks.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import CHECKOUT, Row
from benchmarks.verdicts import PEER_VERSION, install_peer

_ROUNDS = 30
# Each call, with the names of its rows: for the hook before it and, if that is measured, for the hook after it.
_CALLS = (
    ("Bash", {"command": "git status"}, ("Hook before a read-only command", "Hook after a read-only command")),
    ("Bash", {"command": "npm test"}, ("Hook before a writing command", "Hook after a writing command")),
    ("Bash", {"command": "git push --force"}, ("Hook that refuses a command",)),
    ("Write", {"content": "new"}, ("Hook before a write, with its checkpoint",)),
)


def measure() -> list[Row]:
    for package in ("cortex", "sdk", "prompts"):
        compileall.compile_dir(CHECKOUT / package, quiet=1)  # as an installer does
    with tempfile.TemporaryDirectory() as directory:
        root, home = Path(directory, "project").resolve(), Path(directory, "home").resolve()
        (root / ".git").mkdir(parents=True)
        home.mkdir()
        return [row for call in _CALLS for row in _rows(*call, root, home)]


def _rows(tool: str, args: dict[str, str], names: tuple[str, ...], root: Path, home: Path) -> list[Row]:
    ours = [str(Path(sys.executable).with_name("cortex")), "hook", "--agent", "claude"]
    theirs = [str(install_peer() / "node_modules" / ".bin" / "cc-safety-net"), "hook", "--claude-code"]
    payload = {"session_id": names[0], "cwd": str(root), "tool_name": tool}
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}

    def seconds(hook: list[str], event: str, file: Path) -> float:
        tool_input = args | {"file_path": str(file)} if tool == "Write" else args
        given = json.dumps(payload | {"hook_event_name": event, "tool_use_id": file.stem, "tool_input": tool_input})
        started = time.perf_counter()
        done = subprocess.run(hook, input=given, cwd=root, env=env, capture_output=True, text=True, check=True)
        taken = time.perf_counter() - started
        if ('"deny"' in done.stdout) != ("refuses" in names[0]) or (home / ".local/share/cortex/hook.log").exists():
            raise RuntimeError(f"{hook[0]} did not judge {args}: {done.stdout}{done.stderr}")
        return taken

    rounds = []
    for number in range(_ROUNDS + 1):
        (file := root / f"{number}.txt").write_text(names[0])
        times = [seconds(ours, event, file) for event in ("PreToolUse", "PostToolUse")[: len(names)]]
        rounds.append((*times, seconds(theirs, "PreToolUse", file)))
    *medians, baseline = (statistics.median(times) * 1e3 for times in zip(*rounds[1:], strict=True))
    peer = f"cc-safety-net {PEER_VERSION}"
    return [Row(name, median, baseline, "ms", peer, 0.7) for name, median in zip(names, medians, strict=True)]
