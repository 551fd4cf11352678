"""Take snapshots of the workspace, each built on the one before.

A full scan calls `lstat` on every path, and reads only the files whose stamp, a hash of that result, differs from the
one in the previous snapshot. A file that changed within the last clock tick could change again without its stamp
changing. It gets the stamp 0, which matches nothing, so that the next scan reads it again.

In a process that stays, a scan skips the directories in which nothing has happened; see `latest` and `watch`.
"""

import math
import os
import stat
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from cortex.config.zones import Zones
from cortex.history import coverage
from cortex.history.coverage import MAX_IGNORED_FILE, Coverage
from cortex.history.latest import Latest
from cortex.history.snapshots import Directory, Listing, as_repository, load, store, subdirectory
from cortex.history.versions import (
    ALWAYS_COPIED,
    LARGEST,
    NOTHING,
    SEARCHABLE,
    SmallFiles,
    VersionStore,
    accessible,
    is_restorable,
    outer_repository,
)
from cortex.store.changes import Version
from cortex.store.database import Database
from cortex.util.files import is_fresh, stat_signature
from cortex.util.rebuildable import INSTALLED, is_rebuildable

if TYPE_CHECKING:
    from cortex.effects.search.tree import Tree
    from cortex.history.watch import TreeWatch

_MAX_DEPTH = 200
_MANY_REFS = 50
_NEW = 0, NOTHING  # the stamp and the version of a file that the previous snapshot does not have


class _Area(msgspec.Struct):
    """A directory whose coverage holds for what is below it."""

    top: str
    coverage: Coverage
    is_assumed: bool = False  # the coverage is that of the previous snapshot, and must be checked if anything changed


class _CoverageChangedError(Exception):
    """The ignored directory that is being scanned has grown or shrunk past a limit."""


