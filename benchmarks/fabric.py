"""The fabric

A lookup among 100,000 learned responses, hashing included, against a bare indexed `SELECT` on the same file.
"""

import contextlib
import random
import sqlite3
import tempfile
from collections.abc import Callable
from typing import Any

from benchmarks.harness import Row, compare
from cortex.fabric import Fabric
from cortex.fabric.fabric import table_of

_COUNT, _BATCH = 100_000, 2000
_SHAPES: dict[str, Callable[[int], dict[str, Any]]] = {
    "flat": lambda n: {"lang": "en", "has_code": n % 2 == 0, "is_question": True, "length": "short", "source": f"s{n}"},
    "nested": lambda n: {"task": {"id": n, "tags": ["a", "b"]}, "weight": 0.5},
}


def measure() -> list[Row]:
    return [_row(name, shape) for name, shape in _SHAPES.items()]


def _row(name: str, shape: Callable[[int], dict[str, Any]]) -> Row:
    with tempfile.TemporaryDirectory() as directory, Fabric(f"{directory}/reflexes.db") as fabric:
        table = table_of(fabric)
        table.database.run(lambda _: [table.add("R", shape(n), f"agent-{n % 7}") for n in range(_COUNT)], write=True)
        table.rows("UPDATE reflexes SET hits = 6, strength = 6.0 / 7")
        table.rows("PRAGMA wal_checkpoint(TRUNCATE)")
        with contextlib.closing(sqlite3.connect(f"{directory}/reflexes.db")) as bare:
            hashes = [row[0] for row in bare.execute("SELECT key_hash FROM reflexes ORDER BY id")]
            chosen = random.Random(1).sample(range(_COUNT), _BATCH)
            features, keys = [shape(n) for n in chosen], [hashes[n] for n in chosen]
            if not all(fabric.lookup("R", one) for one in features):
                raise RuntimeError("a learned response was not served")

            def look_up() -> None:
                for one in features:
                    fabric.lookup("R", one)

            def select() -> None:
                for key in keys:
                    bare.execute("SELECT response, strength FROM reflexes WHERE key_hash = ?", (key,)).fetchone()

            ours, baseline = (seconds / _BATCH * 1e6 for seconds in compare(look_up, select, rounds=40))
    return Row(f"A lookup among 100,000 responses, {name} features", ours, baseline, "µs", "a bare indexed SELECT", 1.5)
