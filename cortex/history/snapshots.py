"""Snapshots of the whole workspace, and the scanner that takes them.

A snapshot is a Merkle tree, like a git tree. Each directory is a `Listing`, stored under its digest, with the versions
of its files and the digests of its subdirectories. Snapshots therefore share every directory that did not change, in
memory and in the store, and comparing two of them skips those.

A scan calls `lstat` on every path, and reads only the files whose stamp, a hash of that result, differs from the one in
the previous snapshot. A file that changed within the last clock tick could change again without its stamp changing. It
gets the stamp 0, which matches nothing, so that the next scan reads it again.

Some directories are recorded without their entries: `.git`, Cortex's own data, unreadable or very deep ones, and
ignored ones that are large, such as `node_modules`. Changes inside those cannot be undone.
"""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator

import msgspec
from msgspec.structs import replace

from cortex.history.versions import (
    ALWAYS_COPIED,
    CACHES,
    LARGEST,
    NOTHING,
    VersionStore,
    is_restorable,
    stat_only_directory,
)
from cortex.store.changes import Version
from cortex.store.contents import Contents
from cortex.store.database import Database, StoreError
from cortex.util import log
from cortex.util.files import is_fresh, stat_signature

_MAX_IGNORED_FILE = 8 << 20  # bytes; no copy is saved of a larger ignored file
_MAX_IGNORED_ENTRIES = 500  # an ignored directory with more entries or bytes than these is not listed
_MAX_IGNORED_BYTES = 32 << 20
_MAX_DEPTH = 200
_INSTALLED = CACHES | {"node_modules", ".venv", "venv", ".tox", ".nox"}  # count as ignored even without a rule

# Whether git ignores a real path and tracks nothing in it. The flag says to assume that an ignore rule matches it.
IsIgnored = Callable[[str, bool], bool]


class Listing(msgspec.Struct, array_like=True):
    """One directory as it is stored. It is encoded as an array, so the order of the fields must stay."""

    mode: int
    stamp: int
    is_listed: bool  # False if only the directory itself is recorded, without its entries
    is_ignored: bool = False
    names: bytes = b""  # of the entries other than subdirectories, joined by NUL
    stamps: list[int] = []  # one for each name
    versions: list[Version] = []  # one for each name
    size: int = 0  # bytes of the saved copies, including those in subdirectories
    directories: dict[bytes, bytes] = {}  # the digest of each subdirectory's listing, by name
    inode: int = 0  # only if it is not listed; undo finds it by this after a move


_DECODER = msgspec.msgpack.Decoder(Listing)


class Directory:
    """A listing in memory, linked to its subdirectories. The top one stands for the whole snapshot."""

    __slots__ = ("_large", "digest", "directories", "listing", "names", "paths")

    def __init__(self, listing: Listing, directories: dict[str, "Directory"], digest: bytes) -> None:
        self.listing, self.directories, self.digest = listing, directories, digest
        self.names = os.fsdecode(listing.names).split("\0") if listing.names else []
        self.paths: list[bytes] | None = None  # the absolute path for each name, cached by the scanner
        self._large: list[str] | None = None

    def large_directories(self) -> list[str]:
        """The relative paths of the large ignored directories below this one, whose entries are not listed."""
        if self._large is None:
            self._large = [
                f"{name}/{path}" for name, inner in self.directories.items() for path in inner.large_directories()
            ]
            self._large += [
                name for name, one in self.directories.items() if one.listing.is_ignored and not one.listing.is_listed
            ]
        return self._large

    @property
    def files(self) -> dict[str, Version]:
        return dict(zip(self.names, self.listing.versions, strict=True))


def _store(listing: Listing, directories: dict[str, Directory], contents: Contents) -> Directory:
    listing.directories = {os.fsencode(name): directory.digest for name, directory in directories.items()}
    return Directory(listing, directories, contents.add(msgspec.msgpack.encode(listing)))


def load(digest: bytes, contents: Contents) -> Directory:
    """Read a stored snapshot. Raises StoreError if a part of it is missing or damaged."""
    try:
        listing = _DECODER.decode(contents.read(digest))
    except msgspec.MsgspecError as error:
        raise StoreError(f"a snapshot of the workspace is damaged: {error}") from None
    directories = {os.fsdecode(name): load(inner, contents) for name, inner in listing.directories.items()}
    return Directory(listing, directories, digest)


def _walk(top: Directory, top_path: str = "") -> Iterator[tuple[str, Directory]]:
    pending = [(top_path, top)]
    while pending:
        path, directory = pending.pop()
        yield path, directory
        pending += [(os.path.join(path, name), inner) for name, inner in directory.directories.items()]


