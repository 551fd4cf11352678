"""Git's binary patch format, which carries any bytes in ASCII, and reproduces them exactly.

A patch has two parts: one that makes the new content, and one that makes the old, for `git apply -R`. Each is a
`literal` (the whole content) or a `delta` (instructions to copy from the other side, and to insert bytes), compressed
with zlib and written in base 85. Git's `gitformat-pack` manual describes deltas.
"""

import base64
import hashlib
import string
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_LINE_BYTES = 52
_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # "A" starts a line that holds one byte
_LONGEST_COPY, _LONGEST_INSERT = 0xFFFFFF, 0x7F
_COPY = b"\xff"  # an instruction with all four bytes of its offset, and all three of its size
_BLOCK = 1 << 16


class SharedRange(NamedTuple):
    """Bytes that both sides have: their offset in each, and how many they are."""

    old: int
    new: int
    size: int


def binary_patch(old: bytes | None, new: bytes | None, shared: Sequence[SharedRange], algorithm: str) -> str:
    """The lines from `index` on. None is a file that does not exist. The bytes of `shared` are not in the patch.

    `algorithm` is the hash with which the repository names objects. Git checks both sides against those names.
    """
    forward = _part(old or b"", new or b"", shared)
    backward = _part(new or b"", old or b"", [SharedRange(one.new, one.old, one.size) for one in shared])
    return (
        f"index {_object_name(old, algorithm)}..{_object_name(new, algorithm)}\nGIT binary patch\n{forward}{backward}"
    )


def shared_ends(old: bytes, new: bytes) -> list[SharedRange]:
    """The equal blocks at the start and at the end, which keep the patch for one edit in a large file small."""
    shortest, head, tail = min(len(old), len(new)), 0, 0
    while head + _BLOCK <= shortest and old[head : head + _BLOCK] == new[head : head + _BLOCK]:
        head += _BLOCK
    while (
        head + tail + _BLOCK <= shortest and old[-tail - _BLOCK : -tail or None] == new[-tail - _BLOCK : -tail or None]
    ):
        tail += _BLOCK
    return [one for one in (SharedRange(0, 0, head), SharedRange(len(old) - tail, len(new) - tail, tail)) if one.size]


def _object_name(data: bytes | None, algorithm: str) -> str:
    hasher = hashlib.new(algorithm, usedforsecurity=False)
    if data is None:
        return "00" * hasher.digest_size
    hasher.update(b"blob %d\0" % len(data))
    hasher.update(data)
    return hasher.hexdigest()


def _part(source: bytes, target: bytes, shared: Sequence[SharedRange]) -> str:
    kind, data = ("delta", b"".join(_delta(source, target, shared))) if shared else ("literal", target)
    packed = zlib.compress(data, 1)
    chunks = (packed[at : at + _LINE_BYTES] for at in range(0, len(packed), _LINE_BYTES))
    lines = (f"{_LENGTH_LETTERS[len(chunk) - 1]}{base64.b85encode(chunk, pad=True).decode()}\n" for chunk in chunks)
    return f"{kind} {len(data)}\n{''.join(lines)}\n"


def _delta(source: bytes, target: bytes, shared: Sequence[SharedRange]) -> Iterator[bytes]:
    yield _variable_length(len(source)) + _variable_length(len(target))
    done = 0
    for offset, start, size in [*shared, SharedRange(0, len(target), 0)]:
        for at in range(done, start, _LONGEST_INSERT):
            inserted = target[at : min(at + _LONGEST_INSERT, start)]
            yield bytes([len(inserted)]) + inserted
        for at in range(0, size, _LONGEST_COPY):
            yield _COPY + (offset + at).to_bytes(4, "little") + min(size - at, _LONGEST_COPY).to_bytes(3, "little")
        done = start + size


def _variable_length(number: int) -> bytes:
    """Seven bits to a byte, the lowest first. The top bit says that another byte follows."""
    rest, low = divmod(number, 128)
    return bytes([low | 128]) + _variable_length(rest) if rest else bytes([low])