class Scanner:
    """It is not thread-safe, and needs `HistoryStore.in_use` held.

    Once a snapshot holds `budget` bytes, only small files are copied.
    """

    def __init__(self, database: Database, versions: VersionStore, tree: "Tree", zones: Zones, budget: int) -> None:
        self._database, self._versions = database, versions
        self._tree, self._excluded, self._budget = tree, zones.data, budget
        self._outer_repository = outer_repository(zones)
        tops = [versions.root, *([versions.real(self._outer_repository)] if self._outer_repository else [])]
        self._latest = Latest.shared(database, tops, (zones.data, budget))
        self._watch: TreeWatch | None = None  # during a scan that has one
        self._budget_left = self._now = 0
        self._room_left = math.inf
        self._left_out: set[str] = set()  # the files of this scan that did not fit into its room
        self._may_hide: dict[str, Callable[[str], bool]] = {}  # the ignore rules that this scan has read, by directory
        self.saved = 0  # how many new or changed files the running scan has met; other threads may read it

    def scan(self, room: float = math.inf, turn: int | None = None) -> Directory:
        """Take and store a snapshot. Raises StoreError, or FileNotFoundError if the workspace is gone.

        Its new copies take at most `room` bytes. A file that does not fit is treated like one that is too large.
        `turn` is the one whose baseline this is.
        """
        self._room_left, self._left_out = room, set()
        if turn is not None:
            self._latest.note_turn(turn)
        with self._latest.turn_to_scan() as latest:
            root, last = self._versions.root, latest.snapshot(self._database, self._versions.contents)
            self._watch = latest.watch_since(last, is_baseline=turn is not None)
            self._budget_left, self._now = self._budget - (last.listing.size if last else 0), time.time_ns()
            try:
                top = self._directory(root, last, _Area(root, Coverage.ORDINARY))
            finally:
                self._watch, self._may_hide, self.saved = None, {}, 0
            if top is None:
                raise FileNotFoundError(f"the workspace {root} is gone")
            self._versions.contents.flush()
            self._database.execute("UPDATE workspace SET snapshot = ?1 WHERE snapshot IS NOT ?1", (top.digest,))
            latest.keep(top)
        return top

    def scan_repository(self, path: str) -> Version:
        """Take a snapshot of one git directory."""
        real, last = self._versions.real(path), self._latest.snapshot(self._database, self._versions.contents)
        self._budget_left, self._now = self._budget, time.time_ns()
        try:
            found = self._directory(real, last and subdirectory(last, path), _Area(real, Coverage.GIT))
        finally:
            self.saved = 0
        self._versions.contents.flush()
        return as_repository(found) if found else NOTHING

    def load_repository(self, path: str, version: Version) -> Directory | None:
        """The snapshot that a version of a git directory refers to. Raises StoreError."""
        like = (last := self._latest.in_memory) and subdirectory(last, path)
        return load(version.content, self._versions.contents, like) if version.mode else None

    def load(self, digest: bytes) -> Directory:
        """A stored snapshot. Only what differs from the latest one is read. Raises StoreError."""
        return load(digest, self._versions.contents, self._latest.in_memory)

    def forget(self) -> None:
        """Make the next scan of every process read all files again, because saved copies have been discarded."""
        self._database.execute("UPDATE workspace SET snapshot = NULL, sweeps = sweeps + 1")

    def _directory(self, real: str, old: Directory | None, area: _Area) -> Directory | None:
        """Scan a directory, or return None if it is gone. If nothing in it has changed, the result is `old` itself.

        `old` is its state in the previous snapshot, and `area` that of its parent.
        """
        if not (watch := self._watch):
            return self._examined(real, old, area)
        if old and watch.is_quiet(real):
            return old
        is_shallow = area.coverage == Coverage.DIRECTORIES
        if real not in self._excluded:
            watch.enter(real, old, writes=not is_shallow, files=not (is_shallow or _has_loose_objects(real, area)))
        new = self._examined(real, old, area)
        if real in self._excluded or not (new and new.listing.stamp and (new.listing.is_listed or is_shallow)):
            watch.revisit(real)
        return new

    def _examined(self, real: str, old: Directory | None, area: _Area) -> Directory | None:
        try:
            status = os.lstat(real)
        except OSError:
            return None
        if not stat.S_ISDIR(status.st_mode):
            return None
        is_same = old is not None and old.listing.stamp == hash(stat_signature(status))
        if not (old and is_same and old.listing.is_listed) and (real in self._excluded or real.count("/") > _MAX_DEPTH):
            return self._unlisted(status, old)
        try:
            if status.st_mode & SEARCHABLE == SEARCHABLE:
                return self._entered(real, status, old, is_same, area)
            with accessible(real, status):
                return self._entered(real, status, old, is_same, area)
        except OSError:
            return self._unlisted(status, old)

    def _entered(
        self, real: str, status: os.stat_result, old: Directory | None, is_same: bool, area: _Area
    ) -> Directory:
        """Scan a directory in its parent's area, or in a new one that begins with it."""
        if area.coverage == Coverage.GIT or real == area.top:
            return self._listed(real, status, old, is_same, area)
        if area.coverage == Coverage.DIRECTORIES:
            return self._covered(real, status, old, is_same, area)
        if real.endswith("/.git"):
            return self._listed(real, status, old, is_same, _Area(real, Coverage.GIT))
        if area.coverage != Coverage.ORDINARY:
            is_top = old.listing.coverage != Coverage.ORDINARY if old and is_same else is_rebuildable(real)
        elif old and is_same and old.listing.is_listed:
            is_top = old.listing.is_ignored
        else:
            is_top = self._is_ignored(real)
        if not is_top:
            if self._watch and old and (old.listing.coverage or old.listing.is_ignored != bool(area.coverage)):
                self._watch.doubt(real, old)  # what is below it now belongs to another area
            return self._listed(real, status, old, is_same, area)
        inner = _Area(real, old.listing.coverage if old else Coverage.ORDINARY, is_assumed=True)
        try:
            if inner.coverage == Coverage.ORDINARY:
                _check(inner)
            return self._covered(real, status, old, is_same, inner)
        except _CoverageChangedError:
            if self._watch:
                self._watch.doubt(real, old)
            return self._covered(real, status, old, False, inner)

    def _covered(
        self, real: str, status: os.stat_result, old: Directory | None, is_same: bool, area: _Area
    ) -> Directory:
        """Scan as much of a directory in an ignored area as its coverage asks for."""
        if area.coverage in (Coverage.COPIED, Coverage.WATCHED):
            return self._listed(real, status, old, is_same, area)
        had = old.directories if old else {}
        if old and is_same and not old.listing.is_listed:
            names = list(had)
        else:
            _check(area)
            names = _subdirectories(real) if area.coverage == Coverage.DIRECTORIES else []
        found = {name: new for name in names if (new := self._directory(f"{real}/{name}", had.get(name), area))}
        return self._unlisted(status, old, area.coverage, found)

    def _unlisted(
        self,
        status: os.stat_result,
        old: Directory | None,
        kind: Coverage = Coverage.ORDINARY,
        directories: dict[str, Directory] | None = None,
    ) -> Directory:
        stamp, directories = hash(stat_signature(status)), directories or {}
        listing = Listing(status.st_mode, stamp, False, kind != Coverage.ORDINARY, inode=status.st_ino, coverage=kind)
        if old and old.directories == directories and replace(old.listing, directories={}) == listing:
            return old
        return store(listing, directories, self._versions.contents)

    def _listed(
        self, real: str, status: os.stat_result, old: Directory | None, is_same: bool, area: _Area
    ) -> Directory:
        """Scan its entries. `is_same` says that its own stamp is unchanged, so that it has the same names."""
        had = old.directories if old else {}
        is_root = real == self._versions.root
        if old and is_same and old.listing.is_listed and _files_are_unchanged(real, old, area):
            if not (had or is_root):
                return old
            listing, names = old.listing, [name for name in had if "/" not in name] if is_root else list(had)
        else:
            _check(area)
            listing, names = self._read_entries(real, status, old, area)
        directories = {name: new for name in names if (new := self._directory(f"{real}/{name}", had.get(name), area))}
        if is_root and (outer := self._outer_repository):
            git = self._versions.real(outer)
            if new := self._directory(git, had.get(outer), _Area(git, Coverage.GIT)):
                directories[outer] = new
        if old and listing is old.listing:
            if directories == had:
                return old
            listing = replace(listing, size=listing.size - _size(had))
        listing.size += _size(directories)
        return store(listing, directories, self._versions.contents)

    def _read_entries(
        self, real: str, own: os.stat_result, old: Directory | None, area: _Area
    ) -> tuple[Listing, list[str]]:
        """Read a directory anew. Returns the listing of its files, and the names of its subdirectories."""
        known = (
            dict(zip(old.names, zip(old.listing.stamps, old.listing.versions, strict=True), strict=True)) if old else {}
        )
        is_git = area.coverage == Coverage.GIT
        listing = Listing(own.st_mode, self._stamp(own), True, not is_git and area.coverage != Coverage.ORDINARY)
        listing.coverage = area.coverage if real == area.top else Coverage.ORDINARY
        files, directories = [], []
        with os.scandir(real) as found:
            entries = sorted((entry.name, entry.is_file(follow_symlinks=False)) for entry in found)
        with SmallFiles(real, self._versions.contents) as small:
            for name, is_regular in entries:
                path, (stamp, version) = f"{real}/{name}", known.get(name, _NEW)
                is_wanted = is_regular and not stamp and area.coverage != Coverage.WATCHED
                if copy := is_wanted and self._room_left >= ALWAYS_COPIED and small.save(name):
                    status, version = copy
                    self._charge(0 if is_git else status.st_size)
                else:
                    try:
                        status = os.lstat(path)
                    except FileNotFoundError:
                        continue
                    if stat.S_ISDIR(status.st_mode):
                        directories.append(name)
                        continue
                signature = hash(stat_signature(status))
                if stamp != signature:
                    version = version if copy else self._save(path, status, area)
                    self.saved += 1
                    if self._watch:
                        self._watch.revisit(real, name)
                if version.mode:
                    files.append(name)
                    is_unsure = is_fresh(status, self._now) and path not in self._left_out
                    listing.stamps.append(0 if is_unsure or path in self._versions.unsaved else signature)
                    listing.versions.append(version)
                    listing.inodes.append(status.st_ino)
                    listing.size += status.st_size if not is_git and (copy or is_restorable(version)) else 0
        listing.names = os.fsencode("\0".join(files))
        listing.rewritten = _rewritten(old, files, listing) if old and not is_git else []
        return listing, directories

    def _save(self, real: str, status: os.stat_result, area: _Area) -> Version:
        if area.coverage == Coverage.GIT:  # it has a budget of its own, so that it takes none from the user's files
            save = self._versions.save_git_object if "/objects/" in real[len(area.top) :] else self._versions.save
            return save(real, status, self._budget)
        largest = -1 if area.coverage == Coverage.WATCHED else min(LARGEST, max(self._budget_left, ALWAYS_COPIED))
        if MAX_IGNORED_FILE < status.st_size <= largest and (area.coverage or self._tree.hides(real, False)):
            largest = MAX_IGNORED_FILE
        if status.st_size <= largest and status.st_size > self._room_left:
            largest = -1
            self._left_out.add(real)
        self._charge(status.st_size if status.st_size <= largest else 0)
        return self._versions.save(real, status, largest)

    def _charge(self, size: int) -> None:
        self._room_left -= size
        self._budget_left -= size

    def _is_ignored(self, real: str) -> bool:
        """Whether git ignores a directory, and tracks nothing in it."""
        parent, _, name = real.rpartition("/")
        if name in INSTALLED:
            return self._tree.hides(real, True)
        if parent not in self._may_hide:
            self._may_hide[parent] = self._tree.candidates_to_hide(f"{parent}/")
        return self._may_hide[parent](name) and self._tree.hides(real, False)

    def _stamp(self, status: os.stat_result) -> int:
        return 0 if is_fresh(status, self._now) else hash(stat_signature(status))


