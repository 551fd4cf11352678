"""Find the contents that stored snapshots refer to. They share most of their listings, so each is read only once."""

from collections.abc import Iterable

import msgspec

from cortex.history.snapshots import Listing
from cortex.history.store import HistoryStore
from cortex.store.contents import Contents
from cortex.util import log


class References:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._read: dict[bytes, tuple[list[bytes], list[bytes]]] = {}  # each listing's files and subdirectories

    def below(self, tops: Iterable[bytes]) -> set[bytes]:
        """The digests of these listings, of those below them, and of all their files."""
        pending, listings, files = list(tops), set(), set()
        while pending:
            if (digest := pending.pop()) not in listings:
                listings.add(digest)
                own, inner = self._entries(digest)
                files.update(own)
                pending += inner
        return listings | files

    def _entries(self, digest: bytes) -> tuple[list[bytes], list[bytes]]:
        if digest not in self._read:
            found = listing(digest, self._contents)
            files = [version.content for version in found.versions] if found else []
            self._read[digest] = files, list(found.directories.values()) if found else []
        return self._read[digest]


def tree_size(store: HistoryStore) -> int:
    """The bytes in the saved files of the newest snapshot."""
    digest = store.database.execute("SELECT snapshot FROM workspace")[0][0]
    return top.size if digest and (top := listing(digest, store.contents)) else 0


def listing(digest: bytes, contents: Contents) -> Listing | None:
    """One stored directory, or None if it is missing or damaged."""
    if contents.is_intact(digest):  # any other failure must stop the sweep, which would take its files for unused
        with log.log_errors("a listing cannot be decoded", msgspec.MsgspecError):
            return msgspec.msgpack.decode(contents.read(digest), type=Listing)
    return None
