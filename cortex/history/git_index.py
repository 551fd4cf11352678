"""Read git's index file, as far as is needed to tell what is staged. The format is that of `gitformat-index(5)`.

Even `git status` rewrites the index, to refresh the `stat` results that it caches. So two of them cannot be compared
byte for byte, and running git for it would cost every such turn two processes.

A split index (`core.splitIndex`) is not merged with its shared part, so a refresh of one counts as a change.
"""

import hashlib
import struct
from typing import NamedTuple

_HEADER = struct.Struct(">4sII")
_EXTENDED = 0x40  # in the first byte of an entry's flags: two more bytes of flags follow
_MODE, _OBJECT = 24, 40  # offsets in an entry


class IndexSummary(NamedTuple):
    """What matters of an index."""

    staged: bytes  # a digest of the entries' paths, modes, objects and flags; empty if there are none
    times: frozenset[int]  # the modification times that it has cached, in seconds


def summarize(data: bytes, hash_size: int) -> IndexSummary:
    """`hash_size` is the length of an object id, in bytes. An index that cannot be parsed counts with every byte."""
    try:
        parts, times = _entries(data, hash_size)
    except (struct.error, ValueError, IndexError):
        parts, times = [data], set()
    staged = hashlib.sha256(b"\0".join(parts)).digest() if parts else b""
    return IndexSummary(staged, frozenset(map(int.from_bytes, times)))


def _entries(data: bytes, hash_size: int) -> tuple[list[bytes], set[bytes]]:
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    parts: list[bytes] = []
    times, at = set(), _HEADER.size
    for _ in range(count):
        flags = at + _OBJECT + hash_size
        name = flags + (4 if data[flags] & _EXTENDED else 2)
        if version == 4:  # a number of variable length comes first: how much of the previous name to drop
            while data[name] & 0x80:
                name += 1
            name += 1
        end = data.index(0, name)
        parts += data[at + _MODE : at + _MODE + 4], data[at + _OBJECT : end]
        times.add(data[at + 8 : at + 12])
        at = end + 1 if version == 4 else at + ((end - at + 8) & ~7)
    if data[at : at + 4] == b"link":  # a split index names the file with the rest of its entries
        parts.append(data[at + 8 : at + 8 + int.from_bytes(data[at + 4 : at + 8])])
    return parts, times
