"""What the tests of the agents' engine share: definitions, workers as real processes, and a real PostgreSQL."""

import contextlib
import glob
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from cortex.agents import repository
from cortex.agents.engine import events, records
from support import CORTEX, eventually, free_port

# Waits until the test makes the file `go`, and leaves its process id in `pid`.
HOLD = "echo $$ > pid; echo held >> trail; while [ ! -e go ]; do sleep 0.05; done"


def shell(id, run, **more):
    return {"id": id, "type": "shell", "run": run, **more}


def save(root, id, *steps, **more):
    """Save an agent that works in `root`."""
    repository.save(id, json.dumps({"cwd": str(root), "steps": steps, **more}).encode())


def trail(root):
    """The words that steps have appended to the file `trail`, which shows what ran and in which order."""
    return Path(root, "trail").read_text().split() if Path(root, "trail").exists() else []


def held(root, times=1):
    """Wait until a step has reached HOLD `times` times, and return its process."""
    eventually(lambda: trail(root).count("held") == times, 60)
    return psutil.Process(int(Path(root, "pid").read_text()))


def ended(run_id):
    """Wait for a run to finish, and return its record."""
    eventually(lambda: records.read(run_id).finished, 60)
    return records.read(run_id)


def started_steps(run_id):
    return [event["step"] for event in events.read(run_id) if event["type"] == "step_started"]


@contextlib.contextmanager
def running(*arguments):
    """A `cortex` command in a process group of its own, as a shell would start it."""
    process = subprocess.Popen(
        [*CORTEX, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )
    with process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)
            try:
                process.wait(30)
            finally:
                process.kill()


@contextlib.contextmanager
def worker():
    """A real `cortex worker`, once it is ready."""
    with running("worker") as process:
        # A worker looks for interrupted runs as it starts, and may report one before it says that it is ready.
        while (line := process.stdout.readline()).startswith("cortex: resuming"):
            pass
        assert "Cortex is running" in line, line
        yield process


@contextlib.contextmanager
def postgresql():
    """A server of our own on loopback. Yields the address of a database that does not exist yet."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    assert found, "PostgreSQL's server is not installed"
    programs = Path(found).resolve().parent
    # It refuses to run as root. In a user namespace it is not.
    prefix = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as log:
        data, port = f"{directory}/data", str(free_port())
        create = [programs / "initdb", "-D", data, "-U", "cortex", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([*prefix, *create], check=True, capture_output=True, cwd=directory)
        serve = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        with subprocess.Popen([*prefix, *serve], stdout=log, stderr=log, cwd=directory) as server:
            try:
                ask = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port, "-U", "cortex", "-d", "postgres"]
                eventually(lambda: subprocess.run(ask).returncode == 0, 60)
                yield f"postgresql://cortex@127.0.0.1:{port}/agents"
            finally:
                server.send_signal(signal.SIGINT)
