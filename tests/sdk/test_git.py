"""`git`, called from real programs on real repositories."""

import re
import subprocess
from datetime import datetime

import pytest

from cortex import Session
from support import make_files, run_git, value

CLEAN = {
    "branch": "main",
    "staged": [],
    "modified": [],
    "untracked": [],
    "conflicted": [],
    "renamed": {},
    "is_clean": True,
}
ODD_NAMES = sorted(["-f", ":colon", "a b.txt", "a*", "café.txt", "new\nline", 'quo"te', "\udcff"])
UNUSUAL_CONFIG = """
[color]
ui = always
[core]
pager = false
quotepath = true
editor = false
[diff]
external = false
noprefix = true
renames = false
[status]
showUntrackedFiles = no
short = true
renames = false
[log]
showSignature = true
decorate = full
[format]
pretty = oneline
[commit]
cleanup = strip
[i18n]
logOutputEncoding = UTF-16
"""


def commit(directory, files, message="first"):
    make_files(directory, files)
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", message)


@pytest.fixture(params=["", UNUSUAL_CONFIG], ids=["default", "configured"])
def config(request, repo):
    with open(repo / ".git/config", "a") as file:
        file.write(request.param)


def test_before_the_first_commit(repo, session):
    assert value(session, "[git.status(), git.log(), git.branch(), git.diff()]") == [CLEAN, [], "main", ""]
    make_files(repo, {"a": "one\n", "b": ""})
    assert value(session, "git.add('a')\ngit.status()") == CLEAN | {
        "staged": ["a"],
        "untracked": ["b"],
        "is_clean": False,
    }
    assert "+one" in value(session, "git.diff(staged=True)")


def test_status_sorts_every_kind_of_change(repo, config, session):
    commit(repo, {"old name": "moved\n", "both": "1", "gone": "2", "edited": "3"})
    run_git(repo, "mv", "old name", "new name")
    make_files(repo, {"both": "staged"})
    run_git(repo, "add", "both")
    make_files(repo, {"both": "again", "edited": "more", "directory/new": ""})
    (repo / "gone").unlink()
    assert value(session, "git.status()") == CLEAN | {
        "staged": ["both", "new name"],
        "modified": ["both", "edited", "gone"],
        "untracked": ["directory/new"],
        "renamed": {"new name": "old name"},
        "is_clean": False,
    }


def test_odd_names(repo, session):
    make_files(repo, dict.fromkeys(ODD_NAMES, "text\n"))
    code = f"""
names = {ODD_NAMES!r}
assert git.status().untracked == names
for count, name in enumerate(reversed(names), 1):
    git.add(name)
    assert git.status().staged == names[-count:]
git.add(names)
git.commit('odd')
for name in names:
    write(name, 'changed')
for name in names:
    assert git.diff(name).count('+changed') == 1 and git.show('HEAD', name) == 'text\\n' and git.log(5, name)
git.status().modified == names
"""
    assert value(session, code) is True


def test_a_conflict(repo, session):
    commit(repo, {"a b": "base\n"})
    run_git(repo, "checkout", "-qb", "other")
    commit(repo, {"a b": "theirs\n"})
    run_git(repo, "checkout", "-q", "main")
    commit(repo, {"a b": "ours\n"})
    assert subprocess.run(["git", "merge", "other"], cwd=repo, capture_output=True).returncode == 1
    assert value(session, "git.status()") == CLEAN | {"conflicted": ["a b"], "is_clean": False}
    assert value(session, "git.branches()") == ["main", "other"]


def test_a_detached_head(repo, session):
    commit(repo, {"a": ""})
    run_git(repo, "checkout", "-q", "--detach")
    assert value(session, "[git.status(), git.branch(), len(git.log())]") == [CLEAN | {"branch": None}, None, 1]


def test_commit_and_log(repo, config, session):
    commit(repo, {"a": "one\n"})
    message = "-x $(touch no) `é`\n\n# kept\nbody"
    made = value(session, f"write('a', 'two')\nstate.made = git.commit({message!r}, all=True)\nstate.made")
    assert made["hash"] == run_git(repo, "rev-parse", "HEAD").strip()
    assert (made["author"], made["email"], made["message"]) == ("Test", "test@example.com", message)
    assert datetime.fromisoformat(made["date"]).tzinfo
    code = "[git.log(1) == [state.made], [c.subject for c in git.log(None)], git.log(0), len(git.log(rev='HEAD~1'))]"
    assert value(session, code) == [True, ["-x $(touch no) `é`", "first"], [], 1]


