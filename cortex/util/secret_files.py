"""Find the files in a workspace that have a secret's name, and keep that list up to date.

Ignored directories and nested repositories are searched, since that is where secrets are kept. Installed packages are
not: their test keys are no secrets. Links to directories are not followed.
"""

import heapq
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from cortex.util.directory_watch import DirectoryWatch
from cortex.util.files import file_identity
from cortex.util.rebuildable import INSTALLED
from cortex.util.secrets import is_secret

_SKIPPED = (INSTALLED - {"venv", ".venv"}) | {".git", "site-packages", "dist-packages", "__pypackages__", ".eggs"}
_SKIPPED |= {"bower_components", ".pnpm-store", "Pods", ".pixi"}
_SKIPPED_ENDINGS = (
    *("/vendor/bundle", "/.cargo/registry", "/.cargo/git", "/.yarn/cache", "/.yarn/unplugged"),
    *("/.m2/repository", "/.gradle/caches", "/.terraform/providers", "/.terraform/modules", "/.cache/uv"),
)
# Beside one of these markers, the directories of an environment are skipped. Its top is searched all the same, or a
# command could take any directory out of the search by putting a marker into it.
_ENVIRONMENT_MARKERS = frozenset(("pyvenv.cfg", "conda-meta"))
_ENVIRONMENT = frozenset(("bin", "include", "lib", "lib64", "share", "ssl", "pkgs", "conda-meta"))
_VENDOR_MARKERS = frozenset(("modules.txt", "autoload.php"))  # of Go and Composer
# What a bounded search looks for in a directory that is too large to list.
_USUAL_NAMES = (".env", ".env.local", ".env.development", ".env.production", ".envrc", ".npmrc")
_MOST_IN_DIRECTORY = 5000
# Closing an inotify queue takes about as long as this many `stat` calls, so a short session does without one.
_POLLS_BEFORE_INOTIFY = 3000
_ALWAYS_POLLED = 32
_PAUSE_PER_POLL = 50e-6  # seconds


class _Listing(NamedTuple):
    inode: int
    secrets: frozenset[str]
    below: frozenset[str]
    cost: int  # the number of entries that were read


