"""The definitions of many files, from parser processes or from a session's cache.

An entry is trusted while its file's inode, size and times are unchanged. File times are coarse, so that proves nothing
for a file that had just changed when it was read. Such a file is read again, and parsed only if its digest differs.
"""

import marshal
import os
import stat
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cortex.code.definitions import Definition
from cortex.effects.parsers import CancelCheck, ParserDied, ParserPool

MAX_FILE_BYTES = 2 << 20  # in a directory; a file that is named may be larger
_SECONDS_FOR_FILE = 3.0  # of processor time, where a file of the largest size takes about one
_SECONDS_FOR_TEXT = 30.0
_MAX_CACHE_BYTES = 128 << 20
_ENTRY_BYTES = 500  # beside the definitions
_CLOCK_TICK_NS = 2_100_000_000  # FAT's is the longest
_BATCH_FILES = 48
_BATCH_BYTES = 512 << 10
_PROCESS = "cortex.effects.outline_process"

Stamp = tuple[int, int, int, int]


class _Entry(NamedTuple):
    stamp: Stamp | None  # None if the file could change again without a new stamp
    digest: bytes
    outcome: bytes | str  # packed definitions, or why there are none


class _Pending(NamedTuple):
    path: str
    size: int
    stamp: Stamp | None
    known: _Entry | None


class Outlines(NamedTuple):
    """Both are by real path, and in the order in which the paths were given."""

    packed: dict[str, bytes]  # for `unpack`, or for a worker
    skipped: dict[str, str]  # the reason, in a word or two


class OutlineCache:
    """Threads may share it. The oldest entries make room for new ones."""

    def __init__(self, max_bytes: int = _MAX_CACHE_BYTES) -> None:
        self._lock = threading.Lock()
        self._entries: dict[str, _Entry] = {}
        self._room = max_bytes

    def get(self, path: str) -> _Entry | None:
        return self._entries.get(path)

    def put(self, path: str, entry: _Entry) -> None:
        with self._lock:
            self._drop(path)
            self._entries[path] = entry
            self._room -= _ENTRY_BYTES + len(entry.outcome)
            while self._room < 0:
                self._drop(next(iter(self._entries)))

    def _drop(self, path: str) -> None:
        if entry := self._entries.pop(path, None):
            self._room += _ENTRY_BYTES + len(entry.outcome)


_caches: WeakKeyDictionary[ParserPool, OutlineCache] = WeakKeyDictionary()


def unpack(packed: bytes) -> list[Definition]:
    return list(map(Definition._make, zip(*marshal.loads(packed), strict=True)))


def of_text(pool: ParserPool, text: str, language: str, check_cancelled: CancelCheck) -> bytes:
    """The packed definitions of one text."""
    return bytes(pool.call(f"{_PROCESS}:outline_text", (text, language, _SECONDS_FOR_TEXT), check_cancelled))


def strings_in(pool: ParserPool, text: str, language: str, check_cancelled: CancelCheck) -> list[tuple[int, int]]:
    """The spans of the text's strings that have several lines."""
    return list(pool.call(f"{_PROCESS}:strings_in", (text, language, _SECONDS_FOR_TEXT), check_cancelled))


def of_files(
    pool: ParserPool, paths: Sequence[str], check_cancelled: CancelCheck, words: Sequence[str] = ()
) -> Outlines:
    """The definitions in files that the gate has passed. With `words`, a file that has none may be left out."""
    cache = _caches.setdefault(pool, OutlineCache())
    outcomes: dict[str, bytes | str | None] = {}
    pending: list[_Pending] = []
    settled = time.time_ns() - _CLOCK_TICK_NS
    for path in paths:
        try:
            found = os.lstat(path)
        except OSError:
            continue
        stamp, known = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns), cache.get(path)
        if known and known.stamp == stamp:
            outcomes[path] = known.outcome
        elif stat.S_ISREG(found.st_mode):  # as for grep, links are passed over
            outcomes[path] = "too large"
            if found.st_size <= MAX_FILE_BYTES:
                pending.append(_Pending(path, found.st_size, stamp if found.st_ctime_ns < settled else None, known))

    def parse(batch: list[_Pending]) -> None:
        replies = _parse(pool, batch, words, check_cancelled)
        for file, (digest, outcome) in zip(batch, replies, strict=True):
            if digest and outcome is None and file.known:
                outcome = file.known.outcome
            outcomes[file.path] = outcome
            if digest and outcome is not None:
                cache.put(file.path, _Entry(file.stamp, digest, outcome))

    if pending:
        with ThreadPoolExecutor(pool.size) as threads:
            list(threads.map(parse, _batches(pending)))
    return Outlines(
        {path: outcome for path, outcome in outcomes.items() if isinstance(outcome, bytes)},
        {path: outcome for path, outcome in outcomes.items() if isinstance(outcome, str)},
    )


def _parse(
    pool: ParserPool, batch: list[_Pending], words: Sequence[str], check_cancelled: CancelCheck
) -> list[tuple[bytes, bytes | str | None]]:
    files = [(file.path, file.known.digest if file.known else b"") for file in batch]
    try:
        arguments = files, tuple(words), MAX_FILE_BYTES, _SECONDS_FOR_FILE
        return list(pool.call(f"{_PROCESS}:outline_files", arguments, check_cancelled))
    except ParserDied:
        if len(batch) == 1:
            return [(b"?", "too slow to parse")]  # no digest is this, so only an unchanged stamp keeps the entry
    return [reply for file in batch for reply in _parse(pool, [file], words, check_cancelled)]


def _batches(files: list[_Pending]) -> list[list[_Pending]]:
    batches: list[list[_Pending]] = [[]]
    size = 0
    for file in files:
        if len(batches[-1]) == _BATCH_FILES or size > _BATCH_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(file)
        size += file.size
    return batches
