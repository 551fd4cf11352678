"""Search

`grep` and `glob`, each as a whole turn, on a repository of 5,000 files of Python source. The baseline for `grep` runs
`rg --json` and decodes its output. On top of ripgrep's time come a turn's fixed cost and the start of a confined
process, which weigh most where the search is quickest. `glob` is also timed on 40,000 empty files. Among 5,000
files, a [warm turn](#beside-other-ways-to-run-a-models-python) that does nothing already takes more than the target.
"""

import itertools
import os
import random
import subprocess
import sysconfig
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.harness import Row, compare, scratch_session, succeed
from cortex import Session
from cortex.effects.search.ripgrep import locate

FILES, MANY_FILES = 5000, 40_000
PATTERNS = {"a rare word": "NotADirectoryError", "a common word": "ValueError", "a regex": r"def \w+_file\("}


class Text(msgspec.Struct):
    text: str


class Data(msgspec.Struct):
    path: Text | None = None
    lines: Text | None = None
    line_number: int | None = None


class Event(msgspec.Struct):
    """One line of `rg --json`."""

    type: str
    data: Data


def populate(root: Path, files: int = FILES, length: int = 200) -> None:
    """Each file is `length` lines from the standard library; there are ten to a directory."""
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [line for module in modules for line in module.read_text("utf-8").splitlines(keepends=True)]
    chance = random.Random(0)
    for number in range(files):
        path = root / f"package{number // 200}" / f"module{number // 10}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        start = chance.randrange(len(lines) - length)
        path.write_text("".join(lines[start : start + length]), "utf-8")
    (root / ".gitignore").write_text("__pycache__/\n*.py[cod]\nbuild/\n")
    for words in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *words], cwd=root, check=True)


def ripgrep(root: Path, *words: str) -> bytes:
    argv = [locate() or "rg", *words]
    return subprocess.run(argv, cwd=root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout


def decoded_matches(root: Path, pattern: str) -> list[Data]:
    events = msgspec.json.Decoder(Event).decode_lines(ripgrep(root, "--json", pattern))
    return [event.data for event in events if event.type == "match"]


def measure() -> list[Row]:
    rows = []
    with scratch_session() as (session, root):
        populate(root)
        for name, pattern in PATTERNS.items():
            turn = partial(succeed, session, f"len(grep({pattern!r}))")
            count = len(decoded_matches(root, pattern))
            if turn().value != count:
                raise RuntimeError(f"grep and ripgrep disagree about {pattern}")
            ours, theirs = compare(turn, partial(decoded_matches, root, pattern), 21)
            title = f"`grep` for {name} ({count:,} matches in {FILES:,} files)"
            rows.append(Row(title, ours * 1e3, theirs * 1e3, "ms", "`rg --json`, decoded with msgspec", 1.3))
        rows += _globs(session, root, FILES)
    with scratch_session() as (session, root):
        populate(root, MANY_FILES, length=0)
        return rows + _globs(session, root, MANY_FILES)


def _globs(session: Session, root: Path, files: int) -> list[Row]:
    names = (root / f"package0/module0/file{number}.py" for number in itertools.count(files))
    paths = itertools.pairwise(itertools.chain([root / "package0/module0/file0.py"], names))
    glob = partial(succeed, session, f"assert len(glob('**/*.py')) == {files}")

    def rename_and_glob() -> None:
        os.rename(*next(paths))
        glob()

    turns = [
        (f"A repeated `glob` of {files:,} files", glob, 0.15),
        (f"A `glob` of {files:,} files after one was renamed", rename_and_glob, None),
    ]
    rows = []
    for title, turn, target in turns:
        ours, theirs = compare(turn, partial(ripgrep, root, "--files"), 41 if files == FILES else 15)
        rows.append(Row(title, ours * 1e3, theirs * 1e3, "ms", "`rg --files`", target))
    return rows