def digests(top: Directory) -> set[bytes]:
    """Every content that a snapshot refers to: its listings, and the copies of its files."""
    found = set()
    for _, directory in _walk(top):
        found.add(directory.digest)
        found.update(version.content for version in directory.listing.versions)
    return found


def look_up(top: Directory, path: str) -> Version | None:
    """What a relative path held in the snapshot. None if it is inside a directory that is not listed."""
    directory, (*parents, name) = top, path.split("/")
    for parent in parents:
        if parent not in directory.directories:
            return NOTHING if directory.listing.is_listed else None
        directory = directory.directories[parent]
    if not directory.listing.is_listed:
        return None
    if name in directory.directories:
        return Version(directory.directories[name].listing.mode)
    return directory.listing.versions[directory.names.index(name)] if name in directory.names else NOTHING


def compare(before: Directory, after: Directory) -> dict[str, tuple[Version, Version | None]]:
    """The old and the new version of each path that differs. The new is None if its directory is no longer listed."""
    found: dict[str, tuple[Version, Version | None]] = {}
    pending: list[tuple[str, Directory | None, Directory | None]] = [("", before, after)]
    while pending:
        path, old, new = pending.pop()
        if old and not old.listing.is_listed:
            continue
        if new and not new.listing.is_listed:
            for parent, directory in _walk(old, path) if old else ():
                for name, was in _entries(directory).items():
                    if is_restorable(was):
                        found[f"{parent}/{name}"] = was, None
            continue
        olds, news = _entries(old), _entries(new)
        had, has = old.directories if old else {}, new.directories if new else {}
        for name in olds.keys() | news.keys() if olds != news else ():
            # Work inside a `.git` is git's business. Only a nested one that appears or goes counts as a change.
            is_gits_own = name == ".git" and (not path or (name in had and name in has))
            if (pair := (olds.get(name, NOTHING), news.get(name, NOTHING)))[0] != pair[1] and not is_gits_own:
                found[os.path.join(path, name)] = pair
        for name in had.keys() | has.keys():
            if name not in had or name not in has or had[name].digest != has[name].digest:
                pending.append((os.path.join(path, name), had.get(name), has.get(name)))
    return found


def _entries(directory: Directory | None) -> dict[str, Version]:
    if directory is None:
        return {}
    return directory.files | {name: _version(inner.listing) for name, inner in directory.directories.items()}


def _version(listing: Listing) -> Version:
    if listing.is_listed:
        return Version(listing.mode)
    return stat_only_directory(listing.mode, listing.inode, listing.stamp)


class _TooLargeError(Exception):
    """The ignored directory that is being scanned is too large to be listed."""


