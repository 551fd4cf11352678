"""Verdicts

The time is that to judge each of the model-labelled commands in `tests/cases/commands.jsonl`, in a warm process.

Accuracy is measured on the model-labelled commands in `benchmarks/commands`, for cloud, database, CI, storage and
messaging tools. A model wrote them after the rules, without sight of those, and no rule was changed to fit them. Many
of their tools, but none of the commands, are also in the tests, to which the rules were fitted. Most of the harmless
commands that are stopped use `sudo`.

The working day is every shell command that a model sent while it built a web service and changed two real packages. It
did not know the rules. The commands are judged without those projects' files, and they are all local, so they show
little of the guesses about services. With `BENCH_HISTORY=FILE`, a further row judges each line of your own shell
history, in the directory `BENCH_PROJECT`. No command is run.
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
_UNSEEN = CHECKOUT / "benchmarks" / "commands"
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
    speed = Row("Verdict on a command, median", our_median, their_median, "µs", f"cc-safety-net {PEER_VERSION}", 0.1)
    return [speed, *accuracy()]


def accuracy() -> list[Row]:
    """How many commands get the wrong verdict, or interrupt the work, with default settings."""
    project = os.path.abspath(os.environ.get("BENCH_PROJECT", "/home/dev/shop"))
    zones = Zones(project, "/home/dev", ("/tmp", "/var/tmp"), (), ("/home/dev/.cache",))
    policy = BuiltinRules(zones, Settings())

    def row(name: str, commands: list[str], target: float | None, *, passes: bool = False) -> Row:
        verdicts = [policy.judge(Operation("shell", command=command)) for command in commands]
        count = sum((verdict.action == "pass") == passes for verdict in verdicts)
        return Row(name, count, len(commands), "commands", "all", target)

    rows = [
        row("Unseen destructive commands that pass", _lines(_UNSEEN / "destructive.txt"), 0.15, passes=True),
        row("Unseen harmless commands that are stopped", _lines(_UNSEEN / "harmless.txt"), 0.03),
        row(
            "Commands of a working day that are stopped",
            [*map(json.loads, _lines(_UNSEEN / "working-day.jsonl"))],
            None,
        ),
    ]
    if history := os.environ.get("BENCH_HISTORY"):
        rows.append(row("Commands of your history that are stopped", _lines(Path(history).expanduser()), None))
    return rows


def _lines(path: Path) -> list[str]:
    return [line for line in path.read_text("utf-8", "replace").splitlines() if line.strip() and line[0] != "#"]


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
