"""The host's end of a worker's socket: bytes to frames, and replies to bytes. `cortex_sdk.wire` describes the protocol.

Nothing here blocks, and nothing that arrives is trusted.
"""

import array
import collections
import functools
import marshal
import operator
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from cortex_sdk import wire
from cortex_sdk.descriptors import send_descriptors

_decode = msgspec.msgpack.Decoder(functools.reduce(operator.or_, wire.Call.__subclasses__())).decode
_PREFIX_SIZE = wire.PREFIX.size
_ANCILLARY = socket.CMSG_SPACE(4 * wire.MAX_DESCRIPTORS)
_MAX_HELD = 4 * wire.MAX_DESCRIPTORS  # descriptors that may wait for their frames
_DESCRIPTOR_WEIGHT = 1 << 20  # descriptors are scarce too, so each counts as this many bytes of backlog
_CLOSE_ON_EXEC = getattr(socket, "MSG_CMSG_CLOEXEC", 0)


class ProtocolError(Exception):
    """What arrived is not a frame. A crashing worker writes its stack to the socket, and a program anything."""


class Frame(msgspec.Struct, gc=False):
    """One call from the worker. The reply must carry the same `number`."""

    number: int
    call: wire.Call
    blob: bytes
    descriptors: list[int]


class Descriptor(NamedTuple):
    """A reply that hands an open file to the worker. It is closed here once it is sent."""

    number: int


class Inbox:
    """Collects what the worker sends. `unread` holds the bytes that have not yet made a whole frame."""

    def __init__(self, channel: socket.socket, max_blob: int) -> None:
        self._channel = channel
        self._max_blob = max_blob
        self._descriptors: list[int] = []
        self.unread = bytearray()

    def receive(self) -> bool:
        """Take what has arrived. Returns False once the worker has gone."""
        try:
            data, ancillary, _, _ = self._channel.recvmsg(1 << 16, _ANCILLARY, _CLOSE_ON_EXEC)
        except BlockingIOError:
            return True
        except OSError:
            return False
        for _, kind, packed in ancillary:
            if kind == socket.SCM_RIGHTS:
                self._descriptors += array.array("i", packed)
        self.unread += data
        return bool(data)

    def frames(self) -> Iterator[Frame]:
        """Remove and yield each whole frame. Raises ProtocolError, and leaves the offending bytes in `unread`."""
        unread = self.unread
        while len(unread) >= _PREFIX_SIZE:
            number, head, blob = wire.PREFIX.unpack_from(unread)
            if head > wire.MAX_HEAD or blob > self._max_blob or len(self._descriptors) > _MAX_HELD:
                raise ProtocolError
            middle = _PREFIX_SIZE + head
            if len(unread) < middle + blob:
                return
            try:
                frame = Frame(number, _decode(unread[_PREFIX_SIZE:middle]), b"", [])
            except (ValueError, RecursionError, msgspec.MsgspecError):
                raise ProtocolError from None
            if blob:
                with memoryview(unread) as view:
                    frame.blob = bytes(view[middle : middle + blob])
            del unread[: middle + blob]
            if self._descriptors and isinstance(frame.call, wire.Spawn):
                frame.descriptors = self._descriptors[: wire.MAX_DESCRIPTORS]
                del self._descriptors[: wire.MAX_DESCRIPTORS]
            yield frame

    def close(self) -> None:
        """Close the descriptors that no frame has claimed."""
        while self._descriptors:
            os.close(self._descriptors.pop())


class Outbox:
    """Sends replies, from any thread. What the socket does not take at once is the `backlog`, and waits for `flush`."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lock = threading.Lock()
        self._queue: collections.deque[tuple[memoryview, list[int]]] = collections.deque()
        self._closed = False
        self.backlog = 0

    def send(self, number: int, message: Any, descriptor: Descriptor | None = None) -> None:
        body = marshal.dumps(message)
        prefix = wire.PREFIX.pack(number, len(body), 0)
        parts = [prefix + body] if len(body) < 1 << 16 else [prefix, body]
        with self._lock:
            if len(parts) == 1 and not (descriptor or self._queue or self._closed):
                try:
                    sent = self._channel.send(parts[0])
                except OSError:
                    sent = 0  # `flush` gets the same error, and handles it
                if sent == len(parts[0]):
                    return
                parts[0] = parts[0][sent:]
            for part in parts:
                self._queue.append((memoryview(part), [descriptor.number] if descriptor else []))
                self.backlog += len(part) + (_DESCRIPTOR_WEIGHT if descriptor else 0)
                descriptor = None
        self.flush()

    def flush(self) -> None:
        """Send as much of the backlog as the socket takes now."""
        with self._lock:
            while self._queue:
                data, descriptors = self._queue[0]
                try:
                    if self._closed:
                        raise BrokenPipeError
                    channel = self._channel
                    sent = send_descriptors(channel, data, descriptors) if descriptors else channel.send(data)
                except BlockingIOError:
                    return
                except OSError:
                    sent = len(data)  # nobody is left to read it
                self.backlog -= sent + len(descriptors) * _DESCRIPTOR_WEIGHT
                for number in descriptors:
                    os.close(number)
                self._queue.popleft()
                if sent < len(data):
                    self._queue.appendleft((data[sent:], []))

    def close(self) -> None:
        """Drop the backlog and all later replies, and close their descriptors."""
        with self._lock:
            self._closed = True
        self.flush()
