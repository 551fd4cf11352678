"""A scan that follows events takes the same snapshot as a full one, and costs only what has changed."""

import contextlib
import ctypes
import errno
import math
import mmap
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
from cortex.history import coverage, latest, pruning, scanner, snapshots
from cortex.history.native import commands
from cortex.history.store import HistoryStore
from cortex.sandbox.host_git import run_git as host_git
from cortex.store.commands import Commands
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.util import file_events
from support import make_files, tree_of

DIRECTORIES = ["a", "a/b", "a/b/c", "d", "d/e", "build", "build/x", "data", "data/p", "data/p/q", "é f"]
FILES = {f"{directory}/{name}": name for directory in DIRECTORIES for name in "12"}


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


def overflow(directory):
    count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with open(directory / "flood1", "wb", 0) as one, open(directory / "flood2", "wb", 0) as other:
        for _ in range(min(count, 1 << 16) // 2 + 1):  # equal events in a row would be merged
            one.write(b".")
            other.write(b".")


class Changes:
    """Each method that takes two paths is one kind of change. Many fail, as the tree does not fit them."""

    def __init__(self, both, outside, chance, stack):
        self._both, self._outside, self._chance, self._stack = both, outside, chance, stack
        self._mappings, self._descriptors = [], []

    def apply_one(self):
        kind = self._chance.choice([name for name in vars(Changes) if name[0] != "_" and name != "apply_one"])
        is_about_directories = "directory" in kind or "ignore" in kind
        names = [self._chance.choice(DIRECTORIES if is_about_directories else list(FILES)) for _ in range(2)]
        with contextlib.suppress(OSError, ValueError):
            getattr(self, kind)(*(self._both.root / name for name in names))
        return kind, *names

    def _text(self):
        return self._chance.randbytes(self._chance.randint(1, 30))

    def _elsewhere(self):
        return self._outside / str(self._chance.randrange(3))

    def write(self, path, _):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self._text())

    def truncate(self, path, _):
        os.truncate(path, self._chance.randrange(50))

    def remove(self, path, _):
        path.unlink()

    def move(self, path, other):
        path.replace(other)

    def set_mode(self, path, _):
        path.chmod(self._chance.choice([0o600, 0o644, 0o755]))

    def symbolic_link(self, path, other):
        path.unlink()
        path.symlink_to(other.name)

    def hard_link(self, path, other):
        other.unlink()
        os.link(path, other)

    def link_from_outside(self, path, _):
        os.link(path, self._elsewhere())

    def write_outside(self, *_):
        self._elsewhere().write_bytes(self._text())

    def write_through_a_brief_link(self, path, other):
        os.link(path, link := self._chance.choice([self._outside, other.parent]) / "brief")
        try:
            link.write_bytes(self._text())
        finally:
            link.unlink()

    def keep_open(self, path, _):
        self._descriptors.append(self._stack.enter_context(path.open("ab", 0)))

    def write_to_open_files(self, *_):
        for file in self._descriptors:
            file.write(self._text())

    def map(self, path, _):
        with path.open("r+b") as file:
            self._mappings.append(self._stack.enter_context(mmap.mmap(file.fileno(), 0)))

    def write_to_mappings(self, *_):
        for mapping in self._mappings:
            if mapping.size():
                mapping[0] = self._chance.randrange(256)
        del self._mappings[:]  # only the first write to a page changes the file's times

    def fill_directory(self, path, _):
        make_files(path, {f"new/{self._chance.randrange(4)}/{n}": self._text() for n in range(6)})

    def remove_directory(self, path, _):
        shutil.rmtree(path)

    def replace_directory(self, path, _):
        shutil.copytree(path, copy := self._outside / f"{self._chance.random()}", symlinks=True)
        path.rename(f"{copy}.old")
        copy.rename(path)

    def swap_directory(self, path, other):
        path.rename(between := self._outside / f"{self._chance.random()}")
        with contextlib.suppress(OSError):
            other.rename(path)
        between.rename(other)

    def change_directory_while_away(self, path, _):
        path.rename(away := self._outside / f"{self._chance.random()}")
        if self._chance.random() < 0.5:
            self._both.check()
        for file in list(away.rglob("1")):
            with contextlib.suppress(OSError):
                file.write_bytes(self._text())
        away.rename(path)

    def set_directory_mode(self, path, _):
        path.chmod(self._chance.choice([0o700, 0o755]))

    def ignore(self, path, other):
        names = self._chance.sample([path.name, other.name, "build", "data"], self._chance.randrange(4))
        self._both.root.joinpath(self._chance.choice([".gitignore", ".git/info/exclude"])).write_text("\n".join(names))

    def commit_or_overflow(self, path, _):
        if self._chance.random() < 0.3:
            overflow(self._both.root)
            path.write_bytes(self._text())
        else:
            subprocess.run("git add a; git commit -qm.", shell=True, cwd=self._both.root, capture_output=True)

    def prune_or_fork(self, path, _):
        path.write_bytes(self._text())
        if self._chance.random() < 0.5:
            self._both.check()
            pruning.prune(self._both.full, 0)
        elif child := os.fork():
            os.waitpid(child, 0)
        else:
            try:  # it would take the parent's events if it could
                shared = self._both.watching.scanner._latest
                shared.watch_since(shared.in_memory, is_baseline=False)
            finally:
                os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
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


def test_a_write_to_another_processs_open_mapping_is_seen(both, root):
    code = "import mmap, os; m = mmap.mmap(os.open('a/b/1', os.O_RDWR), 0); input('\\n'); m[0] = 55; input('\\n')"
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


def test_a_small_workspace_is_not_watched(root, monkeypatch):
    monkeypatch.setattr(latest, "_FEW_ENTRIES", 100)
    make_files(root, FILES)
    with contextlib.closing(Both(root)):
        assert watches_on(root) == 0
