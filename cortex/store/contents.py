"""A content-addressed store for the file versions and directory listings that undo needs.

Each content is stored once, under a shortened SHA-256 digest. Up to 1 MiB it is a row of the table `contents`,
compressed if that helps. A larger one is split by `chunks`, and its row holds the manifest. The first format kept it
as one file in the directory `contents`, with an empty row; those are still read.

Git's large object files never change, so they are not copied: the directory `objects` holds a hard link to each, which
takes no space for as long as the repository has the file too. See `_sample_digest`.
"""

import contextlib
import errno
import hashlib
import io
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import BinaryIO

from cortex.store import chunks, reserve
from cortex.store.database import Database, DiskFullError, StoreError
from cortex.util import log
from cortex.util.files import remove, replacing

DIGEST_SIZE = chunks.DIGEST_SIZE
_LARGEST_ROW = 1 << 20
# Each batch rewrites much of the index of digests, and waits for the disk. But it needs room, and may be given up.
_BATCH_BYTES, _SMALL_BATCH_BYTES = 32 << 20, 1 << 20
_AMPLE = 1 << 30  # free bytes
_ROW_OVERHEAD = 1000  # bytes that each row counts for in a batch, besides its data
_MOST_PARAMETERS = 999  # of a statement, before SQLite 3.32
_FOR_THREADS = 4 << 10  # bytes; a smaller content takes less time to compress than to hand to a thread
_ZLIB_HEADERS = (b"\x78\x01", b"\x78\x9c", b"\x78\xda")  # git's loose objects are compressed already
_SAMPLE = 64 << 10
_FOR_LISTINGS = 64 << 10  # bytes that the copies of files leave on a full disk
_PLAIN, _ZLIB, _OWN_FILE, _LINKED, _CHUNKED = range(5)  # the values of the column `packing`

_Row = tuple[bytes, int, int, bytes]  # the columns `digest`, `size`, `packing` and `data`


