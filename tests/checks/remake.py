"""Remake fixtures/ by running the real tools on samples.txt: `python tests/checks/remake.py [TOOL...]`.

`python tests/checks/remake.py --faults [TOOL...]` runs them on faults.txt, for fixtures/faults.json.

The tools must be on PATH, and NODE_MODULES must name the directory that holds the JavaScript ones.
"""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

from faults import PROBLEMS, RECORDING, write_project
from recorded import EXPECTED, FIXTURES

# With these tools it matters whether stderr is mixed into stdout or follows it.
TWO_STREAMS = ("vitest", "cargo", "go")


def in_pipe(command, **where):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **where).stdout


def in_two_pipes(command, **where):
    done = subprocess.run(command, capture_output=True, **where)
    return done.stdout + done.stderr


def in_terminal(command, **where):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, 100))
    output = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, **where), contextlib.suppress(OSError):
        os.close(theirs)
        while chunk := os.read(ours, 65536):
            output += chunk
    os.close(ours)
    return output


def neutral(output, directory):
    text = re.sub(re.escape(str(directory)) + "(?!-)", "/project", output.decode())
    text = re.sub(r"[\w./-]*/node_modules/", "/project/node_modules/", text)
    text = re.sub(r"[\w./-]*/(lib/python3|bin/python|src/testing/|src/runtime/)", r"/usr/\1", text)
    text = re.sub(r"pytest-of-\w+", "pytest-of-user", text)
    return text.replace(str(directory.parent), "/tmp")


def environment(scratch):
    env = {name: os.environ[name] for name in ("PATH", "RUSTUP_HOME") if name in os.environ}
    env |= {"HOME": str(scratch), "TMPDIR": str(scratch), "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    env |= {"npm_config_update_notifier": "false", "DO_NOT_TRACK": "1", "GOTOOLCHAIN": "local"}
    return env | {"GOPATH": str(scratch / "gopath")}


def remake_faults(tool, scratch):
    directory = scratch / tool
    write_project("faults.txt", tool, directory)
    where = {"shell": True, "cwd": directory, "stdin": subprocess.DEVNULL, "env": environment(scratch)}
    recorded = json.loads(RECORDING.read_text()) if RECORDING.exists() else {}
    recorded[tool] = {
        command: neutral(in_two_pipes(command, **where), directory).split("\n") for command in PROBLEMS[tool]
    }
    RECORDING.write_text(json.dumps(recorded, indent=0, ensure_ascii=False) + "\n")


def remake(tool, scratch):
    directory, env = scratch / tool, environment(scratch)
    write_project("samples.txt", tool, directory)
    ways = {"pipe": in_pipe, "terminal": in_terminal} | ({"two pipes": in_two_pipes} if tool in TWO_STREAMS else {})
    outputs = {
        command: {
            way: neutral(
                run(command, shell=True, cwd=directory, stdin=subprocess.DEVNULL, env=env | colour(way)), directory
            ).split("\n")
            for way, run in ways.items()
        }
        for command in EXPECTED[tool]
    }
    FIXTURES.mkdir(exist_ok=True)
    (FIXTURES / f"{tool}.json").write_text(json.dumps(outputs, indent=0, ensure_ascii=False) + "\n")


def colour(way):
    return {} if way == "terminal" else {"NO_COLOR": "1"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, "node_modules").symlink_to(os.environ["NODE_MODULES"])
        table, make = (PROBLEMS, remake_faults) if "--faults" in sys.argv else (EXPECTED, remake)
        for chosen in [name for name in sys.argv[1:] if name != "--faults"] or table:
            make(chosen, Path(temporary).resolve())
