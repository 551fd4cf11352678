"""Verdicts

The time to judge each of the model-labelled commands in `tests/cases/commands.jsonl`, in a warm process.

Accuracy is not measured here. The tests require the right verdict for those commands and for the model-labelled ones in
`tests/reflexes/cases`, but the rules were written to fit them, so they do not predict accuracy on new commands. Expect
a dangerous command to pass if no rule names its tool.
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
from cortex.reflexes.policy import BuiltinRules
from cortex.types import Operation

PEER_VERSION = "2.4.5"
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
    our_median, their_median = (statistics.median(times) * 1e6 for times in (ours, theirs))
    return [Row("Verdict on a command, median", our_median, their_median, "µs", f"cc-safety-net {PEER_VERSION}", 0.1)]


def _our_times(commands: list[str], root: Path, home: Path) -> list[float]:
    policy = BuiltinRules(Zones(str(root), str(home)), Settings())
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
        cwd=install_peer(),
        env={"PATH": os.environ["PATH"], "HOME": str(home)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    times: list[float] = json.loads(timed.stdout)
    return times


def install_peer() -> Path:
    """Installs cc-safety-net under build/ unless it is there, and returns its directory."""
    directory = CHECKOUT / "build" / f"cc-safety-net-{PEER_VERSION}"
    if not (directory / "node_modules" / "cc-safety-net").is_dir():
        directory.mkdir(parents=True, exist_ok=True)
        options = ["--prefix", str(directory), "--ignore-scripts", "--no-audit", "--no-fund", "--silent"]
        subprocess.run(["npm", "install", *options, f"cc-safety-net@{PEER_VERSION}"], check=True)
    return directory
