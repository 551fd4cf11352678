"""`git checkout NAME` discards work if git takes the name for a path, and not if it takes it for a branch."""

import pytest

from support import make_files, run_git


@pytest.fixture
def project(repo):
    make_files(repo, dict.fromkeys(("lib/inner/a", "docs/a", "site/a", "main", "Makefile"), "one"))
    run_git(repo, "add", ".")
    run_git(repo, "commit", "-qm", "first")
    run_git(repo, "branch", "-M", "main")
    for ref in ("heads/docs", "heads/next.js", "remotes/origin/site"):
        run_git(repo, "update-ref", f"refs/{ref}", "HEAD")
    return repo


@pytest.mark.parametrize("layout", ["loose", "packed", "worktree"])
def test_a_name_is_a_path_unless_it_is_a_branch(project, check, layout):
    directory = project
    if layout == "packed":
        run_git(project, "pack-refs", "--all")
    elif layout == "worktree":
        run_git(project, "worktree", "add", "--detach", str(directory := project / "other"))
    expected = dict.fromkeys(("lib", "lib/inner", "Makefile"), "ask")
    expected |= dict.fromkeys(("docs", "site", "main", "next.js", "topic"), "pass")
    assert {name: check(f"git checkout {name}", cwd=str(directory)).action for name in expected} == expected
    for command in ("git -C lib checkout inner", "cd lib && git checkout inner"):
        assert check(command, cwd=str(directory)).action == "ask"


@pytest.mark.parametrize(
    "use",
    [
        *("git checkout $({})", 'x=$({}); make; git checkout "$x"', "{} | xargs git checkout"),
        *('{} | while read f; do git checkout "$f"; done', 'for f in $({}); do git checkout "$f"; done'),
    ],
)
def test_a_list_of_files_is_told_from_a_list_of_branches(check, use):
    files = ["git diff --name-only", "git ls-files -m | grep py", "git status -s | cut -c4-", "grep -rl x"]
    files += ["git status --porcelain | awk '{print $2}'", "git show --name-only --format="]
    branches = ["git branch --show-current", "git branch | grep x | cut -c3-", "git describe --tags", "cat branch"]
    assert [source for source in files if "checkout-paths" not in check(use.format(source)).rules] == []
    assert [source for source in branches if check(use.format(source)).action != "pass"] == []
