"""`patch` and tolerant edits in real turns, and through them the writing of several files or none."""

import json
import re

import pytest

from cortex import Session
from support import cortex, make_files, run_git, tree_of, value

RULES = """
def on_tool_call(ctx):
    given, name = ctx.raw["tool_input"], "".join(ctx.paths[:1]).rpartition("/")[2]
    if ctx.tool not in ("Write", "Edit"):
        return None
    if name == "denied" or "\\t\\tforbidden" in given.get("new_string", ""):
        return {"action": "deny", "reason": "No."}
    if name.startswith("asked"):
        return {"action": "ask", "reason": "Sure?"}
    if name == "modified":
        return {"action": "modify", "args": {"new_string": given["new_string"].upper()}}
    if name == "redirected":
        return {"action": "modify", "args": {"file_path": "plain"}}
"""


def changing(*names, new="new"):
    return "".join(f"--- a/{name}\n+++ b/{name}\n@@\n-old\n+{new}\n" for name in names)


def run(session, text, before=""):
    return session.run(f"{before}patch(inputs['text'])", inputs={"text": text})


def test_every_kind_of_change_from_git_is_applied_and_undone(repo):
    long = "".join(f"line {number}\n" for number in range(20))
    files = {"a b.txt": "one\n", "é.txt": "un\r\n", "gone": "x\n", "run": "sh\n", "from": long, "bin": b"\0\1\xff"}
    make_files(repo, files | {"a/deep": "1", "marked": "\ufeffa\n"})
    (repo / "from").chmod(0o755)
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "first")
    before = tree_of(repo)
    changed = {"a b.txt": "two", "é.txt": "deux\r\n", "new/file": "-- y\n", "no text": "", "a/deep": "2"}
    make_files(repo, changed | {"from": long + "more\n", "marked": "\ufeffb\n"})
    (repo / "gone").unlink()
    (repo / "from").rename(repo / "to")
    (repo / "bin").rename(repo / "bin 2")
    (repo / "run").chmod(0o755)
    after = tree_of(repo)
    run_git(repo, "add", ".")
    run_git(repo, "diff", "--cached", "--output=.git/diff")
    run_git(repo, "reset", "-q", "--hard")
    with Session(repo) as session:
        result = run(session, (repo / ".git/diff").read_bytes().decode())
        assert result.ok, result.text
        assert tree_of(repo) == after
        assert set(result.value) == {*changed, "marked", "gone", "from", "to", "bin", "bin 2", "run"}
    assert cortex(repo, "undo").returncode == 0
    assert tree_of(repo) == before


def test_names_encodings_and_the_begin_format(root, session):
    make_files(root, {"src/x": "old\n", "wide": "é\r\nold\r\n".encode("utf-16"), "legacy": b"caf\xe9\nold\n"})
    (root / "wide").chmod(0o600)
    assert run(session, changing("wide", "legacy", new="thé")).value == ["wide", "legacy"]
    assert (root / "wide").read_bytes() == "é\r\nthé\r\n".encode("utf-16")
    assert (root / "legacy").read_bytes() == b"caf\xe9\nth\xe9\n"
    stamp = "2024-05-01 10:00:00.000 +0200"
    for old, new in [("x", "x"), (f"x.orig\t{stamp}", f"x {stamp}"), ("one/x", "two/x"), ("a/x", "a/x"), ("x", "b/x")]:
        make_files(root, {"src/x": "old\n"})
        assert run(session, f"--- {old}\n+++ {new}\n@@\n-old\n+new\n", "os.chdir('src'); ").value == ["x"]
    twice = "--- src/x\n+++ src/x\n@@ -1,2 +1,2 @@\n-new\n+1\n--- src/x\n+++ src/x\n@@\n 1\n+2\n"
    assert run(session, twice).value == ["src/x"] and (root / "src/x").read_text() == "1\n2\n"
    lines = ["Begin Patch", "Add File: n\n+a\n\n+b", "Delete File: legacy", "Update File: wide", "Move to: d/w\n-thé"]
    assert run(session, "".join(f"*** {line}\n" for line in [*lines, "End Patch"])).value == [
        "n",
        "legacy",
        "wide",
        "d/w",
    ]
    assert (root / "n").read_text() == "a\n\nb\n"
    assert tree_of(root)["d/w"] == ("0o100600", "é\r\n".encode("utf-16"))


