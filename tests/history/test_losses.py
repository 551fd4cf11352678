"""Undo never deletes the only copy of anything, and a turn's result names what undo cannot restore."""

import contextlib
import os
import sqlite3
import subprocess
import time

import pytest

from cortex import CortexError, Session
from cortex.history import coverage
from git_states import shell
from support import make_files, run_git, tree_of, value

SIZES = {"copied": (1000, 1000), "watched": (10, 1000), "directories": (10, 10)}


@pytest.fixture
def make_assets(repo, monkeypatch):
    """Makes an ignored directory `assets`, and lowers the limits so that it gets the named coverage."""

    def make(size):
        monkeypatch.setattr(coverage, "_MAX_COPIED_ENTRIES", SIZES[size][0])
        monkeypatch.setattr(coverage, "_MAX_WATCHED_ENTRIES", SIZES[size][1])
        monkeypatch.setattr(coverage, "MAX_REBUILDABLE_ENTRIES", 10)
        make_files(repo, {f"assets/img/{number}.svg": f"image {number}" for number in range(20)})
        make_files(repo, {f"node_modules/x/{number}.js": f"code {number}" for number in range(20)})
        make_files(repo, {".gitignore": "assets/\n*.db\n", "a": "a", "assets/notes": "notes"})
        time.sleep(0.1)  # so that they are older than the turn by the kernel's clock too
        return tree_of(repo)

    return make


def by_script(root, script):
    """A program whose command does not show which paths it changes."""
    (path := root.parent / "script.sh").write_text(script)
    return f"sh(['sh', {str(path)!r}], check=True)"


@pytest.mark.parametrize("size", SIZES)
def test_what_a_command_names_is_saved_first(repo, make_assets, size):
    make_files(repo, {"new/img/3.svg": "new", "new/notes": "new"})
    before = make_assets(size)
    with Session(repo) as session:
        for command in (
            "mv assets/img/7.svg logo.svg",
            "tar czf old.tgz assets && rm -r assets",
            "rm assets/*/1*.svg; echo more >> assets/notes; cp a assets/img/2.svg; mv a assets",
            "find . -name '1*.svg' -delete",
            "mv assets moved",
            "cp -r new/img assets; cp new/*s assets",
            "find assets -name '1*.svg' | xargs rm; find assets -name '2*.svg' -exec sed -i s/image/x/ {} +",
            "mkdir d; mv d assets/img/d; sed -i s/code/patched/ node_modules/x/1.js",
        ):
            result = session.run(f"sh({command!r}, check=True)")
            assert result.ok and "undo" not in result.text.lower(), result.text
            after, undone = tree_of(repo), session.undo()
            assert tree_of(repo) == before, (command, undone.text)
            redone = session.undo(undone.turn)
            assert tree_of(repo) == after
            session.undo(redone.turn)


def test_an_ignored_directory_of_600_files_is_restored_whatever_deletes_it(repo):
    make_files(repo, {f"assets/{number}": str(number) for number in range(600)} | {".gitignore": "assets/\n"})
    before = tree_of(repo)
    with Session(repo) as session:
        assert len(session.run(by_script(repo, "rm -r assets")).changed) == 600
        session.undo()
    assert tree_of(repo) == before


@pytest.mark.parametrize("size", ["watched", "directories"])
@pytest.mark.parametrize(
    ("script", "left"),
    [
        ("tar czf old.tgz assets; rm -r assets/img", "old.tgz"),
        ("cp assets/img/7.svg seven; rm assets/img/7.svg", "seven"),
        ("mv assets/img/7.svg seven; echo more >> seven", "seven"),
    ],
)
def test_a_loss_is_named_at_once_and_what_may_hold_the_data_stays(repo, make_assets, size, script, left):
    make_assets(size)
    with Session(repo) as session:
        result = session.run(by_script(repo, f"{script}; mv a b"))
        assert "no copy was saved: assets/" in result.text
        text = session.undo().text
    assert "no copy was kept: assets/" in text and f"copied or packed: {left}\n" in text
    assert [(repo / name).exists() for name in (left, "a", "b")] == [True, True, False]


