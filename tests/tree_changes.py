"""Random changes to a tree, of every kind that file events may miss."""

import contextlib
import mmap
import os
import shutil
import subprocess
from pathlib import Path

from cortex.history import pruning
from support import make_files

DIRECTORIES = ["a", "a/b", "a/b/c", "d", "d/e", "build", "build/x", "data", "data/p", "data/p/q", "é f"]
FILES = {f"{directory}/{name}": name for directory in DIRECTORIES for name in "12"}


def overflow(directory):
    """Raises more events in a directory than an inotify queue holds."""
    count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with open(directory / "flood1", "wb") as one, open(directory / "flood2", "wb") as other:
        for _ in range(count // 2 + 1):  # equal events in a row would be merged
            os.utime(one.fileno())
            os.utime(other.fileno())


def read_events_in_a_child(store):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        store.scanner._latest.watch_since(store.scanner._latest.in_memory, is_baseline=False)
    finally:
        os._exit(0)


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
        else:
            read_events_in_a_child(self._both.watching)
