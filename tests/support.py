"""Helpers that the tests of several packages share."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
CORTEX = [sys.executable, "-I", "-m", "cortex"]


def needs(program):
    """A mark that skips the test unless this program is on PATH."""
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def can_list_sockets():
    """Whether this kernel can leave single unix sockets open in the strict sandbox. Older ones close them all."""
    from cortex.sandbox.backends.landlock import BACKEND

    return not BACKEND.why_no_socket_list


def cases(name):
    """The records of a JSON Lines file in tests/cases."""
    return [json.loads(line) for line in (CHECKOUT / "tests" / "cases" / name).read_text().splitlines()]


def run_git(directory, *args):
    return subprocess.run(["git", *args], cwd=directory, check=True, capture_output=True, text=True).stdout


def make_files(directory, files):
    """Writes a dict from relative paths to text or bytes, and makes the parent directories."""
    for name, content in files.items():
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def cortex(directory, *args, stdin=""):
    """Runs the command line in a real process, and returns the `CompletedProcess`."""
    return subprocess.run([*CORTEX, *args], cwd=directory, input=stdin, capture_output=True, text=True, timeout=120)


def value(session, code, **options):
    """Runs a program that must succeed, and returns its value."""
    result = session.run(code, **options)
    assert result.ok, result.text
    return result.value


def eventually(condition, seconds=20):
    """Polls until `condition()` is true, and returns its result."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def tree_of(directory):
    """Maps each path below a directory, except `.git`, to its mode and its content or link target."""
    found = {}
    for parent, directories, files in os.walk(directory):
        directories[:] = [name for name in directories if name != ".git"]
        for path in (Path(parent, name) for name in directories + files):
            content = os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            found[str(path.relative_to(directory))] = (oct(path.lstat().st_mode), content)
    return found


def harness_verdict(harness, op):
    """The verdict of a harness's own rules on an operation, in a project that is the harness's directory."""
    from cortex.config.settings import Settings
    from cortex.config.zones import compute_zones
    from cortex.permissions import service
    from cortex.reflexes.policy import BuiltinRules

    rules = BuiltinRules(compute_zones(harness.directory, Settings(), harness.environ), Settings())
    return service.judge(service.HarnessRules().current(harness), rules, op)
