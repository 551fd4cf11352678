import json
import os
import subprocess
import time

import pytest

from cortex import CortexError, Session
from cortex.util.masking import MASK
from support import cortex, make_files, run_git, tree_of, value


@pytest.fixture
def workspace(root):
    files = {"a.txt": "one\ntwo\n", "crlf.txt": b"x\r\ny\r\n", "deep/er/b.bin": b"\0\1\2", "naïve -x\n.txt": "odd"}
    make_files(root, files | {"private": "p", "run.sh": "echo", os.fsdecode(b"\xff.txt"): "raw"})
    (root / "private").chmod(0o600)
    (root / "run.sh").chmod(0o755)
    (root / "empty").mkdir(0o750)
    (root / "link").symlink_to("a.txt")
    (root / "dangling").symlink_to("nowhere")
    return root


@pytest.mark.parametrize(
    "program",
    [
        "write('a.txt', 'new'); write('x/y/z.txt', 'z'); fs.remove('deep', recursive=True); fs.remove('empty')",
        "fs.move('deep', 'other/place'); fs.copy('a.txt', 'private'); fs.append('crlf.txt', 'z')",
        "open('private', 'w').write('x'); os.chmod('run.sh', 0o600); os.unlink('link'); os.symlink('deep', 'link')",
        "import shutil; shutil.copytree('deep', 'copy'); shutil.rmtree('deep'); os.symlink('copy', 'deep')",
        "os.link('a.txt', 'hard'); open('hard', 'a').write('more')",
        "sh('rm -r ./*.txt deep empty link dangling private run.sh')",
        "sh('mv deep moved; sed -i s/x/q/ crlf.txt; chmod 644 private; rmdir empty; mkdir -p n/w; ln -sfn deep link')",
        "sh('rm a.txt; mkdir a.txt; touch a.txt/inner; rm -r deep; echo file > deep')",
        "sh('echo 1 >> a.txt'); fs.append('a.txt', '2'); sh('echo 3 >> a.txt; touch new'); fs.remove('new')",
        "write('a.txt', 'sdk'); sh('echo shell > a.txt; chmod -R a-w deep'); 1/0",
        "import subprocess; subprocess.run(['sh', '-c', 'echo ONE > a.txt'])",
        "sh('(sleep 0.4; echo late > a.txt) >/dev/null 2>&1 &'); import time; time.sleep(0.8)",
        "sh.start('sleep 0.4; echo job > a.txt', name='j').wait()",
    ],
)
def test_a_turn_is_undone_and_the_undo_too(workspace, program):
    before = tree_of(workspace)
    with Session(workspace) as session:
        result = session.run(program)
        after = tree_of(workspace)
        assert after != before, result.text
        undone = session.undo()
        assert (undone.ok, undone.undone, undone.changed) == (True, result.turn, result.changed)
        assert tree_of(workspace) == before
        session.undo(undone.turn)
        assert tree_of(workspace) == after
        session.undo()
        assert tree_of(workspace) == before


def test_results_list_files_with_their_lines(session, root):
    make_files(root, {"a.py": "1\n2\n3\n", "gone": "x\n", "same": "s"})
    result = session.run("edit('a.py', '2', 'two\\nII'); write('same', 's'); sh('rm gone; echo hi > new')")
    assert result.changed == ["a.py", "gone", "new"]
    assert "a.py +2 -1, gone +0 -1 (deleted), new +1 -0 (new)" in result.text


def test_undo_steps_back_turn_by_turn(session, root):
    for number in range(3):
        session.run(f"write('a', '{number}')")
    session.run("read('a')")
    for expected in ("1", "0"):
        session.undo()
        assert (root / "a").read_text() == expected
    first = session.undo()
    with pytest.raises(CortexError, match="nothing to undo"):
        session.undo()
    with pytest.raises(CortexError, match=f"already, by turn {first.turn}"):
        session.undo(first.undone)


