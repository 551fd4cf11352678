"""The files that `glob` and `grep` see, compared with what real git lists."""

import os
import random
import shutil
import subprocess
import time

import pytest

from cortex.effects.search.searcher import Searcher
from cortex.effects.search.selection import Query
from cortex.sandbox.supervisor import Captured
from support import make_files, run_git

NAMES = ["a", "b", "ab", "A", "a.py", "b.log", ".x", "c d", "e ", "é", "#h", "!n", "[a]", "a*", "-", "x\ny", "\udcff"]
WILDCARDS = ["*", "**", "?", "??", "*.py", "*.log", "a*", "*b", "*a*", "a**b", "[ab]", "[!a]", "[^a-b]*", "[[:upper:]]"]
ODD_PATTERNS = [
    "[]a]",
    "[a",
    "[b-a]",
    "[a-]",
    "[[:nope:]]",
    "\\#h",
    "\\!n",
    "e\\ ",
    "\\[a]",
    "a\\*",
    "a\\",
    "[a/b]",
    "[\\]-a]",
    "",
]


class Lister:
    """Call it to list a directory with a `Searcher`. `commands` records the git commands that were run."""

    def __init__(self, root):
        self.root = root
        self.commands = []
        self.searcher = Searcher(str(root), self.run)

    def run(self, argv, cwd, max_bytes):
        self.commands.append(argv)
        done = subprocess.run(argv, cwd=cwd, capture_output=True)
        return Captured(done.stdout, done.stderr, done.returncode, False)

    def __call__(self, directory=".", include_ignored=False):
        query = Query(f"{(self.root / directory).resolve()}/", ("**",), (), include_ignored)
        return self.searcher.glob(query, lambda: None)


def as_git_lists(directory):
    argv = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = os.fsdecode(subprocess.run(argv, cwd=directory, capture_output=True, check=True).stdout).split("\0")
    return sorted(name for name in names if (directory / name).is_file())


def random_rules(rng):
    def rule():
        names = [
            rng.choice(rng.choice([NAMES[:5], NAMES, WILDCARDS, WILDCARDS, ODD_PATTERNS]))
            for _ in range(rng.choice([1, 1, 2, 3]))
        ]
        return rng.choice(["", "", "", "!", "!", "/", "!/"]) + "/".join(names) + rng.choice(["", "", "", "/", "  "])

    end = rng.choice(["\n", "\r\n"])
    return os.fsencode(rng.choice(["", "", "\ufeff"]) + end.join(rule() for _ in range(rng.randint(1, 6))))


def random_tree(rng, directory, depth=0):
    directory.mkdir(exist_ok=True)
    directories = [directory]
    for name in rng.sample(NAMES[:5], 3) + rng.sample(NAMES[5:], 3):
        if depth < 3 and rng.random() < 0.3:
            directories += random_tree(rng, directory / name, depth + 1)
        else:
            (directory / name).touch()
    return directories


@pytest.mark.parametrize("seed", range(12))
def test_the_list_is_what_git_lists_through_a_series_of_changes(repo, home, seed):
    rng = random.Random(seed)
    directories = random_tree(rng, repo)
    make_files(home, {".config/git/ignore": ""})
    make_files(repo, {".git/info/exclude": ""})
    run_git(repo, "config", "core.ignoreCase", str(seed % 4 == 3))
    listed = Lister(repo)
    for _ in range(15):
        ignore_files = [repo / ".gitignore", rng.choice(directories) / ".gitignore", repo / ".git/info/exclude"]
        for ignore_file in rng.sample([*ignore_files, home / ".config/git/ignore"], 2):
            ignore_file.write_bytes(random_rules(rng))
        if seed % 4 != 3 and rng.random() < 0.3:
            run_git(repo, "--literal-pathspecs", "add", "-f", "--", rng.choice(listed(include_ignored=True)))
        assert listed() == as_git_lists(repo)


