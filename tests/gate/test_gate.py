import os
import re
import threading
import time

import pytest

from cortex import Session
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.store.permits import Permits
from support import eventually, make_files, value

TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def store(root):
    database = Database(str(root))
    yield database
    database.close()


@pytest.fixture
def asking(root):
    make_files(root, {"cortex.toml": '[reflexes]\nask = ["touch"]\n'})


def test_writes_stay_in_the_workspace(session, root, outside):
    make_files(outside, {"kept": "text"})
    make_files(root, {"mine": ""})
    (root / "out").symlink_to(outside)
    (root / "file").symlink_to(outside / "kept")
    programs = [
        f"write('{outside}/new', '')",
        "write('../sibling', '')",
        "write('out/new', '')",
        "write('file', '')",
        "edit('file', 'text', '')",
        "fs.append('file', 'x')",
        "open('file', 'r+')",
        "Path('out/new').touch()",
        "os.chdir('out'); open('new', 'w')",
        "os.open('new', os.O_CREAT, dir_fd=os.open('out', 0))",
        "os.chmod('file', 0o777)",
        "os.fchmod(os.open('file', 0), 0o777)",
        "os.utime('file')",
        "os.truncate('file', 0)",
        "os.mkdir('out/new')",
        "os.remove('out/kept')",
        "os.rename('out/kept', 'stolen')",
        "os.rename('mine', 'out/mine')",
        "os.link('out/kept', 'hard')",
        "os.symlink('x', 'out/new')",
        "fs.copy('mine', 'out')",
        "import shutil; shutil.copy('mine', 'out')",
        f"import shutil; shutil.rmtree('{outside}')",
        f"fs.remove('{outside}', recursive=True)",
        f"sh('rm -rf {outside}')",
        f"import subprocess; subprocess.run(['rm', '-rf', '{outside}'])",
        f"os.system('rm -rf {outside}')",
    ]
    assert [code for code in programs if session.run(code).status != "denied"] == []
    assert os.listdir(outside) == ["kept"] and value(session, "read('file')") == "text"


def test_secrets_are_not_read(session, root):
    make_files(root, {".env": "A=hidden", ".env.example": "A=", "a.txt": ""})
    (root / "alias").symlink_to(".env")
    programs = [
        *("read('.env')", "read('alias')", "fs.read_bytes('.env')", "read('.env', max_bytes=9)", "open('.env', 'a+')"),
        *("fs.read_many(['a.txt', '.env'])", "fs.read_many(['alias'])", "Path('.env').read_text()"),
        *("edit('.env', 'A=hiden', '')", "fs.copy('.env', 'b')", "fs.move('.env', 'b')", "os.link('.env', 'b')"),
        *("sh('cat .env')", "sh(['cat', 'alias'])", "sh('bash', input='cat .env')", "os.popen('cat .env')"),
    ]
    assert [code for code in programs if session.run(code).status != "denied"] == []
    assert value(session, "grep('hidden'), read('.env.example'), exists('.env')") == [[], "A=", True]


def test_a_refusal_can_be_caught_and_is_still_reported(session):
    code = "try:\n    sh('git push --force')\nexcept Denied as e:\n    r = e.rule, bool(e.reason), isinstance(e, PermissionError)\nr"  # noqa: E501
    result = session.run(code)
    assert result.ok and result.value == ["no-force-push", True, True] and "refused by no-force-push" in result.text


def test_the_journal_has_each_operation_masked(session, store):
    result = session.run(f"write('a', 'x'); read('a'); print(sh('echo {TOKEN}; exit 2').stdout); sh('git push -f')")
    journal = Journal(store)
    entries = journal.entries(result.turn)
    assert [(entry.kind, entry.action, entry.exit_code) for entry in entries] == [
        ("write", "pass", None),
        ("read", "pass", None),
        ("shell", "pass", 2),
        ("shell", "deny", None),
    ]
    assert journal.turn(result.turn).status == "denied"
    assert TOKEN not in f"{result} {entries} {journal.turn(result.turn)} {journal.output(result.turn)}"


