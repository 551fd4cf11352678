"""A scan that follows events takes the same snapshot as a full one, and costs only what has changed."""

import contextlib
import ctypes
import errno
import math
import os
import random
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from cortex import Session
from cortex.config.settings import Settings
from cortex.config.zones import Zones
from cortex.history import coverage, latest, scanner, snapshots
from cortex.history.native import commands
from cortex.history.store import HistoryStore
from cortex.sandbox.host_git import run_git as host_git
from cortex.store.commands import Commands
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.util import file_events
from support import make_files, tree_of
from tree_changes import DIRECTORIES, FILES, Changes, overflow, read_events_in_a_child

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def small_trees_too(monkeypatch):
    monkeypatch.setattr(latest, "_FEW_ENTRIES", 0)


@pytest.fixture
def nothing_is_fresh(monkeypatch):
    """A file that has just changed is looked at again anyway, which would hide a missed event."""
    monkeypatch.setattr(scanner, "is_fresh", lambda *_: False)


def open_store(root):
    zones = Zones(str(root), os.environ["HOME"])
    return HistoryStore(Database(str(root)), zones, Settings(), partial(host_git, str(root)))


class Both:
    """Two scanners of one project, which share its store as two processes would. Only the first one watches."""

    def __init__(self, root):
        self.root, self.watching, self.full = root, open_store(root), open_store(root)
        self.full.copy_budget += 1  # so that it shares nothing in memory
        for turn in (1, 2):
            self.watching.scanner.scan(turn=turn)
        self.settle()

    def check(self, told=()):
        ours, theirs = (store.scanner.scan() for store in (self.watching, self.full))
        assert described(ours) == described(theirs), told
        return ours

    def settle(self, told=()):
        for _ in range(3):
            self.check(told)

    def close(self):
        for store in (self.watching, self.full):
            store.release()
            store.database.close()


def described(top):
    """All but the stamps of listed directories, which depend on the moment of the scan."""
    found = {}
    for path, one in snapshots.walk(top):
        it = one.listing
        found[path] = one.files, it.mode, it.size, it.is_ignored, it.coverage, it.is_listed or it.stamp
    return found


@pytest.fixture
def both(root, nothing_is_fresh):
    make_files(root, FILES)
    with contextlib.closing(Both(root)) as opened:
        yield opened


@contextlib.contextmanager
def looked_at(root):
    """Collects the directories that scans enter."""
    seen, examined = set(), scanner.Scanner._examined
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            scanner.Scanner, "_examined", lambda *args: seen.add(os.path.relpath(args[1], root)) or examined(*args)
        )
        yield seen


def counting(function, calls):
    return lambda *args: calls.append(args) or function(*args)


def entered(store):
    with looked_at(store.zones.root) as seen:
        store.scanner.scan()
    return seen


def watches_on(root):
    """How many inotify queues of this process report changes to the content of the directory's files."""
    infos = []
    for path in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            infos += path.read_text().splitlines()
    inode = f" ino:{root.stat().st_ino:x} "
    masks = [line.split(" mask:")[1] for line in infos if line.startswith("inotify") and inode in line]
    return sum(bool(int(mask.split()[0], 16) & file_events.WRITTEN) for mask in masks)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TEST_SEEDS", 4))))
def test_a_watched_scan_equals_a_full_one(repo, tmp_path, monkeypatch, nothing_is_fresh, seed):
    monkeypatch.setattr(coverage, "MAX_REBUILDABLE_ENTRIES", 6)
    monkeypatch.setattr(coverage, "_MAX_COPIED_ENTRIES", 6)
    monkeypatch.setattr(coverage, "_MAX_WATCHED_ENTRIES", 12)
    inotify, fanotify = [(1000, 1000), (1000, 0), (50, 0), (22, 30)][seed % 4]
    monkeypatch.setattr(file_events, "spare_watches", {"inotify": inotify, "fanotify": fanotify}.get)
    make_files(repo, FILES | {".gitignore": "build\ndata\n"})
    shutil.rmtree(repo / ".git/hooks")
    (outside := tmp_path / "outside").mkdir()
    chance, told = random.Random(seed), []
    with contextlib.closing(Both(repo)) as both, contextlib.ExitStack() as stack:
        assert watches_on(repo) == 1
        changes = Changes(both, outside, chance, stack)
        for _ in range(40):
            told += [changes.apply_one() for _ in range(chance.randint(1, 3))]
            top = both.check(told)
            if chance.random() < 0.6:
                both.settle(told)
        saved = {digest for digest in snapshots.digests(top) if len(digest) == 20}
        assert all(map(both.watching.contents.is_intact, saved))


