"""What a background job writes after its turn belongs to a turn, and what the user does meanwhile does not."""

import json
import os
import shlex
import subprocess
import sys
import threading
import time

import pytest

from cortex import CortexError, Session
from cortex.effects import job_activity
from cortex.history.jobs import job_writes
from cortex.history.scanner import Scanner
from cortex.sandbox.child import Child
from processes import descendants
from support import cortex, eventually, make_files, tree_of, value

LOGGER = "while true; do echo line >> log; sleep 0.02; done"


@pytest.fixture(autouse=True)
def files(root):
    make_files(root, {"a.txt": "one\n", "old.txt": "old\n", "mine.txt": "mine\n", "log": ""})


class Script:
    """A job that runs each step when the test tells it to. Its command shows nothing of what it writes."""

    def __init__(self, directory, *steps, then="sleep 600"):
        self._directory, self._done = directory, 0
        self.steps = [f"{self.wait(number)}; {step}; {self.done(number)}" for number, step in enumerate(steps)]
        self.text = "\n".join([*self.steps, then])
        (directory / "job.sh").write_text(self.text)
        self.command = f"bash {directory}/job.sh"

    def wait(self, number):
        return f"until [ -e {self._directory}/go{number} ]; do sleep 0.01; done"

    def done(self, number):
        return f": > {self._directory}/done{number}"

    def step(self):
        (self._directory / f"go{self._done}").touch()
        eventually((self._directory / f"done{self._done}").exists)
        self._done += 1

    def step_in_a_command(self):
        return f"sh('touch {self._directory}/go0; until [ -e {self._directory}/done0 ]; do sleep 0.01; done')"


def start(session, command):
    result = session.run(f"sh.start({command!r}, name='j')")
    assert result.ok, result.text
    return result.turn


def listed(root):
    """The turns that changed files, newest first."""
    return [turn for turn in json.loads(cortex(root, "log", "--json", "-n", "99").stdout) if turn["changed"]]


def undo_all(session):
    for _ in range(20):
        try:
            assert session.undo().ok
        except CortexError as error:
            assert "nothing to undo" in str(error)
            return
    raise AssertionError("the undos do not end")


def logs_again(root):
    size = (root / "log").stat().st_size
    eventually(lambda: (root / "log").stat().st_size > size)


@pytest.mark.parametrize("is_opaque", [False, True])
def test_later_writes_are_a_turn_that_is_told_listed_and_undone(session, root, tmp_path, is_opaque):
    before = tree_of(root)
    job = Script(tmp_path, "mkdir out; echo made > out/new; echo two >> a.txt")
    start(session, job.command if is_opaque else job.text)
    job.step()
    assert "+made" in session.diff()
    result = session.run("1")
    assert result.changed == []
    assert "The job j changed a.txt +1 -0, out/new +1 -0 (new) (recorded as turn 2)." in result.text
    assert "The job j changed" not in session.run("1").text
    shown = cortex(root, "show", "2").stdout
    assert "Written by the job j of turn 1" in shown and "+made" in shown
    undone = session.undo()
    assert undone.undone == 2 and "The job j of turn 1 is still running" in undone.text
    assert tree_of(root) == before


def test_a_job_that_ends_counts_as_a_command(session, root, tmp_path):
    before = tree_of(root)
    job = Script(tmp_path, "rm old.txt; sed -i s/one/1/ a.txt; touch empty", then="")
    start(session, job.command)
    value(session, f"open('{tmp_path}/go0', 'w').close(); sh.job('j').wait().exit_code")
    assert session.undo().changed == ["a.txt", "empty", "old.txt"]
    assert tree_of(root) == before


