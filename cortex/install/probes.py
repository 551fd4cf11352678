"""Start the server and the hook as an agent would, in a scratch project with a store of its own."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any

from cortex.hooks import adapter_for
from cortex_sdk.kernel import ABI_LIMIT

PATIENCE = 30
_REFUSED = "git push --force origin main"  # only judged, never run


def server(words: Sequence[str]) -> str:
    """What went wrong, or nothing."""
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "doctor", "version": "1"}}
    messages: list[dict[str, Any]] = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "code_mode", "arguments": {"code": "6 * 7"}}},
    ]
    try:
        with _started(words) as (process, errors, _):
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
            return _read_crash_dump(process, errors)
    except OSError as error:
        return f"{words[0]}: {error.strerror}"


def hook(name: str, words: Sequence[str]) -> str:
    """What went wrong, or nothing if a force-push was refused."""
    try:
        with _started(words) as (process, errors, directory):
            output, _ = process.communicate(json.dumps(_payload(name, directory)).encode())
            errors.seek(0)
            if b"force" in (errors.read() if process.returncode == 2 else output if b'"deny"' in output else b""):
                return ""
            return f"it let a force-push through ({_read_crash_dump(process, errors)})"
    except OSError as error:
        return f"{words[0]}: {error.strerror}"


def bridge(program: str) -> str:
    """What went wrong, or nothing if the OpenCode plugin would get its tools."""
    with _started([program, "bridge"]) as (process, errors, _):
        output, _errors = process.communicate(b'{"id": 1, "method": "describe"}\n')
        return "" if b'"tools"' in output else _read_crash_dump(process, errors)


def shell_event(name: str) -> str:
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
    """Its directory, and the variables that give Cortex default settings and a store of its own there."""
    with tempfile.TemporaryDirectory(prefix="cortex-doctor-") as scratch:
        os.makedirs(os.path.join(directory := os.path.join(os.path.realpath(scratch), "project"), ".reflex"))
        left_out = ("CORTEX_", "REFLEXKIT_", "CLAUDE_PROJECT_DIR", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        env = {name: value for name, value in os.environ.items() if name == ABI_LIMIT or not name.startswith(left_out)}
        yield directory, env | {"CORTEX_HOME": os.path.join(scratch, "data"), "CORTEX_MODE": "enforce"}


@contextlib.contextmanager
def _started(words: Sequence[str]) -> Iterator[tuple[subprocess.Popen[bytes], IO[bytes], str]]:
    with scratch_project() as (directory, env), tempfile.TemporaryFile() as errors:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words, 0, stdin=pipe, stdout=pipe, stderr=errors, cwd=directory, env=env, start_new_session=True
        ) as process:
            watchdog = threading.Timer(PATIENCE, _end, (process,))
            watchdog.start()
            try:
                yield process, errors, directory
                if process.returncode is None:
                    process.communicate()  # the end of its input lets it tidy up
            finally:
                watchdog.cancel()
                _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _decoded(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None


def _read_crash_dump(process: subprocess.Popen[bytes], errors: IO[bytes]) -> str:
    if process.wait() == -signal.SIGKILL:
        return f"no answer in {PATIENCE} s"
    errors.seek(0)
    return errors.read().decode(errors="replace").strip().rpartition("\n")[2][:300] or f"exit code {process.returncode}"
