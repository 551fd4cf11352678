"""Undo of many turns at once or of some paths, a dry run, and who is named in a conflict."""

import json
import time

import pytest

from cortex import CortexError, Session
from cortex.effects import writing
from git_states import shell, state_of
from support import cortex, make_files, tree_of, value


def contents(root):
    return {path: content.decode() for path, (_, content) in tree_of(root).items() if content is not None}


def test_many_turns_go_back_in_one_step_that_can_be_undone(repo):
    shell(repo, "echo 1 > a; git add a; git commit -qm first")
    with Session(repo) as session:
        value(session, "write('kept', '')")
        before, first = state_of(repo), session.run("read('a')").turn
        value(session, "write('a', '2'); sh('git switch -c new; git commit -am second')")
        value(session, "with transaction() as t: write('a', 'tried'); t.rollback()\nfs.move('a', 'd/b')")
        session.run("write('c', ''); 1/0", atomic=True)
        value(session, "write('undone', '')")
        session.undo()
        value(session, "sh('git add -A; git stash')")
        after, undone = state_of(repo), session.undo(to=first, commits=True)
        assert (state_of(repo), undone.undone) == (before, first)
        assert session.undo(dry_run=True).changed == ["kept"]
        assert session.undo(to=first).changed == []
        session.undo(undone.turn)
        assert state_of(repo) == after


def test_a_rewind_leaves_other_sessions_work_unless_the_user_asks_for_all(session, root):
    first = session.run("write('a', '1')").turn
    with Session(root) as other:
        value(other, "write('theirs', '1')")
    value(session, "write('b', '1')")
    assert session.undo(to=first).changed == ["a", "b"]
    assert json.loads(cortex(root, "undo", "--to", str(first), "--json").stdout)["changed"] == ["theirs"]


def test_a_rewind_does_not_take_half_of_an_undo_and_its_undo(session, root):
    with Session(root) as other:
        value(other, "write('theirs', '1')")
        first = session.run("write('a', '1')").turn
        session.undo(other.undo().turn)
    assert session.undo(to=first).changed == ["a"]


def test_the_diff_follows_a_rewind(session):
    turns = [session.run(f"write('{name}', '1')").turn for name in "abc"]
    whole, undone = session.diff(), session.undo(to=turns[1])
    assert [f"b/{name}" in session.diff() for name in "abc"] == [True, False, False]
    session.undo(undone.turn)
    assert session.diff() == whole


def test_a_conflict_names_each_cause(session, root):
    first = session.run("for name in 'abc': write(name, '1')").turn
    own = session.run("write('a', '2')").turn
    with Session(root, id="review") as other:
        theirs = other.run("write('b', '2')").turn
    make_files(root, {"c": "2"})
    assert cortex(root, "undo", str(first)).stderr.splitlines()[1:5] == [
        "- by you or another program, outside any turn: c",
        f"- by turn {own} of the same session: a",
        f"- by turn {theirs} of the session review: b",
        f"To take back the later turns too, use --to {first}.",
    ]


def test_the_users_edit_between_two_turns_stops_a_rewind(session, root):
    first = session.run("write('a', 'agent\\n'); write('b', '')").turn
    make_files(root, {"a": "agent\nuser\n"})
    value(session, "fs.append('a', 'again\\n')")
    before = tree_of(root)
    with pytest.raises(CortexError, match="outside any turn: a\n"):
        session.undo(to=first)
    assert tree_of(root) == before
    assert session.undo(to=first, keep="a").changed == ["b"]
    assert session.undo(to=first, force=True).changed == ["a"]


