"""Store a large file as chunks, so that a version costs only about what differs from the versions before it.

A chunk ends where the bytes before it have a certain hash, so an insertion changes only the chunks around it. The
chunks that one version adds are written end to end into packs, which are files in the directory `contents`. The table
`chunks` says where each one is. A pack never changes: `Chunks.keep_only` copies what is still used to a new one.

The packages for this, such as fastcdc, are extension modules that every hook with a checkpoint would have to load.
"""

import contextlib
import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from cortex.store.database import Database, StoreError
from cortex.util import log
from cortex.util.files import draft_in, write_atomic

DIGEST_SIZE = 20
_SMALLEST, _LARGEST = 96 << 10, 320 << 10  # bytes in a chunk
_PACK = 4 << 20  # bytes after which the next pack begins; it bounds what is copied to free one chunk
# Multiplying a block by this, as one long number, makes each byte of the product a hash of the dozen bytes before it.
# Two shifted sums extend that to about 50, the length of a line. That is a rolling hash at the speed of C. Two given
# bytes occur in it about every 64 KiB.
_FACTOR, _REACH, _BOUNDARY = 0x2F1_9E37_79B9_7F4A_7C15_F39D, 64, b"\x5a\xc3"
_BLOCK = 8 << 10

Query = Callable[[str, Sequence[object]], list[Any]]


class Place(NamedTuple):
    """Where a chunk is."""

    pack: str
    start: int
    size: int


class Chunks:
    """Adds and deletes chunks. A manifest is the digests of a file's chunks, end to end."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._directory = os.path.join(database.directory, "contents")

    def add(self, head: bytes, file: BinaryIO, before_write: Callable[[int], None]) -> tuple[bytes, bytes]:
        """Store `head` and the rest of the file, and return its digest and manifest. Raises OSError or StoreError.

        A known chunk is compared with its copy, and stored again if that is damaged. `before_write` gets the size of
        each chunk that is to be written, and may raise. A failure leaves nothing behind.
        """
        whole, manifest, pack, used = hashlib.sha256(), [], "", _PACK
        new: dict[bytes, Place] = {}
        with draft_in(self._directory) as draft:
            for chunk in _split(head, file):
                whole.update(chunk)
                manifest.append(digest := digest_of(chunk))
                if digest in new or _stored(self._database.execute, self._directory, digest) == chunk:
                    continue
                before_write(len(chunk))
                if used >= _PACK:
                    os.makedirs(draft, mode=0o700, exist_ok=True)
                    pack, used = _pack_name(), 0
                with open(os.path.join(draft, pack), "ab") as copy:
                    copy.write(chunk)
                new[digest] = Place(pack, used, len(chunk))
                used += len(chunk)
            if new:
                self._publish(draft, new)
        return whole.digest()[:DIGEST_SIZE], b"".join(manifest)

    def _publish(self, draft: str, new: dict[bytes, Place]) -> None:
        with self._database.transaction() as connection:
            connection.executemany("REPLACE INTO chunks VALUES (?, ?, ?, ?)", [(d, *at) for d, at in new.items()])
            connection.execute("UPDATE workspace SET files = files + ?", (sum(at.size for at in new.values()),))
            for pack in os.listdir(draft):
                os.rename(os.path.join(draft, pack), os.path.join(self._directory, pack))

    def sizes(self) -> dict[bytes, int]:
        return dict(self._database.execute("SELECT digest, size FROM chunks"))

    def keep_only(self, wanted: set[bytes]) -> set[str]:
        """Delete every other chunk. Returns the names of the packs to keep; no other is used any more."""
        self._database.execute_each("DELETE FROM chunks WHERE digest = ?", [(d,) for d in self.sizes().keys() - wanted])
        packs: dict[str, dict[bytes, Place]] = defaultdict(dict)
        for digest, *place in self._database.execute("SELECT digest, pack, start, size FROM chunks ORDER BY start"):
            packs[place[0]][digest] = Place(*place)
        for pack, places in packs.items():
            with log.log_errors("a pack was not compacted", OSError, StoreError):  # it is damaged, or the disk is full
                if os.path.getsize(os.path.join(self._directory, pack)) > sum(at.size for at in places.values()):
                    self._compact(pack, places)
        return {pack for (pack,) in self._database.execute("SELECT DISTINCT pack FROM chunks")}

    def _compact(self, pack: str, places: dict[bytes, Place]) -> None:
        name, kept, rows = _pack_name(), bytearray(), []
        with open(path := os.path.join(self._directory, pack), "rb") as file:
            for digest, (_, start, size) in places.items():
                rows.append((name, len(kept), digest))
                kept += os.pread(file.fileno(), size, start)
        # The old pack may be the only copy, so the new one and its rows must be on the disk before that goes.
        write_atomic(os.path.join(self._directory, name), bytes(kept), durable=True)
        with self._database.transaction() as connection:
            connection.executemany("UPDATE chunks SET pack = ?, start = ? WHERE digest = ?", rows)
        self._database.execute("PRAGMA wal_checkpoint(PASSIVE)")
        os.unlink(path)


class Reader(io.RawIOBase):
    """Reads a file from its manifest. Raises StoreError at a chunk that is missing or altered."""

    def __init__(self, query: Query, directory: str, manifest: bytes) -> None:
        self._query, self._directory, self._digests = query, directory, iter(digests_in(manifest))
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest and (digest := next(self._digests, None)):
            # A second try finds a chunk that pruning has just moved to another pack.
            chunk = _stored(self._query, self._directory, digest) or _stored(self._query, self._directory, digest)
            if digest_of(chunk) != digest:
                raise StoreError(f"a saved content is missing from {self._directory}, or damaged")
            self._rest = memoryview(chunk)
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:DIGEST_SIZE]


def digests_in(manifest: bytes) -> list[bytes]:
    return [manifest[at : at + DIGEST_SIZE] for at in range(0, len(manifest), DIGEST_SIZE)]


def _stored(query: Query, directory: str, digest: bytes) -> bytes:
    """What is stored for a chunk, unchecked. Empty if it cannot be read."""
    for pack, start, size in query("SELECT pack, start, size FROM chunks WHERE digest = ?", (digest,)):
        with contextlib.suppress(OSError), open(os.path.join(directory, pack), "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, start)
    return b""


def _pack_name() -> str:
    return f"{os.urandom(8).hex()}.pack"


def _split(data: bytes, file: BinaryIO) -> Iterator[bytes]:
    """The chunks of `data` and what is left of the file."""
    while True:
        if len(data) < _LARGEST:
            data += file.read(_LARGEST - len(data))
        if not data:
            return
        yield data[: (end := _end_of_chunk(data))]
        data = data[end:]


def _end_of_chunk(data: bytes) -> int:
    for start in range(_SMALLEST, min(len(data), _LARGEST), _BLOCK):
        block = data[start - _REACH : start + _BLOCK]
        number = int.from_bytes(block, "little") * _FACTOR
        number += number << 99
        number += number << 205
        hashes = number.to_bytes(len(block) + _REACH, "little")
        if (found := hashes.find(_BOUNDARY, _REACH - 1, len(block))) >= 0:
            return start - _REACH + found + len(_BOUNDARY)
    return _LARGEST
