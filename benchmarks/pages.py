"""Pages in a long history

Requests to `cortex web` in a project of 50,000 turns, against the same in one of 500. The turns are copies of real
ones, with their operations, checkpoints and the monitor's records, and each has a program and file names of its own.
Half are in one session, and the rest in sessions of ten. A filter matches often, only the oldest turn, or never; the
row for the last two shows the worse one. The first search builds the index, and is timed apart, once. The
other rows are repeated requests: a server's first diff also reads every change once, to find secret files, and a
session's net change is worked out again from all its turns whenever the history has changed.
"""

import contextlib
import http.client
import os
import re
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, compare, scratch_session
from cortex import Session
from cortex.store.database import Database

_FEW, _MANY = 500, 50_000
_TOKEN = "a-token-for-the-benchmark"
_OLDEST = "write('first/only.md', 'a needle'); sh('git push --force')"
_PROGRAMS = (
    "text = read('check.sh')\nwrite('src/NUMBER.py', text.replace('exit', 'return'))\nprint(len(text), 'bytes')",
    "found = [match.file for match in grep('def ', 'src')]\nprint('step NUMBER', sorted(set(found))[:10])",
    "write('tests/test_NUMBER.py', 'def test_a(): assert 0')\nprint(sh('sh check.sh').tests)",
    "print(sh('ls src | head -3; echo NUMBER').stdout)",
    "print(read('.env'), 'NUMBER')",
)
# For each filter: a query that matches often, one that matches only the oldest turn, and some that match none.
FILTERS = {
    "search": ("q=in", "q=needle", "q=print+sorted", "q=%25", "q=zq"),
    "file": ("file=src", "file=first/only.md", "file=src/none.py"),
    "glob": ("file=*.py", "file=*.md", "file=src/**/*.rs"),
    "status": ("status=tests-failed", "status=undone", "status=timeout"),
    "rule": ("rule=no-secrets", "rule=no-force-push", "rule=no-rm-rf"),
    "session": ("session=long", "session=first", "session=none"),
    "filters together": ("q=write&file=src&status=ok", "q=write&status=denied", "file=src&status=denied&session=long"),
}


def pages(turns: int) -> dict[str, list[str]]:
    """The addresses for each row."""
    found = {"`/turns`": ["/turns"], "A deep page": ["/turns?before=100", f"/turns?skip={turns - 100}"]}
    for name, (often, *seldom) in FILTERS.items():
        found[f"`/turns`, {name}: often"] = [f"/turns?{often}"]
        found[f"`/turns`, {name}: oldest or never"] = [f"/turns?{query}" for query in seldom]
    return found | {
        "`/turns/N`": ["/turns/3"],
        "`/reflexes`": ["/reflexes", "/reflexes?session=first"],
        "`/sessions`": ["/sessions"],
        "`/session`, ten turns": ["/session?id=short-1"],
        "`/session`, half of all turns": ["/session?id=long"],
    }


def fill(root: Path, turns: int) -> None:
    """Run a few turns in an empty project, and copy all but the oldest two until there are about `turns`."""
    (root / "check.sh").write_text("echo 'FAILED tests/test_a.py::test_a'; echo '1 failed, 7 passed in 0.12s'; exit 1")
    (root / ".env").write_text("")
    with Session(root, id="first") as session:
        session.undo(session.run(_OLDEST).turn)
    with Session(root, id="real") as session:
        real = [session.run(program).turn for program in _PROGRAMS]
    with contextlib.closing(Database(str(root))) as database, database.transaction() as connection:
        copies = [(number,) for number in range(1, turns // len(real))]
        for table in ("turns", "operations", "checkpoints", "changes", "observations"):
            connection.executemany(_copying(connection, table, real), copies)


def _copying(connection: sqlite3.Connection, table: str, real: list[int]) -> str:
    """A statement that makes copy number `?1` of a table's rows for these turns."""
    key = "id" if table == "turns" else "turn"
    columns = {row[1]: row[1] for row in connection.execute(f"PRAGMA table_info({table})") if row[1] != "id"}
    changed = {name: f"replace({name}, 'NUMBER', 'part_' || ?1)" for name in ("code", "changed", "target", "path")}
    changed["path"] = f"CAST({changed['path']} AS BLOB)"
    changed["session"] = "CASE WHEN ?1 % 4 < 2 THEN 'long' ELSE 'short-' || (?1 / 4) END"
    changed["sequence"] = f"sequence + ?1 * {len(real)}"
    columns = {name: changed.get(name, name) for name in columns} | {key: f"{key} + ?1 * {len(real)}"}
    connection.execute(f"CREATE TEMP TABLE real_{table} AS SELECT * FROM {table} WHERE {key} >= {real[0]}")
    return f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM real_{table}"


@contextlib.contextmanager
def _serving(root: Path) -> Iterator[Callable[[str], tuple[int, bytes]]]:
    """Start `cortex web`, and give a function that requests an address."""
    command = [sys.executable, "-m", "cortex", "web", "-C", str(root), "--port", "0"]
    variables = os.environ | {"REFLEX_WEB_TOKEN": _TOKEN, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            port = next(found[1] for line in server.stdout or () if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))

            def get(address: str) -> tuple[int, bytes]:
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
                    connection.request("GET", address, headers={"x-reflex-token": _TOKEN})
                    answer = connection.getresponse()
                    return answer.status, answer.read()

            yield get
        finally:
            server.terminate()


def measure() -> list[Row]:
    with scratch_session() as (_, many_root), contextlib.ExitStack() as stack:
        (few_root := many_root.with_name("few")).mkdir()
        fill(many_root, _MANY)
        fill(few_root, _FEW)
        many, few = (stack.enter_context(_serving(root)) for root in (many_root, few_root))
        first = [_first_search(get) for get in (many, few)]
        rows, against = [], f"{_FEW} turns"
        for (name, in_many), in_few in zip(pages(_MANY).items(), pages(_FEW).values(), strict=True):
            statuses = {many(address)[0] for address in in_many}
            if statuses != {200}:
                raise RuntimeError(f"{in_many} answered {statuses}")
            pairs = zip(in_many, in_few, strict=True)
            times = [compare(partial(many, one), partial(few, other), rounds=9) for one, other in pairs]
            ours, baseline = max(times, key=lambda pair: pair[0] / pair[1])
            rows.append(Row(name, ours * 1e3, baseline * 1e3, "ms", against, 2))
        with contextlib.closing(Database(str(many_root))) as database:
            index, history = (
                os.path.getsize(path) / 1e6 for path in (f"{database.directory}/search.db", database.path)
            )
    return [
        *rows,
        Row("The first search, which builds the index", first[0], first[1], "s", against, None),
        Row("The size of the index", index, history, "MB", "the history", None),
    ]


def _first_search(get: Callable[[str], tuple[int, bytes]]) -> float:
    get("/turns")
    started = time.perf_counter()
    for _ in range(50):  # each request indexes for some seconds at most
        if b'id="turn-1"' in get("/turns?q=needle")[1]:
            return time.perf_counter() - started
    raise RuntimeError("the search does not find the oldest turn")