def test_a_rewind_that_cannot_write_a_file_changes_nothing(repo, session, monkeypatch):
    make_files(repo, {"a": "old", "m": "old", "z": "old"})
    first = session.run("write('a', 'new'); write('d/new', ''); fs.remove('m'); sh('git add .')").turn
    value(session, "write('z', 'new')")
    before, replacing = state_of(repo), writing.replacing

    def fail_at_z(real, *args, **options):
        if real.endswith("/z"):
            raise OSError(28, "No space left on device")
        return replacing(real, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(writing, "replacing", fail_at_z)
        failed = session.undo(to=first)
    assert (failed.ok, failed.changed, "z (No space left on device)" in failed.text) == (False, [], True)
    assert state_of(repo) == before
    assert session.undo(to=first).changed == ["a", "d/new", "m", "z"]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"only": "src"}, {"README.md": "new", "docs/a.md": "new", "src/a.py": "old", "moved": "content"}),
        ({"only": ["*.md", "moved"]}, {"README.md": "old", "src/a.py": "new", "src/[id].py": "new", "file": "content"}),
        ({"only": "src", "keep": "src/[id].py"}, None),
        ({"keep": ["docs", "file"]}, {"README.md": "old", "docs/a.md": "new", "src/a.py": "old", "moved": "content"}),
    ],
)
def test_only_and_keep(session, root, options, left):
    make_files(root, {"README.md": "old", "src/a.py": "old", "file": "content"})
    before = tree_of(root)
    value(
        session,
        "for name in ('README.md', 'docs/a.md', 'src/a.py', 'src/[id].py'): write(name, 'new')\nsh('mv file moved')",
    )
    after, planned = contents(root), session.undo(dry_run=True, **options)
    assert (planned.turn, contents(root)) == (0, after)
    assert session.undo(**options).changed == planned.changed
    assert contents(root) == (left or after | {"src/a.py": "old"})
    assert (root / "docs").exists() == ("docs/a.md" in contents(root))
    session.undo()
    assert tree_of(root) == before


def test_gits_state_is_chosen_as_dot_git(repo, session):
    value(session, "sh('echo 1 > a; git add a')")
    assert "Would restore in git: the index" in session.undo(dry_run=True).text
    session.undo(only="a")
    assert shell(repo, "git status --porcelain") == "AD a\n"
    session.undo(only=".git")
    assert shell(repo, "git status --porcelain") == ""


def test_the_command_line_takes_paths_from_where_it_is_run(repo, session):
    value(session, "write('a', ''); write('src/a', ''); write('src/b', '')")
    assert "part of turn 1: src/a\n" in cortex(repo / "src", "undo", "--only", "a", "--dry-run").stdout
    assert cortex(repo / "src", "undo", "--keep", "b", "--keep", "../a").returncode == 0
    assert sorted(contents(repo)) == ["a", "src/b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"turn": 1, "to": 1}, "not both"),
        ({"to": 9}, "no turn 9"),
        ({"to": 0}, "no turn 0"),
        ({"to": "1"}, "to must be a turn's number"),
        ({"only": [1]}, "only must be a path"),
        ({"only": "../a"}, "not a path in the project"),
        ({"only": "*.md"}, r"none of the changes is to \*.md"),
        ({"keep": "typo"}, "there is no typo"),
    ],
)
def test_a_wrong_request_changes_nothing(session, root, options, message):
    value(session, "write('a', '')")
    with pytest.raises(CortexError, match=message):
        session.undo(**options)
    assert contents(root) == {"a": ""}


@pytest.mark.parametrize("jump", [-86400, 86400])
def test_a_clock_that_jumps_hides_no_change(session, root, monkeypatch, jump):
    real, offset = time.time, 0
    monkeypatch.setattr(time, "time", lambda: real() + offset)
    first = session.run("sh('echo 1 > a')").turn
    offset = jump
    assert session.run("sh('echo 2 > a; touch b'); import time; time.sleep(0.3)").changed == ["a", "b"]
    offset = 0
    assert session.run("sh('echo 3 > a')").changed == ["a"]
    session.undo()
    session.undo()
    assert contents(root) == {"a": "1\n"}
    assert session.undo(to=first).changed == ["a"]
