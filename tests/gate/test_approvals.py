"""An approval covers what was shown, for the session that asked."""

import json
import re

import pytest

from cortex import Session
from support import cortex, make_files, value

ASKING = """
def on_tool_call(ctx):
    if ctx.tool in ("Write", "Edit"):
        return {"action": "ask", "reason": "Sure?"}
"""
COUNTING = """
import collections
seen = collections.Counter()
def on_tool_call(ctx):
    seen[ctx.tool, ctx.command, *ctx.paths] += 1
    if ctx.command == "report":
        return {"action": "deny", "reason": f"most={max(seen.values())}"}
    if not ctx.paths[:1] or "plain" not in ctx.paths[0]:
        return {"action": "ask", "reason": "Sure?"}
"""


def allow(root, refusal):
    done = cortex(root, "allow", re.search(r"cortex allow (\w+)", refusal)[1])
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("asked", "shown", "others"),
    [
        (
            "edit('a', 'one', 'x')",
            "replacing 'one' with 'x'",
            ["edit('a', 'two', 'x')", "edit('a', 'one', 'x', all=True)", "write('a', 'x')"],
        ),
        ("fs.append('a', 'x')", "(appending), with the text 'x'", ["write('a', 'x')", "fs.append('a', 'y')"]),
        ("Path('a').write_text('x')", "with the text 'x'", ["Path('a').write_text('y')", "open('a', 'a').write('x')"]),
        ("write('a', 'x' * 3000 + 'y')", "and 1,001 more bytes", ["write('a', 'x' * 3000 + 'z')"]),
        ("os.chmod('a', 0o600)", "to mode 600", ["os.chmod('a', 0o777)", "os.utime('a')"]),
        ("os.symlink('a', 'b')", "as a link to a", ["os.symlink('/etc/hosts', 'b')", "write('b', '')"]),
    ],
)
def test_a_permit_allows_only_the_change_that_it_shows(root, asked, shown, others):
    make_files(root, {".reflex/ask.py": ASKING, "a": "one two"})
    with Session(root) as session:
        assert shown in allow(root, session.run(asked).error)
        assert [code for code in others if session.run(code).status != "denied"] == []
        assert (root / "a").read_text() == "one two"
        assert session.run(asked).ok


def test_the_text_of_a_secret_file_is_not_shown(root):
    make_files(root, {".reflex/ask.py": ASKING})
    with Session(root) as session:
        assert "plain" not in allow(root, session.run("write('.env', 'A=' + 'pla' + 'in')").error)


def test_only_the_session_that_asked_can_use_a_permit(root):
    make_files(root, {"cortex.toml": '[reflexes]\nask = ["touch"]\n'})
    with Session(root, id="first") as first, Session(root, id="second") as second:
        assert "session first" in allow(root, first.run("sh('touch a')").error)
        assert second.run("sh('touch a')").status == "denied"
    with Session(root, id="first") as reopened:
        assert reopened.run("sh('touch a')").ok


def test_a_hooks_permit_is_for_one_edit_in_one_session(root):
    make_files(root, {".reflex/ask.py": ASKING, "a": "one two"})
    calls = iter(range(100))

    def answer(session="s1", **changed):
        given = {"file_path": "a", "old_string": "one", "new_string": "x"} | changed
        payload = {"hook_event_name": "PreToolUse", "session_id": session, "cwd": str(root), "tool_name": "Edit"}
        payload |= {"tool_input": given, "tool_use_id": f"call-{next(calls)}"}
        return cortex(root, "hook", "--agent", "claude", stdin=json.dumps(payload)).stdout

    assert "replacing 'one' with 'x'" in allow(root, answer())
    assert all('"ask"' in reply for reply in (answer("s2"), answer(old_string="two"), answer(replace_all=True)))
    assert '"ask"' not in answer()
    assert "ran in turn" in answer()


def test_a_retry_never_repeats_an_approved_command_unannounced(root):
    make_files(root, {"cortex.toml": '[reflexes]\nask = ["tee"]\n'})
    first, second = "sh('echo 1 | tee -a first')", "sh('echo 2 | tee -a second')"
    with Session(root) as session:
        assert "AGAIN" not in allow(root, session.run(f"{first}; {second}").error)
        halfway = session.run(f"{first}; {second}")
        assert "already done this, with approval: `echo 1 | tee -a first`" in halfway.error
        assert "same call again" not in halfway.error
        allow(root, halfway.error)

        repeated = session.run(f"{first}; {second}")
        assert f"ran in turn {halfway.turn} already" in repeated.error and "leave it out" in repeated.error
        assert session.run(second).ok
        assert (root / "first").read_text() == "1\n"
        assert f"ran in turn {halfway.turn} already" in allow(root, repeated.error)


def test_whoever_is_asked_again_hears_that_it_has_run(root):
    make_files(root, {"cortex.toml": '[reflexes]\nask = ["touch"]\n'})
    questions = []
    with Session(root, approve=lambda request: questions.append(str(request)) or True) as session:
        value(session, "sh('touch a'); sh('touch b'); sh('touch a')")
    assert ["AGAIN" in question for question in questions] == [False, False, True]


@pytest.mark.parametrize(
    "code",
    [
        *("write('a', 'x')", "edit('a', 'one', 'x')", "read('a')", "fs.read_many(['plain', 'plain-link'])"),
        *("edit('plain', 'one', 'x')", "fs.remove('a')", "fs.move('a', 'b')", "fs.mkdir('b')", "os.chmod('a', 0o600)"),
        *("open('a').read()", "sh('true')", "os.link('a', 'b')", "fs.copy('a', 'b')"),
    ],
)
def test_a_reflex_hears_of_each_operation_once(root, code):
    make_files(root, {".reflex/count.py": COUNTING, "a": "one", "plain": "one"})
    (root / "plain-link").symlink_to("a")
    with Session(root, approve=lambda request: True) as session:
        result = session.run(code)
        assert result.ok and "most=1 " in session.run("sh('report')").error + " "
    shown = json.loads(cortex(root, "show", str(result.turn), "--json").stdout)["operations"]
    assert len({(entry["kind"], entry["target"]) for entry in shown}) == len(shown)


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_check_gives_the_verdict_that_a_program_gets(root, outside, home, monkeypatch, mode):
    monkeypatch.setenv("CORTEX_MODE", mode)
    monkeypatch.setenv("CORTEX_REFLEXES_DISABLE", "stay-in-repo,protect-cortex")
    make_files(root, {"a": "text"})
    make_files(outside, {"a": "text"})
    programs = {"Write": "write(p, '')", "Edit": "edit(p, 'text', 'x')", "Delete": "fs.remove(p)", "Read": "read(p)"}
    with Session(root) as session:
        cases = [*((tool, outside / "a") for tool in programs), ("Read", next(home.rglob("history.db")))]
        for tool, path in [*cases, ("Write", home / "cortex/a"), ("Write", "/dev/null"), ("Edit", "a")]:
            is_refused = session.run(f"p = {str(path)!r}; {programs[tool]}").status == "denied"
            done = cortex(root, "check", "--tool", tool, "--paths", str(path))
            assert (done.returncode, "not enforced" in done.stderr) == (int(is_refused), False), (tool, path)
            line = cortex(root, "check", "--batch", stdin=json.dumps({"tool": tool, "paths": [str(path)]})).stdout
            assert json.loads(line)["action"] == ("deny" if is_refused else "pass")
