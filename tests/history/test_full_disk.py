"""There is a way out of a full disk. Each test runs in a mount namespace of its own, on a small tmpfs."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cortex import CortexError, Session
from hook_payloads import Harness
from support import CHECKOUT, cortex, make_files, value

MIB = 1 << 20
SIZE = 6 * MIB


@pytest.fixture
def on_small_disk(tmp_path):
    """Calls a function of this module with the workspace and the small disk, which holds the directories named."""

    def run(scenario, holds, *arguments):
        (disk := tmp_path / "disk").mkdir()
        root, data = ((disk if name in holds else tmp_path) / name for name in ("workspace", "data"))
        call = f"from test_full_disk import *; {scenario.__name__}(Path('{root}'), Path('{disk}'), *{arguments!r})"
        script = f'mount -t tmpfs -o size={SIZE} none {disk} && mkdir {root} && exec "$@"'
        done = subprocess.run(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", sys.executable, "-c", call],
            env=os.environ | {"CORTEX_HOME": str(data), "PYTHONPATH": f"{CHECKOUT}/tests:{Path(__file__).parent}"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr

    return run


def fill(path):
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        while True:
            file.write(os.urandom(1 << 16))
    assert os.statvfs(path).f_bavail == 0


def make_big(root, disk):
    """Fills the disk. The file `big` is too large to be copied to it."""
    make_files(root, {"big": os.urandom(4 * MIB)})
    fill(disk / "filler")


def live_removal(root, disk, program):
    answers, requests = [False, True], []
    with Session(root, approve=lambda request: requests.append(request) or answers.pop(0)) as session:
        value(session, "sh('echo old > small')")
        make_big(root, disk)
        assert session.run(program).status == "denied" and (root / "big").exists()
        assert "cannot be undone" in str(requests[0]) and "is full" in str(requests[0])
        result = session.run(program)
        assert result.ok and result.changed == ["big"] and "cannot be undone" in result.text, result.text
        assert not (root / "big").exists()
        (disk / "filler").unlink()
        value(session, "sh('echo new > small')")
        assert session.undo().changed == ["small"]


@pytest.mark.parametrize(
    ("holds", "program"),
    [("workspace data", "sh('rm big')"), ("workspace data", "fs.remove('big')"), ("data", "sh('rm big')")],
)
def test_a_session_asks_before_it_deletes_what_it_cannot_save(on_small_disk, holds, program):
    on_small_disk(live_removal, holds, program)


def cold_removal(root, disk, program, first_in):
    cortex(root if first_in == "this project" else disk, "run", "-c", "1")
    make_big(root, disk)
    refused = cortex(root, "run", "-c", program)
    assert (root / "big").exists() and "cortex allow" in refused.stdout, refused
    fill(disk / "filler")
    assert cortex(root, "gc").returncode == 0
    assert cortex(root, "allow", re.search(r"cortex allow (\w+)", refused.stdout)[1]).returncode == 0
    fill(disk / "filler")
    done = cortex(root, "run", "-c", program)
    assert done.returncode == 0 and "cannot be undone" in done.stdout and not (root / "big").exists(), done


@pytest.mark.parametrize(("program", "first_in"), [("sh('rm big')", "this project"), ("fs.remove('big')", "another")])
def test_the_refusal_names_a_permit_that_works(on_small_disk, program, first_in):
    on_small_disk(cold_removal, "workspace data", program, first_in)


def saved_removal(root, disk):
    make_files(root, {"big": (content := os.urandom(2 * MIB)), "small": "old"})
    with Session(root) as session:
        value(session, "sh('echo new > small')")
        fill(disk / "filler")
        if root.is_relative_to(disk) and Path(os.environ["CORTEX_HOME"]).is_relative_to(disk):
            assert session.undo().changed == ["small"]
        value(session, "sh('rm big')")
        (disk / "filler").unlink()
        session.undo()
    assert (root / "big").read_bytes() == content


@pytest.mark.parametrize("holds", ["workspace data", "workspace"])
def test_what_is_saved_already_goes_without_a_question(on_small_disk, holds):
    on_small_disk(saved_removal, holds)


def removal_beside_an_unsaved_file(root, disk):
    make_files(root, {"one": "1", "two": "2"})
    hooks = Harness("claude", root)
    with Session(root) as session:
        value(session, "sh('touch first')")
        fill(root / "filler")
        hooks.send(call := hooks.shell("rm one"))
        (root / "one").unlink()
        assert hooks.send(hooks.ended(call)).note == ""
        result = session.run("sh('rm two'); sh('make')")
        assert result.changed == ["two"] and "`make` needs approval (disk-full" in result.text, result.text
        assert session.run("sh('rm fill*')").status == "denied"
        (root / "filler").unlink()
        assert session.undo(to=2).changed == ["one", "two"]


def test_a_file_without_a_copy_does_not_keep_others_from_being_deleted(on_small_disk):
    on_small_disk(removal_beside_an_unsaved_file, "workspace data")


def runaway_command(root, disk):
    make_files(root, {"small": "old"})
    os.environ["CORTEX_LIMITS_MIN_FREE_MB"] = "0"  # else the command may be stopped while a copy of its file still fits
    with Session(root) as session:
        result = session.run("sh('echo new > small; cat /dev/urandom > big')")
        assert result.changed == ["big", "small"], result.text
        with pytest.raises(CortexError, match=r"is full.*--force"):
            session.undo()
        assert (root / "big").exists()
    undone = cortex(root, "undo", "--force")
    assert undone.returncode == 0 and "will not bring back: big" in undone.stdout, undone
    assert os.listdir(root) == ["small"] and (root / "small").read_text() == "old"


def test_the_turn_that_filled_the_disk_can_be_undone(on_small_disk):
    on_small_disk(runaway_command, "workspace data")


def later_copy(root, disk):
    with Session(root, approve=lambda request: True) as session:
        make_files(root, {"kept": (content := os.urandom(3 * MIB // 2))})
        fill(root / "big")
        assert session.run("sh('rm big')").changed == ["big"]
        assert "cannot be undone" not in session.run("sh('rm kept')").text
        session.undo()
    assert (root / "kept").read_bytes() == content


def test_a_file_that_did_not_fit_is_saved_once_there_is_room(on_small_disk):
    on_small_disk(later_copy, "workspace data")


def no_reserve(root, disk):
    fill(disk / "filler")
    done = cortex(root, "run", "-c", "1")
    assert done.returncode == 2 and "is full" in done.stderr and "set CORTEX_HOME" in done.stderr, done


def test_a_disk_that_was_full_from_the_start_is_named_with_a_way_out(on_small_disk):
    on_small_disk(no_reserve, "data")


def full_of_history(root, disk):
    with Session(root) as session:
        for _ in range(70):
            value(session, "import os; write('a', os.urandom(50_000))")
    fill(disk / "filler")
    os.environ["CORTEX_HISTORY_MAX_MB"] = "1"
    done = cortex(root, "gc")
    assert done.returncode == 0 and os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize > 2 * MIB, done


def test_gc_makes_room_on_a_full_disk(on_small_disk):
    on_small_disk(full_of_history, "data")