@pytest.mark.parametrize(
    ("size", "script"),
    [
        ("watched", "mv assets/img/7.svg a; chmod 600 assets/notes; touch assets/new"),
        ("watched", "mv assets moved"),
        ("directories", "mv assets moved"),
        ("copied", "mv node_modules old; mkdir d; cp -r old d/node_modules"),
        ("copied", "mv node_modules old; mkdir node_modules; echo new > node_modules/x"),
    ],
)
def test_what_has_no_copy_but_was_only_moved_is_moved_back(repo, make_assets, size, script):
    before = make_assets(size)
    with Session(repo) as session:
        assert "undo" not in session.run(by_script(repo, script)).text.lower()
        after, undone = tree_of(repo), session.undo()
        assert tree_of(repo) == before, undone.text
        session.undo(undone.turn)
    assert tree_of(repo) == after


def test_every_name_of_a_hard_linked_file_is_moved_back(repo, make_assets):
    make_assets("watched")
    os.link(repo / "assets/notes", repo / "assets/same")
    before = tree_of(repo)
    with Session(repo) as session:
        value(session, by_script(repo, "mv assets moved"))
        session.undo()
    assert tree_of(repo) == before


def test_a_backup_stays_once_a_later_turn_has_lost_the_original(repo, make_assets):
    make_assets("watched")
    with Session(repo) as session:
        value(session, "sh('cp assets/notes backup'); write('unrelated.py', 'print(1 + 1)')")
        value(session, by_script(repo, "echo new > assets/notes"))
        session.undo()
        assert session.undo().changed == ["unrelated.py"]
    assert (repo / "backup").read_text() == "notes"


@pytest.mark.parametrize(
    ("packed", "options"), [("assets", {"keep": "assets"}), ("assets", {"only": "old.tgz"}), ("node_modules", {})]
)
def test_an_archive_stays_if_what_it_holds_does_not_come_back(repo, make_assets, packed, options):
    make_assets("copied")
    with Session(repo) as session:
        value(session, f"sh('tar czf old.tgz {packed} && rm -r {packed}')")
        assert "packed: old.tgz" in session.undo(**options).text
    assert (repo / "old.tgz").exists()


@pytest.mark.parametrize(
    ("script", "place"),
    [
        ("git stash -a", "stash^3"),
        ("git add -f assets; rm -r assets", ""),
        (
            "git add -f assets; git commit -m second; rm -r assets",
            "$(git for-each-ref --format='%(refname)' refs/cortex)",
        ),
    ],
)
def test_git_keeps_what_may_be_the_only_copy(repo, make_assets, script, place):
    make_assets("watched")
    shell(repo, "git add a .gitignore; git commit -m first")
    with Session(repo) as session:
        value(session, by_script(repo, script))
        assert "Kept in git" in session.undo(commits=True).text
    assert (
        shell(
            repo, f"git reflog expire --expire-unreachable=now --all; git gc --prune=now; git show {place}:assets/notes"
        )
        == "notes"
    )


@pytest.mark.parametrize("command", ["git stash -a", "git clean -fdx"])
def test_ignored_files_are_saved_before_git_removes_them(repo, make_assets, command):
    before = {path: one for path, one in make_assets("watched").items() if path.startswith("assets")}
    shell(repo, "git add a .gitignore; git commit -m first")
    with Session(repo, approve=lambda request: True) as session:
        value(session, f"sh({command!r})")
        session.undo()
    assert before.items() <= tree_of(repo).items()


def test_a_repository_in_a_rebuildable_directory_is_saved(repo, make_assets):
    make_assets("copied")
    shell(
        repo,
        "git init node_modules/own; cd node_modules/own; echo 1 > a; git add a; git commit -m unpushed; echo 2 > a",
    )
    with Session(repo) as session:
        result = session.run("sh('rm -rf node_modules; mkdir node_modules; cp a node_modules/new')")
        assert "not covered by undo: node_modules/" in result.text
        session.undo()
    assert shell(repo / "node_modules/own", "git log --format=%s; git status --short") == "unpushed\n M a\n"


def test_what_can_be_rebuilt_goes_without_a_question_or_a_copy(repo, make_assets):
    make_assets("copied")
    with Session(repo) as session:
        result = session.run("sh('rm -rf node_modules; echo new > b')")
        assert (result.changed, "not covered by undo: node_modules/" in result.text) == (["b"], True)
        assert "no copy was kept: node_modules/" in session.undo().text
    assert not (repo / "b").exists()


