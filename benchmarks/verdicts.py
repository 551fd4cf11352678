"""Verdicts

The commands of `tests/cases/commands.jsonl`, judged in a warm process by Cortex and by cc-safety-net.

Accuracy is not timed, and was counted once with `cortex check --batch`, on model-labelled commands that were written
before their verdicts were seen. With common tools, 292 of 295 dangerous commands were stopped; in a set aimed at rare
tools, 53 of 90. None of 398 look-alikes and 509 everyday commands was. Most misses have rules now and the sets are in
`tests/reflexes/cases`, so expect a tool that no rule names to pass.
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import CHECKOUT, Row
from cortex.config.settings import Settings
from cortex.config.zones import Zones
from cortex.reflexes.policy import Policy
from cortex.types import Operation

_VERSION = "2.4.5"
_ROUNDS = 5
_TIMER = """
import { readFileSync } from "node:fs";
import { checkCommand } from "cc-safety-net/api";
const { commands, cwd, rounds } = JSON.parse(readFileSync(0, "utf8"));
const times = [];
for (let round = 0; round <= rounds; round++)
  for (const command of commands) {
    const started = performance.now();
    checkCommand({ command, cwd });
    if (round) times.push((performance.now() - started) / 1000);
  }
console.log(JSON.stringify(times));
"""


def measure() -> list[Row]:
    lines = (CHECKOUT / "tests" / "cases" / "commands.jsonl").read_text().splitlines()
    commands = [json.loads(line)["command"] for line in lines]
    with tempfile.TemporaryDirectory() as directory:
        root, home = Path(directory, "project").resolve(), Path(directory, "home").resolve()
        root.mkdir()
        home.mkdir()
        theirs = _their_times(commands, root, home)
        ours = _our_times(commands, root, home)
    medians = (statistics.median(times) * 1e6 for times in (ours, theirs))
    return [Row("Verdict on a command, median", next(medians), next(medians), "µs", f"cc-safety-net {_VERSION}", 0.1)]


def _our_times(commands: list[str], root: Path, home: Path) -> list[float]:
    policy = Policy(Zones(str(root), str(home)), Settings())
    times = []
    for command in commands * (_ROUNDS + 1):
        started = time.perf_counter()
        policy.judge(Operation("shell", command=command))
        times.append(time.perf_counter() - started)
    return times[len(commands) :]


def _their_times(commands: list[str], root: Path, home: Path) -> list[float]:
    timed = subprocess.run(
        ["node", "--input-type=module", "--eval", _TIMER],
        input=json.dumps({"commands": commands, "cwd": str(root), "rounds": _ROUNDS}),
        cwd=_installed(),
        env={"PATH": os.environ["PATH"], "HOME": str(home)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    times: list[float] = json.loads(timed.stdout)
    return times


def _installed() -> Path:
    directory = CHECKOUT / "build" / f"cc-safety-net-{_VERSION}"
    if not (directory / "node_modules" / "cc-safety-net").is_dir():
        directory.mkdir(parents=True, exist_ok=True)
        options = ["--prefix", str(directory), "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        subprocess.run(["npm", "install", *options, f"cc-safety-net@{_VERSION}"], check=True)
    return directory
