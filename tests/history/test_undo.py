import json
import os
import subprocess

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
    with pytest.raises(CortexError, match="by you or another program, outside any turn: a\n"):
        session.undo()
    assert tree_of(root) == before
    refused = cortex(root, "undo")
    assert (refused.returncode, "--force" in refused.stderr) == (1, True)
    forced = json.loads(cortex(root, "undo", "--force", "--json").stdout)
    assert sorted(tree_of(root)) == ["directory", "directory/mine"]
    assert cortex(root, "undo", str(forced["turn"])).returncode == 0
    assert tree_of(root) == before


def test_files_are_restored_without_the_help_of_git(repo):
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
    assert cortex(repo, "undo").returncode == 0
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
    from cortex.history.scanner import Scanner

    scans, scan = [], Scanner.scan
    monkeypatch.setattr(Scanner, "scan", lambda *args: scans.append(1) or scan(*args))
    value(session, "write('a', '1'); sh('ls; cat a'); read('a')\nwith transaction() as t: write('b', ''); t.rollback()")
    value(session, "git.status(), git.diff(), git.log(), git.branch(), git.branches()")
    assert not scans
    value(session, "[sh(f'touch {n}').ok for n in range(5)]")
    assert len(scans) == 2


def test_a_refused_mask_leaves_the_open_file_as_it_was(session, root):
    make_files(root, {"c.ini": "KEY=real"})
    result = session.run(f"Path('c.ini').write_text('KEY={MASK}')")
    assert (result.status, result.changed, (root / "c.ini").read_text()) == ("denied", [], "KEY=real")


def test_a_turn_that_changes_only_directories_names_them(session, root):
    assert "Changed: empty/ (new)" in session.run("sh('mkdir empty')").text
    assert "Changed: empty/ (mode drwx--x--x)" in session.run("sh('chmod 711 empty')").text
    assert "Changed: empty/ (deleted)" in session.run("sh('rmdir empty')").text
    assert session.run("sh('mkdir full; touch full/a')").text.count("full") == 1
