"""Undo and rollback of git's state."""

import json
import os

import pytest

from cortex import CortexError, Session
from git_states import git_state, shell, state_of
from support import cortex, make_files, run_git, tree_of, value

# `topic` conflicts with `main` in the file a, `side` merges cleanly, and `ahead` is a fast-forward.
HISTORY = """
echo 1 > a; echo 1 > b; git add .; git commit -qm first; git tag -a v1 -m v1
git switch -qc topic; echo topic > a; git commit -qam topic; echo t > t; git add t; git commit -qm more
git switch -qc side main; echo side > s; git add s; git commit -qm side
git switch -q main; echo main > a; git commit -qam second
git switch -qc ahead; echo x > x; git add x; git commit -qm ahead; git switch -q main
echo stashed > b; git stash -q; git pack-refs --all; git branch loose topic
"""


@pytest.fixture
def project(repo):
    shell(repo, HISTORY)
    return repo


def run(session, script, **options):
    """Runs a script that the rules cannot read, so that none of them asks."""
    path = os.path.join(os.path.dirname(os.environ["HOME"]), f"script-{os.urandom(4).hex()}.sh")
    make_files("/", {path: script})
    return session.run(f"sh(['sh', {path!r}], check={options.get('atomic', False)})", **options)


def head(directory, name="HEAD"):
    return run_git(directory, "rev-parse", name).strip()


@pytest.mark.parametrize(
    "script",
    [
        "git switch topic",
        "git switch -c new; echo 2 > a; git add a",
        "git checkout --detach v1",
        "git stash pop",
        "echo 2 > a; echo u > u; git stash -u; git stash drop stash@{1}",
        "git stash clear; git reflog expire --expire=now --all; git gc --prune=now",
        "git merge topic",
        "git merge ahead",
        "git switch topic; git rebase main",
        "git switch topic; git rebase --apply main",
        "git cherry-pick side topic~1 topic",
        "echo 3 > a; git add a; git stash; git revert -n HEAD",
        "git bisect start HEAD v1",
        "git reset --hard v1",
        "git branch -D topic loose; git tag -d v1; git branch topic/sub; git branch -f side v1; git tag v2",
        "git branch -m main trunk; git pack-refs --all",
        "git tag -d v1; git tag -a v1 -m moved topic; git symbolic-ref refs/heads/alias refs/heads/side",
        "git config user.name Other; echo x > .git/hooks/pre-commit; chmod +x .git/hooks/*; rm .git/info/exclude",
        "git rm --cached b; git update-index --skip-worktree a; echo n > n; git add -N n",
        "git worktree add inner side",
        "rm -rf .git",
        "rm -rf .git; git init; git add a; git commit -m anew",
        "rm -rf .git/objects .git/refs .git/packed-refs",
        "mv .git moved",
    ],
)
def test_gits_state_is_restored_and_the_undo_is_undone(project, script):
    before = state_of(project)
    with Session(project) as session:
        result = run(session, script)
        after = state_of(project)
        assert after != before
        undone = session.undo(commits="commit" in script or "cherry" in script)
        assert (undone.ok, undone.undone) == (True, result.turn)
        assert state_of(project) == before, undone.text
        run_git(project, "fsck", "--no-dangling")
        session.undo(undone.turn)
        assert state_of(project) == after


@pytest.mark.parametrize("how", ["atomic", "transaction"])
def test_a_failed_merge_is_rolled_back_and_the_next_commit_is_no_merge(project, how):
    before = state_of(project)
    merge = "sh('git merge topic', check=True)"
    with Session(project) as session:
        result = session.run(merge if how == "atomic" else f"with transaction(): {merge}", atomic=how == "atomic")
    assert "the state of the merge" in result.text
    assert state_of(project) == before
    shell(project, "echo 2 > b; git commit -qam next")
    assert len(run_git(project, "log", "-1", "--format=%P").split()) == 1


@pytest.mark.parametrize(
    "script",
    ["echo 2 > a; git commit -m made a", "git revert --no-edit HEAD", "git cherry-pick side", "git merge -m made side"],
)
def test_new_commits_stay_until_they_are_asked_for(project, script):
    before = state_of(project)
    with Session(project) as session:
        turn = run(session, script).turn
        made = head(project)
        undone = session.undo()
        assert (head(project), tree_of(project)) == (made, before[0])
        assert f"New commits stay on branch main: {made[:7]}" in undone.text
        assert run_git(project, "diff", "--cached") == ""
        assert f"Taken off branch main, and left in the reflog: {made[:7]}" in session.undo(turn, commits=True).text
        assert state_of(project) == before
        assert made in run_git(project, "reflog", "--format=%H")
        with pytest.raises(CortexError, match="taken back already"):
            session.undo(turn, commits=True)


