"""The doctor's probes: start the server or the hook as a harness would, and see whether it answers correctly.

Each runs in a scratch project with a data directory of its own. It returns what went wrong, or an empty string.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from cortex.hooks import adapter_for
from cortex.util import log
from cortex_sdk.kernel import ABI_LIMIT

TIMEOUT_SECONDS = 30
_REFUSED = "git push --force origin main"  # only judged, never run


class _Started(NamedTuple):
    process: subprocess.Popen[bytes]
    errors: IO[bytes]  # a temporary file that receives its standard error
    directory: str


def server(argv: Sequence[str]) -> str:
    """Start an MCP server with this command, and have it run a small program."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "doctor", "version": "1"}}
    messages: list[dict[str, Any]] = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "code_mode", "arguments": {"code": "6 * 7"}}},
    ]
    try:
        with _started(argv) as (process, errors, _):
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):
                for message in messages:
                    process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            for line in process.stdout:
                match _decoded(line):
                    case {"id": 2, "result": {"content": [{"text": str(text)}]}} if "42" in text.split():
                        return ""
                    case {"id": 2} as reply:
                        return f"a small program gave {json.dumps(reply)[:300]}"
            return _why_it_failed(process, errors)
    except OSError as error:
        return f"{argv[0]}: {error.strerror}"


def hook(name: str, argv: Sequence[str]) -> str:
    """Start a hook with this command, and send it a force-push in the harness's format. It must refuse."""
    try:
        with _started(argv) as (process, errors, directory):
            output, _ = process.communicate(json.dumps(_payload(name, directory)).encode())
            errors.seek(0)
            is_refused = process.returncode == 2 or b'"deny"' in output
            reason = errors.read() if process.returncode == 2 else output
            if is_refused and b"force" in reason:
                return ""
            return f"it let a force-push through ({_why_it_failed(process, errors)})"
    except OSError as error:
        return f"{argv[0]}: {error.strerror}"


def bridge(program: str) -> str:
    """Start `cortex bridge`, and ask for its tools as the OpenCode plugin does."""
    with _started([program, "bridge"]) as (process, errors, _):
        output, _errors = process.communicate(b'{"id": 1, "method": "describe"}\n')
        return "" if b'"tools"' in output else _why_it_failed(process, errors)


def shell_event(name: str) -> str:
    """The event that the harness sends before it runs a shell command."""
    return next(hook.event for hook in adapter_for(name).hooks if hook.moment == "before")


def _payload(name: str, cwd: str) -> dict[str, Any]:
    event, given = shell_event(name), {"command": _REFUSED}
    tool = next(tool for tool, use in adapter_for(name).tools.items() if use == "shell")
    usual = {"hook_event_name": event, "session_id": "doctor", "cwd": cwd, "tool_name": tool, "tool_input": given}
    payloads: dict[str, dict[str, Any]] = {
        "copilot": {"sessionId": "doctor", "cwd": cwd, "toolName": "bash", "toolArgs": given},
        "opencode": {"event": event, "session": "doctor", "cwd": cwd, "tool": tool, "args": given},
        "cursor": {**usual, "conversation_id": "doctor", "cursor_version": "1", "workspace_roots": [cwd]},
        "windsurf": {"agent_action_name": event, "tool_info": {"command_line": _REFUSED, "cwd": cwd}},
    }
    return payloads.get(name, usual)


@contextlib.contextmanager
def scratch_project() -> Iterator[tuple[str, dict[str, str]]]:
    """Yields a temporary project, and an environment that gives Cortex default settings and its own data there."""
    with tempfile.TemporaryDirectory(prefix="cortex-doctor-") as scratch:
        os.makedirs(os.path.join(directory := os.path.join(os.path.realpath(scratch), "project"), ".reflex"))
        left_out = ("CORTEX_", "REFLEXKIT_", "CLAUDE_PROJECT_DIR", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        env = {name: value for name, value in os.environ.items() if name == ABI_LIMIT or not name.startswith(left_out)}
        yield directory, env | {"CORTEX_HOME": os.path.join(scratch, "data"), "CORTEX_MODE": "enforce"}


@contextlib.contextmanager
def _started(argv: Sequence[str]) -> Iterator[_Started]:
    """Start a command in a scratch project. Its process group is killed at the time limit, or when the block ends."""
    with scratch_project() as (directory, env), tempfile.TemporaryFile() as errors:
        log.debug("probing %s", argv)
        pipe = subprocess.PIPE
        with subprocess.Popen(
            argv, 0, stdin=pipe, stdout=pipe, stderr=errors, cwd=directory, env=env, start_new_session=True
        ) as process:
            watchdog = threading.Timer(TIMEOUT_SECONDS, _kill, (process,))
            watchdog.start()
            try:
                yield _Started(process, errors, directory)
                if process.returncode is None:
                    process.communicate()  # the end of its input lets it tidy up
            finally:
                watchdog.cancel()
                _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _decoded(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _why_it_failed(process: subprocess.Popen[bytes], errors: IO[bytes]) -> str:
    """Wait for the process, and give the last line of its errors, or else how it ended."""
    if process.wait() == -signal.SIGKILL:
        return f"no answer in {TIMEOUT_SECONDS} s"
    errors.seek(0)
    return errors.read().decode(errors="replace").strip().rpartition("\n")[2][:300] or f"exit code {process.returncode}"
