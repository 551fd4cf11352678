"""Read and write git's reftable format, in which a repository may keep its refs and reflogs instead of in files.

The format is described in git's `Documentation/technical/reftable`. A repository has a stack of tables, in which a
later record replaces an earlier one with the same key. To the rest of the history, a stack looks like the files that
the older format would have: `HEAD`, `refs/heads/main`, `logs/HEAD`. Git itself cannot show a saved stack, and would
run the repository's hooks to change one.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

LIST = "reftable/tables.list"
_DELETED, _VALUE, _PEELED, _SYMBOLIC = range(4)  # the types of a record; a log's are the first two
_LAST_INDEX = (1 << 64) - 1  # a log's key holds its update index subtracted from this, so the newest comes first
_LOG_LINE = re.compile(rb"(\w+) (\w+) (.*?) <(.*?)> (\d+) ([-+]\d+)\t?(.*\n)")
_NAME = re.compile(rb"[A-Z_]+|refs(/[^./\0- ][^/\0- ]*)+")


class Stack(NamedTuple):
    """The merged content of a repository's tables."""

    refs: dict[bytes, bytes]  # by name: an id, or `ref: NAME`
    logs: dict[bytes, bytes]  # by key: a line of a reflog
    peeled: dict[bytes, bytes]  # the commit of each annotated tag, by the tag's id
    header: bytes  # of the newest table

    def files(self) -> dict[str, bytes]:
        logs: dict[bytes, list[bytes]] = {}
        for key in sorted(self.logs, reverse=True):
            logs.setdefault(key[:-9], []).append(self.logs[key])
        refs = {os.fsdecode(name): value + b"\n" for name, value in self.refs.items()}
        return refs | {f"logs/{os.fsdecode(name)}": b"".join(lines) for name, lines in logs.items()}


class _Reader:
    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self) -> int:
        value = -1
        while True:
            byte, self.at = self.data[self.at], self.at + 1
            value = (value + 1) << 7 | byte & 0x7F
            if byte < 0x80:
                return value

    def text(self) -> bytes:
        return self.take(self.number())


def read(tables: Iterable[bytes]) -> Stack | None:
    """The tables come oldest first. None if there is none, or one is malformed."""
    stack = Stack({}, {}, {}, b"")
    try:
        for data in tables:
            if data[:5] not in (b"REFT\1", b"REFT\2"):
                return None
            stack = stack._replace(header=data[: 24 if data[4] == 1 else 28])
            for kind, block, start in _blocks(data, len(stack.header)):
                _add_records(stack, kind, block, start)
    except (IndexError, ValueError, zlib.error):
        return None
    return stack if stack.header else None


def _blocks(data: bytes, header_size: int) -> Iterator[tuple[bytes, bytes, int]]:
    """The kind and content of each block of refs or logs, and where its records begin."""
    at, skip, end = 0, header_size, len(data) - header_size - 44  # the first block includes the file's header
    while at + skip < end:
        kind, size = data[at + skip : at + skip + 1], int.from_bytes(data[at + skip + 1 : at + skip + 4])
        if kind == b"g":
            inflater = zlib.decompressobj()
            yield kind, inflater.decompress(data[at + skip + 4 :], size + 1), 0
            at = len(data) - len(inflater.unused_data)
        else:
            if kind == b"r":
                yield kind, data[at : at + size], skip + 4
            at += max(size, 1)
        while at < end and not data[at]:  # padding
            at += 1
        skip = 0