def test_commits_that_were_taken_back_return_even_after_they_were_pruned(project):
    with Session(project) as session:
        run(session, "echo 2 > a; git commit -m made a")
        after, undone = state_of(project), session.undo(commits=True)
        shell(project, "git reflog expire --expire-unreachable=now --all; git gc --prune=now")
        assert "Taken off" not in session.undo(undone.turn).text
    assert state_of(project) == after


def test_what_was_staged_comes_back_on_top_of_a_commit_that_stays(project):
    shell(project, "echo staged > b; git add b; echo unstaged > b")
    with Session(project) as session:
        run(session, "echo 2 > a; git commit -m made a; git reset -q; git stash; git merge topic", atomic=True)
    assert run_git(project, "log", "-1", "--format=%s") == "made\n"
    assert run_git(project, "status", "--porcelain") == " M a\nMM b\n"
    assert git_state(project)["operations"] == []


def test_turns_are_undone_one_by_one_past_a_commit(project):
    files = tree_of(project)
    with Session(project) as session:
        for script in ("echo 2 > a; git add a", "git commit -m made", "echo 3 > b; git add b"):
            run(session, script)
        for _ in range(3):
            session.undo()
    assert (tree_of(project), run_git(project, "status", "--porcelain")) == (files, " M a\n")


@pytest.mark.parametrize("script", ["git commit --amend -m other", "git switch side; git rebase main"])
def test_a_rewritten_branch_goes_back_and_the_new_commits_keep_a_ref(project, script):
    before = state_of(project)
    with Session(project) as session:
        turn = run(session, script).turn
        kept = f"refs/cortex/undone/{(made := head(project))[:12]}"
        assert kept in session.undo().text
        assert (head(project, kept), run_git(project, "status", "--porcelain")) == (made, "")
        assert run_git(project, "for-each-ref", "refs/heads") in before[1][0]["for-each-ref"]
        session.undo(turn, commits=True)
    assert state_of(project) == before


def test_a_pull_goes_back_but_a_push_stays(project, tmp_path):
    shell(tmp_path, "git clone -q --bare project remote; git clone -q remote clone; git -C remote branch -f main ahead")
    clone = tmp_path / "clone"
    before = state_of(clone)
    with Session(clone) as session:
        run(session, "git pull")
        session.undo()
        assert state_of(clone) == before
        run(session, "git switch -c new; git commit --allow-empty -m made; git push origin new")
        session.undo()
    assert head(clone, "new") == head(clone, "origin/new") != head(clone)


@pytest.mark.parametrize(
    ("turn", "user", "named"),
    [
        ("echo 2 > a; git add a", "git commit -m mine", "branch main"),
        ("echo 2 > a; git add a", "echo 2 > b; git add b", "the index"),
        ("git switch -c new", "git commit --allow-empty -m mine", "branch new"),
        ("git switch ahead", "git merge --no-commit -s ours side", "the state of the merge"),
        ("git stash drop", "echo 2 > b; git stash", "the stash"),
        ("git config a.b c", "git config d.e f", "config"),
        ("git switch topic", "touch .git/index.lock", "a git command may be running"),
        ("git branch new", "git switch new", "branch new, which is now checked out"),
        ("git branch -D side", "git branch side/new", "clashes with refs/heads/side/new"),
        ("rm -rf .git", "git init; git commit --allow-empty -m mine", "(branch main|the refs)"),
    ],
)
def test_the_users_later_work_in_git_is_a_conflict(project, turn, user, named):
    with Session(project) as session:
        run(session, turn)
        shell(project, user)
        theirs = state_of(project)
        with pytest.raises(CortexError, match=f"by you or another program.*{named} \\(git\\)"):
            session.undo()
        assert state_of(project) == theirs
        forced = session.undo(force=True)
        assert forced.ok and head(project)
        session.undo(forced.turn)
        assert state_of(project) == theirs


def test_work_in_git_that_is_not_in_the_way_stays(project):
    with Session(project) as session:
        run(session, "git branch -D topic loose; echo 2 > a; git add a")
        shell(project, "touch b; git status; git tag mine; git reflog expire --expire=now --all; git gc --prune=now")
        session.undo()
    assert run_git(project, "log", "--format=%s", "topic").split() == ["more", "topic", "first"]
    assert (run_git(project, "status", "--porcelain"), run_git(project, "tag").split()) == ("", ["mine", "v1"])