class SecretFiles:
    """The secret files below `root`, or those whose absolute path `matches`. Safe to share between threads.

    With a `budget`, about that many entries are read, the shallowest first, and a call stays cheap without inotify too:
    below the top of a large tree, a new file may then be noticed a moment late.
    """

    def __init__(self, root: str, budget: int | None = None, *, matches: Callable[[str], bool] = is_secret) -> None:
        self._root, self._budget, self._matches = root, budget, matches
        self._lock = threading.Lock()
        self._watch = DirectoryWatch(lambda directory, name: matches(f"{directory}/{name}"))
        self._listings: dict[str, _Listing] = {}
        self._root_identity: tuple[int, int] | None = None
        self._found = frozenset[str]()
        self._has_changed = self._is_closed = self._is_released = False
        self._spent = self._polls = 0
        self._next_poll = 0.0
        self.is_partial = False  # the budget has left something out

    def current(self) -> frozenset[str]:
        """The absolute paths of the files and links with a secret's name, as of now.

        It is the same object for as long as they stay the same.
        """
        with self._lock:
            identity = file_identity(self._root)
            try:
                if identity != self._root_identity or (identity and self._root not in self._listings):
                    self._start(identity)
                elif changed := self._changed():
                    self._search(changed & self._listings.keys())
            except BaseException:  # such as Ctrl-C; what was left to list is lost, so the next call starts again
                self._root_identity = None
                raise
            if self._has_changed:
                found = frozenset[str]().union(*(listing.secrets for listing in self._listings.values()))
                self._found, self._has_changed = self._found if found == self._found else found, False
            return self._found

    def widen(self, budget: int) -> None:
        """Raise the budget of the calls that follow."""
        with self._lock:
            if self._budget is not None and budget > self._budget:
                self._budget = budget
                if self.is_partial:  # the tree is large, so inotify will pay
                    self._root_identity, self._polls = None, _POLLS_BEFORE_INOTIFY + 1

    def release(self) -> None:
        """Give back the kernel's watches and most listings. The next call lists every directory again.

        The listings that lead to a secret stay, so that it is not lost if a directory is unreadable by then.
        """
        with self._lock:
            kept: dict[str, _Listing] = {}
            for directory in [path for path, one in self._listings.items() if one.secrets or path == self._root]:
                while directory in self._listings and directory not in kept:
                    kept[directory] = self._listings[directory]
                    directory = os.path.dirname(directory)
            self._watch.close()
            self._listings, self._is_released = kept, True
            self._spent = sum(listing.cost for listing in kept.values())

    def close(self) -> None:
        """Release the kernel's watches. A later call still works."""
        with self._lock:
            self._is_closed = True
            if self._watch.polled.keys() != self._listings.keys():
                self._root_identity = None
                self._watch.close()

    def _start(self, identity: tuple[int, int] | None) -> None:
        self._watch.close()
        self._listings, self._root_identity = {}, identity
        self._spent, self._has_changed, self.is_partial = 0, True, False
        self._begin_watching()
        if identity:
            self._search([self._root])

    def _begin_watching(self) -> None:
        self._is_released = False
        if not self._is_closed and (self._budget is None or self._polls > _POLLS_BEFORE_INOTIFY):
            self._watch.use_inotify(self._root)

    def _changed(self) -> set[str]:
        if self._is_released:
            self._begin_watching()
            return set(self._listings)
        count = len(self._watch.polled)
        if self._budget is None or not count:
            return self._watch.changed()
        if self._polls <= _POLLS_BEFORE_INOTIFY:
            self._polls += count
            if self._polls > _POLLS_BEFORE_INOTIFY and not self._is_closed:
                self._watch.use_inotify(self._root)
                return set(self._listings)
        elif count > _ALWAYS_POLLED:
            if time.monotonic() < self._next_poll:
                return self._watch.changed(only_polled=self._root)
            self._next_poll = time.monotonic() + count * _PAUSE_PER_POLL
        return self._watch.changed()

    def _search(self, directories: Iterable[str]) -> None:
        """List these directories again, and the new ones below them."""
        # Known directories come first, so that a renamed one has lost its old path before it gets the new one.
        pending = sorted((False, directory.count("/"), directory) for directory in directories)
        while pending:
            is_new, depth, directory = heapq.heappop(pending)
            old = self._listings.get(directory)
            if not is_new and not old and directory != self._root:
                continue  # it has gone with its parent
            if is_new and self._budget is not None and self._spent >= self._budget and not self._is_near(directory):
                self.is_partial = True
                continue
            new = self._list(directory, old)
            is_same = old and new and old.inode == new.inode
            for gone in () if not old else old.below - new.below if new and is_same else old.below:
                self._forget(gone)
            if not new:
                self._forget(directory)
                continue
            self._listings[directory] = new
            self._spent += new.cost - (old.cost if old else 0)
            self._has_changed |= new.secrets != (old.secrets if old else frozenset())
            for below in new.below - self._listings.keys():
                heapq.heappush(pending, (True, depth + 1, below))

    def _is_near(self, directory: str) -> bool:
        """The directories at the top may go over the budget, so that a few large ones cannot use it up."""
        return os.path.dirname(directory) == self._root and self._spent < 2 * (self._budget or 0)

    def _list(self, directory: str, old: _Listing | None) -> _Listing | None:
        """None if it is no longer a directory."""
        self._watch.add(directory)
        most = self._budget and min(_MOST_IN_DIRECTORY, self._budget // (1 if directory == self._root else 8))
        prefix, names, below = directory.rstrip("/") + "/", [], set()
        try:
            status = os.stat(directory, follow_symlinks=directory == self._root)
            if not stat.S_ISDIR(status.st_mode):
                return None
            with os.scandir(directory) as entries:
                for entry in islice(entries, most):
                    below.add(entry.name) if entry.is_dir(follow_symlinks=False) else names.append(entry.name)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            # What was known stays, or taking away a directory's permissions for a moment would reveal its secrets.
            self._watch.poll(directory)
            return old or _Listing(0, frozenset(), frozenset(), 1)
        cost = len(names) + len(below)
        if cost == most:
            self.is_partial = True
            names += [name for name in _USUAL_NAMES if os.path.isfile(prefix + name)]
        searched = {prefix + name for name in below - _SKIPPED}
        if below and directory != self._root:
            installed = {prefix + name for name in _installed(directory, names, below)}
            searched -= installed - old.below if old else installed
        return _Listing(
            status.st_ino,
            frozenset(filter(self._matches, map(prefix.__add__, names))),
            frozenset(path for path in searched if not path.endswith(_SKIPPED_ENDINGS)),
            cost + 8,  # opening a directory costs about as much as reading several entries
        )

    def _forget(self, top: str) -> None:
        pending = [top]
        while pending:
            self._watch.remove(directory := pending.pop())
            if listing := self._listings.pop(directory, None):
                self._spent -= listing.cost
                self._has_changed |= bool(listing.secrets)
                pending += listing.below


def _installed(directory: str, files: list[str], directories: set[str]) -> set[str]:
    """Those of a directory's subdirectories that its other entries show to be installed."""
    if not (_ENVIRONMENT_MARKERS.isdisjoint(files) and _ENVIRONMENT_MARKERS.isdisjoint(directories)):
        return directories & _ENVIRONMENT
    if directory.endswith("/vendor") and not _VENDOR_MARKERS.isdisjoint(files):
        return directories
    return directories if directory.endswith("/pkg/mod") and "cache" in directories else set()