@pytest.mark.parametrize(
    ("before", "then"),
    [
        ("mkdir new; echo 1 > new/1", "ln new/1 ../link; echo 2 >> ../link; rm ../link"),
        ("true", "cp -a . ../copy; echo 2 >> ../copy/a/b/1; mv ../project ../old; mv ../copy ../project"),
        ("mkdir -p x/out/y; touch x/out/y/1 x/out/y/2 x/out/y/3; echo out > .gitignore", "rm .gitignore"),
    ],
    ids=["a link to a new file", "the workspace is replaced", "a large directory is no longer ignored"],
)
def test_a_change_of_which_its_directory_hears_nothing_is_seen(both, root, monkeypatch, before, then):
    monkeypatch.setattr(coverage, "_MAX_WATCHED_ENTRIES", 2)
    subprocess.run(before, shell=True, cwd=root, check=True)
    both.settle()
    old = both.check()
    subprocess.run(then, shell=True, cwd=root, check=True)
    assert described(both.check()) != described(old)


def test_a_child_process_leaves_its_parent_the_events(both, root):
    (root / "d/1").write_text("changed")
    read_events_in_a_child(both.watching)
    assert entered(both.watching) == {".", "d"}


def test_only_the_way_to_a_change_is_entered_even_after_another_processs_snapshot(both, root):
    assert entered(both.watching) == {"."}
    (root / "a/b/1").write_text("changed")
    both.full.scanner.scan()
    assert entered(both.watching) == {".", "a", "a/b"}
    both.settle()
    assert entered(both.watching) == {"."}


def test_a_file_that_has_only_just_changed_is_read_until_its_times_can_be_trusted(both, root, monkeypatch):
    (root / "d/1").write_text("changed")
    with monkeypatch.context() as patch:
        patch.setattr(scanner, "is_fresh", lambda *_: True)
        both.settle()
        assert entered(both.watching) == {".", "d"}
    both.settle()
    assert entered(both.watching) == {"."}


def test_a_harnesss_commands_cost_only_their_changes_where_the_database_stays_open(both, root, monkeypatch):
    kept, table = both.watching, Commands(both.watching.database)
    del kept.scanner
    store = HistoryStore(kept.database, kept.zones, Settings(), partial(host_git, str(root)))
    turn = Journal(kept.database).begin("chat", "echo")
    table.add(turn, "chat", [], False, False)
    decoded = []
    monkeypatch.setattr(snapshots.Directory, "__init__", counting(snapshots.Directory.__init__, decoded))
    with looked_at(root) as seen:
        commands.start(store, turn, [], [], math.inf)
        (root / "d/e/1").write_text("changed")
        table.report_result(turn, "ended", 0)
        commands.settle(store, ("chat", turn))
    store.release()
    assert [change.path for change in store.log.changes(turn)] == ["d/e/1"]
    assert (seen, len(decoded)) == ({".", "d", "d/e"}, 6)  # each as it is now, and as it was


def test_an_overflow_causes_one_full_scan(both, root):
    overflow(root)
    assert entered(both.watching) == {".", *DIRECTORIES}
    assert entered(both.watching) == {"."}


def test_a_turns_baseline_is_a_full_scan_now_and_then(both, root):
    both.watching.scanner._latest._next_full_scan = 0
    assert entered(both.watching) == {"."}
    with looked_at(root) as seen:
        both.watching.scanner.scan(turn=3)
    assert seen == {".", *DIRECTORIES}


@pytest.mark.parametrize("path", ["a/b/1", "../link"])
def test_a_write_to_another_processs_open_mapping_is_seen(both, root, path):
    if path == "../link":
        os.link(root / "a/b/1", root / path)
    code = f"import mmap, os; m = mmap.mmap(os.open({path!r}, os.O_RDWR), 0); input('\\n'); m[0] = 55; input('\\n')"
    with subprocess.Popen([sys.executable, "-uc", code], cwd=root, stdin=-1, stdout=-1, bufsize=0) as process:
        process.stdout.readline()
        both.settle()
        before = (root / "a/b/1").stat().st_ctime_ns
        while (root / "tick").touch() or (root / "tick").stat().st_ctime_ns == before:
            pass
        process.stdin.write(b"\n")
        process.stdout.readline()
        assert both.watching.contents.read(snapshots.look_up(both.check(), "a/b/1").content) == b"7"
        process.stdin.write(b"\n")


