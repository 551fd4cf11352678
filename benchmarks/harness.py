"""What all benchmarks share. Each figure is a ratio to a baseline that is measured in the same run."""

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
    name: str
    ours: float
    baseline: float
    unit: str
    against: str
    target: float | None  # the highest ratio that is good enough


def compare(ours: Callable[[], object], baseline: Callable[[], object], rounds: int) -> tuple[float, float]:
    """Median seconds of each, after a warm-up. They take turns, so that a busy moment hits both."""
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds + 1):
        for job, taken in zip((ours, baseline), times, strict=True):
            started = time.perf_counter()
            job()
            taken.append(time.perf_counter() - started)
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])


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
    result = session.run(code, timeout=600)
    if not result.ok:
        raise RuntimeError(result.text)
    return result
