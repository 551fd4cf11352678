"""Checkpoints

The time of a turn whose command writes, less that of a turn whose command only reads, in a session that stays open. The
project is a committed tree with ten files in each directory, and an unpacked git object for each file. The session's
second writing turn sets the watches, and has a row of its own.

A project's first checkpoint copies the tree and those objects, so its row is a single whole turn. It is measured again
in a clone, whose objects are in one pack. It must read and hash every file, and a bare Python loop that does only that
already takes about as long as the target allows.
"""

import subprocess
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, compare, scratch_session, succeed

_WRITING = "sh('date +%N > package0/module0/file0.py')"
_READING = "sh('date +%N')"


def populate(root: Path, count: int) -> None:
    for number in range(count):
        path = root / f"package{number // 200}" / f"module{number // 10}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {number}\n" * 50)
    identity = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    time.sleep(1)  # git reads again, on every status, the files that are as young as its index
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        subprocess.run(["git", *arguments], cwd=root, check=True)


def _status(root: Path) -> None:
    subprocess.run(["git", "status", "--porcelain"], cwd=root, check=True, capture_output=True)


def _first_in_clone(origin: Path) -> tuple[float, float]:
    """The seconds of the first writing turn, and of `git status`."""
    with scratch_session() as (session, root):
        subprocess.run(["git", "clone", "-q", "--no-local", origin, root], check=True)
        time.sleep(1)
        _status(root)  # writes the index again, which is then older than no file
        first = succeed(session, _WRITING).duration
        return first, compare(partial(succeed, session, _READING), partial(_status, root), rounds=5)[1]


def measure() -> list[Row]:
    rows = []
    for count in (40_000, 80_000):
        with scratch_session() as (session, root):
            populate(root, count)
            first, second = (succeed(session, _WRITING).duration for _ in range(2))
            plain, _ = compare(partial(succeed, session, _READING), partial(_status, root), rounds=5)
            ours, baseline = compare(partial(succeed, session, _WRITING), partial(_status, root), rounds=11)
            files, against = f"{count:,} files", "git status"
            rows.append(Row(f"Checkpoints, {files}", (ours - plain) * 1e3, baseline * 1e3, "ms", against, 0.2))
            if count == 80_000:
                rows += [
                    Row(f"The turn that sets the watches, {files}", second, baseline, "s", against, None),
                    Row(f"A project's first checkpoint, {files}", first, baseline, "s", against, 3),
                    Row(f"A packed clone's first checkpoint, {files}", *_first_in_clone(root), "s", against, 3),
                ]
    return rows
