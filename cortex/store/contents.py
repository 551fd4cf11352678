"""A content-addressed store for the file versions and directory listings that undo needs.

Each content is stored once, under a shortened SHA-256 digest. Up to 1 MiB it is a row of the table `contents`,
compressed if that helps. A larger one is a file in the directory `contents`, with an empty row that points to it.

Git's large object files never change, so they are not copied: the directory `objects` holds a hard link to each, which
takes no space for as long as the repository has the file too. See `_sample_digest`.
"""

import contextlib
import hashlib
import io
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterator
from typing import BinaryIO

from cortex.store.database import Database, StoreError
from cortex.util import log
from cortex.util.files import draft_in, replacing

DIGEST_SIZE = 20
_LARGEST_ROW = 1 << 20
_BATCH_BYTES = 4 << 20
_ROW_OVERHEAD = 1000  # bytes that each row counts for in a batch, besides its data
_BATCH_ROWS = 999  # the most parameters that a statement may have before SQLite 3.32
_SAMPLE = 64 << 10
_PLAIN, _ZLIB, _OWN_FILE, _LINKED = range(4)  # the values of the column `packing`


class Contents:
    """Adds and reads contents. Small ones are written in batches, so call `flush` before relying on them.

    It is not thread-safe. Failures are raised as StoreError.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._directory = os.path.join(database.directory, "contents")
        self._links = os.path.join(database.directory, "objects")
        self._pending: dict[bytes, bytes] = {}
        self._pending_size = 0

    def add(self, data: bytes) -> bytes:
        """Store `data`, and return its digest."""
        digest = hashlib.sha256(data).digest()[:DIGEST_SIZE]
        self._pending[digest] = data
        self._pending_size += len(data) + _ROW_OVERHEAD
        if self._pending_size > _BATCH_BYTES or len(self._pending) >= _BATCH_ROWS:
            self.flush()
        return digest

    def add_file(self, file: BinaryIO) -> bytes:
        """Like `add`, without holding a large file in memory."""
        if len(chunk := file.read(_LARGEST_ROW + 1)) <= _LARGEST_ROW:
            return self.add(chunk)
        hasher = hashlib.sha256()
        try:
            with draft_in(self._directory) as draft:  # the file's name is known only once all of it has been read
                with open(draft, "wb") as copy:
                    while chunk:
                        hasher.update(chunk)
                        copy.write(chunk)
                        chunk = file.read(_LARGEST_ROW)
                    size = copy.tell()
                digest = hasher.digest()[:DIGEST_SIZE]
                os.replace(draft, self._path(digest))
        except OSError as error:
            raise StoreError(f"{self._directory}: {error.strerror}") from None
        self._database.execute("INSERT OR IGNORE INTO contents VALUES (?, ?, ?, x'')", (digest, size, _OWN_FILE))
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
        if not self._pending:
            return
        query = f"SELECT digest FROM contents WHERE digest IN ({','.join('?' * len(self._pending))})"
        known = {digest for (digest,) in self._database.execute(query, list(self._pending))}
        new = sorted(item for item in self._pending.items() if item[0] not in known)
        if rows := [(digest, *_packed(data)) for digest, data in new]:
            with self._database.transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO contents VALUES (?, ?, ?, ?)", rows)
        self._pending, self._pending_size = {}, 0

    def open(self, digest: bytes) -> BinaryIO:
        if digest in self._pending:
            return io.BytesIO(self._pending[digest])
        rows = self._database.execute("SELECT packing, data FROM contents WHERE digest = ?", (digest,))
        try:
            for packing, data in rows:
                return _opened(self._database.directory, digest, packing, data)
        except (FileNotFoundError, zlib.error):
            log.exception("the content %s cannot be read", digest.hex())
        raise StoreError(f"a saved content is missing from {self._database.directory}, or damaged")

    def read(self, digest: bytes, limit: int = -1) -> bytes:
        with self.open(digest) as file:
            return file.read(limit)

    def is_intact(self, digest: bytes) -> bool:
        """Whether the content is there, and still has this digest."""
        rows = self._database.execute("SELECT packing, data FROM contents WHERE digest = ?", (digest,))
        return digest in self._pending or any(_is_intact(self._database.directory, digest, *row) for row in rows)

    def discard(self, digests: Collection[bytes]) -> None:
        """Delete damaged contents, so that they are stored anew when they are next added."""
        with self._database.transaction() as connection:
            connection.executemany("DELETE FROM contents WHERE digest = ?", [(digest,) for digest in digests])

    def sizes(self) -> dict[bytes, int]:
        """The stored size of each content, by digest."""
        return dict(self._database.execute("SELECT digest, size FROM contents"))

    def keep_only(self, wanted: set[bytes]) -> None:
        """Delete every other content, and the drafts that killed processes left."""
        with self._database.transaction() as connection:
            connection.executemany(
                "DELETE FROM contents WHERE digest = ?", [(d,) for d in self.sizes().keys() - wanted]
            )
        for directory in (self._directory, self._links):
            with contextlib.suppress(FileNotFoundError):
                for name in set(os.listdir(directory)) - {digest.hex() for digest in wanted}:
                    os.unlink(os.path.join(directory, name))

    def _path(self, digest: bytes) -> str:
        return os.path.join(self._directory, digest.hex())


def damaged(connection: sqlite3.Connection, directory: str) -> Iterator[bytes]:
    """The digests whose contents are missing or altered. SQLite's integrity check does not look inside values."""
    for digest, packing, data in connection.execute("SELECT digest, packing, data FROM contents"):
        if not _is_intact(directory, digest, packing, data):
            yield digest


def _opened(directory: str, digest: bytes, packing: int, data: bytes) -> io.BufferedReader | io.BytesIO:
    """The content that a row holds or points to."""
    if packing in (_OWN_FILE, _LINKED):
        return open(os.path.join(directory, "objects" if packing == _LINKED else "contents", digest.hex()), "rb")
    return io.BytesIO(zlib.decompress(data) if packing == _ZLIB else data)


def _is_intact(directory: str, digest: bytes, packing: int, data: bytes) -> bool:
    try:
        with _opened(directory, digest, packing, data) as file:
            if packing == _LINKED:
                return _sample_digest(data, file) == digest
            return hashlib.file_digest(file, "sha256").digest()[:DIGEST_SIZE] == digest
    except (OSError, zlib.error, TypeError):
        return False


def _sample_digest(name: bytes, file: BinaryIO) -> bytes:
    """A digest of a git object file's name, size, start and end. The name is already a hash of its whole content."""
    descriptor = file.fileno()
    size = os.fstat(descriptor).st_size
    ends = (os.pread(descriptor, _SAMPLE, start) for start in (0, max(size - _SAMPLE, 0)))
    return hashlib.sha256(b"\0".join((name, b"%d" % size, *ends))).digest()[:DIGEST_SIZE]


def _packed(data: bytes) -> tuple[int, int, bytes]:
    """The columns `size`, `packing` and `data`."""
    if len(data) > 256 and len(packed := zlib.compress(data, 1)) < len(data):
        return len(packed), _ZLIB, packed
    return len(data), _PLAIN, data
