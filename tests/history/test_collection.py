"""Collecting the data of deleted projects and of anonymous sessions."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from cortex import Session
from cortex.config.directories import data_directory
from cortex.config.paths import project_directory
from cortex.config.projects import identity
from cortex.history.collection import collect
from cortex.store import clock
from cortex.store.database import Database
from cortex.store.state import SavedState
from support import cortex, make_files, value

DAY = 24 * 3600


def project(path):
    """Makes a project with a history, and returns its data directory."""
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Database(str(path))) as database:
        return Path(database.directory)


def outcomes(is_explicit):
    return {found.path or found.directory: found.outcome for found in collect(is_explicit=is_explicit)}


@pytest.fixture
def advance(monkeypatch):
    """Moves the wall clock on by some days: as time passing, as a jump, or as a jump across a restart."""
    moment = clock.Moment(time.time(), "boot", time.time() - 100)
    monkeypatch.setattr(clock, "now", lambda: moment)

    def move(days, how="passing"):
        nonlocal moment
        boot = moment.boot + "+" if how == "restart" else moment.boot
        moment = clock.Moment(moment.time + days * DAY, boot, moment.booted + (how != "passing") * days * DAY)

    return move


def test_gc_removes_deleted_and_replaced_projects_from_anywhere_and_spares_moved_ones(tmp_path, home):
    names = ("deleted", "replaced", "renamed", "kept", "team/app", "sunk")
    data = {name: project(tmp_path / name) for name in names}
    make_files(unknown := Path(project_directory("/no/such/project")), {"history.db": ""})
    script = "rm -r deleted replaced; mkdir -p replaced a/b/c; mv renamed new; mv team a/crew; mv sunk a/b/c/d"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    data["new one"] = project(tmp_path / "replaced")
    said = cortex(home, "gc").stdout
    assert [name for name in data if not data[name].exists()] == ["deleted", "replaced"]
    assert f"Removed the data of {tmp_path}/deleted," in said
    assert f"{tmp_path}/team/app, which is now at {tmp_path}/a/crew/app" in said
    assert f"Kept {unknown}" in said
    shutil.rmtree(tmp_path / "new")
    report = cortex(home, "gc", "--json")
    assert set(figures := json.loads(report.stdout)) == {"turns", "freed", "size"} and figures["freed"] > 0
    assert f"{tmp_path}/new" in report.stderr
    assert len(os.listdir(f"{data_directory()}/projects")) == 5
    assert all(link.exists() for link in Path(data_directory(), "paths").iterdir())


@pytest.mark.parametrize("disk", [{"mount": b"/media/not mounted"}, {"file_system": "exfat"}])
def test_a_project_on_a_disk_that_is_not_mounted_is_spared(root, disk):
    record = identity.read((data := project(root)).name)
    identity.update(record, places=[replace(record.places[0], **disk)])
    root.rmdir()
    assert outcomes(True) == {str(root): "out_of_reach"} and data.exists()


def test_a_missing_project_is_spared_while_a_session_has_it_open(root):
    with Session(root):
        root.rmdir()
        assert outcomes(True) == {str(root): "in_use"}
    assert outcomes(True) == {str(root): "removed"}


def test_automatic_collection_waits_for_time_that_really_passes(root, advance):
    data = project(root)
    advance(100)
    root.rmdir()
    for step in [(0,), (400, "jump"), (-900, "jump"), (29, "restart"), (5, "restart"), (24,)]:
        advance(*step)
        assert outcomes(False) == {str(root): "waiting"}, step
    advance(1.5)
    assert outcomes(False) == {str(root): "removed"} and not data.exists()


def test_sessions_collect_by_each_projects_own_setting(tmp_path, root, advance, monkeypatch):
    usual, patient = project(tmp_path / "usual"), project(tmp_path / "patient")
    monkeypatch.setenv("CORTEX_HISTORY_KEEP_DAYS", "30")
    identity.update(identity.read(patient.name), keep_days=365)
    for name in ("usual", "patient"):
        (tmp_path / name).rmdir()
    Session(root).close()
    advance(31)
    Session(root).close()
    assert usual.exists()  # it is not due again yet
    os.utime(f"{data_directory()}/collected", (0, 0))
    Session(root).close()
    assert (usual.exists(), patient.exists()) == (False, True)


def test_a_projects_own_setting_is_remembered(root):
    make_files(root, {"cortex.toml": "[history]\nkeep_days = 365\n"})
    assert cortex(root, "trust", "--yes").returncode == 0
    Session(root).close()
    assert identity.read(project(root).name).keep_days == 365


def test_a_damaged_project_does_not_stop_the_rest(tmp_path):
    (project(tmp_path / "a") / "history.db").write_text("rubbish" * 999)
    project(tmp_path / "b")
    (tmp_path / "b").rmdir()
    assert list(outcomes(True).values()) == ["failed", "removed"]


# Anonymous sessions


def stored(root, table="state"):
    """The values in `state`, or the sessions in another table."""
    with contextlib.closing(Database(str(root))) as database:
        return {row[0] for row in database.execute(f"SELECT {'key' if table == 'state' else 'session'} FROM {table}")}


def test_state_stays_for_as_long_as_someone_may_come_back(root, advance):
    def run(key, id=None):
        session = Session(root, id=id)
        value(session, f"state[{key!r}] = sh('true').ok")
        return session

    run("unseen").close()
    run("named", "chat").close()
    with run("seen") as session:
        assert session.id
    (late := run("seen late")).close()
    assert late.id
    with run("resumed") as session:
        pass
    Session(root, id=session.id).close()
    with contextlib.closing(Database(str(root))) as database:
        SavedState(database, "s-0123456789ab").save({"of an earlier release": b"1"})
    with run("open"):
        everything = stored(root)
        advance(400, "jump")
        assert not outcomes(False) and stored(root) == everything
        assert outcomes(True) and everything - stored(root) == {"unseen"}
        advance(31)
        assert outcomes(False) and stored(root) == {"named", "resumed", "open"}
        assert len(stored(root, "monitors")) == 3


def test_what_a_killed_host_leaves_is_collected(root, home):
    with Session(root) as session:
        value(session, "sh('true').ok")
    files = set((data := project(root)).glob("*/*"))
    program = "import cortex, os; s = cortex.Session('.'); s.run('state.a = sh(\"true\").ok'); os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program], cwd=root)
    assert stored(root) == {"a"} and set(data.glob("*/*")) > files
    assert "anonymous sessions" in cortex(home, "gc").stdout
    assert not stored(root) and not stored(root, "monitors") and set(data.glob("*/*")) == files