def test_a_part_of_gits_state_can_be_kept(project):
    with Session(project) as session:
        run(session, "git config a.b c; git branch -D side loose")
        shell(project, "git config d.e f")
        session.undo(only=".git/refs/heads/side")
        assert "branch loose" in session.undo(keep=".git/config").text
    assert (run_git(project, "config", "d.e"), head(project, "side") != head(project, "loose")) == ("f\n", True)


def test_log_and_show_tell_what_changed_in_git(project):
    with Session(project) as session:
        run(session, "git branch -D side; git merge topic")
        value(session, "write('c', '')")
    (turn,) = json.loads(cortex(project, "log", "--path", ".git", "--json").stdout)
    assert turn["git"] == ["the index", "branch side (deleted)", "the state of the merge"]
    assert "Changed in git\n  the index\n" in cortex(project, "show", "1").stdout
    assert " 2+git " in cortex(project, "log").stdout


def test_git_work_by_a_later_turn_is_named(project):
    with Session(project) as session:
        first, second = run(session, "git switch topic"), run(session, "git switch -c other")
        with pytest.raises(CortexError, match=f"by turn {second.turn} of the same session: HEAD"):
            session.undo(first.turn)


def test_a_deleted_repository_is_reported_and_is_what_undo_takes(project, home):
    make_files(project, {"large": os.urandom(2 << 20)})
    shell(project, "git add large; git commit -qm large; git gc -q")
    with Session(project) as session:
        value(session, "write('good', 'work'); sh('true; touch more')")
        before = state_of(project)
        assert "deleted git's history" in run(session, "rm -rf .git").text
    assert "the whole repository" in cortex(project, "undo").stdout
    assert state_of(project) == before
    run_git(project, "fsck", "--no-dangling")
    assert len(list(home.glob("cortex/projects/*/objects/*"))) == 1  # the pack was linked, not copied


@pytest.mark.parametrize("files", ["true", "echo 1 > f; git add f"], ids=["only commits", "with files"])
@pytest.mark.parametrize("program", ["sh('rm -rf libs')", "import shutil; shutil.rmtree('libs')", "sh('sh clean.sh')"])
def test_a_deleted_nested_repository_is_reported(repo, files, program):
    make_files(repo, {"clean.sh": "rm -rf libs"})
    shell(repo, f"git init -q libs/x; cd libs/x; {files}; git commit -q --allow-empty -m unpushed")
    commit = head(repo / "libs/x")
    with Session(repo) as session:
        assert "deleted git's history, or a part of it, in libs/x/.git/" in session.run(program).text
        session.undo()
    assert head(repo / "libs/x") == commit


def test_a_moved_nested_repository_is_told_from_a_deleted_one(repo):
    shell(repo, "git init -q old; git -C old commit -q --allow-empty -m unpushed")
    with Session(repo) as session:
        assert "git's history" not in session.run("sh('mv old new')").text
        assert "git's history" not in session.run("fs.move('new', 'newer')").text
        assert "git's history" not in run(session, "mv newer last; git -C last commit --allow-empty -m more").text
        assert "deleted git's history" in run(session, "rm -rf last; git init other").text


def test_upkeep_of_the_repository_is_not_what_undo_takes(project):
    with Session(project) as session:
        edit = session.run("write('a', 'edited')")
        assert "deleted" not in run(session, "touch b; git status; git gc").text
        assert session.undo().undone == edit.turn


def test_a_file_changed_in_the_second_of_its_staging_is_still_seen_as_changed(project):
    shell(project, "echo 2 > b; git add b; echo 3 > b")
    with Session(project) as session:
        run(session, "sleep 1.1; git rm --cached a")
        session.undo()
    assert run_git(project, "status", "--porcelain") == "MM b\n"


@pytest.mark.parametrize(
    "setup",
    [
        "git init --object-format=sha256",
        "git init; git config index.version 4",
        "git init; git config core.splitIndex true",
    ],
)
def test_other_formats_of_the_index(root, setup):
    shell(
        root, f"{setup}; mkdir d; echo 1 > d/a; echo 1 > d/b; git add .; git commit -qm first; echo 2 > d/b; git add d"
    )
    before = state_of(root)
    with Session(root) as session:
        turn = run(session, "echo 2 > d/a; git commit -m made d/a; git reset").turn
        session.undo()
        assert run_git(root, "--no-optional-locks", "status", "--porcelain") == " M d/a\nM  d/b\n"
        session.undo(turn, commits=True)
    assert state_of(root) == before


