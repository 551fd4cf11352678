"""Statistics

`cortex stats` as a whole process, in a project of 50,000 turns with two operations and a monitor's record each. One
baseline counts the same figures from every row, in this process. The other is the start of any `cortex` command.
"""

import contextlib
import subprocess
import sys
from collections import Counter
from functools import partial

from benchmarks.harness import Row, compare_many, scratch_session, succeed
from cortex.feedback.traces import all_records
from cortex.store.database import Database

_TURNS = 50_000


def multiply(database: Database, turns: int) -> None:
    """Repeat the rows of the turns that are there until there are `turns`, which is quicker than running them."""
    real = database.execute("SELECT count(*) FROM turns")[0][0]
    with database.transaction() as connection:
        for table in ("turns", "operations", "observations"):
            names = [row[1] for row in connection.execute(f"PRAGMA table_info({table})") if row[1] != "id"]
            copy = ", ".join(f"turn + ?1 * {real}" if name == "turn" else name for name in names)
            last = connection.execute(f"SELECT max(id) FROM {table}").fetchone()[0]
            statement = f"INSERT INTO {table} ({', '.join(names)}) SELECT {copy} FROM {table} WHERE id <= {last} AND ?1"
            connection.executemany(statement, [(number,) for number in range(1, turns // real)])


def count_every_row(database: Database) -> None:
    Counter(record.action for _, record in all_records(database))
    database.execute("SELECT status, total(length(CAST(text AS BLOB))), total(handled) FROM turns GROUP BY 1")
    for column in ("kind", "action"):
        database.execute(f"SELECT {column}, count(*) FROM operations GROUP BY 1")


def measure() -> list[Row]:
    with scratch_session() as (session, root), contextlib.closing(Database(str(root))) as database:
        for number in range(50):
            succeed(session, f"write('a.txt', '{number}'); print(read('a.txt') * 200)")
        multiply(database, _TURNS)
        run = partial(subprocess.run, cwd=root, check=True, capture_output=True)
        stats, version = (partial(run, [sys.executable, "-m", "cortex", word]) for word in ("stats", "--version"))
        ours, (start, counting) = compare_many(stats, [version, partial(count_every_row, database)], rounds=9)
    name = f"`cortex stats`, {_TURNS:,} turns"
    return [
        Row(name, ours * 1e3, start * 1e3, "ms", "cortex --version", 1.5),
        Row(f"{name}, less the start", (ours - start) * 1e3, counting * 1e3, "ms", "counting every row", 0.1),
    ]