@pytest.mark.parametrize("is_stopped", [False, True])
def test_what_it_writes_as_it_is_stopped_is_recorded(root, tmp_path, is_stopped):
    (tmp_path / "job.sh").write_text("trap 'echo bye > last; exit' TERM; echo up; while true; do sleep 0.02; done")
    with Session(root) as session:
        value(session, f"sh.start('exec bash {tmp_path}/job.sh', name='j').wait(until='up').matched")
        (root / "mine.txt").write_text("edited just before the stop\n")
        if is_stopped:
            assert "The job j changed last" in session.run("sh.job('j').stop()").text
    assert [turn["changed"] for turn in listed(root)] == [["last"]]
    assert cortex(root, "undo").returncode == 0
    assert not (root / "last").exists()


def test_its_last_write_is_its_own_though_its_end_is_noted_late(session, root, tmp_path, monkeypatch):
    helper = "(trap '' TERM; exec sleep 612) &"  # it keeps the job running until it is killed
    (tmp_path / "job.sh").write_text(f"trap 'echo bye > last; exit' TERM; {helper} wait")
    start(session, f"exec bash {tmp_path}/job.sh")
    eventually(lambda: any(process.status() == "sleeping" for process in descendants("612")))
    kill = Child.stop
    monkeypatch.setattr(Child, "stop", lambda *given: time.sleep(0.4) or kill(*given))
    assert "The job j changed last" in session.run("sh.job('j').stop()").text


def test_all_turns_are_undone_newest_first(session, root, tmp_path):
    before = tree_of(root)
    job = Script(tmp_path, "echo 1 >> a.txt", "echo 2 >> a.txt; rm old.txt", "echo 3 >> a.txt", "echo 4 >> a.txt")
    start(session, job.text)
    job.step()
    value(session, "fs.append('a.txt', 'sdk\\n')")
    job.step()
    value(session, "sh('echo command >> a.txt').ok")
    # The job writes in a turn, which then changes the same file.
    wait = f"import time\nwhile not os.path.exists('{tmp_path}/done2'): time.sleep(0.01)"
    value(session, f"open('{tmp_path}/go2', 'w').close()\n{wait}\nfs.append('a.txt', 'after\\n')")
    (tmp_path / "go3").touch()
    eventually((tmp_path / "done3").exists)
    undo_all(session)
    assert tree_of(root) == before


@pytest.mark.parametrize("command", [LOGGER, f"({LOGGER.replace(' >> log', '')}) >> log", "opaque"])
def test_the_users_edits_are_not_the_jobs(session, root, tmp_path, command):
    start(session, Script(tmp_path, then=LOGGER).command if command == "opaque" else command)
    edit = session.run("write('a.txt', 'agent')").turn
    logs_again(root)
    make_files(root, {"mine.txt": "the user's new text\n" * 500, "notes.txt": "the user's notes\n" * 500})
    logs_again(root)
    assert not session.run("write('old.txt', 'x'); sh('touch new'); 1/0", atomic=True).ok
    assert session.undo().undone == edit
    value(session, "sh.job('j').stop()")
    assert {path for turn in listed(root) if "job j" in turn["code"] for path in turn["changed"]} == {"log"}
    undo_all(session)
    assert (root / "mine.txt").read_text().startswith("the user's") and (root / "notes.txt").exists()


def test_an_undo_catches_up_with_a_job_that_never_stops_writing(session, root, tmp_path):
    edit = session.run("write('a.txt', 'agent')").turn
    # The lines differ, or the job could write during the undo just what the undo removed.
    job = Script(tmp_path, "true", then="while true; do echo $((n += 1)) >> log; sleep 0.001; done")
    start(session, job.text)
    job.step()
    logs_again(root)
    assert session.undo().changed == ["log"]
    assert session.undo().undone == edit