def test_a_mask_cannot_be_written_into_a_file(session, root):
    masked = session.run(f"print('{TOKEN}')").text
    for code in ["write('a', inputs['t'])", "open('b', 'w').write(inputs['t'])", "Path('c').write_text(inputs['t'])"]:
        assert session.run(code, inputs={"t": masked}).status == "denied", code
    assert list(root.iterdir()) == []


def test_an_ask_pauses_the_program_and_its_clock(root, asking):
    requests = []

    def approve(request):
        requests.append(request)
        time.sleep(2 if len(requests) == 1 else 0)
        return "yes" in request.command

    with Session(root, approve=approve) as session:
        result = session.run("print('once')\nsh('touch yes')\nsh('touch no')", timeout=1.5)
    assert (result.status, result.output) == ("denied", "once\n") and "by the user" in result.error
    assert (root / "yes").exists() and not (root / "no").exists()
    assert [request.command for request in requests] == ["touch yes", "touch no"] and requests[0].reason


def test_a_rule_can_be_approved_for_the_session(root, asking):
    requests = []
    with Session(root, approve=lambda request: (requests.append(request), request.remember())) as session:
        assert value(session, "sh('touch a').ok, sh('touch b').ok") and value(session, "sh('touch c').ok")
        assert len(requests) == 1
        assert value(session, "sh('true', unconfined=True).ok, sh('true', unconfined=True).ok")
        assert len(requests) == 3


def test_with_nobody_to_ask_an_id_allows_one_retry(root, asking, store):
    with Session(root) as session:
        permit = re.search(r"cortex allow (\w+)", session.run("sh('touch a')").error)[1]
        assert session.run(f"sh('cortex allow {permit}')").status == "denied"
        assert "touch a" in Permits(store).grant(permit)
        for other in ["sh('touch b')", "sh('touch a', env={'BASH_ENV': 'x'})", "sh('touch a', unconfined=True)"]:
            assert session.run(other).status == "denied"
        assert [session.run("sh('touch a')").status for _ in range(2)] == ["ok", "denied"]


def test_a_broken_or_silent_approve(root, asking):
    with Session(root, approve=lambda request: 1 / 0) as session:
        result = session.run("sh('touch a')")
        assert result.status == "denied" and "ZeroDivisionError" in result.error
    asked, never = [], threading.Event()
    with Session(root, approve=lambda request: asked.append(1) or never.wait()) as session:
        threading.Thread(target=lambda: (eventually(lambda: asked), session.cancel())).start()
        assert session.run("sh('touch a')").status == "cancelled"
        never.set()
    assert not (root / "a").exists()


@pytest.mark.parametrize("mode", ["off", "observe", "enforce"])
def test_modes(root, outside, monkeypatch, store, mode):
    monkeypatch.setenv("CORTEX_MODE", mode)
    make_files(root, {".env": "A=1"})
    leave = f"sh(['python3', '-c', 'import sys; open(sys.argv[1], \"w\")', '{outside}/a'], unconfined=True).ok"
    with Session(root) as session:
        result = session.run("read('.env')")
        assert result.ok == (mode != "enforce")
        assert Journal(store).entries(result.turn)[0].action == ("pass" if mode == "off" else "deny")
        assert session.run(f"write('{outside}/a', '')").status == session.run(leave).status == "denied"
    with Session(root, approve=lambda request: request.unconfined) as session:
        assert value(session, leave) and (outside / "a").exists()


def test_settings_are_live_and_loosening_waits(session, root):
    assert value(session, "sh('echo').ok")
    make_files(root, {"cortex.toml": 'mode = "off"\n[reflexes]\ndeny = ["echo"]\n'})
    result = session.run("sh('echo')")
    assert result.status == "denied" and "cortex trust" in result.text
    make_files(root, {"cortex.toml": "broken ["})
    result = session.run("sh('echo')")
    assert result.status == "denied" and "cannot be read" in result.text


def test_a_directory_swapped_for_a_link_after_the_verdict_is_not_followed(root, outside):
    from cortex.effects import writing
    from cortex.util import paths

    (root / "directory").mkdir()
    judged = paths.resolve(str(root / "directory" / "file"))
    (root / "directory").rmdir()
    (root / "directory").symlink_to(outside)
    with pytest.raises(NotADirectoryError):
        writing.write(judged, b"x")
    assert os.listdir(outside) == []
