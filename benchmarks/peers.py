"""Beside other ways to run a model's Python

Each program gets a fresh namespace, and a function `read(path)` that the host provides. Only Cortex judges and
journals that call, and only Cortex and pydantic-monty run the program outside the host's process. smolagents' local
executor may import anything, and stock RestrictedPython has every built-in and guards that allow all. The ordinary
programs are the 63 model-written ones in `tests/cases/programs.jsonl`, which Cortex's own tests also use. A cold start
is a new process up to its first result and its exit. Memory is the proportional set size of all processes after 20
turns. A host call is the mean of 900 reads of a small file in one turn, less an empty turn.

A host call's time has no one cause: two switches between Python processes, eight system calls to find and open the real
file, the verdict and the journal's row. The read alone is RestrictedPython's row. `fs.read_many` pays those once for
thousands of files. A warm turn is mostly the fork, the confinement and the end of a fresh process.

The host call's ratio to pydantic-monty is the least steady figure here: on virtual machines of the same size it lies
between 0.4 and 1.5, so do not count on its target.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.engines import ENGINES, Run
from benchmarks.harness import CHECKOUT, Row, compare

PACKAGES = ("pydantic-monty", "smolagents", "RestrictedPython")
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
        ours = stack.enter_context(ENGINES["Cortex"]())
        columns = []
        for name in list(ENGINES)[1:]:
            with ENGINES[name]() as theirs:
                columns.append(_beside(name, ours, theirs))
    return [row for rows in zip(*columns, strict=True) for row in rows]


def _beside(name: str, ours: Run, theirs: Run) -> list[Row]:
    def timed(code: str, rounds: int) -> tuple[float, float]:
        return compare(*(partial(_expect, run, code) for run in (ours, theirs)), rounds)

    def apart(job: str) -> tuple[float, float]:
        return _apart("Cortex", job), _apart(name, job)

    warm, reads = timed("print(97)", 100), timed(_READS, 15)
    cold = compare(partial(_apart, "Cortex", "start"), partial(_apart, name, "start"), 7)
    calls = [(whole - empty) / _CALLS * 1e6 for whole, empty in zip(reads, warm, strict=True)]
    return [
        Row("Ordinary programs that fail", *apart("failures"), "of 63", name, None),
        Row("Cold start", cold[0] * 1e3, cold[1] * 1e3, "ms", name, None),
        Row("Warm turn", warm[0] * 1e3, warm[1] * 1e3, "ms", name, None),
        Row("Host call", calls[0], calls[1], "µs", name, 0.5 if name == "pydantic-monty" else None),
        Row("Computation, whole turn", *(time * 1e3 for time in timed(_SUMS, 5)), "ms", name, None),
        Row("Memory", *apart("memory"), "MB", name, None),
    ]


def _expect(run: Run, code: str) -> None:
    if (printed := run(code).strip()) != "97":
        raise RuntimeError(f"{code!r} printed {printed!r}")


def _apart(name: str, job: str) -> float:
    command = [sys.executable, "-m", "benchmarks.engines", name, job]
    if (name, job) == ("python script.py", "start"):
        command = [sys.executable, "-c", "print(1)"]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])
