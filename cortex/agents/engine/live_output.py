"""What a step prints, kept in a file that any process can read while the step runs.

The threads that read a step's pipes only queue the bytes. Another thread masks them a few times a second, and replaces
the file. The file has the start and the end of the output, and counts what lies between them, so neither it nor the
queues grow with a step that prints without end.

The text is kept in numbered blocks, of which only the last still changes. A page can thus keep those that it shows.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from cortex.agents.engine import details
from cortex.agents.steps.stream_masking import MaskedStream
from cortex.util import log
from cortex.util.escapes import without_overdrawn
from cortex.util.threads import Ticker

# These sizes are in the unit of `weight`.
HEAD, TAIL = 40_000, 160_000
_BLOCK = 4000
_PER_LINE, _PER_BLOCK = 20, 80

_INTERVAL = 0.25  # seconds between writes
_FIRST_BYTES, _LAST_BYTES = 1 << 16, 1 << 18  # what is taken of one stream in one interval
_MAX_SWITCHES = 300  # between the streams in one interval, beyond which their order is not kept


class Block(msgspec.Struct, frozen=True):
    number: int
    is_stderr: bool
    text: str  # masked, with its escape sequences


class Output(details.Versioned, frozen=True):
    head: list[Block]
    tail: list[Block]
    lines_left_out: int  # between those two
    bytes_left_out: int


def read(run_id: str, seq: int) -> Output | None:
    """The output of the step whose `step_started` has this `seq`, or None if it has printed nothing."""
    return details.read(run_id, _name(seq), Output)


def new_ticker() -> Ticker:
    """What writes a `LiveOutput` while its step runs. The steps of one run share it."""
    return Ticker(_INTERVAL, "cortex-output")


def weight(text: str) -> int:
    """Roughly what a text costs a page: its characters, and more for each line."""
    return len(text) + _PER_LINE * text.count("\n")


class _Read(NamedTuple):
    order: int
    is_stderr: bool
    data: bytes
    dropped: tuple[int, int] | None = None  # the lines and bytes just before it


class _Queue:
    """What one stream has printed since the last write. Of a flood it keeps both ends."""

    def __init__(self) -> None:
        self._first: list[_Read] = []
        self._last: deque[_Read] = deque()
        self._first_size = self._last_size = self._lines_dropped = self._bytes_dropped = 0

    def add(self, read: _Read) -> None:
        if self._first_size < _FIRST_BYTES:
            self._first.append(read)
            self._first_size += len(read.data)
            return
        self._last.append(read)
        self._last_size += len(read.data)
        while self._last_size - len(self._last[0].data) >= _LAST_BYTES:
            data = self._last.popleft().data
            self._last_size -= len(data)
            self._bytes_dropped += len(data)
            self._lines_dropped += data.count(b"\n")

    def reads(self) -> list[_Read]:
        if not self._bytes_dropped:
            return [*self._first, *self._last]
        data, dropped = b"".join(read.data for read in self._last), (self._lines_dropped, self._bytes_dropped)
        return [*self._first, self._last[0]._replace(data=data, dropped=dropped)]


class _Blocks:
    """Masked text, within the limits."""

    def __init__(self) -> None:
        self._head: list[Block] = []
        self._tail: deque[Block] = deque()
        self._head_size = self._tail_size = self._lines_left_out = self._bytes_left_out = self._count = 0

    def add(self, is_stderr: bool, text: str) -> None:
        if not text:
            return
        if (last := self._tail[-1] if self._tail else None) and last.is_stderr == is_stderr:
            text = self._tail.pop().text + text
            self._tail_size -= _size(last)
            self._count -= 1
        for part in _split(without_overdrawn(text)):
            self._count += 1
            self._tail.append(block := Block(self._count, is_stderr, part))
            self._tail_size += _size(block)
            while len(self._tail) > 1 and (self._has_room_in_head() or self._tail_size > TAIL):
                self._shift()

    def skip(self, lines: int, size: int) -> None:
        """Note a gap. There is only ever one, so the tail so far becomes part of it."""
        while self._tail:
            self._shift()
        self._lines_left_out += lines
        self._bytes_left_out += size

    def with_previews(self, previews: Iterable[tuple[bool, str]]) -> Output:
        copy = _Blocks()
        vars(copy).update(vars(self), _head=self._head.copy(), _tail=self._tail.copy())
        for is_stderr, text in previews:
            copy.add(is_stderr, text)
        return Output(copy._head, list(copy._tail), copy._lines_left_out, copy._bytes_left_out)

    def _has_room_in_head(self) -> bool:
        return self._head_size < HEAD and not self._bytes_left_out

    def _shift(self) -> None:
        self._tail_size -= _size(block := self._tail.popleft())
        if self._has_room_in_head():
            self._head.append(block)
            self._head_size += _size(block)
        else:
            self._lines_left_out += block.text.count("\n")
            self._bytes_left_out += len(block.text.encode())


class LiveOutput:
    """Takes the output of one execution of a step. `stdout` and `stderr` are quick, and safe in any thread."""

    def __init__(self, run_id: str, seq: int, new_stream: Callable[[], MaskedStream], ticker: Ticker) -> None:
        self._run_id, self._name = run_id, _name(seq)
        self._streams = new_stream(), new_stream()
        self._queues, self._order = (_Queue(), _Queue()), itertools.count()
        self._blocks = _Blocks()
        self._lock, self._ticker = threading.Lock(), ticker
        self._is_closed = self._has_output = False
        ticker.start(self._write_news)

    def stdout(self, data: bytes) -> None:
        self._add(False, data)

    def stderr(self, data: bytes) -> None:
        self._add(True, data)

    def close(self, was_stopped: bool) -> None:
        """Write what remains. `was_stopped` says that the step did not get to its end."""
        with self._lock:
            self._is_closed = True
        self._ticker.stop()
        if self._has_output:
            with log.log_errors("cannot keep a step's output"):
                self._take(is_complete=not was_stopped)
                self._write(stream.end(was_stopped) for stream in self._streams)

    def _add(self, is_stderr: bool, data: bytes) -> None:
        with self._lock:
            if data and not self._is_closed:
                self._queues[is_stderr].add(_Read(next(self._order), is_stderr, data))
                self._has_output = True

    def _write_news(self) -> None:
        with log.log_errors("cannot keep a step's output"):
            if self._take(is_complete=False):
                self._write(stream.preview() for stream in self._streams)

    def _take(self, *, is_complete: bool) -> bool:
        """Mask what is queued, and add it to the blocks. Returns whether there was anything.

        `is_complete` says that both streams have come to their own end.
        """
        with self._lock:
            queues, self._queues = self._queues, (_Queue(), _Queue())
        by_stream = [read for queue in queues for read in queue.reads()]
        reads = _joined(sorted(by_stream))
        if len(reads) > _MAX_SWITCHES or any(read.dropped for read in reads):
            # The stream that floods goes first, so that its gap does not swallow the other's few lines.
            floods = {read.is_stderr for read in reads if read.dropped}
            reads = _joined(sorted(by_stream, key=lambda read: (read.is_stderr not in floods, read.is_stderr)))
        last = {read.is_stderr: read.order for read in reads} if is_complete else {}
        for order, is_stderr, data, dropped in reads:
            if dropped:
                left_out, text = self._streams[is_stderr].add_after_gap(data)
                self._blocks.skip(dropped[0] + left_out.count("\n"), dropped[1] + len(left_out.encode()))
            else:
                text = self._streams[is_stderr].add(data, is_last=last.get(is_stderr) == order)
            self._blocks.add(is_stderr, text)
        return bool(reads)

    def _write(self, rests: Iterable[str]) -> None:
        details.write(self._run_id, self._name, self._blocks.with_previews(zip((False, True), rests, strict=True)))


def _joined(reads: list[_Read]) -> list[_Read]:
    """Join neighbours from the same stream."""
    groups = (list(group) for _, group in itertools.groupby(reads, lambda read: (read.is_stderr, read.dropped)))
    return [group[0]._replace(data=b"".join(read.data for read in group)) for group in groups]


def _split(text: str) -> Iterable[str]:
    """Cut a text into blocks at the ends of lines, and within a line only if that is very long."""
    start = size = end = 0
    while end < len(text):
        after = text.find("\n", end, end + 4 * _BLOCK) + 1 or end + 4 * _BLOCK
        if after < len(text) and text[after - 1] != "\n":
            after = max(text.rfind("\x1b", after - 200, after), 0) or after  # not within an escape sequence
        size, end = size + after - end + _PER_LINE, after
        if size >= _BLOCK or end >= len(text):
            yield text[start:end]
            start, size = end, 0


def _size(block: Block) -> int:
    return weight(block.text) + _PER_BLOCK


def _name(seq: int) -> str:
    return f"output-{seq}.json"