def test_a_later_change_is_named_and_kept_unless_forced(session, root):
    session.run("write('a', 'agent'); write('b', 'agent'); write('directory/c', 'agent')")
    make_files(root, {"a": "user", "directory/mine": "user"})
    before = tree_of(root)
    with pytest.raises(CortexError, match=r"during it: a\. "):
        session.undo()
    assert tree_of(root) == before
    refused = cortex(root, "undo")
    assert (refused.returncode, "--force" in refused.stderr) == (1, True)
    forced = json.loads(cortex(root, "undo", "--force", "--json").stdout)
    assert sorted(tree_of(root)) == ["directory", "directory/mine"]
    assert cortex(root, "undo", str(forced["turn"])).returncode == 0
    assert tree_of(root) == before


def test_git_is_left_alone_and_not_needed(repo):
    make_files(repo, {".gitattributes": "* text=auto eol=lf\n", "a": b"1\r\n", "staged": "1", "nested/n": "n"})
    run_git(repo / "nested", "init", "-q")
    run_git(repo, "add", ".gitattributes", "a", "staged")
    run_git(repo, "commit", "-qm", "first")
    make_files(repo, {"staged": "2", "untracked": "u"})
    before, of_git = tree_of(repo), tree_of(repo / ".git")
    with Session(repo) as session:
        session.run("sh('rm a staged untracked nested/n')")
    assert tree_of(repo / ".git") == of_git
    run_git(repo, "commit", "-qam", "other", "--amend")
    run_git(repo, "reflog", "expire", "--expire=now", "--all")
    run_git(repo, "gc", "-q", "--prune=now")
    assert "Commits, branches" in cortex(repo, "undo").stdout
    assert tree_of(repo) == before


def test_small_ignored_files_are_covered_and_large_trees_are_named(repo):
    many = {f"{top}/{number}": "x" for top in ("big", "untouched", "tracked") for number in range(600)}
    ignored = ".env\nlocal/\nbig/\nuntouched/\ntracked/\n*.db\n"
    make_files(repo, many | {".gitignore": ignored, ".env": "K=hidden1", "local/c": "c", "x.db": bytes(9 << 20)})
    run_git(repo, "add", "-f", "tracked/1")
    make_files(repo, {"go.sh": "echo K=hidden2 > .env; rm -r local big/1 tracked/1; echo >> x.db; mv .env plain"})
    with Session(repo) as session:
        result = session.run("sh('sh go.sh')")
        assert "hidden1" not in cortex(repo, "show", str(result.turn)).stdout
        undone = session.undo()
    assert [(repo / name).read_text() for name in (".env", "local/c", "tracked/1")] == ["K=hidden1", "c", "x"]
    assert all(part in undone.text for part in ("git's own: big/, x.db", "stays: untouched/"))


def test_an_ignored_directory_that_grows_large_keeps_what_it_had(repo):
    make_files(repo, {".gitignore": "out/\n", "out/kept": "old"})
    with Session(repo) as session:
        session.run("sh('cd out; echo new > kept; touch $(seq 600)')")
        assert "out/" in session.undo().text
    assert (repo / "out/kept").read_text() == "old"


def test_even_large_ignored_files_that_the_sdk_deletes_are_restored(repo):
    make_files(repo, {".gitignore": "big/\n", "big/huge": os.urandom(9 << 20), **{f"big/{n}": "x" for n in range(600)}})
    before = tree_of(repo)
    with Session(repo) as session:
        value(session, "sh('touch new'); fs.remove('big', recursive=True)")
        assert session.undo().ok
    assert tree_of(repo) == before


def test_caches_are_put_back_but_neither_listed_nor_in_the_way(session, root):
    result = session.run("write('m.py', 'x = 1'); sh('mkdir __pycache__; echo 1 > __pycache__/m.pyc')")
    assert result.changed == ["m.py"]
    session.run("sh('echo 2 > __pycache__/m.pyc')")
    assert session.undo().undone == result.turn
    assert tree_of(root) == {}


