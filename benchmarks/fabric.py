"""The fabric

A lookup among 2,000 and among 100,000 learned responses, hashing included, against a bare indexed `SELECT` on the same
file. Each round looks up 2,000 situations. Among 100,000, no round repeats one.

After a lookup for every 32 rows, a fabric copies its served responses into memory, and it drops the copy when another
process writes. The rows without a target show lookups that have no copy to use, and what making one costs.
"""

import contextlib
import itertools
import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.harness import Row
from cortex.fabric import Fabric
from cortex.fabric.fabric import table_of

_COUNTS, _BATCH, _ROUNDS = (2000, 100_000), 2000, 40
_BETWEEN_WRITES = 50  # lookups
_AGAINST = "a bare indexed SELECT"
Shape = Callable[[int], dict[str, Any]]
_SHAPES: dict[str, Shape] = {
    "flat": lambda n: {"lang": "en", "has_code": n % 2 == 0, "is_question": True, "length": "short", "source": f"s{n}"},
    "nested": lambda n: {"task": {"id": n, "tags": ["a", "b"]}, "weight": 0.5},
}


def measure() -> list[Row]:
    return [row for count in _COUNTS for name, shape in _SHAPES.items() for row in _rows(count, name, shape)]


def _rows(count: int, name: str, shape: Shape) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Fabric(path := f"{directory}/reflexes.db") as fabric,
        contextlib.closing(sqlite3.connect(path)) as bare,
    ):
        table = table_of(fabric)
        table.database.run(lambda _: [table.add("R", shape(n), f"agent-{n % 7}") for n in range(count)], write=True)
        table.rows("UPDATE reflexes SET hits = 6, strength = 6.0 / 7")
        table.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        hashes = [row[0] for row in bare.execute("SELECT key_hash FROM reflexes ORDER BY id")]
        order = random.Random(1).sample(range(count), count)
        known, keys = [shape(n) for n in order], [hashes[n] for n in order]
        unknown, absent = [shape(count + n) for n in order], [key[::-1] for key in keys]
        among = f"among {count:,} responses, {name} features"

        yield Row(f"A lookup {among}", *_microseconds(fabric, known, bare, keys), "µs", _AGAINST, 1)
        yield Row(f"A miss {among}", *_microseconds(fabric, unknown, bare, absent), "µs", _AGAINST, 1)
        if not all(fabric.lookup("R", one) for one in known) or any(fabric.lookup("R", one) for one in unknown):
            raise RuntimeError("a lookup gave the wrong answer")
        if name != "flat":
            return
        with Fabric(path) as other:
            times = _microseconds(fabric, known, bare, keys, lambda: other.observe("I", {}, "restart"))
            yield Row(f"A lookup {among}, with another's write after every 50", *times, "µs", _AGAINST, None)
        with Fabric(path) as new:
            times = _microseconds(new, known, bare, keys, size=count // 4, rounds=1)
            yield Row(f"The first {count // 4:,} lookups {among}, copying included", *times, "µs", _AGAINST, None)


def _microseconds(
    fabric: Fabric,
    features: list[dict[str, Any]],
    bare: sqlite3.Connection,
    keys: list[str],
    write: Callable[[], object] | None = None,
    size: int = _BATCH,
    rounds: int = _ROUNDS,
) -> tuple[float, float]:
    """The time of one lookup and of one query, in the median round. `write` is called before each round, untimed."""
    if write:
        size, rounds = _BETWEEN_WRITES, 10 * rounds
    ours, theirs = [], []
    for start in itertools.islice(itertools.cycle(range(0, len(keys), size)), rounds):
        some_features, some_keys = features[start : start + size], keys[start : start + size]
        if write:
            write()
        started = time.perf_counter()
        for one in some_features:
            fabric.lookup("R", one)
        between = time.perf_counter()
        for key in some_keys:
            bare.execute("SELECT response, strength FROM reflexes WHERE key_hash = ?", (key,)).fetchone()
        ours.append(between - started)
        theirs.append(time.perf_counter() - between)
    return statistics.median(ours) / size * 1e6, statistics.median(theirs) / size * 1e6
