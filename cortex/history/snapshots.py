"""The whole workspace at one moment. Snapshots share the folders that did not change, in memory and in the store."""

import os
from collections.abc import Iterator

import msgspec

from cortex.history.versions import NOTHING, is_kept, unkept_folder
from cortex.store.changes import Version
from cortex.store.contents import Contents
from cortex.store.database import StoreError


class Listing(msgspec.Struct, array_like=True):
    """A folder as it is stored. A stamp stands for what `stat` said; 0 matches nothing."""

    mode: int
    stamp: int
    is_open: bool  # False where only the folder itself is known: it is large and ignored, a `.git`, or unreadable
    is_ignored: bool = False
    names: bytes = b""  # of all but subfolders, joined by NUL
    stamps: list[int] = []
    versions: list[Version] = []
    size: int = 0  # of the contents that are kept, with those of subfolders
    folders: dict[bytes, bytes] = {}  # names and digests
    inode: int = 0  # of one that is not open, by which it is found after a move


_DECODER = msgspec.msgpack.Decoder(Listing)


class Folder:
    __slots__ = ("_large", "digest", "folders", "listing", "names", "paths")

    def __init__(self, listing: Listing, folders: dict[str, "Folder"], digest: bytes) -> None:
        self.listing, self.folders, self.digest = listing, folders, digest
        self.names = os.fsdecode(listing.names).split("\0") if listing.names else []
        self.paths: list[bytes] | None = None  # the scanner's
        self._large: list[str] | None = None

    def large_folders(self) -> list[str]:
        """The ignored folders below this one whose content is not known."""
        if self._large is None:
            self._large = [f"{name}/{path}" for name, inner in self.folders.items() for path in inner.large_folders()]
            self._large += [name for name, one in self.folders.items() if one.listing.is_ignored > one.listing.is_open]
        return self._large

    @property
    def files(self) -> dict[str, Version]:
        return dict(zip(self.names, self.listing.versions, strict=True))


def store(listing: Listing, folders: dict[str, Folder], contents: Contents) -> Folder:
    listing.folders = {os.fsencode(name): folder.digest for name, folder in folders.items()}
    return Folder(listing, folders, contents.add(msgspec.msgpack.encode(listing)))


def load(digest: bytes, contents: Contents) -> Folder:
    try:
        listing = _DECODER.decode(contents.read(digest))
    except msgspec.MsgspecError as error:
        raise StoreError(f"a snapshot of the workspace is damaged: {error}") from None
    folders = {os.fsdecode(name): load(inner, contents) for name, inner in listing.folders.items()}
    return Folder(listing, folders, digest)


def walk(folder: Folder, path: str = "") -> Iterator[tuple[str, Folder]]:
    pending = [(path, folder)]
    while pending:
        yield (found := pending.pop())
        pending += [(os.path.join(found[0], name), inner) for name, inner in found[1].folders.items()]


def digests(top: Folder) -> set[bytes]:
    listed = [folder for _, folder in walk(top)]
    return {folder.digest for folder in listed} | {v.content for folder in listed for v in folder.listing.versions}


def look_up(top: Folder, path: str) -> Version | None:
    """None where the snapshot cannot tell."""
    folder, (*parents, name) = top, path.split("/")
    for parent in parents:
        if parent not in folder.folders:
            return NOTHING if folder.listing.is_open else None
        folder = folder.folders[parent]
    if not folder.listing.is_open:
        return None
    if name in folder.folders:
        return Version(folder.folders[name].listing.mode)
    return folder.listing.versions[folder.names.index(name)] if name in folder.names else NOTHING


def compare(before: Folder, after: Folder) -> dict[str, tuple[Version, Version | None]]:
    """The old and the new version of each path that differs; None where the new snapshot cannot tell."""
    found: dict[str, tuple[Version, Version | None]] = {}
    pending: list[tuple[str, Folder | None, Folder | None]] = [("", before, after)]
    while pending:
        path, old, new = pending.pop()
        if old and not old.listing.is_open:
            continue
        if new and not new.listing.is_open:
            for place, folder in walk(old, path) if old else ():
                found.update({f"{place}/{name}": (was, None) for name, was in _entries(folder).items() if is_kept(was)})
            continue
        olds, news = _entries(old), _entries(new)
        had, has = old.folders if old else {}, new.folders if new else {}
        for name in olds.keys() | news.keys() if olds != news else ():
            is_gits_own = name == ".git" and (not path or (name in had and name in has))
            if (pair := (olds.get(name, NOTHING), news.get(name, NOTHING)))[0] != pair[1] and not is_gits_own:
                found[os.path.join(path, name)] = pair
        for name in had.keys() | has.keys():
            if name not in had or name not in has or had[name].digest != has[name].digest:
                pending.append((os.path.join(path, name), had.get(name), has.get(name)))
    return found


def _entries(folder: Folder | None) -> dict[str, Version]:
    if folder is None:
        return {}
    return folder.files | {name: _version(inner.listing) for name, inner in folder.folders.items()}


def _version(folder: Listing) -> Version:
    return Version(folder.mode) if folder.is_open else unkept_folder(folder.mode, folder.inode, folder.stamp)
