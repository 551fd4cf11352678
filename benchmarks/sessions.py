"""Many sessions in one host

Each count of sessions gets a new host process, with a limit of 1,024 descriptors. The sessions are spread over up to
100 projects. Each runs one turn that writes a file and sets `state`. In the first 50 sessions and every twentieth after
them, the turn also runs a command, searches, and has a Python file checked. Then all are left alone for 30 seconds.

**Memory** is the proportional set size of the host and all its descendants, less the host's before it imported Cortex,
divided by the number of sessions. **Processes** are the host's descendants. Both stand beside a fixed budget. The
**peak** is the highest of the samples that are taken after every 50 sessions, while they are opened one after another.
Afterwards each session must still have its `state`.

A **first turn after idling** reads `state` and runs `true`, in each of the 30 sessions, with a pause after each. It
stands beside the turn after it.
"""

import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from benchmarks.harness import CHECKOUT, Row, succeed

if TYPE_CHECKING:
    from cortex import Session

_IDLE_SECONDS = 30
_DESCRIPTORS = 1024
_PROJECTS = 100
_LIGHT_TURN = "write('a.txt', 'a'); state.number = {}"
_FULL_TURN = "write('a.py', 'def f(): pass'); sh('true', check=True); assert grep('def f'); state.number = {}"


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as directory:
        env = {**os.environ, "HOME": directory, "CORTEX_HOME": f"{directory}/data", "PYTHONPATH": str(CHECKOUT)}
        few, many = (_in_new_host(count, directory, env) for count in (30, 1000))
    return [
        Row("30 idle sessions: memory of each", few["memory"] / 30, 3, "MiB", "the budget", 1),
        Row("30 idle sessions: processes", few["processes"], 10, "processes", "the budget", 1),
        Row("1,000 idle sessions: memory of each", many["memory"] / 1000, 3, "MiB", "the budget", 1),
        Row("1,000 idle sessions: processes", many["processes"], 10, "processes", "the budget", 1),
        Row("1,000 idle sessions: descriptors", many["descriptors"], _DESCRIPTORS, "descriptors", "the limit", None),
        Row("1,000 sessions: peak memory of each", many["peak memory"] / 1000, 3, "MiB", "the budget", 1),
        Row("1,000 sessions: peak descriptors", many["peak descriptors"], _DESCRIPTORS, "descriptors", "the limit", 1),
        Row("First turn after idling, with a command", few["waking"] * 1e3, few["awake"] * 1e3, "ms", "the next", None),
    ]


def _in_new_host(count: int, directory: str, env: dict[str, str]) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.sessions", str(count), f"{directory}/{count}"]
    return dict(json.loads(subprocess.check_output(command, env=env)))


def _host(count: int, directory: Path) -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    host, before = psutil.Process(), _memory()
    from cortex import Session

    with contextlib.ExitStack() as stack:
        sessions, samples = [], []
        for number in range(count):
            (root := directory / str(number % _PROJECTS)).mkdir(parents=True, exist_ok=True)
            sessions.append(session := stack.enter_context(Session(root)))
            succeed(session, (_LIGHT_TURN if number >= 50 and number % 20 else _FULL_TURN).format(number))
            if number % 50 == 49 or number == count - 1:
                samples.append((_memory() - before, host.num_fds()))
        time.sleep(_IDLE_SECONDS)
        figures = {"memory": _memory() - before, "processes": len(host.children(recursive=True))}
        figures["descriptors"] = host.num_fds()
        figures["peak memory"], figures["peak descriptors"] = map(max, zip(*samples, strict=True))
        pairs = [(_turn_seconds(session), _turn_seconds(session)) for session in sessions[:30]]
        figures["waking"], figures["awake"] = map(statistics.median, zip(*pairs, strict=True))
        if [succeed(session, "state.number").value for session in sessions] != list(range(count)):
            raise RuntimeError("a session has lost its state")
        return figures


def _turn_seconds(session: "Session") -> float:
    time.sleep(0.1)
    started = time.perf_counter()
    succeed(session, "sh('true', check=True); state.number")
    return time.perf_counter() - started


def _memory() -> float:
    """In MiB."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / (1 << 20)


if __name__ == "__main__":
    print(json.dumps(_host(int(sys.argv[1]), Path(sys.argv[2]))))