def test_a_large_ignored_file_that_a_script_changes_is_named_and_small_new_files_still_go(repo):
    make_files(repo, {".gitignore": "*.db\n", "x.db": bytes(9 << 20)})
    with Session(repo) as session:
        assert "saved: x.db" in session.run(by_script(repo, "gzip -k x.db; : > x.db; echo new > c")).text
        session.undo()
    assert sorted(tree_of(repo)) == [".gitignore", "x.db", "x.db.gz"]


def test_an_ignored_directory_that_grows_large_keeps_what_it_had(repo, monkeypatch):
    monkeypatch.setattr(coverage, "MAX_REBUILDABLE_ENTRIES", 10)
    make_files(repo, {".gitignore": "dist/\ntracked/\n", "dist/kept": "old", "tracked/build/1": "old"})
    make_files(repo, {f"tracked/build/{number}": "x" for number in range(2, 20)})
    run_git(repo, "add", "-f", "tracked/build/1")
    with Session(repo) as session:
        script = "rm tracked/build/1; cd dist; echo new > kept; touch $(seq 20)"
        assert "not covered by undo: dist/" in session.run(by_script(repo, script)).text
        assert "dist/" in session.undo().text
    assert [(repo / name).read_text() for name in ("dist/kept", "tracked/build/1")] == ["old", "old"]


@pytest.mark.parametrize("program", ["fs.remove('assets', recursive=True)", "import shutil; shutil.rmtree('assets')"])
def test_large_ignored_files_that_a_program_deletes_are_restored(repo, make_assets, program):
    make_files(repo, {"assets/huge": os.urandom(9 << 20)})
    before = make_assets("directories")
    with Session(repo) as session:
        value(session, f"sh('touch new'); {program}")
        assert session.undo().ok
    assert tree_of(repo) == before


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("sh('rm -rf data')", "denied"),
        ("sh('rm data/*')", "denied"),
        ("sh('find data -type f -delete')", "denied"),
        ("fs.remove('data', recursive=True)", "denied"),
        ("sh('rm -rf build')", "ok"),
    ],
)
def test_deleting_too_much_to_save_needs_approval(repo, program, status):
    make_files(repo, {".gitignore": "data/\nbuild/\n"})
    shell(repo, "mkdir data build; truncate -s 600M data/1 data/2 build/1 build/2")  # sparse, so they take no space
    with Session(repo) as session:
        result = session.run(program)
    assert (result.status, "too much to save" in result.text) == (status, status == "denied")
    assert sorted(os.listdir(repo / "data")) == ["1", "2"]


@pytest.mark.parametrize("program", ["sh('mv {source} here')", "fs.move('{source}', 'here')"])
def test_what_was_moved_in_from_outside_goes_back(session, root, tmp_path, program):
    make_files(tmp_path, {"download/file": "only copy"})
    time.sleep(0.1)
    assert session.run(program.format(source=tmp_path / "download")).changed == ["here/file"]
    session.undo()
    assert ((tmp_path / "download/file").read_text(), tree_of(root)) == ("only copy", {})


def test_an_old_file_that_a_script_moves_in_stays_but_an_unpacked_one_goes(session, root, tmp_path):
    shell(tmp_path, "echo 1 > download; echo 2 > packed; touch -d 2020-01-01 packed; tar cf all.tar packed")
    time.sleep(0.1)
    value(session, by_script(root, "mv ../download .; tar xf ../all.tar"))
    assert "packed: download" in session.undo().text
    assert list(tree_of(root)) == ["download"]


BACKDATING = {
    "cp": "sh('cp -p ../from/a a; touch new')",
    "touch": "sh('echo 2 > a; touch -d 2020-01-01 a new')",
    "copytree": "shutil.copytree('../from', '.', dirs_exist_ok=True)",
    "copy before a command": "shutil.copy2('../from/a', 'a'); sh('touch new')",
    "copy after a command": "sh('touch new'); shutil.copy2('../from/a', 'a')",
}


@pytest.mark.parametrize("is_atomic", [False, True])
@pytest.mark.parametrize("way", BACKDATING)
def test_a_file_that_is_overwritten_and_gets_an_old_time_is_restored(session, root, tmp_path, way, is_atomic):
    shell(tmp_path, f"mkdir from; echo 2 > from/a; echo 3 > from/new; touch -d 2020-01-01 from/a; echo 1 > {root}/a")
    before = tree_of(root)
    time.sleep(0.1)
    session.run(f"import shutil; {BACKDATING[way]}; assert {not is_atomic}", atomic=is_atomic)
    if not is_atomic:
        assert (root / "a").read_text() == "2\n"
        value(session, "sh('touch later').ok")
        session.undo(to=1)
    assert tree_of(root) == before