def test_all_watches_are_given_back_when_the_user_has_none_left(root, monkeypatch, nothing_is_fresh):
    class AtTheLimit(ctypes.CDLL):
        def inotify_add_watch(self, queue, path, mask):
            result = -1 if path.endswith(b"/new") else self["inotify_add_watch"](queue, path, mask)
            ctypes.set_errno(errno.ENOSPC)
            return result

    monkeypatch.setattr(ctypes, "CDLL", AtTheLimit)
    make_files(root, FILES)
    with contextlib.closing(Both(root)) as both:
        assert watches_on(root) == 1
        make_files(root, {"new/file": ""})
        both.settle()
        assert watches_on(root) == 0
        assert entered(both.watching) == {".", "new", *DIRECTORIES}


def test_half_of_the_users_queues_and_watches_stay_free(root, monkeypatch):
    before = file_events.spare_watches("inotify")
    with contextlib.closing(file_events.Inotify()) as queue:
        own = lambda kind: [Path(f"/proc/self/fdinfo/{queue._descriptor}").read_bytes()]  # noqa: E731
        queue.add_directory(str(root), file_events.ENTRIES)
        assert before > 0 and own("inotify")[0] in file_events._queues_in_use("inotify")
        monkeypatch.setattr(file_events, "_queues_in_use", own)
        monkeypatch.setattr(file_events, "_limit", lambda _, what: {"instances": 4, "watches": 100}[what])
        assert file_events.spare_watches("inotify") == 49
        monkeypatch.setattr(file_events, "_limit", lambda _, what: {"instances": 2, "watches": 100}[what])
        assert file_events.spare_watches("inotify") == 0


def with_mounts(root):
    """Runs in a mount namespace of its own. ramfs stands for any file system that is not known to be local."""
    latest._FEW_ENTRIES, scanner.is_fresh = 0, lambda *_: False
    make_files(root, FILES)
    both = Both(root)
    subprocess.run(["mount", "-t", "ramfs", "none", root / "d"], check=True)
    make_files(root, {"d/e/mounted": ""})
    both.settle()
    assert entered(both.watching) == {".", "d", "d/e"}
    assert entered(Both(root / "d").watching) == {".", "e"}
    subprocess.run(["umount", root / "d"], check=True)
    assert snapshots.look_up(both.check(), "d/e/1").mode


def test_other_file_systems_are_scanned_in_full(root):
    code = f"import sys; sys.path += {sys.path!r}; from test_watch import *; with_mounts(Path({str(root)!r}))"
    command = ["unshare", "--map-root-user", "--mount", sys.executable, "-c", code]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_sessions_share_one_watch_from_the_second_turn_until_all_have_released_it(root, session, tmp_path):
    make_files(root, FILES)
    before = tree_of(root)
    first = session.run("sh('echo >> a/1')\nwith transaction() as t: sh('rm a/2'); t.rollback()")
    assert watches_on(root) == 0
    with Session(root) as other:
        assert other.run("sh('echo >> d/1')").changed == ["d/1"]
        assert session.run(f"sh('ln d/e/1 {tmp_path}/l; echo >> {tmp_path}/l; rm {tmp_path}/l')").changed == ["d/e/1"]
        session._runner.services.history.release()
        assert watches_on(root) == 1
    assert watches_on(root) == 0
    assert session.run("sh('rm -r a')").ok
    session.undo(to=first.turn)
    assert tree_of(root)["a/1"] == before["a/1"] and tree_of(root)["d/e/1"] == before["d/e/1"]


def test_the_watch_outlasts_a_pause_in_one_workspace_only(root, tmp_path):
    with contextlib.ExitStack() as stack:
        for directory in (root, other := tmp_path / "other"):
            make_files(directory, FILES)
            session = stack.enter_context(Session(directory))
            assert all(session.run("sh('echo >> a/1')").changed for _ in range(2))
            session._runner.idle.sleep()
            assert watches_on(directory) == 1
        assert watches_on(root) == 0
        (other / "d/1").write_text("the user's")
        assert session.run("sh('echo >> a/1')").changed == ["a/1"]
        session._runner.idle.sleep()
    assert watches_on(other) == 0


def test_a_small_workspace_is_not_watched(root, monkeypatch):
    monkeypatch.setattr(latest, "_FEW_ENTRIES", 100)
    make_files(root, FILES)
    with contextlib.closing(Both(root)):
        assert watches_on(root) == 0