def _check(area: _Area) -> None:
    """Measure an ignored directory, once in a scan. Raises _CoverageChangedError, with the area put right."""
    if area.is_assumed:
        assumed, area.coverage, area.is_assumed = area.coverage, coverage.of_ignored(area.top), False
        if assumed != area.coverage:
            raise _CoverageChangedError


def _subdirectories(real: str) -> list[str]:
    with os.scandir(real) as entries:
        return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))


def _rewritten(old: Directory, files: list[str], new: Listing) -> list[int]:
    """`Listing.rewritten` for `new`, whose names are `files`. Without a copy, a `chmod` would pass for a write."""
    before = dict(zip(zip(old.names, old.listing.inodes, strict=False), old.listing.versions, strict=False))
    found = set(old.listing.rewritten).intersection(new.inodes)
    for name, inode, version in zip(files, new.inodes, new.versions, strict=True):
        if (earlier := before.get((name, inode), version)).content != version.content and is_restorable(earlier):
            found.add(inode)
    return sorted(found)


def _has_loose_objects(real: str, area: _Area) -> bool:
    return area.coverage == Coverage.GIT and real[-3:-2] == "/" and "/objects/" in real[len(area.top) :]


def _files_are_unchanged(real: str, directory: Directory, area: _Area) -> bool:
    """Whether every file still has its stamp. Nearly all the time of a scan is spent here."""
    # Git writes objects and refs by renaming, which shows in the directory's own stamp.
    if area.coverage == Coverage.GIT and (
        _has_loose_objects(real, area) or (len(directory.names) > _MANY_REFS and "/refs/" in real[len(area.top) :])
    ):
        return True
    if directory.paths is None:
        directory.paths = [os.fsencode(f"{real}/{name}") for name in directory.names]
    try:
        return list(map(hash, map(stat_signature, map(os.lstat, directory.paths)))) == directory.listing.stamps
    except OSError:
        return False


def _size(directories: dict[str, Directory]) -> int:
    return sum(directory.listing.size for directory in directories.values())