def test_a_patch_that_fails_changes_nothing(root, session):
    make_files(root, {"a": "old\n", "b": "other\nlines\n", ".env": "old\n", "bin": b"\0\1"})
    (root / "link").symlink_to("b")
    before = tree_of(root)
    for second, message in [
        (changing("b"), "ValueError: Hunk 1 of b"),
        (changing("nope"), "ValueError: Hunk 1 of nope"),
        (changing("bin"), "binary"),
        (changing(".env"), "Denied"),
        ("--- /dev/null\n+++ b/b\n@@\n+x\n", "already exists"),
        ("--- /dev/null\n+++ b/b/below\n@@\n+x\n", "NotADirectoryError"),
        ("--- a/b\n+++ /dev/null\n@@\n-other\n", "more lines than"),
        ("*** Delete File: link\n", "symbolic link"),
    ]:
        assert message in run(session, changing("a") + second).error
    assert "as a str" in session.run("patch(b'')").error
    assert tree_of(root) == before


def test_a_write_that_fails_half_way_is_taken_back(root, session):
    make_files(root, {"a": "old\n", "run": "sh\n"})
    (root / "a").chmod(0o700)
    before = tree_of(root)
    mode = "diff --git a/run b/run\nold mode 100644\nnew mode 100755\n"
    # Each can be made, but not both: the first makes a directory of the second.
    clash = "".join(f"--- /dev/null\n+++ {name}\n@@\n+x\n" for name in ("d/e/f", "d"))
    assert "IsADirectoryError" in run(session, mode + changing("a") + clash).error
    assert tree_of(root) == before


def test_hundreds_of_files(root, session):
    names = [f"d{number % 7}/{number}" for number in range(300)]
    make_files(root, dict.fromkeys(names, "old\n"))
    assert run(session, changing(*names)).value == names
    assert {(root / name).read_text() for name in names} == {"new\n"}


def test_rules_judge_what_is_written(root):
    names = ["plain", "denied", "asked", "modified", "redirected"]
    make_files(root, {".reflex/rules.py": RULES, "tabs": "\tif a:\n\t\tb\n"} | dict.fromkeys(names, "first\nold\n"))
    before, questions = tree_of(root), []
    with Session(root, approve=lambda request: questions.append(request) or True) as session:
        assert run(session, changing("plain", "asked", "denied")).status == "denied"
        assert "another path" in run(session, changing("redirected")).error
        assert session.run(r"edit('tabs', 'if a:\n  b', 'if a:\n  forbidden')").status == "denied"
        assert tree_of(root) == before and not questions
        assert run(session, changing("modified", "asked")).ok
    assert (root / "modified").read_text() == "first\nNEW\n"
    assert [r"replacing 'old\n' with 'new\n'" in str(question) for question in questions] == [True]


@pytest.mark.parametrize("names", [["plain", "asked"], ["asked1", "plain", "asked2", "asked3"]])
def test_one_permit_lets_the_same_patch_through(root, names):
    make_files(root, {".reflex/rules.py": RULES} | dict.fromkeys(names, "old\n"))
    with Session(root) as session:
        permit = re.search(r"cortex allow (\w+)", run(session, changing(*names)).error)[1]
        assert rf"{names[-1]}, replacing 'old\n' with 'new\n'" in cortex(root, "allow", permit).stdout
        assert run(session, changing(*names[:-1]) + changing(names[-1], new="other")).status == "denied"
        assert {(root / name).read_text() for name in names} == {"old\n"}
        assert run(session, changing(*names)).value == names


def test_edit_says_what_it_tolerated_and_edits_cells(root, session):
    cells = json.dumps({"cells": [{"source": ["x = 1"]}]})
    make_files(root, {"a.py": "if x:\n    if ok:\n        run()\n", "n.ipynb": cells})
    result = session.run(r"edit('a.py', 'if ok:\n    run()', 'if ok:\n    go()')")
    assert result.value == 1 and "a.py:2 matched apart from indentation" in result.text
    assert (root / "a.py").read_text() == "if x:\n    if ok:\n        go()\n"
    assert value(session, "edit('n.ipynb', '1', '2', cell=0)") == 1
    assert (root / "n.ipynb").read_text() == cells.replace("1", "2")
    assert "whole number" in session.run("edit('n.ipynb', '1', '2', cell='0')").error
