"""Beside other ways to run a model's Python

Each program gets a fresh namespace, and a function `read(path)` that the host process provides. Only Cortex judges and
records that call, and only Cortex and pydantic-monty run the program outside the host process. smolagents' local
executor may import anything, and stock RestrictedPython has every built-in and guards that allow all. All five are
timed in one loop, in which Cortex runs before each peer.

- **Ordinary programs** are the 63 model-written ones in `tests/cases/programs.jsonl`, which Cortex's tests also use.
- A **cold start** is a new process, up to its first result and its exit. Each engine is used as a library. The next row
  times the installed `cortex run -c 1` against `python -I -c pass`, in a project that has been used before.
- A **warm turn** prints one number. For Cortex it is mostly the kernel's work for a fresh worker: the fork, some 600
  page faults and the exit. A single turn leaves part of that to the pause after it; ten back to back cannot.
- A **host call** is the mean of 900 reads of a small file in one turn, less a warm turn. For Cortex it is two switches
  between processes, eight system calls to find and open the real file, the verdict and the journal's row.
  RestrictedPython's figure is the read alone. `fs.read_many` shares that overhead among thousands of files. The ratio
  to pydantic-monty is not steady, since that is about three times as fast when its two processes share a core.
- **Computation** is a loop of 200,000 dictionary updates.
- **Memory** is the proportional set size of all processes after 20 turns.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.engines import ENGINES, Run
from benchmarks.harness import CHECKOUT, Row, compare_many

PACKAGES = ("pydantic-monty", "smolagents", "RestrictedPython")
_PYTHON = "python script.py"
_TARGETS = {
    ("Warm turn", "pydantic-monty"): 2,
    ("Warm turn, ten back to back", _PYTHON): 0.1,
    ("Host call", "pydantic-monty"): 0.5,
}
_CALLS = 900  # pydantic-monty allows 1,000 in a run
_READS = f"for number in range({_CALLS}):\n    text = read('small.txt')\nprint(len(text))"
_SUMS = """
def work():
    counts = {}
    for number in range(200000):
        key = number % 97
        counts[key] = counts.get(key, 0) + number * number
    return len(counts)
print(work())
"""


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        (root := Path(directory, "project")).mkdir()
        (root / "small.txt").write_text("x" * 97)
        stack.enter_context(mock.patch.dict(os.environ, CORTEX_HOME=f"{directory}/data", PYTHONPATH=str(CHECKOUT)))
        stack.enter_context(contextlib.chdir(root))
        return _rows(*(stack.enter_context(engine()) for engine in ENGINES.values()))


def _rows(ours: Run, *peers: Run) -> list[Row]:
    """Each list of figures here has one for each engine, in the order of `ENGINES`, which starts with Cortex."""

    def timed(code: str, rounds: int, times: int = 1) -> list[float]:
        wholes = _milliseconds([partial(_expect, run, code, times) for run in (ours, *peers)], rounds)
        return [whole / times for whole in wholes]

    warm, reads = timed("print(97)", 100), timed(_READS, 15)
    cold = _milliseconds([partial(_in_new_process, name, "start") for name in ENGINES], 7)
    calls = [(whole - empty) / _CALLS * 1e3 for whole, empty in zip(reads, warm, strict=True)]
    measures = [
        ("Ordinary programs that fail", "of 63", [_in_new_process(name, "failures") for name in ENGINES]),
        ("Cold start", "ms", cold),
        ("Warm turn", "ms", warm),
        ("Warm turn, ten back to back", "ms", timed("print(97)", 20, times=10)),
        ("Host call", "µs", calls),
        ("Computation, whole turn", "ms", timed(_SUMS, 5)),
        ("Memory", "MB", [_in_new_process(name, "memory") for name in ENGINES]),
    ]
    rows = [
        Row(name, figures[0], figure, unit, peer, _TARGETS.get((name, peer)))
        for name, unit, figures in measures
        for peer, figure in zip(list(ENGINES)[1:], figures[1:], strict=True)
    ]
    after_cold_start = 2 * len(peers)
    return [*rows[:after_cold_start], _cold_run(), *rows[after_cold_start:]]


def _cold_run() -> Row:
    commands = ([Path(sys.executable).with_name("cortex"), "run", "-c", "1"], [sys.executable, "-I", "-c", "pass"])
    jobs = [partial(subprocess.run, command, check=True, capture_output=True) for command in commands]
    return Row("Cold `cortex run -c 1`", *_milliseconds(jobs, 15), "ms", _PYTHON, 12)


def _milliseconds(jobs: list[Callable[[], object]], rounds: int) -> list[float]:
    ours, theirs = compare_many(jobs[0], jobs[1:], rounds)
    return [seconds * 1e3 for seconds in (ours, *theirs)]


def _expect(run: Run, code: str, times: int) -> None:
    for _ in range(times):
        if (printed := run(code).strip()) != "97":
            raise RuntimeError(f"{code!r} printed {printed!r}")


def _in_new_process(name: str, job: str) -> float:
    command = [sys.executable, "-m", "benchmarks.engines", name, job]
    if (name, job) == (_PYTHON, "start"):
        command = [sys.executable, "-c", "print(1)"]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])