class Contents:
    """Adds and reads contents. Small ones are written in batches, so call `flush` before relying on them.

    It is not thread-safe. Failures are raised as StoreError, which is a DiskFullError if there is no room.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._directory = os.path.join(database.directory, "contents")
        self._links = os.path.join(database.directory, "objects")
        self._chunks = chunks.Chunks(database)
        self._pending: dict[bytes, bytes] = {}
        self._pending_size = 0
        self._has_ample_room = False  # for this batch
        self.is_sparing = False  # a copy of a file that does not fit on the disk raises OSError, and the rest goes on

    def add(self, data: bytes) -> bytes:
        """Store `data`, and return its digest."""
        digest = chunks.digest_of(data)
        self._pending[digest] = data
        self._pending_size += len(data) + _ROW_OVERHEAD
        if self._pending_size > (_BATCH_BYTES if self._has_ample_room else _SMALL_BATCH_BYTES):
            if self._has_ample_room or not self._has_room(_AMPLE):
                self.flush()
            else:
                self._has_ample_room = True
        return digest

    def add_copy(self, data: bytes) -> bytes:
        """Like `add`, for what a file holds. See `is_sparing`."""
        is_tight = self.is_sparing and not self._has_ample_room
        if is_tight and not self._has_room(2 * (self._pending_size + len(data)) + _FOR_LISTINGS):
            if not self.is_intact(digest := chunks.digest_of(data)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return digest
        return self.add(data)

    def add_file(self, file: BinaryIO) -> bytes:
        """Like `add_copy`, without holding a large file in memory."""
        if len(head := file.read(_LARGEST_ROW + 1)) <= _LARGEST_ROW:
            return self.add_copy(head)
        try:
            digest, manifest = self._chunks.add(head, file, self._require_room)
        except (OSError, DiskFullError) as error:
            if isinstance(error, OSError) and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise StoreError(f"{self._directory}: {error.strerror}") from None
            raise (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) if self.is_sparing else self._full()) from None
        with self._database.transaction() as connection:
            connection.execute("REPLACE INTO contents VALUES (?, ?, ?, ?)", (digest, len(manifest), _CHUNKED, manifest))
        return digest

    def add_link(self, real: str, file: BinaryIO) -> bytes:
        """Keep a hard link to a git object, which `file` has open. Raises OSError on another file system."""
        name = os.fsencode(os.path.basename(real))
        digest, status = _sample_digest(name, file), os.fstat(file.fileno())
        if not self.is_intact(digest):
            with replacing(os.path.join(self._links, digest.hex())) as draft:
                os.link(real, draft, follow_symlinks=False)
                if not os.path.samestat(status, os.lstat(draft)):
                    raise FileNotFoundError(real)
            self._database.execute("REPLACE INTO contents VALUES (?, ?, ?, ?)", (digest, status.st_size, _LINKED, name))
        return digest

    def flush(self) -> None:
        """If it fails, the batch is given up, or else nothing could be added any more."""
        if not (pending := self._pending):
            return
        self._pending, self._pending_size, self._has_ample_room = {}, 0, False
        digests = sorted(pending)
        for start in range(0, len(digests), _MOST_PARAMETERS):
            some = digests[start : start + _MOST_PARAMETERS]
            query = f"SELECT digest FROM contents WHERE digest IN ({','.join('?' * len(some))})"
            for (known,) in self._database.execute(query, some):
                del pending[known]
        if rows := _rows({digest: pending[digest] for digest in digests if digest in pending}):
            self._require_room(2 * sum(row[1] + 100 for row in rows))  # in the database's log, and then in its file
            with self._database.transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?, ?, ?)", rows)

    def open(self, digest: bytes) -> BinaryIO:
        if digest in self._pending:
            return io.BytesIO(self._pending[digest])
        rows = self._database.execute("SELECT packing, data FROM contents WHERE digest = ?", (digest,))
        try:
            for packing, data in rows:
                return _opened(self._database.execute, self._database.directory, digest, packing, data)
        except (FileNotFoundError, zlib.error):
            log.exception("the content %s cannot be read", digest.hex())
        raise StoreError(f"a saved content is missing from {self._database.directory}, or damaged")

    def read(self, digest: bytes, limit: int = -1) -> bytes:
        with self.open(digest) as file:
            return file.read(limit)

    def is_intact(self, digest: bytes) -> bool:
        """Whether the content is there, and still has this digest."""
        rows = self._database.execute("SELECT packing, data FROM contents WHERE digest = ?", (digest,))
        query, directory = self._database.execute, self._database.directory
        return digest in self._pending or any(_is_intact(query, directory, digest, *row) for row in rows)

    def discard(self, digests: Collection[bytes]) -> None:
        """Delete contents. Damaged ones are then stored anew when they are next added."""
        self._database.execute_each("DELETE FROM contents WHERE digest = ?", [(digest,) for digest in digests])

    def sizes(self, links: Mapping[str, int]) -> dict[bytes, int]:
        """The stored size of each content and each chunk, by digest. `links` has those of the files in `objects`."""
        rows = self._database.execute("SELECT digest, size, packing FROM contents")
        sizes = {digest: links.get(digest.hex(), 0) if packing == _LINKED else size for digest, size, packing in rows}
        return sizes | self._chunks.sizes()

    def pieces(self, digest: bytes) -> dict[bytes, int]:
        """Like `sizes`, for one content: its chunks, or else itself."""
        execute = self._database.execute
        query = "SELECT size, CASE packing WHEN ? THEN data END FROM contents WHERE digest = ?"
        for size, manifest in execute(query, (_CHUNKED, digest)):
            if manifest is None:
                return {digest: size}
            query = "SELECT digest, size FROM chunks WHERE digest = ?"
            return dict(row for chunk in chunks.digests_in(manifest) for row in execute(query, (chunk,)))
        return {}

    def manifests(self) -> dict[bytes, list[bytes]]:
        """The chunks of each content that has some."""
        rows = self._database.execute("SELECT digest, data FROM contents WHERE packing = ?", (_CHUNKED,))
        return {digest: chunks.digests_in(manifest) for digest, manifest in rows}

    def keep_only(self, wanted: set[bytes]) -> None:
        """Delete every other content, and the drafts that killed processes left."""
        rows = self._database.execute("SELECT digest, packing FROM contents")
        self.discard([digest for digest, _ in rows if digest not in wanted])
        names = {digest.hex() for digest, packing in rows if packing in (_OWN_FILE, _LINKED) and digest in wanted}
        names |= self._chunks.keep_only({chunk for manifest in self.manifests().values() for chunk in manifest})
        for directory in (self._directory, self._links):
            with contextlib.suppress(FileNotFoundError):
                for name in set(os.listdir(directory)) - names:
                    remove(os.path.join(directory, name))

    def _has_room(self, size: int) -> bool:
        """Contents may use only half of the reserve. The rest is for the journal."""
        spare = self._database.reserve
        return (free := spare.free()) >= size + reserve.SIZE or size <= free + spare.size() - reserve.SIZE / 2

    def _require_room(self, size: int) -> None:
        if not self._has_room(size):
            raise self._full()

    def _full(self) -> DiskFullError:
        return DiskFullError(f"the disk of {self._database.directory} is full")


def dropped_mark(digest: bytes) -> bytes:
    """What stands in a version for a digest whose copy pruning has dropped. It has the form of a stat-only version."""
    return b"0 0 0 0 " + digest.hex().encode()


def is_dropped_mark(content: bytes, digest: bytes) -> bool:
    """Whether a version's content says that the file had this digest, and that its copy has been dropped."""
    return content == dropped_mark(digest)


