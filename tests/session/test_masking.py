"""A value from a secret file reaches no result, record, log or page, through real sessions and servers."""

import base64
import contextlib
import json
import os
import re
import sqlite3
import sys
from pathlib import Path

import pytest

from cortex import CortexError, Session
from cortex.policy.project_secrets import project_mask
from cortex.report.transcript import Transcript
from cortex.util.masking import MASK
from hook_payloads import Harness, journal_of, run_hook
from support import cortex, make_files, run_git
from web_server import serving, shell

# No pattern knows these, and their names are innocent.
CANARY, SECOND, THIRD = "q7Zx2Lm9Rt4Vb8Nc1Kd5", "h3Jw8Ys5Pe2Ua6Gf9Xo4", "b6Ti1Mv4Cr7Ez3Ln8Wq2"
SHOW = """\
import base64, sys
text = open((sys.argv[1] if sys.argv[1:] else ".") + "/.env").read()
value = text.split("GREETING=")[1].split()[0]
print(value)
print(base64.encodebytes(text.encode()).decode(), value.encode().hex(), file=sys.stderr)
"""
RUN = f"{sys.executable} show.py"


@pytest.fixture(autouse=True)
def project(root):
    make_files(root, {".env": f"DEBUG=true\nMODE=development\nGREETING={CANARY}\n", "show.py": SHOW})


def assert_clean(text, secret=CANARY):
    data = secret.encode()
    forms = [secret[:10], secret[-10:], data.hex()[:20]]
    forms += [base64.b64encode(data[skip:]).decode()[:12] for skip in range(3)]
    assert [form for form in forms if form in text] == []


def assert_data_is_clean(home):
    """The table `contents` has the history's copies of files."""
    for path in filter(Path.is_file, (home / "cortex").rglob("*")):
        if path.read_bytes().startswith(b"SQLite"):
            with contextlib.closing(sqlite3.connect(path)) as database:
                tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
                for table in tables - {"contents"}:
                    assert_clean(repr(database.execute(f"SELECT * FROM {table}").fetchall()))
        elif not path.name.endswith(("-wal", "-shm")):
            assert_clean(path.read_text("latin-1"))


def shown(session, *texts):
    """What the model reads when a program prints these."""
    return session.run("print(inputs['text'])", inputs={"text": " ".join(texts)}).output.split()


def test_results_and_records(root, home, caplog):
    caplog.set_level("DEBUG", "cortex")
    asked = []
    with Session(root, approve=asked.append) as session:

        def run(code, status="ok"):
            result = session.run(f"out = sh({RUN!r}); secret = out.stdout.strip()\n{code}")
            assert (result.status, MASK in result.text) == (status, True), result.text
            assert_clean(repr(vars(result) | {"value": None}))
            return result

        first = run(f"print(secret, 'true development'); {{secret: [out.stdout, secret[::2] == {CANARY[::2]!r}]}}")
        assert (first.output, first.value) == (f"{MASK} true development\n", {CANARY: [f"{CANARY}\n", True]})
        run("print(out); out")
        run("out.stderr.splitlines()")
        run("raise KeyError(secret)", "error")
        run("sh(f'echo {secret}; false', check=True)", "error")
        run("for letter in secret: print(letter, end='', flush=True)")
        run("print((secret + '.' * 200) * 6000)")
        run("sh(f'echo {secret}', unconfined=True)", "denied")
        run("sh.start(['echo', secret], name='job').wait()")
        last = run("write('copy.py', f'x = ({secret}'); view('copy.py')")
        assert_clean(repr(asked) + session.diff())
        assert asked[0].command == f"echo {MASK}"
    for arguments in (["log", "--json"], ["show", str(last.turn)], ["diff"]):
        assert_clean(printed := cortex(root, *arguments).stdout)
        assert "copy.py" in printed
    printed = cortex(root, "run", "--json", "-c", f"[sh({RUN!r}).stdout]").stdout
    assert json.loads(printed)["value"] == [f"{MASK}\n"]
    assert f"echo {MASK}" in caplog.text
    assert_clean(caplog.text)
    assert_data_is_clean(home)


def test_files_that_change_during_a_turn(root):
    def rotate():
        (root / "new").write_text(f"GREETING={SECOND}\n")
        os.replace(root / "new", root / ".env")
        make_files(root, {"a/b/.env.local": f"GREETING={THIRD}\n"})

    with Session(root, tools={"rotate": rotate}) as session:
        everything = {"text": f"{CANARY} {SECOND} {THIRD}"}
        assert shown(session, CANARY, SECOND) == [MASK, SECOND]
        assert session.run("tools.rotate(); print(inputs['text'])", inputs=everything).output.split() == [MASK] * 3
        (root / ".env").unlink()
        assert shown(session, CANARY, SECOND, THIRD) == [MASK] * 3