def test_a_file_that_gets_an_old_time_in_a_later_turn_is_restored(session, root):
    make_files(root, {"a": "old"})
    time.sleep(0.1)
    value(session, "sh('echo new > a').ok")
    value(session, "sh('touch -d 2020-01-01 a').ok")
    session.undo(1)
    assert (root / "a").read_text() == "old"


def test_an_old_file_that_a_script_moves_over_another_stays(session, root, tmp_path):
    shell(tmp_path, f"echo 2 > download; echo 1 > {root}/a")
    time.sleep(0.1)
    value(session, by_script(root, "mv ../download a"))
    value(session, by_script(root, "chmod +x a"))
    assert "packed: a" in session.undo(to=1).text
    assert (root / "a").read_text() == "2\n"


def test_a_change_in_a_writable_directory_outside_is_named(root, outside, monkeypatch):
    monkeypatch.setenv("CORTEX_SHELL_WRITABLE", str(outside))
    with Session(root) as session:
        result = session.run(f"write('{outside}/a', ''); sh('touch {outside}/b; rm -f {outside}/none')")
    assert f"outside the workspace: {outside}/a, {outside}/b" in result.text
    assert "none" not in result.text


def damage(home, how):
    (directory,) = home.glob("cortex/projects/*")
    for path in directory.glob("contents/*"):
        path.write_bytes(b"")
    with contextlib.closing(sqlite3.connect(directory / "history.db")) as connection, connection:
        connection.execute(f"{how} WHERE data = ?", (b"small",))


@pytest.mark.parametrize("how", ["UPDATE contents SET data = x''", "DELETE FROM contents"])
@pytest.mark.parametrize("content", [b"small", os.urandom(2 << 20)], ids=["small", "large"])
def test_a_damaged_copy_is_never_written(session, root, home, content, how):
    make_files(root, {"a": content, "b": "old"})
    value(session, "write('a', 'new'); write('b', 'new')")
    damage(home, how)
    before = tree_of(root)
    with pytest.raises(CortexError, match=r"damaged: a\."):
        session.undo()
    assert tree_of(root) == before
    forced = session.undo(force=True)
    assert (forced.ok, forced.changed, (root / "a").read_text()) == (False, ["b"], "new")


def test_a_damaged_copy_is_saved_again_from_a_file_that_has_its_content(session, root, home):
    make_files(root, {"a": "small"})
    before = tree_of(root)
    value(session, "sh('mv a b')")
    damage(home, "UPDATE contents SET data = x'00'")
    assert (session.undo().ok, tree_of(root)) == (True, before)


@pytest.mark.parametrize(
    "lock", ["chmod -R 600 lib", "chmod 0 lib/deep/b lib/deep lib", "chmod 300 lib", "chmod 500 ."]
)
def test_permissions_do_not_hide_changes(session, root, lock):
    """Root can read everything, so this matters when the tests run as another user, as in `make test-user`."""
    make_files(root, {"lib/a": "old", "lib/deep/b": "old", "lib/gone": "old"})
    before = tree_of(root), root.stat().st_mode
    result = session.run(by_script(root, f"echo new | tee lib/a lib/deep/b lib/new; rm lib/gone; {lock} || true"))
    assert result.changed == ["lib/a", "lib/deep/b", "lib/gone", "lib/new"]
    locked = subprocess.run(["stat", "-c%a", ".", "lib"], cwd=root, capture_output=True).stdout
    assert lock.split()[-2 if "-R" in lock else 1].encode() in locked.split()
    assert "lib/a" in session.run(by_script(root, "chmod -R u+rwx .; echo newer > lib/a")).changed
    session.undo()
    assert subprocess.run(["stat", "-c%a", ".", "lib"], cwd=root, capture_output=True).stdout == locked
    assert session.undo().ok
    assert (tree_of(root), root.stat().st_mode) == before


def test_a_pipe_is_made_again(session, root):
    os.mkfifo(root / "pipe")
    value(session, "sh('rm pipe')")
    assert (session.undo().ok, (root / "pipe").is_fifo()) == (True, True)
