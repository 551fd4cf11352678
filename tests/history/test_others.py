"""Undo among other writers and sessions, after a killed host process, on a full disk, and after pruning."""

import json
import os
import resource
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex import CortexError, Session
from support import CORTEX, cortex, eventually, make_files, tree_of, value

WAIT_IN_COMMAND = "sh('touch ours {flags}/started; until [ -e {flags}/go ]; do sleep 0.02; done')"
WAIT_IN_PROGRAM = "import time\nwrite('{flags}/started', '')\nwhile not exists('{flags}/go'): time.sleep(0.02)"


@pytest.fixture
def meanwhile(session, tmp_path):
    def run(program, action, **options):
        with ThreadPoolExecutor() as pool:
            running = pool.submit(session.run, program.format(flags=tmp_path), **options)
            eventually((tmp_path / "started").exists)
            action()
            (tmp_path / "go").touch()
            return running.result()

    return run


@pytest.mark.parametrize("theirs", ["write('theirs', 'x')", "sh('echo x > theirs')"])
def test_another_sessions_path_is_never_reverted(root, meanwhile, theirs):
    with Session(root) as other:
        result = meanwhile(f"{WAIT_IN_COMMAND}; 1/0", lambda: value(other, theirs), atomic=True)
    assert result.status == "error"
    assert list(tree_of(root)) == ["theirs"]


def test_a_path_that_both_changed_is_named_and_left(root, session, meanwhile):
    with Session(root) as other:
        program = f"write('both', 'ours'); write('ours', '')\n{WAIT_IN_PROGRAM}\n1/0"
        result = meanwhile(program, lambda: value(other, "write('both', 'theirs')"), atomic=True)
    assert "another session changed them too: both" in result.text
    assert tree_of(root).keys() == {"both"}
    assert (root / "both").read_text() == "theirs"


def test_a_file_that_the_user_saves_between_commands_is_not_undone(root, session, meanwhile):
    def save():
        time.sleep(1)  # the turn must have noticed that its command is gone
        (root / "saved").write_text("user")
        time.sleep(0.2)

    result = meanwhile(f"sh('touch ours')\n{WAIT_IN_PROGRAM}\nsh('touch later')", save)
    assert result.changed == ["later", "ours"]
    assert "somebody else changed them while the turn ran: saved" in session.undo().text
    assert list(tree_of(root)) == ["saved"]


def test_a_file_that_the_user_saves_during_a_command_can_be_brought_back(root, meanwhile):
    meanwhile(f"{WAIT_IN_COMMAND}; 1/0", lambda: (root / "saved").write_text("user"), atomic=True)
    assert tree_of(root) == {}
    cortex(root, "undo", str(json.loads(cortex(root, "log", "--json").stdout)[0]["turn"]))
    assert (root / "saved").read_text() == "user"


def test_a_killed_host_is_reported_once_and_can_be_undone(root):
    make_files(root, {"a": "old", "b": "old"})
    before = tree_of(root)
    program = "write('a', 'new'); sh('rm b; touch c; sleep 60')"
    with subprocess.Popen([*CORTEX, "run", "-c", program], cwd=root) as host:
        eventually((root / "c").exists)
        host.kill()
    time.sleep(1.3)  # past the time in which the turn itself may have written
    (root / "later").write_text("user")
    with Session(root) as session:
        assert "Turn 1 was interrupted: its host process died. It had changed a, b, c." in session.run("1").text
    assert "interrupted" not in cortex(root, "run", "-c", "1").stdout
    assert cortex(root, "undo").returncode == 0
    assert tree_of(root) == before | {"later": (oct((root / "later").stat().st_mode), b"user")}


@pytest.mark.parametrize("program", ["write('a', 'new')", "open('a', 'w')", "fs.remove('a')", "sh('rm a')"])
def test_a_file_that_cannot_be_saved_for_undo_is_not_changed(root, program):
    make_files(root, {"a": (content := os.urandom(3 << 20))})
    done = subprocess.run(
        [*CORTEX, "run", "-c", program],
        cwd=root,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20)),
    )
    assert "could not be saved for undo" in done.stdout
    assert (root / "a").read_bytes() == content


def test_history_is_pruned_by_size_and_what_is_left_still_works(root, home, monkeypatch):
    with Session(root) as session:
        for _ in range(12):
            last = session.run("sh('head -c 1500000 /dev/urandom > a')")
        monkeypatch.setenv("CORTEX_HISTORY_MAX_MB", "5")
        assert json.loads(cortex(root, "gc", "--json").stdout)["turns"] >= 8
        assert sum(path.stat().st_size for path in home.rglob("*") if path.is_file()) < 9 << 20
        with pytest.raises(CortexError, match="no turn 1"):
            session.undo(1)
        before = tree_of(root)
        session.run("sh('rm a')")
        session.undo()
        assert tree_of(root) == before
        assert session.undo().undone == last.turn


def test_history_is_pruned_by_age_when_a_session_ends(root, monkeypatch):
    with Session(root, id="kept") as session:
        session.run("write('a', '1'); state.x = 1")
    monkeypatch.setenv("CORTEX_HISTORY_KEEP_DAYS", "0.000000001")
    Session(root).close()
    assert json.loads(cortex(root, "log", "--json").stdout) == []
    with Session(root, id="kept") as session:
        result = session.run("state.x")
    assert (result.value, result.turn) == (1, 2)