class Scanner:
    """Takes snapshots, each built on the one before. It is not thread-safe, and needs `HistoryStore.in_use` held.

    `excluded` are directories never to list. Once a snapshot holds `budget` bytes, only small files are copied.
    """

    def __init__(
        self, database: Database, versions: VersionStore, is_ignored: IsIgnored, excluded: Collection[str], budget: int
    ) -> None:
        self._database, self._versions = database, versions
        self._is_ignored, self._excluded, self._budget = is_ignored, excluded, budget
        self._last: Directory | None = None
        self._sweeps = -1  # how often pruning had deleted contents when `_last` was taken
        self._budget_left = self._now = 0
        self._small: set[str] = set()  # the ignored directories that this scan has found small enough to list

    def scan(self) -> Directory:
        """Take and store a snapshot. Raises StoreError, or FileNotFoundError if the workspace is gone."""
        stored, sweeps = self._database.execute("SELECT snapshot, sweeps FROM workspace")[0]
        last, self._last = self._last, None  # after a failure, its contents may be missing from the store
        if last is None or sweeps != self._sweeps:  # pruning may have deleted contents that ours refers to
            last = None
            with log.log_errors("the previous snapshot is unusable, so every file is read", StoreError):
                last = stored and load(stored, self._versions.contents)
        self._budget_left = self._budget - (last.listing.size if last else 0)
        self._now, self._small = time.time_ns(), set()
        top = self._directory(self._versions.root, last, "")
        if top is None:
            raise FileNotFoundError(f"the workspace {self._versions.root} is gone")
        self._versions.contents.flush()
        if top.digest != stored:
            self._database.execute("UPDATE workspace SET snapshot = ?", (top.digest,))
        self._last, self._sweeps = top, sweeps
        return top

    def _directory(self, real: str, old: Directory | None, ignored: str) -> Directory | None:
        """Scan a directory, or return None if it is gone. If nothing in it has changed, the result is `old` itself.

        `old` is its state in the previous snapshot. `ignored` is the outermost ignored directory above it, or empty.
        """
        try:
            status = os.lstat(real)
        except OSError:
            return None
        if not stat.S_ISDIR(status.st_mode):
            return None
        is_same = old is not None and old.listing.stamp == hash(stat_signature(status))
        if old and is_same and old.listing.is_listed:
            is_ignored = old.listing.is_ignored
        elif real.endswith("/.git") or real in self._excluded or real.count("/") > _MAX_DEPTH:
            return self._unlisted(status, old)
        else:
            is_root = real == self._versions.root
            is_ignored = not is_root and (bool(ignored) or self._is_ignored(real, os.path.basename(real) in _INSTALLED))
            if old and is_same and is_ignored and old.listing.is_ignored:
                return old
        try:
            return self._listed(real, status, old, is_same, ignored or (real if is_ignored else ""))
        except _TooLargeError:
            if ignored:
                raise
            return self._unlisted(status, old, is_ignored=True)
        except OSError:
            return self._unlisted(status, old)

    def _unlisted(self, status: os.stat_result, old: Directory | None, is_ignored: bool = False) -> Directory:
        listing = Listing(
            status.st_mode, hash(stat_signature(status)), is_listed=False, is_ignored=is_ignored, inode=status.st_ino
        )
        return old if old and old.listing == listing else _store(listing, {}, self._versions.contents)

    def _listed(
        self, real: str, status: os.stat_result, old: Directory | None, is_same: bool, ignored: str
    ) -> Directory:
        """Scan its entries. `is_same` says that its own stamp is unchanged, so that it has the same names."""
        had = old.directories if old else {}
        if old and is_same and old.listing.is_listed and _files_are_unchanged(real, old):
            if not had:
                return old
            listing, names = old.listing, list(had)
        else:
            if ignored and ignored not in self._small:
                _require_small(ignored)
                self._small.add(ignored)
            listing, names = self._read_entries(real, status, old, bool(ignored))
        directories = {
            name: new for name in names if (new := self._directory(f"{real}/{name}", had.get(name), ignored))
        }
        if old and listing is old.listing:
            if directories == had:
                return old
            listing = replace(listing, size=listing.size - _size(had))
        listing.size += _size(directories)
        return _store(listing, directories, self._versions.contents)

    def _read_entries(
        self, real: str, own: os.stat_result, old: Directory | None, is_ignored: bool
    ) -> tuple[Listing, list[str]]:
        """Read a directory anew. Returns the listing of its files, and the names of its subdirectories."""
        known = (
            dict(zip(old.names, zip(old.listing.stamps, old.listing.versions, strict=True), strict=True)) if old else {}
        )
        listing, files, directories = Listing(own.st_mode, self._stamp(own), True, is_ignored), [], []
        for name in sorted(os.listdir(real)):
            try:
                status = os.lstat(path := f"{real}/{name}")
            except FileNotFoundError:
                continue
            if stat.S_ISDIR(status.st_mode):
                directories.append(name)
                continue
            stamp, version = known.get(name, (0, NOTHING))
            if stamp != hash(stat_signature(status)):
                version = self._save(path, status, is_ignored)
            if version != NOTHING:
                files.append(name)
                listing.stamps.append(0 if path in self._versions.unsaved else self._stamp(status))  # 0: try again
                listing.versions.append(version)
                listing.size += status.st_size if is_restorable(version) else 0
        listing.names = os.fsencode("\0".join(files))
        return listing, directories

    def _save(self, real: str, status: os.stat_result, is_ignored: bool) -> Version:
        largest = min(LARGEST, max(self._budget_left, ALWAYS_COPIED))
        if status.st_size > _MAX_IGNORED_FILE and (is_ignored or self._is_ignored(real, False)):
            largest = _MAX_IGNORED_FILE
        self._budget_left -= status.st_size if status.st_size <= largest else 0
        return self._versions.save(real, status, largest)

    def _stamp(self, status: os.stat_result) -> int:
        return 0 if is_fresh(status, self._now) else hash(stat_signature(status))


def _files_are_unchanged(real: str, directory: Directory) -> bool:
    """Whether every file still has its stamp. Nearly all the time of a scan is spent here."""
    if directory.paths is None:
        directory.paths = [os.fsencode(f"{real}/{name}") for name in directory.names]
    try:
        return list(map(hash, map(stat_signature, map(os.lstat, directory.paths)))) == directory.listing.stamps
    except OSError:
        return False


def _size(directories: dict[str, Directory]) -> int:
    return sum(directory.listing.size for directory in directories.values())


def _require_small(top: str) -> None:
    """Raises _TooLargeError as soon as an ignored directory is over the limits."""
    pending, count, size = [top], 0, 0
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif (bytes_ := entry.stat(follow_symlinks=False).st_size) <= _MAX_IGNORED_FILE:
                    size += bytes_
                if (count := count + 1) > _MAX_IGNORED_ENTRIES or size > _MAX_IGNORED_BYTES:
                    raise _TooLargeError