def test_a_write_during_a_slow_measurement_does_not_disown_the_one_before(session, root, tmp_path, monkeypatch):
    before = tree_of(root)
    job = Script(tmp_path, "echo 1 >> log", "echo 2 >> log")
    start(session, job.text)
    job.step()
    scanned_in, scan, count = [], Scanner.scan, job_activity.ActivityMeter._count

    def count_slowly(meter):
        counts = count(meter)
        if scanned_in == [threading.current_thread()] and not (tmp_path / "done1").exists():
            job.step()
            time.sleep(0.1)
        return counts

    monkeypatch.setattr(Scanner, "scan", lambda *args: scanned_in.append(threading.current_thread()) or scan(*args))
    monkeypatch.setattr(job_activity.ActivityMeter, "_count", count_slowly)
    session.diff()
    assert (root / "log").read_text() == "1\n2\n"
    undo_all(session)
    assert tree_of(root) == before


def test_a_new_log_is_the_jobs_though_its_last_line_dirtied_no_page(session, root, tmp_path):
    job = Script(tmp_path, "echo first > new.log", "sleep 0.3; echo second >> new.log")
    start(session, job.command)
    job.step()
    job.step()
    assert session.undo().changed == ["new.log"]


def test_a_file_that_the_user_deletes_while_the_job_sleeps_is_in_no_turn(session, root, tmp_path):
    job = Script(tmp_path, "true", then="exec sleep 611")
    start(session, job.command)
    job.step()
    eventually(lambda: any(process.status() == "sleeping" for process in descendants("611")))
    for _ in range(2):  # the job is measured at each turn, and files are dated by a coarse clock
        value(session, "import time; time.sleep(0.02)")
    (root / "old.txt").unlink()
    assert session.diff() == ""


def test_what_cannot_be_told_apart_is_taken_back_only_by_number(session, root, tmp_path):
    job = Script(tmp_path, f"echo 1 > new; head -c 5000 /dev/zero > {tmp_path}/elsewhere")
    start(session, job.command)
    job.step()
    assert "The job j or somebody else changed new" in session.run("1").text
    assert session.diff().startswith("# Not shown, because either a background job or somebody else")
    assert "b/new" not in session.diff()
    with pytest.raises(CortexError, match="nothing to undo"):
        session.undo()
    assert session.undo(2).changed == ["new"]


def test_a_rewind_does_not_take_back_half_of_the_users_rename(session, root, tmp_path):
    make_files(root, {"docs/page": "text", "docs/empty": ""})
    time.sleep(0.05)
    start(session, Script(tmp_path, "true").command)
    (root / "docs").rename(root / "manual")
    before = tree_of(root)
    value(session, "import time; time.sleep(0.3)")
    value(session, "write('a.txt', 'two')")
    assert "docs/page" not in session.diff().partition("diff --git")[2]
    session.undo(to=1)
    assert tree_of(root) == before


def test_an_undo_is_not_blamed_on_a_job_that_has_seen_the_file(session, root, tmp_path):
    job = Script(tmp_path, "echo late > late")
    (tmp_path / "polls").mkdir()
    with Session(root, id="other") as other:
        start(other, job.command)
        job.step()
        start(session, Script(tmp_path / "polls", "true").command)
        assert other.undo().changed == ["late"]
        value(session, "import time; time.sleep(0.3)")
        assert [turn["session"] for turn in listed(root)] == ["other", "other"]


def test_a_rollback_is_not_blamed_on_a_job_that_slept_through_it(session, root, tmp_path):
    os.mkfifo(wake := tmp_path / "wake")
    start(session, Script(tmp_path, then=f"read < {wake}").command)
    eventually(lambda: any(process.status() == "sleeping" for process in descendants("job.sh")))
    for _ in range(2):  # what the job did as it started is recorded, and forgotten
        value(session, "sh('touch a.txt; sleep 0.1').ok")
    assert not session.run("sh('touch new'); 1/0", atomic=True).ok
    wake.write_text("go\n")
    value(session, "sh.job('j').wait()")
    assert [turn for turn in listed(root) if "job j" in turn["code"]] == []


