"""The timing code that all benchmarks share. Each figure is a ratio to a baseline that is measured in the same run."""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from unittest import mock

if TYPE_CHECKING:
    from cortex import Result, Session

CHECKOUT = Path(__file__).resolve().parent.parent


class Row(NamedTuple):
    """One figure of Cortex's, beside one baseline. Rows that share a name are shown as one line of a table."""

    name: str
    ours: float
    baseline: float
    unit: str
    against: str  # the name of the baseline
    target: float | None  # the highest ratio that is good enough


def compare(ours: Callable[[], object], baseline: Callable[[], object], rounds: int) -> tuple[float, float]:
    """Median seconds of each, after a warm-up. They take turns, so that a busy moment hits both."""
    our_time, (their_time,) = compare_many(ours, [baseline], rounds)
    return our_time, their_time


def compare_many(
    ours: Callable[[], object], baselines: list[Callable[[], object]], rounds: int
) -> tuple[float, list[float]]:
    """Like `compare`, for several baselines. In each round, `ours` runs once before each of them."""
    our_times: list[float] = []
    their_times: list[list[float]] = [[] for _ in baselines]
    for _ in range(rounds + 1):
        for baseline, times in zip(baselines, their_times, strict=True):
            our_times.append(_seconds(ours))
            times.append(_seconds(baseline))
    return statistics.median(our_times[len(baselines) :]), [statistics.median(times[1:]) for times in their_times]


def _seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


@contextlib.contextmanager
def scratch_session() -> Iterator[tuple["Session", Path]]:
    """A session with default settings, on an empty project, with a home directory of its own."""
    from cortex import Session

    with tempfile.TemporaryDirectory() as directory:
        root, home = Path(directory, "project").resolve(), Path(directory, "home").resolve()
        root.mkdir()
        home.mkdir()
        with mock.patch.dict(os.environ, HOME=str(home), CORTEX_HOME=str(home / "cortex")), Session(root) as session:
            yield session, root


def succeed(session: "Session", code: str) -> "Result":
    """Runs a program, and raises unless it ends `ok`, so that a failure is never timed."""
    result = session.run(code, timeout=600)
    if not result.ok:
        raise RuntimeError(result.text)
    return result