def damaged(connection: sqlite3.Connection, directory: str) -> Iterator[bytes]:
    """The digests whose contents are missing or altered. SQLite's integrity check does not look inside values."""
    for digest, packing, data in connection.execute("SELECT digest, packing, data FROM contents"):
        if not _is_intact(lambda *query: connection.execute(*query).fetchall(), directory, digest, packing, data):
            yield digest


def _opened(
    query: chunks.Query, directory: str, digest: bytes, packing: int, data: bytes
) -> io.BufferedReader | io.BytesIO:
    """The content that a row holds or points to."""
    if packing == _CHUNKED:
        return io.BufferedReader(chunks.Reader(query, os.path.join(directory, "contents"), data))
    if packing in (_OWN_FILE, _LINKED):
        return open(os.path.join(directory, "objects" if packing == _LINKED else "contents", digest.hex()), "rb")
    return io.BytesIO(zlib.decompress(data) if packing == _ZLIB else data)


def _is_intact(query: chunks.Query, directory: str, digest: bytes, packing: int, data: bytes) -> bool:
    try:
        with _opened(query, directory, digest, packing, data) as file:
            if packing == _LINKED:
                return _sample_digest(data, file) == digest
            return hashlib.file_digest(file, "sha256").digest()[:DIGEST_SIZE] == digest
    except (OSError, StoreError, zlib.error, TypeError):
        return False


def _sample_digest(name: bytes, file: BinaryIO) -> bytes:
    """A digest of a git object file's name, size, start and end. The name is already a hash of its whole content."""
    descriptor = file.fileno()
    size = os.fstat(descriptor).st_size
    ends = (os.pread(descriptor, _SAMPLE, start) for start in (0, max(size - _SAMPLE, 0)))
    return hashlib.sha256(b"\0".join((name, b"%d" % size, *ends))).digest()[:DIGEST_SIZE]


def _rows(contents: Mapping[bytes, bytes]) -> list[_Row]:
    """Compressing is most of the time of a first snapshot, and zlib lets other threads run."""
    large = [digest for digest, data in contents.items() if len(data) > _FOR_THREADS]
    done: dict[bytes, _Row] = {}
    if len(large) > 100 and (count := min(os.cpu_count() or 1, 8)) > 1:
        from concurrent.futures import ThreadPoolExecutor  # slow to import, and seldom needed

        def pack(start: int) -> dict[bytes, _Row]:
            return {digest: _row(digest, contents[digest]) for digest in large[start::count]}

        # No thread can be started at a limit on processes, or while Python exits.
        with log.log_errors("contents are compressed in one thread", RuntimeError), ThreadPoolExecutor(count) as pool:
            for part in pool.map(pack, range(count)):
                done |= part
    return [done.get(digest) or _row(digest, data) for digest, data in contents.items()]


def _row(digest: bytes, data: bytes) -> _Row:
    if len(data) > 256 and not data.startswith(_ZLIB_HEADERS):
        # Setting up zlib's full window and tables takes longer than compressing a small file.
        bits = min(max(len(data).bit_length(), 11), zlib.MAX_WBITS)
        packer = zlib.compressobj(1, zlib.DEFLATED, bits, bits - 7)
        if len(packed := packer.compress(data) + packer.flush()) < len(data):
            return digest, len(packed), _ZLIB, packed
    return digest, len(data), _PLAIN, data
