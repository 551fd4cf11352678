"""The whole workspace at one moment. Snapshots share the directories that did not change, in memory and in the store."""

import contextlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator

import msgspec
from msgspec.structs import replace

from cortex.history.versions import CACHES, LARGEST, NOTHING, VersionStore, is_kept, unkept_directory
from cortex.store.changes import Version
from cortex.store.contents import Contents
from cortex.store.database import Database, StoreError
from cortex.util.files import essence, is_fresh


class Listing(msgspec.Struct, array_like=True):
    """A directory as it is stored. A stamp stands for what `stat` said; 0 matches nothing."""

    mode: int
    stamp: int
    is_open: bool  # False where only the directory itself is known: it is large and ignored, a `.git`, or unreadable
    is_ignored: bool = False
    names: bytes = b""  # of all but subdirectories, joined by NUL
    stamps: list[int] = []
    versions: list[Version] = []
    size: int = 0  # of the contents that are kept, with those of subdirectories
    directories: dict[bytes, bytes] = {}  # names and digests
    inode: int = 0  # of one that is not open, by which it is found after a move


_DECODER = msgspec.msgpack.Decoder(Listing)


class Directory:
    __slots__ = ("_large", "digest", "directories", "listing", "names", "paths")

    def __init__(self, listing: Listing, directories: dict[str, "Directory"], digest: bytes) -> None:
        self.listing, self.directories, self.digest = listing, directories, digest
        self.names = os.fsdecode(listing.names).split("\0") if listing.names else []
        self.paths: list[bytes] | None = None  # the scanner's
        self._large: list[str] | None = None

    def large_directories(self) -> list[str]:
        """The ignored directories below this one whose content is not known."""
        if self._large is None:
            self._large = [
                f"{name}/{path}" for name, inner in self.directories.items() for path in inner.large_directories()
            ]
            self._large += [
                name for name, one in self.directories.items() if one.listing.is_ignored > one.listing.is_open
            ]
        return self._large

    @property
    def files(self) -> dict[str, Version]:
        return dict(zip(self.names, self.listing.versions, strict=True))


def store(listing: Listing, directories: dict[str, Directory], contents: Contents) -> Directory:
    listing.directories = {os.fsencode(name): directory.digest for name, directory in directories.items()}
    return Directory(listing, directories, contents.add(msgspec.msgpack.encode(listing)))


def load(digest: bytes, contents: Contents) -> Directory:
    try:
        listing = _DECODER.decode(contents.read(digest))
    except msgspec.MsgspecError as error:
        raise StoreError(f"a snapshot of the workspace is damaged: {error}") from None
    directories = {os.fsdecode(name): load(inner, contents) for name, inner in listing.directories.items()}
    return Directory(listing, directories, digest)


def walk(directory: Directory, path: str = "") -> Iterator[tuple[str, Directory]]:
    pending = [(path, directory)]
    while pending:
        yield (found := pending.pop())
        pending += [(os.path.join(found[0], name), inner) for name, inner in found[1].directories.items()]


def digests(top: Directory) -> set[bytes]:
    listed = [directory for _, directory in walk(top)]
    return {directory.digest for directory in listed} | {
        v.content for directory in listed for v in directory.listing.versions
    }


def look_up(top: Directory, path: str) -> Version | None:
    """None where the snapshot cannot tell."""
    directory, (*parents, name) = top, path.split("/")
    for parent in parents:
        if parent not in directory.directories:
            return NOTHING if directory.listing.is_open else None
        directory = directory.directories[parent]
    if not directory.listing.is_open:
        return None
    if name in directory.directories:
        return Version(directory.directories[name].listing.mode)
    return directory.listing.versions[directory.names.index(name)] if name in directory.names else NOTHING


def compare(before: Directory, after: Directory) -> dict[str, tuple[Version, Version | None]]:
    """The old and the new version of each path that differs; None where the new snapshot cannot tell."""
    found: dict[str, tuple[Version, Version | None]] = {}
    pending: list[tuple[str, Directory | None, Directory | None]] = [("", before, after)]
    while pending:
        path, old, new = pending.pop()
        if old and not old.listing.is_open:
            continue
        if new and not new.listing.is_open:
            for place, directory in walk(old, path) if old else ():
                found.update(
                    {f"{place}/{name}": (was, None) for name, was in _entries(directory).items() if is_kept(was)}
                )
            continue
        olds, news = _entries(old), _entries(new)
        had, has = old.directories if old else {}, new.directories if new else {}
        for name in olds.keys() | news.keys() if olds != news else ():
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


def _version(directory: Listing) -> Version:
    return (
        Version(directory.mode)
        if directory.is_open
        else unkept_directory(directory.mode, directory.inode, directory.stamp)
    )


LARGEST_IGNORED = 8 << 20
MOST_IGNORED = 500  # entries, and
MOST_IGNORED_BYTES = 32 << 20  # bytes in one ignored directory
_DEEPEST = 200
_INSTALLED = CACHES | {"node_modules", ".venv", "venv", ".tox", ".nox"}  # count as ignored even where nothing says so

Hides = Callable[[str, bool], bool]  # of a real path, and whether to assume that a rule ignores it


class _Large(Exception):
    """The ignored directory that is being scanned is too large to be covered."""