def _add_records(stack: Stack, kind: bytes, block: bytes, start: int) -> None:
    reader, key, size = _Reader(block, start), b"", _hash_size(stack.header)
    end = len(block) - 2 - 3 * int.from_bytes(block[-2:])  # a table of offsets follows the records
    while reader.at < end:
        shared, (length, type_) = reader.number(), divmod(reader.number(), 8)
        key, value = key[:shared] + reader.take(length), b""
        if kind == b"r":
            reader.number()  # its update index
            if type_ == _SYMBOLIC:
                value = b"ref: " + reader.text()
            elif type_ != _DELETED:
                value = reader.take(size).hex().encode()
            if type_ == _PEELED:
                stack.peeled[value] = reader.take(size)
        elif type_ != _DELETED:
            old, new, name, email = reader.take(size), reader.take(size), reader.text(), reader.text()
            when, zone, message = reader.number(), int.from_bytes(reader.take(2), signed=True), reader.text()
            ids = f"{old.hex()} {new.hex()}".encode()
            value = b"%s %s <%s> %d %+05d\t%s\n" % (ids, name, email, when, zone, message.rstrip(b"\n"))
        records, name = (stack.refs, key) if kind == b"r" else (stack.logs, key[:-9])
        if value and _NAME.fullmatch(name):
            records[key] = value
        else:
            records.pop(key, None)


def table_for(stack: Stack, files: Mapping[str, bytes], peeled: Mapping[bytes, bytes]) -> tuple[str, bytes]:
    """The name and content of a table that, on top of the stack, gives these files. An empty one is deleted."""
    first = last = int.from_bytes(stack.header[16:24]) + 1
    refs: dict[bytes, tuple[int, bytes]] = {}
    logs: dict[bytes, tuple[int, bytes]] = {}
    present = stack.files()
    for path, content in files.items():
        name = os.fsencode(path.removeprefix("logs/"))
        if not path.startswith("logs/"):
            refs[name] = _ref_record(content.strip(), peeled)
            continue
        if content.startswith(present.get(path, b"")):
            content = content.removeprefix(present.get(path, b""))
        else:
            logs |= {key: (_DELETED, b"") for key in stack.logs if key[:-9] == name}
        for index, line in enumerate(_LOG_LINE.findall(content), first):
            logs[name + b"\0" + (_LAST_INDEX - index).to_bytes(8)] = _VALUE, _log_record(*line)
            last = max(last, index)

    header = stack.header[:5] + bytes(3) + struct.pack(">QQ", first, last) + stack.header[24:]
    data = _block(header, b"r", refs) if refs else b""
    log_position = len(data) if logs else 0
    if logs:
        start = b"" if refs else header
        block = _block(start, b"g", logs)
        data += block[: len(start) + 4] + zlib.compress(block[len(start) + 4 :])
    footer = header + struct.pack(">5Q", 0, 0, 0, log_position, 0)
    name_of_table = f"0x{first:012x}-0x{last:012x}-{os.urandom(4).hex()}.ref"
    return name_of_table, (data or header) + footer + zlib.crc32(footer).to_bytes(4)


def _ref_record(value: bytes, peeled: Mapping[bytes, bytes]) -> tuple[int, bytes]:
    """Each record begins with its update index, less the table's first."""
    if value.startswith(b"ref: "):
        return _SYMBOLIC, b"\0" + _text(value[5:])
    type_ = _PEELED if value in peeled else _VALUE if value else _DELETED
    return type_, b"\0" + bytes.fromhex(value.decode()) + peeled.get(value, b"")


def _log_record(old: bytes, new: bytes, name: bytes, email: bytes, when: bytes, zone: bytes, message: bytes) -> bytes:
    moment = _number(int(when)) + int(zone).to_bytes(2, signed=True)
    return bytes.fromhex((old + new).decode()) + _text(name) + _text(email) + moment + _text(message)


def _block(start: bytes, kind: bytes, records: Mapping[bytes, tuple[int, bytes]]) -> bytes:
    """One block with all records, each with its whole key. Its table of offsets has only the first."""
    encoded = (b"\0" + _number(len(key) << 3 | type_) + key + value for key, (type_, value) in sorted(records.items()))
    body = b"".join(encoded) + (len(start) + 4).to_bytes(3) + (1).to_bytes(2)
    return start + kind + (len(start) + 4 + len(body)).to_bytes(3) + body


def _number(value: int) -> bytes:
    digits = [value & 0x7F]
    while value := value >> 7:
        value -= 1
        digits.append(0x80 | value & 0x7F)
    return bytes(reversed(digits))


def _text(text: bytes) -> bytes:
    return _number(len(text)) + text


def _hash_size(header: bytes) -> int:
    return 32 if header.endswith(b"s256") else 20
