"""Snapshots of the whole workspace: how they are stored, read and compared. `scanner.py` takes them.

A snapshot is a Merkle tree, like a git tree. Each directory is a `Listing`, stored under its digest, with the versions
of its files and the digests of its subdirectories. Snapshots therefore share every directory that did not change, in
memory and in the store, and comparing two of them skips those.

Some directories are recorded without their entries: Cortex's own data, unreadable or very deep ones, and large ignored
ones (see `coverage.py`). Git directories are part of the snapshot. If the workspace's own lies outside it, as that of a
linked worktree does, the top directory has it under its whole path.
"""

import os
from collections.abc import Iterator

import msgspec

from cortex.history.coverage import Coverage
from cortex.history.versions import NOTHING, is_repository, is_restorable, stat_only_directory
from cortex.store.changes import Version
from cortex.store.contents import Contents
from cortex.store.database import StoreError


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
    coverage: Coverage = Coverage.ORDINARY  # also in a snapshot of the first format, which did not have this
    inodes: list[int] = []  # one for each name, or none in an earlier release's snapshot
    rewritten: list[int] = []  # those that were written in place, and so were not moved here, whatever their times


_DECODER = msgspec.msgpack.Decoder(Listing)


class Directory:
    """A listing in memory, linked to its subdirectories. The top one stands for the whole snapshot."""

    __slots__ = ("_large", "digest", "directories", "listing", "names", "paths")

    def __init__(self, listing: Listing, directories: dict[str, "Directory"], digest: bytes) -> None:
        self.listing, self.directories, self.digest = listing, directories, digest
        self.names = os.fsdecode(listing.names).split("\0") if listing.names else []
        self.paths: list[bytes] | None = None  # the absolute path for each name, cached by the scanner
        self._large: dict[str, Coverage] | None = None

    def large_directories(self) -> dict[str, Coverage]:
        """The large ignored directories below this one, whose entries are not listed, by relative path."""
        if self._large is None:
            self._large = {}
            for name, inner in self.directories.items():
                if inner.listing.is_ignored and not inner.listing.is_listed:
                    self._large[name] = inner.listing.coverage
                elif inner.listing.coverage != Coverage.GIT:
                    self._large |= {f"{name}/{path}": kind for path, kind in inner.large_directories().items()}
        return self._large

    @property
    def files(self) -> dict[str, Version]:
        return dict(zip(self.names, self.listing.versions, strict=True))


def store(listing: Listing, directories: dict[str, Directory], contents: Contents) -> Directory:
    listing.directories = {os.fsencode(name): directory.digest for name, directory in directories.items()}
    return Directory(listing, directories, contents.add(msgspec.msgpack.encode(listing)))


def load(digest: bytes, contents: Contents, like: Directory | None = None) -> Directory:
    """Read a stored snapshot, but for the parts that `like` has too. Raises StoreError if it is missing or damaged."""
    if like and like.digest == digest:
        return like
    try:
        listing = _DECODER.decode(contents.read(digest))
    except msgspec.MsgspecError as error:
        raise StoreError(f"a snapshot of the workspace is damaged: {error}") from None
    names, known = map(os.fsdecode, listing.directories), like.directories if like else {}
    pairs = zip(names, listing.directories.values(), strict=True)
    directories = {name: load(inner, contents, known.get(name)) for name, inner in pairs}
    return Directory(listing, directories, digest)


def walk(top: Directory, top_path: str = "") -> Iterator[tuple[str, Directory]]:
    """Each directory, with its path."""
    pending = [(top_path, top)]
    while pending:
        path, directory = pending.pop()
        yield path, directory
        pending += [(os.path.join(path, name), inner) for name, inner in directory.directories.items()]


def digests(top: Directory) -> set[bytes]:
    """Every content that a snapshot refers to: its listings, and the copies of its files."""
    found = set()
    for _, directory in walk(top):
        found.add(directory.digest)
        found.update(version.content for version in directory.listing.versions)
    return found