class Scanner:
    """Not thread-safe. The caller holds the store's shared lock."""

    def __init__(
        self, database: Database, keeper: VersionStore, hides: Hides, shut: Collection[str], room: int
    ) -> None:
        self._database, self._keeper, self._hides, self._shut, self._room = database, keeper, hides, shut, room
        self._last: Directory | None = None
        self._sweeps = -1
        self._left = self._now = 0
        self._small: set[str] = set()

    def scan(self) -> Directory:
        stored, sweeps = self._database.execute("SELECT snapshot, sweeps FROM workspace")[0]
        last, self._last = self._last, None  # after a failure, its contents may be missing from the store
        if last is None or sweeps != self._sweeps:  # a sweep may have taken contents that ours rests on
            last = None
            with contextlib.suppress(StoreError):
                last = stored and load(stored, self._keeper.contents)
        self._left, self._now, self._small = self._room - (last.listing.size if last else 0), time.time_ns(), set()
        top = self._directory(self._keeper.root, last, "")
        if top is None:
            raise FileNotFoundError(f"the workspace {self._keeper.root} is gone")
        self._keeper.contents.flush()
        if top.digest != stored:
            self._database.execute("UPDATE workspace SET snapshot = ?", (top.digest,))
        self._last, self._sweeps = top, sweeps
        return top

    def _directory(self, real: str, old: Directory | None, ignored: str) -> Directory | None:
        """`ignored` is the ignored directory that this one lies in."""
        try:
            status = os.lstat(real)
        except OSError:
            return None
        if not stat.S_ISDIR(status.st_mode):
            return None
        is_same = old is not None and old.listing.stamp == hash(essence(status))
        if old and is_same and old.listing.is_open:
            is_ignored = old.listing.is_ignored
        elif real.endswith("/.git") or real in self._shut or real.count("/") > _DEEPEST:
            return self._closed(status, old)
        else:
            is_root = real == self._keeper.root
            is_ignored = not is_root and (bool(ignored) or self._hides(real, os.path.basename(real) in _INSTALLED))
            if old and is_same and is_ignored and old.listing.is_ignored:
                return old
        try:
            return self._open(real, status, old, is_same, ignored or (real if is_ignored else ""))
        except _Large:
            if ignored:
                raise
            return self._closed(status, old, is_ignored=True)
        except OSError:
            return self._closed(status, old)

    def _closed(self, status: os.stat_result, old: Directory | None, is_ignored: bool = False) -> Directory:
        listing = Listing(
            status.st_mode, hash(essence(status)), is_open=False, is_ignored=is_ignored, inode=status.st_ino
        )
        return old if old and old.listing == listing else store(listing, {}, self._keeper.contents)

    def _open(self, real: str, status: os.stat_result, old: Directory | None, is_same: bool, ignored: str) -> Directory:
        had = old.directories if old else {}
        if old and is_same and old.listing.is_open and _files_hold(real, old):
            if not had:
                return old
            listing, names = old.listing, list(had)
        else:
            if ignored and ignored not in self._small:
                _require_small(ignored)
                self._small.add(ignored)
            listing, names = self._list(real, status, old, bool(ignored))
        directories = {
            name: new for name in names if (new := self._directory(f"{real}/{name}", had.get(name), ignored))
        }
        if old and listing is old.listing:
            if directories == had:
                return old
            listing = replace(listing, size=listing.size - _size(had))
        listing.size += _size(directories)
        return store(listing, directories, self._keeper.contents)

    def _list(
        self, real: str, own: os.stat_result, old: Directory | None, is_ignored: bool
    ) -> tuple[Listing, list[str]]:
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
            if stamp != hash(essence(status)):
                version = self._keep(path, status, is_ignored)
            if version != NOTHING:
                files.append(name)
                listing.stamps.append(self._stamp(status))
                listing.versions.append(version)
                listing.size += status.st_size if is_kept(version) else 0
        listing.names = os.fsencode("\0".join(files))
        return listing, directories

    def _keep(self, real: str, status: os.stat_result, is_ignored: bool) -> Version:
        largest = min(LARGEST, max(self._left, 64 << 10))  # past the room, source files are still worth having
        if status.st_size > LARGEST_IGNORED and (is_ignored or self._hides(real, False)):
            largest = LARGEST_IGNORED
        self._left -= status.st_size if status.st_size <= largest else 0
        return self._keeper.keep(real, status, largest)

    def _stamp(self, status: os.stat_result) -> int:
        return 0 if is_fresh(status, self._now) else hash(essence(status))


def _files_hold(real: str, directory: Directory) -> bool:
    if directory.paths is None:
        directory.paths = [os.fsencode(f"{real}/{name}") for name in directory.names]
    try:
        return list(map(hash, map(essence, map(os.lstat, directory.paths)))) == directory.listing.stamps
    except OSError:
        return False


def _size(directories: dict[str, Directory]) -> int:
    return sum(directory.listing.size for directory in directories.values())


def _require_small(top: str) -> None:
    pending, count, size = [top], 0, 0
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                elif (bytes_ := entry.stat(follow_symlinks=False).st_size) <= LARGEST_IGNORED:
                    size += bytes_
                if (count := count + 1) > MOST_IGNORED or size > MOST_IGNORED_BYTES:
                    raise _Large