def test_a_rollback_leaves_an_older_jobs_writes(session, root, tmp_path):
    job = Script(tmp_path, "echo from the job > built")
    start(session, job.command)
    result = session.run(f"sh('echo x >> a.txt; rm old.txt'); {job.step_in_a_command()}; 1/0", atomic=True)
    assert "as before the turn: a.txt, old.txt." in result.text and "The job j changed built" in result.text
    assert session.undo().changed == ["built"]


def test_without_proc_only_what_the_command_names_is_the_jobs(session, root, tmp_path, monkeypatch):
    monkeypatch.setattr(job_activity, "_PROC", str(tmp_path / "missing"))
    job = Script(tmp_path, "echo job > built", then="")
    start(session, job.text)
    (root / "mine.txt").write_text("edited\n")
    job.step()
    value(session, "sh.job('j').wait().exit_code")
    undone = session.undo()
    assert undone.changed == ["built"] and "either a job or somebody else changed them: mine.txt" in undone.text
    undo_all(session)
    assert (root / "mine.txt").read_text() == "edited\n"


def test_another_process_records_and_undoes_them_once(session, root, tmp_path):
    before = tree_of(root)
    job = Script(tmp_path, "echo late > a.txt")
    start(session, job.command)
    job.step()
    undone = cortex(root, "undo")
    assert "Took back turn 2: a.txt" in undone.stdout and "still running" in undone.stdout
    assert tree_of(root) == before
    assert "changed" not in session.run("sh.job('j').stop()").text


def test_they_are_recorded_after_the_host_was_killed(root, tmp_path):
    before = tree_of(root)
    job = Script(tmp_path, "echo late > a.txt; rm old.txt")
    code = f"import cortex; s = cortex.Session('.'); s.run({f'sh.start({job.text!r})'!r}); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], cwd=root, stdin=-1, stdout=-1) as host:
        host.stdout.readline()
        job.step()
        host.kill()
    assert [turn["changed"] for turn in listed(root)] == [["a.txt", "old.txt"]]
    assert cortex(root, "undo").returncode == 0
    assert tree_of(root) == before


def test_a_job_does_not_hold_up_pruning_nor_lose_its_baseline(session, root, tmp_path):
    job = Script(tmp_path, "echo late > a.txt")
    start(session, job.text)
    job.step()
    with Session(root) as other:  # its snapshot no longer refers to the old content
        value(other, "sh('touch other').ok")
    assert cortex(root, "gc").returncode == 0
    assert session.undo().changed == ["a.txt"]
    assert (root / "a.txt").read_text() == "one\n"


def test_a_large_tree_is_not_scanned_for_each_line_of_a_log(session, root, tmp_path, monkeypatch):
    monkeypatch.setattr(job_writes, "_SLOW_SCAN", 0)
    monkeypatch.setattr(job_writes, "_MIN_PAUSE", 600)
    job = Script(tmp_path, "echo one >> log", "echo two >> log", "echo new > other")
    start(session, job.text)
    for is_told in (True, False, True):
        job.step()
        assert ("The job j changed log" in session.run("1").text) == is_told


def test_idle_jobs_cost_no_scan(session, root, monkeypatch):
    sleeper = shlex.join([sys.executable, "-c", "import time; print('up'); time.sleep(600)"])
    value(session, f"sh.start('tail -f log'); sh.start({sleeper!r}).wait(until='up').matched")
    scans, scan = [], Scanner.scan
    monkeypatch.setattr(Scanner, "scan", lambda *args: scans.append(time.time()) or scan(*args))
    (root / "mine.txt").write_text("edited\n")
    for _ in range(10):
        assert "changed" not in session.run("1").text
    assert scans == []
    value(session, "sh('touch new').ok")
    assert scans


def test_a_rewind_covers_what_a_job_wrote_later(session, root, tmp_path):
    first = session.run(f"sh.start('until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo late > out')").turn
    value(session, "write('edited', '')")
    (tmp_path / "go").touch()
    eventually(lambda: (root / "out").exists() and (root / "out").read_text())
    assert session.undo(to=first).changed == ["edited", "out"]
    assert not (root / "out").exists()
