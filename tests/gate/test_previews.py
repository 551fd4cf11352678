"""A permit's preview shows what the operation would do, and says where the permit covers more."""

import contextlib
import json
import sqlite3

import pytest

from cortex import Session
from cortex.gate.previews import decode
from cortex.store.database import Database
from cortex.store.permits import Permits
from cortex.util.masking import MASK
from support import cortex, make_files

ASKING = """
def on_tool_call(ctx):
    if ctx.tool not in ("Read", "Glob", "Grep"):
        return {"action": "ask", "reason": "Sure?"}
"""
TOKEN = "ghp_" + "a1B2" * 9
PATCH = (
    "*** Begin Patch\n*** Update File: a\n@@\n one\n+new\n two\n@@\n-four\n+4\n*** Delete File: d/b\n*** End Patch\n"
)


@pytest.fixture(autouse=True)
def files(root):
    make_files(root, {".reflex/ask.py": ASKING, "a": "one\ntwo\nthree\nfour\n", "d/b": "bee\n", "d/c": "sea\n"})


def newest(root, grant=False):
    with contextlib.closing(Database(str(root))) as database:
        permits = Permits(database)
        permit = permits.find(permits.waiting()[-1])
        if grant:
            permits.grant(permit.id)
    return permit, decode(permit.details)


def refused(session, root, program):
    result = session.run(program)
    assert result.status == "denied", result.text
    permit, preview = newest(root)
    assert permit.turn == result.turn
    return preview


def test_each_change_to_files_has_its_diff(root, session):
    cases = {
        "write('a', 'one\\n2\\n')": " one\n-two\n-three\n-four\n+2\n",
        "write('new', 'x\\n')": "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+x\n",
        "edit('a', 'two', '2')": " one\n-two\n+2\n three\n",
        "edit('a', 'o', '0', all=True)": "+0ne\n+tw0\n three\n-four\n+f0ur\n",
        "fs.append('a', 'five\\n')": " four\n+five\n",
        "Path('a').write_text('one\\n')": " one\n-two\n",
        "open('a', 'a').write('five\\n')": " four\n+five\n",
        f"patch({PATCH!r})": " one\n+new\n two\n three\n-four\n+4\ndiff --git a/d/b b/d/b\ndeleted file",
        "fs.remove('a')": "+++ /dev/null\n@@ -1,4 +0,0 @@\n-one\n",
        "import shutil; shutil.rmtree('d')": "-bee\ndiff --git a/d/c",
        "fs.move('d', 'e')": "rename from d/c\nrename to e/c\n",
        "fs.move('d/b', 'd/c')": "-sea\ndiff --git a/d/b b/d/c\n",
        "fs.copy('d/b', 'd/c')": "-sea\n+bee\n",
        "os.symlink('a', 'link')": "new file mode 120000",
        "write('.git/config', 'x\\n')": "+++ b/.git/config\n@@ -0,0 +1 @@\n+x\n",
        "write('picture', b'\\0\\1\\2\\xff')": "binary",
    }
    for program, expected in cases.items():
        assert expected.lower() in refused(session, root, program).diff.lower(), program


@pytest.mark.parametrize(
    ("tool", "given", "expected"),
    [
        ("Edit", {"file_path": "a", "old_string": "two", "new_string": "2"}, " one\n-two\n+2\n"),
        ("Edit", {"file_path": "a", "old_string": "nine", "new_string": "9"}, "-nine\n"),
        (
            "MultiEdit",
            {"file_path": "a", "edits": [{"old_string": old, "new_string": new} for old, new in ("w1", "12")]},
            " one\n-two\n+t2o\n",
        ),
        ("apply_patch", {"command": PATCH}, " one\n+new\n two\n three\n-four\n+4\n"),
    ],
)
def test_a_hooks_permit_has_its_turn_rule_and_diff(root, tool, given, expected):
    harness = "codex" if tool == "apply_patch" else "claude"
    payload = {"hook_event_name": "PreToolUse", "session_id": "s1", "cwd": str(root), "tool_name": tool}
    cortex(root, "hook", "--agent", harness, stdin=json.dumps(payload | {"tool_input": given}))
    permit, preview = newest(root)
    assert expected in preview.diff
    assert (permit.turn, preview.harness, preview.rules, preview.reason) == (1, harness, ["ask"], "Sure?")


def test_commands_requests_and_sql_are_shown_whole_and_masked(root, session):
    long = "echo " + "x" * 30_000 + " end"
    program = f"sh({long!r}, cwd='d', input={TOKEN!r}, env={{'MODE': 'a b', 'DB_PASSWORD': 'pw'}}, unconfined=True)"
    assert {text.label: text.text for text in refused(session, root, program).texts} == {
        "Command": long,
        "Input": MASK,
        "Environment": f"DB_PASSWORD={MASK}\nMODE='a b'",
        "Directory": str(root / "d"),
        "Confinement": "None: it runs unconfined",
    }
    request = refused(session, root, "fetch('http://127.0.0.1:1/x', method='PUT', data='hello')")
    assert request.title == "fetch http://127.0.0.1:1/x" and "-X PUT" in request.texts[0].text
    with contextlib.closing(sqlite3.connect(root / "app.db")) as database:
        database.execute("CREATE TABLE t (a)")
    sql = f"INSERT INTO t VALUES ('{'y' * 5000}')"
    assert refused(session, root, f"fs.query('app.db', {sql!r})").texts[0].text == sql


def test_no_secret_files_content_is_stored(root):
    make_files(root, {".env": "COLOUR=mauve-and-green\n", "notes": "COLOUR=mauve-and-green\n"})
    programs = ["write('.env', 'A=' + 'mau' + 've')", "fs.remove('.env')", "fs.remove('notes')"]
    with Session(root) as session:
        for program in programs:
            preview = refused(session, root, program)
            assert "secret file" in preview.diff and "mauve" not in repr(newest(root)), program
        assert f"+{MASK}" in refused(session, root, f"write('a', {TOKEN!r})").diff


def test_large_content_is_bounded_and_says_so(root, session):
    make_files(root, {f"many/{number}": "x\n" for number in range(70)} | {"big": "line\n" * 300_000})
    cases = {
        "write('new', 'line\\n' * 500_000)": "Only the start is shown",
        "write('new', 'x' * 500_000)": "too long to keep",
        "fs.remove('big')": "too large",
        "fs.append('big', 'more')": "only the operation's own text",
        "import shutil; shutil.rmtree('many')": "20 more files",
    }
    for program, remark in cases.items():
        preview = refused(session, root, program)
        assert remark in " ".join(preview.remarks) and len(preview.diff) < 201_000, program
    (text,) = (one for one in refused(session, root, "sh('cat', input='x' * 500_000)").texts if one.label == "Input")
    assert (len(text.text), text.left_out) == (100_000, 400_000)


def test_only_a_permit_that_says_so_lets_more_content_follow(root, session):
    streamed = "with open('a', 'w') as file: file.write('x'); file.flush(); file.write('more')"
    assert "Only this content" in refused(session, root, "write('a', 'x')").scope[0]
    newest(root, grant=True)
    assert "may then add any other" in refused(session, root, streamed).scope[0]
    newest(root, grant=True)
    assert session.run(streamed).ok and (root / "a").read_text() == "xmore"
