"""Checkpoints

The time of a turn whose command writes, less that of a turn whose command only reads. The project is a committed tree
with ten files in each directory, and an unpacked git object for each file. A project's first checkpoint copies the tree
and those objects, so its row is a single whole turn.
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


def measure() -> list[Row]:
    rows = []
    for count in (8000, 80_000):
        with scratch_session() as (session, root):
            populate(root, count)
            status = partial(
                subprocess.run, ["git", "status", "--porcelain"], cwd=root, check=True, capture_output=True
            )
            first = succeed(session, _WRITING).duration
            plain, _ = compare(partial(succeed, session, _READING), status, rounds=5)
            ours, baseline = compare(partial(succeed, session, _WRITING), status, rounds=11)
        rows.append(Row(f"Checkpoints, {count:,} files", (ours - plain) * 1e3, baseline * 1e3, "ms", "git status", 3))
        rows.append(Row(f"A project's first checkpoint, {count:,} files", first, baseline, "s", "git status", None))
    return rows
