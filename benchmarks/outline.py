"""Outline

`outline` of a repository of 5,000 real source files, as a whole turn. The files are those of the standard library and
of the installed packages. The baseline is `ast-grep outline --items structure --view expanded`, which lists top-level
definitions and their direct members; `outline` also lists what is nested deeper. A first call is timed in a new
session, so it includes starting the parser processes.
"""

import os
import shutil
import statistics
import subprocess
import sysconfig
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import Row, compare, scratch_session, succeed
from cortex import Session

FILES = 5000
ROUNDS = 3
BASELINE = "`ast-grep outline`"
COUNT_FILES = "len({symbol.file for symbol in outline()})"


def populate(root: Path) -> None:
    """Files are used again only if the installation has too few. There are fifty to a directory."""
    libraries = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")}
    sources = sorted(
        path
        for library in libraries
        for path in library.rglob("*.py")
        if "site-packages" not in path.relative_to(library).parts and 200 < path.stat().st_size < 100_000
    )
    for number, source in enumerate(islice(cycle(sources), FILES)):
        directory = root / f"package{number // 50}"
        directory.mkdir(exist_ok=True)
        shutil.copyfile(source, directory / f"{source.stem}_{number}.py")
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)


def ast_grep(root: Path) -> None:
    program = os.path.join(sysconfig.get_path("scripts"), "ast-grep")
    argv = [program, "outline", "--items", "structure", "--view", "expanded", "."]
    subprocess.run(argv, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def first_call(root: Path, code: str) -> float:
    """The seconds of a turn in a session that has parsed nothing yet."""
    with Session(root) as session:
        succeed(session, "pass")
        started = time.perf_counter()
        succeed(session, code)
        return time.perf_counter() - started


def measure() -> list[Row]:
    with scratch_session() as (session, root):
        populate(root)
        if succeed(session, COUNT_FILES).value < 0.9 * FILES:
            raise RuntimeError("outline found definitions in too few files")
        firsts, lookups, commands = [], [], []
        for _ in range(ROUNDS):
            firsts.append(first_call(root, "len(outline())"))
            lookups.append(first_call(root, "len(symbols('BadParameter'))"))
            started = time.perf_counter()
            ast_grep(root)
            commands.append(time.perf_counter() - started)
        first, lookup, command = map(statistics.median, (firsts, lookups, commands))
        repeat, beside = compare(partial(succeed, session, "len(outline())"), partial(ast_grep, root), ROUNDS)
    return [
        Row(f"A first `outline` of {FILES:,} files", first * 1e3, command * 1e3, "ms", BASELINE, 2.0),
        Row(f"A repeated `outline` of {FILES:,} files", repeat * 1e3, beside * 1e3, "ms", BASELINE, 0.1),
        Row(f"A first `symbols(name)` in {FILES:,} files", lookup * 1e3, command * 1e3, "ms", BASELINE, None),
    ]
