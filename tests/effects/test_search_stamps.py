"""In a large tree, inotify spares `glob` its `stat` calls, and a result is still never out of date."""

import os
import random
import shutil
import subprocess
import sys
import threading
import time

import pytest

from cortex.effects.search.searcher import Searcher
from cortex.effects.search.selection import Query
from cortex.effects.search.stamps import DirectoryStamps
from cortex.sandbox.captured import Captured
from cortex.util import file_events
from support import make_files
from tree_changes import overflow

HAS_INOTIFY = sys.platform == "linux"
FILES = {f"{a}/{b}/{c}/x": "" for a in "abcd" for b in "abcd" for c in "abc"}


def without_git(argv, cwd, max_bytes):
    return Captured(b"", b"", 1, False)


def listed(search, directory):
    return search.glob(Query(f"{directory}/", ("**",), (), False), lambda: None)


def on_disk(directory):
    found = (os.path.join(top, name) for top, _, names in os.walk(directory) for name in names)
    return sorted(os.path.relpath(path, directory) for path in found if os.path.isfile(path))


@pytest.fixture
def search(root):
    make_files(root, FILES)
    search = Searcher(str(root), without_git)
    listed(search, root), listed(search, root)
    yield search
    search.release()


def change_at_random(rng, root, outside):
    directories = sorted(top for top, _, _ in os.walk(root) if top != str(root))
    one, other = rng.sample(directories, 2)
    new, aside = f"{other}/{rng.choice('abcdef')}", f"{outside}/{rng.random()}"
    are_apart = not f"{other}/".startswith(f"{one}/") and not one.startswith(f"{other}/")
    match rng.choice(["file", "file", "directory", "move", "swap", "remake", "link"]):
        case "file":
            os.unlink(path) if os.path.exists(path := f"{one}/{rng.choice('xyz')}") else open(path, "x").close()
        case "directory" if not os.path.lexists(new):
            make_files(root, {f"{new}/a/b/x": ""})
        case "move" if are_apart and not os.path.lexists(new):
            os.rename(one, new)
        case "swap" if are_apart:
            os.rename(one, aside), os.rename(other, one), os.rename(aside, other)
        case "remake" if len(directories) > 40:
            shutil.rmtree(one)
            make_files(root, {f"{one}/a/y": ""})
        case "link" if len(directories) > 40:
            os.rename(one, aside), os.symlink(aside, one)


@pytest.mark.parametrize("watches", ["enough", "few", "none"])
@pytest.mark.parametrize("seed", range(3))
def test_every_change_is_seen_by_the_next_call(search, root, tmp_path, monkeypatch, seed, watches):
    search.release()
    if watches == "few":
        monkeypatch.setattr(file_events, "small_share_of_watches", lambda: 20)
    elif watches == "none":
        monkeypatch.setattr(file_events, "_LOCAL_FILE_SYSTEMS", {})
    (outside := tmp_path / "outside").mkdir()
    rng = random.Random(seed)
    listed(search, root)
    for _ in range(40):
        top = rng.choice([root, rng.choice(sorted(top for top, _, _ in os.walk(root)))])
        assert listed(search, top) == on_disk(top)
        for _ in range(rng.choice([1, 1, 3])):
            change_at_random(rng, root, outside)
        if os.path.realpath(top) == str(top):
            assert listed(search, top) == on_disk(top)


def test_a_directory_above_the_searched_one_is_swapped(search, root):
    search.release()
    make_files(root, {"b/a/a/only-in-b": "", **{f"a/a/{number}/x": "" for number in range(60)}})
    listed(search, root / "a/a"), listed(search, root / "a/a")
    (root / "a").rename(root / "old"), (root / "b").rename(root / "a")
    assert listed(search, root / "a/a") == ["a/only-in-b", "a/x", "b/x", "c/x"]


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda root: root.rename(f"{root}-old")])
def test_the_root_is_replaced(search, root, remove):
    remove(root)
    make_files(root, {"a/a/a/new": ""})
    assert listed(search, root) == ["a/a/a/new"]
    make_files(root, {"a/a/a/newer": ""})
    assert listed(search, root) == ["a/a/a/new", "a/a/a/newer"]


def test_a_change_that_overflowed_the_queue_is_seen(search, root):
    if HAS_INOTIFY:
        overflow(root / "a/a/a")
    make_files(root, {"d/d/c/new": ""})
    assert listed(search, root) == on_disk(root)


def test_an_ignore_file_that_is_written_in_place_and_a_link_whose_target_goes(search, root, tmp_path):
    make_files(root, {"a/.gitignore": "", tmp_path / "target": ""})
    (root / "link").symlink_to(tmp_path / "target")
    assert {"link", "a/a/a/x"} <= set(listed(search, root))
    (tmp_path / "target").unlink()
    assert "link" not in listed(search, root)
    (root / "a/.gitignore").write_text("x")
    assert "a/a/a/x" not in listed(search, root)


def test_new_permissions_renew_the_stamps_of_a_directory_and_of_those_below(root):
    make_files(root, FILES)
    watched = DirectoryStamps(f"{root}/")
    watched.refresh()
    before = watched.get(f"{root}/a/"), watched.get(f"{root}/a/b/")
    (root / "a").chmod(0o700)
    watched.refresh()
    assert f"{root}/a/b/" not in watched.remembered
    assert watched.get(f"{root}/a/") != before[0]
    watched.close()


def test_only_what_changed_is_looked_at_again(search, root, monkeypatch):
    looked_at = []
    for name, real in (("stat", os.stat), ("scandir", os.scandir)):
        monkeypatch.setattr(os, name, lambda path, real=real, **how: looked_at.append(str(path)) or real(path, **how))
    subprocess.run(["touch", f"{root}/b/c/new"], check=True)
    assert "b/c/new" in listed(search, root)
    below_root = {path for path in looked_at if path.endswith("/") and path.startswith(f"{root}/")} - {f"{root}/"}
    assert below_root == {f"{root}/b/c/"} if HAS_INOTIFY else len(below_root) > len(FILES)


def test_release_gives_back_the_descriptors_and_a_small_tree_takes_none(no_other_sessions, search, root):
    held = len(os.listdir("/dev/fd"))
    search.release()
    for _ in range(3):
        assert listed(search, root / "a") == on_disk(root / "a")
    assert held - len(os.listdir("/dev/fd")) == (2 if HAS_INOTIFY else 0)


def test_only_an_unchanged_glob_stays_in_the_worker_loop(session, root, monkeypatch):
    make_files(root, {f"{number}/x": "" for number in range(10)})
    time.sleep(0.06)  # what changed within the last tick of the clock is never cached
    in_thread, glob = [], Searcher.glob

    def noting_the_thread(*arguments):
        found = glob(*arguments)
        in_thread.append(threading.current_thread().name.startswith("cortex_"))
        return found

    monkeypatch.setattr(Searcher, "glob", noting_the_thread)
    assert session.run("[len(glob('**/x')), len(glob('**/x'))]").value == [10, 10]
    make_files(root, {"new/x": ""})
    assert session.run("len(glob('**/x'))").value == 11
    assert in_thread == [True, False, True]
