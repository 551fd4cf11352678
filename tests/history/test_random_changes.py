import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex import Session
from cortex.history import coverage
from cortex.history.diffs import Matcher
from git_states import shell, state_of
from support import make_files, run_git, tree_of

NAMES = ["a", "b", "c d", "d", "d/a", "d/e", "d/e/f", "g", "g/é"]
STEPS = [
    "write({p!r}, {t!r})",
    "fs.append({p!r}, {t!r})",
    "fs.remove({p!r}, recursive=True)",
    "fs.move({p!r}, {q!r})",
    "fs.copy({p!r}, {q!r})",
    "fs.mkdir({p!r})",
    "Path({p!r}).write_bytes({t!r}.encode())",
    "os.chmod({p!r}, 0o{m})",
    "os.symlink({q!r}, {p!r})",
    "os.link({q!r}, {p!r})",
    "os.rename({p!r}, {q!r})",
    "shutil.rmtree({p!r})",
    "shutil.move({p!r}, {q!r})",
    "sh(\"echo {m} >> '{p}'\")",
    "sh(['rm', '-r', {p!r}])",
    "sh(['mv', {p!r}, {q!r}])",
    "sh(['cp', '-a', {p!r}, {q!r}])",
    "sh(['mkdir', '-p', {p!r}])",
    "sh(['chmod', '{m}', {p!r}])",
    "sh(['ln', '-sfn', {q!r}, {p!r}])",
]


def program(chance):
    def step():
        values = {"p": chance.choice(NAMES), "q": chance.choice(NAMES), "m": chance.choice(["700", "755", "711"])}
        code = chance.choice(STEPS).format(t=chance.choice(["", "x\r\n", "y\n" * 50]), **values)
        return f"with contextlib.suppress(OSError): {code}"

    lines = [step() for _ in range(chance.randint(1, 10))]
    if chance.random() < 0.4:
        block = ["with transaction() as t:", *(f"    {step()}" for _ in range(4)), "    t.rollback()"]
        lines.insert(chance.randrange(len(lines)), "\n".join(block))
    return "import contextlib, shutil\n" + "\n".join(lines)


@pytest.mark.parametrize("seed", range(12))
def test_any_turns_can_be_undone_and_redone(session, root, seed):
    chance = random.Random(seed)
    make_files(root, {"a": "1\n", "d/a": "2\r\n", "d/e/f": "3", "c d": "4"})
    trees, turns = [tree_of(root)], []
    for _ in range(6):
        result = session.run(program(chance))
        assert result.ok, result.text
        if tree_of(root) != trees[-1]:
            trees.append(tree_of(root))
            turns.append(result.turn)
    undos = []
    for turn, tree in zip(reversed(turns), reversed(trees[:-1]), strict=True):
        undos.append(session.undo(turn))
        assert tree_of(root) == tree, undos[-1].text
    for undone, tree in zip(reversed(undos), trees[1:], strict=True):
        session.undo(undone.turn)
        assert tree_of(root) == tree


GIT_STEPS = [
    "git add -A",
    "git add {p}",
    "git commit -qm {n}",
    "echo {n} > a; git commit -qam {n}",
    "git commit -q --amend -m {n}",
    "git switch -q {b}",
    "git switch -qc {b}",
    "git checkout -q --detach",
    "git branch -D {b}",
    "git branch -f {b} HEAD~",
    "git tag -f t{b}",
    "git stash -qu",
    "git stash pop",
    "git stash drop",
    "git merge --no-edit {b}",
    "git rebase {b}",
    "git cherry-pick {b}",
    "git revert --no-edit HEAD",
    "git merge --abort; git rebase --abort",
    "git reset -q --hard {b}",
    "git rm -rq --cached {p}",
    "git config some.key {n}",
    "echo 'exit 0 # {n}' > .git/hooks/pre-commit; chmod {m} .git/hooks/pre-commit",
    "git reflog expire --expire=now --all; git gc -q --prune=now",
    "git status",
    "rm -rf .git; git init -q",
    "git init -q d; git -C d commit -q --allow-empty -m {n}",
    "chmod -R {m} {p}",
    "echo {n} > {p}",
    "rm -rf {p}",
]
# These name their paths, so they can be undone although the snapshot has no copy of `big`.
LARGE_TREE_STEPS = [
    "mv big/{k}/{j} out{j}",
    "mv a big/{k}/",
    "echo {n} >> big/{k}/{j}",
    "rm -r big/{k}",
    "rm big/*/{j}",
    "tar czf all{j}.tgz big/{k} && rm -r big/{k}",
    "mv big/{k} big/{j}/inner",
]