def test_an_unchanged_list_is_reused_and_still_sees_every_change(repo, home):
    make_files(repo, {"src/a.py": "", "src/b.py": "", "c.log": "", ".gitignore": "*.log"})
    listed = Lister(repo)
    changes = [
        lambda: (repo / "src/new.py").touch(),
        lambda: (repo / "src/a.py").rename(repo / "a.py"),
        lambda: (repo / ".gitignore").write_text("b.py\n"),
        lambda: run_git(repo, "add", "-f", "src/b.py"),
        lambda: make_files(repo, {"src/.gitignore": "new.py"}),
        lambda: (repo / "src/.gitignore").unlink(),
        lambda: make_files(repo, {".git/info/exclude": "a.py"}),
        lambda: make_files(home, {".config/git/ignore": "c.log"}),
        lambda: make_files(home, {"mine": "new.py", "included": ""}),
        lambda: run_git(repo, "config", "--global", "include.path", "included"),
        lambda: make_files(home, {"included": "[core]\nexcludesFile = ~/mine"}),
        lambda: make_files(repo, {"src/.gitignore": "new.py", "src/deep/er/c.py": ""}),
        lambda: (repo / "src/.gitignore").write_text("deep/\n"),
        lambda: shutil.rmtree(repo / "src"),
    ]
    for change in changes:
        time.sleep(0.06)  # files changed within the last clock tick are never cached
        before = listed()
        listed.commands.clear()
        assert listed() is before
        assert listed.commands == []
        change()
        assert listed() == as_git_lists(repo)


def test_changes_within_one_clock_tick(root):
    listed = Lister(root)
    for number in range(200):
        (root / f"{number:03}").touch()
        (root / ".gitignore").write_text(f"*\n!{number:03}")
        assert listed() == [f"{number:03}"]


def test_outside_a_repository_ignore_files_still_count(root):
    make_files(root, {".gitignore": "*.log", "src/.gitignore": "!keep.log", "src/keep.log": "", "src/a.log": ""})
    assert Lister(root)("src") == [".gitignore", "keep.log"]


def test_without_git_installed(repo, monkeypatch):
    make_files(repo, {".gitignore": "*.log", "a.log": "", "b": "", ".git/info/exclude": "b"})
    monkeypatch.setenv("PATH", str(repo))
    assert Lister(repo)() == [".gitignore"]


def test_a_nested_repository_has_its_own_rules(repo):
    make_files(repo, {".gitignore": "*.log", "inner/a.log": "", "inner/b.tmp": "", "inner/.gitignore": "*.tmp"})
    listed = Lister(repo)
    assert listed() == [".gitignore", "inner/.gitignore"]
    run_git(repo / "inner", "init", "-q")
    time.sleep(0.06)
    assert listed() == [".gitignore", "inner/.gitignore", "inner/a.log"]
    make_files(repo, {"inner/.git/info/exclude": "a.log"})
    assert listed() == [".gitignore", "inner/.gitignore"]


def test_a_workspace_inside_a_repository_obeys_the_rules_above_it(repo):
    make_files(repo, {".gitignore": "/app/x\n*.log", "app/x": "", "app/y": "", "app/a.log": "", "app/b.log": ""})
    run_git(repo, "add", "-f", "app/b.log")
    assert Lister(repo / "app")() == ["b.log", "y"]


def test_a_repository_that_ignores_the_whole_workspace_is_disregarded(repo):
    make_files(repo, {".gitignore": "*", "code/app/a.py": "", "code/app/b.log": "", "code/app/.gitignore": "*.log"})
    assert Lister(repo / "code/app")() == [".gitignore", "a.py"]


def test_a_linked_worktree_shares_the_exclude_file(repo, tmp_path):
    make_files(repo, {"kept.log": "", ".git/info/exclude": "*.log"})
    run_git(repo, "add", "-f", ".")
    run_git(repo, "commit", "-qm", "first")
    run_git(repo, "worktree", "add", "-q", str(tmp_path / "linked"))
    make_files(tmp_path / "linked", {"new.log": "", "new.py": ""})
    assert Lister(tmp_path / "linked")() == ["kept.log", "new.py"]


def test_a_rule_full_of_stars_does_not_backtrack_for_ever(root):
    name = "/".join(["a" * 40] * 30)
    make_files(root, {name: "", ".gitignore": "*a" * 20 + "*b\n" + "**/a*/" * 15 + "b\n" + "[" * 2000})
    assert Lister(root)() == [".gitignore", name]