def test_hidden_committed_and_odd_files(repo, outside):
    make_files(outside, {"team.ini": f"greeting = {THIRD}\n"})
    settings = f'[shell]\nhide = ["*.private", "{outside}/team.ini"]\n'
    make_files(repo, {"cortex.toml": settings, "a/notes.private": f"Dear colleague,\nuse {SECOND} please\n"})
    make_files(repo, {".env.test": "DB_PASSWORD=only-for-the-tests\n", ".env.dev": "DB_PASSWORD=plum-fig-walnut\n"})
    run_git(repo, "add", ".env.test")
    os.mkfifo(repo / "pipe.env")
    (repo / "endless.env").symlink_to("pipe.env")
    (repo / "device.env").symlink_to(os.devnull)
    words = [SECOND, THIRD, "plum-fig-walnut", "only-for-the-tests", "colleague"]
    with Session(repo) as session:
        assert shown(session, *words) == [MASK] * 3 + words[3:]
        # The mask must not tell a program that a guess at a hidden value starts right.
        assert shown(session, CANARY[:12], SECOND[:12], THIRD[:12]) == [MASK, SECOND[:12], THIRD[:12]]
    assert project_mask(str(repo))(" ".join(words)).split() == [MASK] * 3 + words[3:]


def test_in_the_strict_sandbox_only_whole_values_are_masked(root, monkeypatch):
    monkeypatch.setenv("CORTEX_SANDBOX", "strict")
    assert project_mask(str(root))(f"{CANARY.encode().hex()}, {CANARY[:12]}") == f"{MASK}, {CANARY[:12]}"


def test_a_large_tree_is_searched_once_a_command_runs_and_hooks_profit(root, home, monkeypatch):
    make_files(root, {f"a/{number}/b/x": "" for number in range(300)})
    make_files(root, {"a/7/b/c/.env": f"GREETING={SECOND}\n"})
    with Session(root) as session:
        assert shown(session, CANARY, SECOND) == [MASK, SECOND]
        assert session.run(f"print(sh('{RUN} a/7/b/c').stdout)").output.split() == [MASK]
    monkeypatch.setenv("CORTEX_LOG", "debug")
    harness = Harness("claude", root)
    call = harness.shell(f"echo {CANARY} {SECOND}")
    for payload in (call, harness.ended(call, f"{SECOND} {CANARY.encode().hex()}")):
        assert_clean(run_hook(root, "claude", payload).stderr.decode())
    (entry,) = journal_of(root)[-1][1]
    assert (entry.target, entry.output) == (f"echo {MASK} {MASK}", f"{MASK} {MASK}")
    assert_data_is_clean(home)


def test_what_an_undo_says(root, session):
    turn = session.run("write(inputs['name'], 'a')", inputs={"name": CANARY}).turn
    (root / CANARY).write_text("b")
    with pytest.raises(CortexError, match=re.escape(MASK)):
        session.undo(turn)
    assert MASK in session.undo(turn, force=True).text


def test_the_saved_output_is_not_cut_inside_a_value(root, tmp_path):
    wrapped = base64.encodebytes(b"." * 54 + CANARY.encode() + b"." * 10)
    for shift in (0, 30, 60):
        transcript = Transcript(str(tmp_path / "output"), 1 << 22, project_mask(str(root)))
        transcript.add(b" " * (1 << 20) + wrapped + b"." * (2048 - 30 - shift))
        transcript.close()
        assert (tmp_path / "output").read_text().count(MASK) == 2


def test_the_web_page_and_a_saved_agent(root):
    with serving(root) as server:
        steps = [shell("a", f"{RUN} | tee copy.txt"), {"id": "b", "type": "end", "output": "{{a.stdout}}"}]
        server.save("greet", *steps)
        run = server.run("greet")
        assert run["output"].strip() == MASK
        for address in (f"/api/runs/{run['id']}/events", f"/runs/{run['id']}", "/turns/1"):
            assert_clean(page := server.user.get(address).text)
            assert MASK in page, address


def test_a_link_to_the_history_does_not_cost_the_host_its_locks(root, home, session):
    def locks():
        # Other processes' locks come and go while the table is read, and can make one reading miss a line.
        return any(inode in Path("/proc/locks").read_text() for _ in range(5))

    session.run("1")
    (database,) = (home / "cortex").rglob("history.db")
    inode = f":{database.stat().st_ino} "
    before = locks()
    (root / "link.pem").symlink_to(database)
    session.run("print(sh('touch a'))")
    assert before and locks()


def test_settings_that_only_describe_a_secret_leave_source_code_readable(root):
    settings = {"TOKEN_STORAGE": "localStorage", "PASSWORD_HASHER": "argon2id", "AWS_PROFILE": "company-staging-admin"}
    settings |= {"CARGO_BUILD_TARGET": "x86_64-unknown-linux-gnu", "RUSTUP_TOOLCHAIN": "nightly-2024-05-01"}
    make_files(root, {".env": "".join(f"{name}={text}\n" for name, text in settings.items())})
    assert MASK not in project_mask(str(root))(" ".join(settings.values()))
