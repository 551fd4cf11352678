"""Saved agents

Webhooks: 1,000 calls, each sent twice with its idempotency key, from 8 threads to a real `cortex web`. On PostgreSQL a
`cortex worker` shares the work. Each run appends its number to a file, and that file is counted. Steps: a run of 50
`shell` steps, against a DBOS workflow of 50 steps that start the same command with `subprocess.run`, in the same
process and SQLite database. Both are timed from their first step to their last.

Beyond the bare step, a `shell` step is checked, sandboxed and journalled, and one that may write is checkpointed.
"""

import collections
import contextlib
import http.client
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from dbos import DBOS

from benchmarks.harness import CHECKOUT, Row
from cortex.agents.engine import records
from cortex.agents.engine.engine import Engine

sys.path.append(str(CHECKOUT / "tests"))
from saved_agents import postgresql, running, save, shell, trail, worker
from support import eventually

PACKAGES = ("dbos",)
RUNS = 1000
STEPS = 50
ROUNDS = 7
COMMANDS = {"reads": "git --version", "writes": "date > stamp"}


def measure() -> list[Row]:
    with _scratch() as root:
        rows = _steps(root)
    with _scratch() as root:
        rows += _webhooks(root, "SQLite")
    with _scratch() as root, postgresql() as url, mock.patch.dict(os.environ, CORTEX_DATABASE_URL=url), worker():
        return rows + _webhooks(root, "PostgreSQL")


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        (root := Path(directory, "project").resolve()).mkdir()
        (home := Path(directory, "home")).mkdir()
        given = {
            "HOME": str(home),
            "CORTEX_HOME": f"{home}/cortex",
            "CORTEX_DATABASE_URL": "",
            "CORTEX_WEB_TOKEN": "t" * 32,
        }
        with mock.patch.dict(os.environ, given):
            yield root


def _steps(root: Path) -> list[Row]:
    @DBOS.step()
    def bare_step(command: str) -> str:
        return subprocess.run(["bash", "-c", command], cwd=root, capture_output=True, text=True, check=True).stdout

    @DBOS.workflow()
    def bare(command: str) -> float:
        started = time.time()
        for _ in range(STEPS):
            bare_step(command)
        return time.time() - started

    def ours(agent_id: str) -> float:
        run_id = engine.start(agent_id)
        while not (run := records.read(run_id)).finished:
            time.sleep(0.1)
        if run.status != "succeeded":
            raise RuntimeError(run.error)
        return run.finished_at - run.started_at

    rows = []
    with Engine() as engine, engine.serve():
        for name, command in COMMANDS.items():
            save(root, name, *(shell(f"step{number}", command) for number in range(STEPS)))
            pairs = [(ours(name), bare(command)) for _ in range(ROUNDS + 1)][1:]
            mine, theirs = (statistics.median(times) * 1000 / STEPS for times in zip(*pairs, strict=True))
            rows.append(Row(f"A `shell` step that {name}: `{command}`", mine, theirs, "ms", "a bare DBOS step", 2))
    return rows


def _webhooks(root: Path, database: str) -> list[Row]:
    save(root, "hook", shell("mark", "echo {{input}} >> trail"), triggers=[{"type": "webhook", "secret": "s" * 32}])
    with running("-C", str(root), "web", "--port", "0", "--hook-rate", "0") as server:
        port = int(server.stdout.readline().rpartition(":")[2])

        def send(number: int) -> None:
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
                connection.request("POST", f"/hooks/hook/{'s' * 32}", str(number), {"Idempotency-Key": str(number)})
                if (answer := connection.getresponse()).status != 202:
                    raise RuntimeError(answer.read())

        started = time.time()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, sorted([*range(RUNS)] * 2)))
        for run_id in records.ids("hook"):
            eventually(lambda run_id=run_id: records.read(run_id).finished, 600)
    runs = records.latest("hook", 2 * RUNS)
    seconds = max(run.finished_at for run in runs) - started
    marks = collections.Counter(trail(root))
    wrong = sum(marks[str(number)] != 1 for number in range(RUNS))
    wrong = max(wrong, abs(len(runs) - RUNS), sum(run.status != "succeeded" for run in runs))
    return [
        Row(f"Webhook runs lost or doubled, {database}", wrong, RUNS, "runs", f"started; {seconds:.0f} s in all", 0)
    ]