def test_diff_and_show(repo, config, session):
    commit(repo, {"café": "one\n", "legacy": b"th\xe9\n", "gone": "lost\n"})
    commit(repo, {"café": "two\n"}, "second")
    make_files(repo, {"café": "three\n", "legacy": b"caf\xe9\n"})
    (repo / "gone").unlink()
    assert value(session, "git.diff('café')").endswith("--- a/café\n+++ b/café\n@@ -1 +1 @@\n-two\n+three\n")
    assert value(session, "git.diff('HEAD~1', 'café')").endswith("-one\n+three\n")
    assert value(session, "git.diff('gone')").endswith("-lost\n")
    assert value(session, "git.diff(path='legacy')").endswith("-thé\n+café\n")
    assert value(session, "git.diff('--name-only', 'HEAD~1..main')") == "café\n"
    shown = value(session, "git.show()")
    assert shown.startswith("commit ") and "    second\n" in shown and shown.endswith("-one\n+two\n")
    assert value(session, "[git.show('HEAD~1', 'café'), git.show('HEAD:legacy')]") == ["one\n", "thé\n"]


def test_a_workspace_below_the_top_of_the_repository(repo):
    commit(repo, {"app/a": "one\n", "elsewhere": "one\n"})
    make_files(repo, {"app/a": "two\n", "app/src/new": "", "elsewhere": "two\n"})
    with Session(repo / "app") as session:
        assert value(session, "git.status()") == CLEAN | {
            "modified": ["a"],
            "untracked": ["src/new"],
            "is_clean": False,
        }
        assert value(session, "git.diff()").startswith("diff --git a/a b/a\n")
        assert value(session, "git.add('.')\ngit.commit('second')\n[git.show('HEAD', 'a'), git.status()]") == [
            "two\n",
            CLEAN,
        ]


def test_a_linked_worktree(repo, tmp_path):
    commit(repo, {"a": ""})
    run_git(repo, "worktree", "add", "-qb", "side", str(tmp_path / "linked"))
    with Session(tmp_path / "linked") as session:
        assert value(session, "write('b', '')\ngit.add('b')\ngit.commit('second')\ngit.status()") == CLEAN | {
            "branch": "side"
        }
    assert run_git(repo, "log", "-1", "--format=%s", "side") == "second\n"


def test_any_command_runs_and_is_judged_by_the_rules(repo, session):
    commit(repo, {"a": ""})
    assert value(session, "[git('log', '-n', 1, '--format=%s').stdout, git('nonsense').ok]") == ["first\n", False]
    assert session.run("git('push', '--force', 'origin', 'main')").status == "denied"


def test_a_commit_of_all_names_the_new_files_that_it_left_out(repo, session):
    commit(repo, {"a": "", ".gitignore": "*.log"})
    text = session.run("write('a', '1'); write('new', ''); write('x.log', ''); git.commit('second', all=True)").text
    assert re.search(r"(?m)Not in the commit: new$", text)
    assert "Not in" not in session.run("git.add('new'); git.commit('third', all=True)").text


def test_a_commit_without_an_identity_gives_a_call_that_works(repo, session):
    commit(repo, {"a": ""})
    run_git(repo, "config", "user.useConfigOnly", "true")
    run_git(repo, "config", "user.name", "")
    text = session.run("write('a', 'new'); git.commit('second', all=True)").text
    assert "--global" not in text
    (call,) = re.findall(r'git\("-c".*\)', text)
    assert value(session, f"message = 'second'; {call}.ok")
    assert run_git(repo, "log", "-1", "--format=%s %an") == "second NAME\n"


def test_failures_name_their_cause(repo, session):
    commit(repo, {"a": ""})
    expected = {
        "git.commit('nothing')": "nothing to commit",
        "git.add('missing')": "did not match any files",
        "git.add()": "needs the paths",
        "git.diff('mian')": "bad revision 'mian'",
        "git.log(-1)": "n must be",
        "git.show('--output=x')": "is not a revision",
    }
    for code, message in expected.items():
        result = session.run(code)
        assert result.status == "error" and message in result.text, result.text


def test_outside_a_repository(session):
    assert "not a git repository" in session.run("git.status()").text