@pytest.mark.parametrize("commits", [False, True])
def test_a_new_repository_stays_only_for_its_commits(root, commits):
    with Session(root) as session:
        run(session, "git init; echo 1 > a; git add a; git commit -m first")
        session.undo(commits=commits)
    assert os.listdir(root) == ([] if commits else [".git"])
    assert commits or run_git(root, "status", "--porcelain") == " D a\n"


@pytest.mark.parametrize(
    "script",
    [
        "git -C libs/x switch topic; git add libs",
        "cd libs/x; git merge origin/topic",
        "git submodule deinit -f libs/x; git rm libs/x; rm -rf .git/modules",
        "git -c protocol.file.allow=always submodule add ../project other",
    ],
)
def test_submodules(project, tmp_path, script):
    parent = tmp_path / "parent"
    shell(tmp_path, "git init parent; cd parent; git -c protocol.file.allow=always submodule add ../project libs/x")
    shell(parent, "git commit -m first")
    before, modules = state_of(parent, parent / "libs/x"), tree_of(parent / ".git/modules").keys()
    with Session(parent) as session:
        run(session, script)
        after, undone = state_of(parent, parent / "libs/x"), session.undo()
        assert after != state_of(parent, parent / "libs/x") == before, undone.text
        assert "other" not in tree_of(parent / ".git/modules").keys() ^ modules
        session.undo(undone.turn)
        assert state_of(parent, parent / "libs/x") == after


@pytest.mark.parametrize(
    "script", ["git merge topic", "git switch side; git branch -D topic", "rm .git", "rm -rf ../project/.git/*"]
)
def test_a_linked_worktree(project, tmp_path, script):
    linked = tmp_path / "linked"
    run_git(project, "worktree", "add", linked, "ahead")
    before = state_of(linked, project)
    with Session(linked) as session:
        run(session, script)
    assert state_of(linked, project) != before
    assert cortex(linked, "undo").returncode == 0
    assert state_of(linked, project) == before


def test_work_in_another_worktree_meanwhile_is_left_alone(project, tmp_path):
    run_git(project, "worktree", "add", linked := tmp_path / "linked", "ahead")
    with Session(linked) as session:
        run(
            session,
            "git switch side; cd ../project; echo 2 > a; git commit -am theirs; "
            "echo 3 > b; git stash; echo 2 > b; git add b",
        )
        session.undo(commits=True)
    assert run_git(linked, "branch", "--show-current") == "ahead\n"
    assert (run_git(project, "log", "-1", "--format=%s"), run_git(project, "status", "-s")) == ("theirs\n", "M  b\n")
    assert len(run_git(project, "stash", "list").splitlines()) == 2


def test_a_packed_ref_with_a_wrong_name_is_not_written_as_a_file(project, tmp_path):
    make_files(tmp_path, {"other": "kept"})
    with Session(project) as session:
        run(session, f"echo '{head(project)} refs/../../../other' >> .git/packed-refs; git tag new; touch c")
        session.undo()
    assert (tmp_path / "other").read_text() == "kept"


def test_a_workspace_below_the_top_of_its_repository(project):
    make_files(project, {"part/c": "1"})
    before = state_of(project)
    with Session(project / "part") as session:
        run(session, "git add c; git switch -c new")
        session.undo()
    assert state_of(project) == before


@pytest.mark.parametrize(
    "program",
    [
        "sh('rm -rf nested')",
        "sh('mv nested other')",
        "sh('cd nested; git switch topic')",
        "sh('git clone -q nested copy')",
        "fs.remove('nested', recursive=True)",
        "fs.move('nested', 'other')",
        "import shutil; shutil.rmtree('nested')",
        "fs.append('nested/.git/info/exclude', 'x'); sh('git -C nested branch new')",
    ],
)
def test_a_nested_repository(project, tmp_path, program):
    (outer := tmp_path / "outer").mkdir()
    nested = project.rename(outer / "nested")
    before = state_of(outer, nested)
    with Session(outer) as session:
        value(session, program)
        after, undone = state_of(outer, nested), session.undo()
        assert (state_of(outer, nested), os.listdir(outer)) == (before, ["nested"]), undone.text
        run_git(nested, "fsck", "--no-dangling")
        session.undo(undone.turn)
        assert state_of(outer, nested) == after
