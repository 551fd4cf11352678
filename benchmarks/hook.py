"""Hooks

The whole process, from start to exit, on a call from Claude Code, in a repository of 1,000 files with a `.env`.
cc-safety-net runs only before a tool and records nothing, so its run before the same tool is the baseline of each row.

While `cortex mcp` runs for the project, a hook is Python's start and one request to the hook server. With no server,
most of its time is imports: `typing`, msgspec, SQLite, and the shell analysis with its rules. A checkpoint and the
monitor each import more. A command that may write costs a snapshot in both of its hooks, and here changes one file.
Those two hooks are the slowest with a server too. Its largest parts then are the snapshot, loading the policy, which it
never keeps, and the monitor or the record.
"""

import compileall
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.checkpoints import populate
from benchmarks.harness import CHECKOUT, Row
from benchmarks.verdicts import PEER_VERSION, install_peer

_ROUNDS = 30
_CORTEX = str(Path(sys.executable).with_name("cortex"))
# Each call, with the names of its rows: for the hook before it and, if that is measured, for the hook after it.
_CALLS = (
    ("Bash", {"command": "git status"}, ("Hook before a read-only command", "Hook after a read-only command")),
    ("Bash", {"command": "npm test"}, ("Hook before a writing command", "Hook after a writing command")),
    ("Bash", {"command": "git push --force"}, ("Hook that refuses a command",)),
    ("Write", {"content": "new"}, ("Hook before a write, with its checkpoint", "Hook after a write")),
)


def measure() -> list[Row]:
    for package in ("cortex", "sdk", "prompts"):
        compileall.compile_dir(CHECKOUT / package, quiet=1)  # as an installer does
    with tempfile.TemporaryDirectory() as directory:
        root, home = Path(directory, "project").resolve(), Path(directory, "home").resolve()
        home.mkdir()
        populate(root, 1000)
        (root / ".env").write_text("API_KEY=b7Qm2xK9vL4pT8wZ3nR6\n")
        env = {"PATH": os.environ["PATH"], "HOME": str(home)}
        with _server(root, env):
            served = [row for call in _CALLS for row in _rows(*call, root, env, is_served=True)]
        return served + [row for call in _CALLS for row in _rows(*call, root, env, is_served=False)]


@contextlib.contextmanager
def _server(root: Path, env: dict[str, str]) -> Iterator[None]:
    with subprocess.Popen([_CORTEX, "mcp"], cwd=root, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdin and server.stdout
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        server.stdout.readline()
        yield


def _rows(
    tool: str, args: dict[str, str], names: tuple[str, ...], root: Path, env: dict[str, str], *, is_served: bool
) -> list[Row]:
    ours = [_CORTEX, "hook", "--agent", "claude"]
    theirs = [str(install_peer() / "node_modules" / ".bin" / "cc-safety-net"), "hook", "--claude-code"]
    payload = {"session_id": f"{names[0]} {is_served}", "cwd": str(root), "tool_name": tool}
    log = Path(env["HOME"], ".local/share/cortex/hook.log")

    def seconds(command: list[str], event: str, file: Path) -> float:
        tool_input = args | {"file_path": str(file)} if tool == "Write" else args
        given = json.dumps(payload | {"hook_event_name": event, "tool_use_id": file.stem, "tool_input": tool_input})
        started = time.perf_counter()
        done = subprocess.run(command, input=given, cwd=root, env=env, capture_output=True, text=True, check=True)
        taken = time.perf_counter() - started
        if event and (('"deny"' in done.stdout) != ("refuses" in names[0]) or log.exists()):
            raise RuntimeError(f"{command[0]} did not judge {args}: {done.stdout}{done.stderr}")
        return taken

    rounds = []
    for number in range(_ROUNDS + 1):
        file = root / f"{number}.txt"
        times = [seconds(ours, "PreToolUse", file)]
        if tool == "Write" or "writing" in names[0]:
            file.write_text(f"{payload}\n")
        times += [seconds(ours, "PostToolUse", file) for _ in names[1:]]
        bare = seconds([sys.executable, "-I", "-c", "pass"], "", file)
        rounds.append((*times, bare, seconds(theirs, "PreToolUse", file)))
    *medians, start, baseline = (statistics.median(times) * 1e3 for times in zip(*rounds[1:], strict=True))
    peer, rows = f"cc-safety-net {PEER_VERSION}", []
    for name, median in zip(names, medians, strict=True):
        label = name if is_served else f"{name}, with no server"
        rows.append(Row(label, median, baseline, "ms", peer, 0.3 if is_served else None))
        rows.append(Row(label, median, start, "ms", "`python -I -c pass`", 1.6 if is_served else None))
    return rows