def readable_state(root):
    """The state of the files and of git. What a mode hides from its owner is opened up for the comparison."""
    modes, pending = {}, [root]
    while pending:
        if not (path := pending.pop()).is_symlink():
            modes[path] = path.stat().st_mode
            if ~modes[path] & (0o500 if path.is_dir() else 0o400):
                path.chmod(modes[path] | 0o500)
            pending += path.iterdir() if path.is_dir() and path.name != "objects" else ()
    files, repositories = state_of(root, *([root / "d"] if (root / "d/.git").exists() else []))
    for path, mode in reversed(modes.items()):
        if path.stat().st_mode != mode:
            path.chmod(mode)
    state = {path: (modes.get(root / path), content) for path, (_, content) in files.items()}
    return state | {(number, key): said for number, git in enumerate(repositories) for key, said in git.items()}


def assert_state(root, expected, told):
    state = readable_state(root)
    wrong = {
        key: (state.get(key), expected.get(key)) for key in state | expected if state.get(key) != expected.get(key)
    }
    assert not wrong, "\n".join([*told, repr(wrong)])


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 6))))
def test_any_turn_can_be_gone_back_to_with_gits_state(repo, tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(coverage, "_MAX_COPIED_ENTRIES", 5)
    monkeypatch.setattr(coverage, "_MAX_WATCHED_ENTRIES", 5 if seed % 2 else 1000)
    make_files(repo, {f"big/{k}/{j}": f"{k} {j}" for k in range(4) for j in range(4)} | {"a": "1\n", "d/a": "2"})
    make_files(tmp_path, {"ignore": "/big/\n"})
    shell(repo, f"git config --global core.excludesFile {tmp_path}/ignore; git add .; git commit -qm first")
    shell(repo, "git switch -qc x; echo x > a; git commit -qam x; git switch -q main")

    def step():
        values = {"p": chance.choice(["a", "b", "d", "d/a", "g"]), "b": chance.choice(["main", "x", "y"])}
        values |= {"m": chance.choice(["600", "755", "500", "0"]), "n": chance.randrange(1000)}
        values |= {"k": chance.randrange(4), "j": chance.randrange(4)}
        if (kind := chance.random()) < 0.15:
            return program(chance)
        if kind < 0.35:
            return f"sh({chance.choice(LARGE_TREE_STEPS).format(**values)!r})"
        (script := tmp_path / f"{chance.random()}.sh").write_text(text := chance.choice(GIT_STEPS).format(**values))
        return f"sh('sh {script}')  # {text}"

    with Session(repo) as session:
        before, told = {}, []
        for _ in range(10):
            state = readable_state(repo)
            if before and chance.random() < 0.3:
                target = chance.choice(sorted(before))
                done = session.undo(to=target, commits=True)
                told.append(done.text)
                assert_state(repo, before[target], told)
                if chance.random() < 0.5:
                    told.append(session.undo(done.turn).text)
                    assert_state(repo, state, told)
            else:
                code = "\n".join(step() for _ in range(chance.randint(1, 4)))
                done = session.run(code)
                told += [code, done.text]
            before[done.turn] = state
        told.append(session.undo(to=min(before), commits=True).text)
        assert_state(repo, before[min(before)], told)
    run_git(repo, "fsck", "--no-dangling")


LINES = st.lists(st.sampled_from([bytes([letter]) for letter in b"abcdefghijkl"]), max_size=30)


@given(LINES, LINES)
def test_matched_lines_turn_the_old_text_into_the_new(old, new):
    steps = Matcher(old, new).get_opcodes()
    assert [line for tag, a, x, b, y in steps for line in (old[a:x] if tag == "equal" else new[b:y])] == new
    assert [line for _, a, x, _, _ in steps for line in old[a:x]] == old


@given(LINES.filter(bool))
def test_equal_texts_are_one_block(lines):
    assert Matcher(lines, lines).get_opcodes() == [("equal", 0, len(lines), 0, len(lines))]


def matched(old, new):
    return sum(block.size for block in Matcher(old, new).get_matching_blocks())


def test_every_unique_line_that_stays_is_matched_in_a_long_text():
    old = [b"%d" % number for number in range(5000)]
    new = [b"first", *(line if number % 7 else b"edited" for number, line in enumerate(old) if number % 11), b"last"]
    assert matched(old, new) == len(set(old) & set(new))


def test_a_moved_line_does_not_displace_the_rest():
    old = [b"%d" % number for number in range(1000)]
    assert matched(old, [*old[1:], old[0]]) == 999


def test_repeated_lines_are_matched_in_a_short_gap_and_when_edited_in_place():
    assert matched([b"x", b"a", b"a", b"y"], [b"p", b"q", b"a", b"a", b"r"]) == 2
    assert matched([b"a", b"b"] * 500, [b"c", *[b"b", b"a"] * 499, b"c"]) == 998