def test_show_prints_a_diff_that_git_can_apply(repo):
    lines = [f"line {number}\n" for number in range(3000)]
    make_files(repo, {"long": "".join(lines), "gone": "bye", 'q"é\n': "1\n"})
    before = tree_of(repo)
    with Session(repo) as session:
        program = """write('long', re.sub(r'(?m)0$', '0\\nmore', read('long')).replace('line 55\\n', ''))
fs.remove('gone'); write('new', 'a\\nb'); write('q"é\\n', '2\\n')"""
        result = session.run(program)
    assert "long +300 -1" in result.text
    assert "+more" in cortex(repo, "show", str(result.turn)).stdout
    diff = json.loads(cortex(repo, "show", str(result.turn), "--json").stdout)["diff"]
    subprocess.run(["git", "apply", "-R"], cwd=repo, input=diff.encode(), check=True)
    assert tree_of(repo) == before


def test_a_change_just_after_a_scan_is_seen(session, root):
    for number in range(20):
        (root / "a").write_text(f"user {number:2}")
        assert session.run(f"sh('printf \"ours {number:2}\" > a')").changed == ["a"]
        session.undo()
        assert (root / "a").read_text() == f"user {number:2}"


def test_only_a_command_that_may_write_causes_a_scan(repo, session, monkeypatch):
    from cortex.history.snapshots import Scanner

    scans, scan = [], Scanner.scan
    monkeypatch.setattr(Scanner, "scan", lambda self: scans.append(1) or scan(self))
    value(session, "write('a', '1'); sh('ls; cat a'); read('a')\nwith transaction() as t: write('b', ''); t.rollback()")
    value(session, "git.status(), git.diff(), git.log(), git.branch(), git.branches()")
    assert not scans
    value(session, "[sh(f'touch {n}').ok for n in range(5)]")
    assert len(scans) == 2


@pytest.fixture
def with_large(repo):
    make_files(repo, {".gitignore": "big/\n*.db\n", "x.db": bytes(9 << 20), "nested/n": "n", "a": "a"})
    make_files(repo, {f"big/{number}": str(number) for number in range(600)})
    run_git(repo / "nested", "init", "-q")
    run_git(repo / "nested", "commit", "-qm", "first", "--allow-empty")
    time.sleep(0.1)  # so that they are older than the turn by the kernel's clock too
    return repo


@pytest.mark.parametrize(
    "command",
    ["mv big moved", "mv x.db x.bak", "mv nested other", "git clone -q nested copy", "cp -r big node_modules"],
)
def test_what_has_no_copy_is_moved_back_or_removed_whole(with_large, command):
    before = tree_of(with_large)
    with Session(with_large) as session:
        value(session, f"sh({command!r}, check=True)")
        after, undone = tree_of(with_large), session.undo()
        assert (tree_of(with_large) == before, (with_large / "nested/.git/HEAD").exists()) == (True, True), undone.text
        session.undo(undone.turn)
        assert tree_of(with_large) == after


@pytest.mark.parametrize(("command", "left"), [("gzip x.db", "x.db.gz"), ("mv big/7 seven", "seven")])
def test_the_only_copy_is_never_deleted(with_large, command, left):
    with Session(with_large) as session:
        value(session, f"sh('{command}; mv a b; echo new > c')")
        assert f"compressed copies of those: {left}\n" in session.undo().text
    assert [(with_large / name).exists() for name in (left, "a", "b", "c")] == [True, True, False, False]


def test_a_refused_mask_leaves_the_open_file_as_it_was(session, root):
    make_files(root, {"c.ini": "KEY=real"})
    result = session.run(f"Path('c.ini').write_text('KEY={MASK}')")
    assert (result.status, result.changed, (root / "c.ini").read_text()) == ("denied", [], "KEY=real")