def subdirectory(top: Directory, path: str) -> Directory | None:
    """The directory at a path in the snapshot, if it has one."""
    if found := top.directories.get(path := path.rstrip("/")):
        return found
    for name in filter(None, path.split("/")):
        if (found := top.directories.get(name)) is None:
            return None
        top = found
    return top


def look_up(top: Directory, path: str) -> Version | None:
    """What a path held in the snapshot. None if it is outside it, or inside a directory that is not listed."""
    if is_repository(path) and (found := subdirectory(top, path)):
        return as_repository(found) if found.listing.is_listed else None
    if path.startswith(("/", "../")):
        return None
    if path == ".":
        return Version(top.listing.mode)
    directory, (*parents, name) = top, path.rstrip("/").split("/")
    for parent in parents:
        if parent not in directory.directories:
            return NOTHING if directory.listing.is_listed else None
        directory = directory.directories[parent]
    if not directory.listing.is_listed:
        return None
    if name in directory.directories:
        return Version(directory.directories[name].listing.mode)
    is_file = name in directory.names and not is_repository(path)
    return directory.listing.versions[directory.names.index(name)] if is_file else NOTHING


def compare(before: Directory | None, after: Directory | None) -> dict[str, tuple[Version, Version | None]]:
    """The old and the new version of each path that differs. The new is None if `after` does not show it.

    A git directory below the top counts as one path.
    """
    found: dict[str, tuple[Version, Version | None]] = {}
    if before and after and before.listing.mode != after.listing.mode:
        found["."] = Version(before.listing.mode), Version(after.listing.mode)
    pending = [("", before, after)]
    while pending:
        path, old, new = pending.pop()
        was_listed, is_listed = (not side or side.listing.is_listed for side in (old, new))
        if not was_listed and (is_listed or not new):
            continue
        if was_listed and not is_listed:
            found |= {inner: (was, None) for inner, was in _restorable_below(old, path)} if old else {}
            continue
        olds, news = entries(old), entries(new)
        for name in olds.keys() | news.keys() if olds != news else ():
            was, now = olds.get(name, NOTHING), news.get(name, NOTHING)
            # A git directory outside the workspace is scanned only while it is valid, so its absence shows nothing.
            is_outer = "/" in name[:-1]
            if was != now and (was.mode or not is_outer):
                found[os.path.join(path, name)] = was, None if is_outer and not now.mode else now
        had, has = (_without_repositories(side) for side in (old, new))
        for name in had.keys() | has.keys():
            if name not in had or name not in has or had[name].digest != has[name].digest:
                pending.append((os.path.join(path, name), had.get(name), has.get(name)))
    return found


def _restorable_below(top: Directory, path: str) -> Iterator[tuple[str, Version]]:
    yield from ((f"{path}/{name}", version) for name, version in entries(top).items() if is_restorable(version))
    for name, inner in _without_repositories(top).items():
        yield from _restorable_below(inner, f"{path}/{name}")


def _is_git(name: str) -> bool:
    return name == ".git" or "/" in name


def _without_repositories(directory: Directory | None) -> dict[str, Directory]:
    return {name: one for name, one in directory.directories.items() if not _is_git(name)} if directory else {}


def entries(directory: Directory | None) -> dict[str, Version]:
    if directory is None:
        return {}
    found = directory.files
    for name, inner in directory.directories.items():
        if _is_git(name):
            found[f"{name}/"] = as_repository(inner)
        else:
            found[name] = Version(inner.listing.mode) if inner.listing.is_listed else _as_unlisted(inner.listing)
    return found


def as_repository(directory: Directory) -> Version:
    listing = directory.listing
    return Version(listing.mode, directory.digest) if listing.is_listed else _as_unlisted(listing)


def _as_unlisted(listing: Listing) -> Version:
    can_rebuild = listing.coverage == Coverage.REBUILDABLE
    return stat_only_directory(listing.mode, listing.inode, listing.stamp, can_rebuild=can_rebuild)
