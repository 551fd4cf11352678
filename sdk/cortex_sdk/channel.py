"""The worker's end of its socket to the host. `wire` describes the protocol.

A program's threads share the socket. One of the threads that wait for a reply reads for all of them, so the worker
needs no thread of its own.

Python can run a finalizer or a signal handler in the middle of a call, and closing a file there needs a call too. Such
work is postponed until the thread's next call (`when_free`), and an error in it is raised late (`catch_up`).
"""

import itertools
import marshal
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from cortex_prompts import render
from cortex_sdk import errors, wire
from cortex_sdk.descriptors import send_descriptors
from cortex_sdk.spin_wait import Spinner

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

ROOT = ""  # the workspace
limits: dict[str, float] = {}  # the host's limits, by their names in the settings
connection: socket.socket | None = None  # None in the zygote
is_program_running = True  # False while the worker saves `state` and closes files

_encode = msgspec.msgpack.Encoder().encode
_numbers = itertools.count(1)
_sending = threading.Lock()
_lock = threading.Lock()  # taken directly where nobody waits, which is quicker than through the condition
_arrival = threading.Condition(_lock)
_replies: dict[int, tuple[bool, Any]] = {}  # those that one thread has read for another, by call number
_reading = False  # whether some thread is reading replies
_busy: set[int] = set()  # the threads that are in the middle of a call
_postponed: list[Callable[[], object]] = []  # see `when_free`
_late_errors: list[OSError] = []
# These calls are made even if a late error is waiting to be raised.
_CLEANUP_CALLS = (wire.CheckWrite, wire.Close, wire.RollBack, wire.Release)
_LARGE_BLOB = 1 << 16
_poller = select.poll()
_spinner = Spinner()
_DESCRIPTOR = struct.Struct("i")
_ANCILLARY = socket.CMSG_SPACE(_DESCRIPTOR.size)


def absolute(path: AnyPath) -> bytes:
    """The path as the host needs it: absolute and in bytes. It is not normalised, since `..` may follow a link."""
    raw = os.fsencode(path)
    if b"\0" in raw:
        raise ValueError("embedded null byte")
    if not raw.startswith(b"/"):
        return os.getcwdb() + b"/" + raw if raw else raw
    # The host opens the file, and must not take "self" to mean itself.
    return b"/proc/%d/%s" % (os.getpid(), raw[11:]) if raw.startswith(b"/proc/self/") else raw


def request(call: wire.Call, blob: bytes = b"", descriptors: Sequence[int] = ()) -> Any:
    """Send a call and wait. Returns the host's reply, or raises the exception that the host sent."""
    thread = threading.get_ident()
    if thread in _busy:
        raise RuntimeError(render("sdk.reentered"))
    if (_postponed or _late_errors) and is_program_running and not isinstance(call, _CLEANUP_CALLS):
        catch_up()
    _busy.add(thread)
    try:
        succeeded, value = _await_reply(send(call, blob, descriptors))
    finally:
        _busy.discard(thread)
    if succeeded:
        return value
    raise errors.rebuild(*value)


def await_go_ahead() -> None:
    """Wait until the host has recorded the turn, and watches its limits."""
    _await_reply(0)


def when_free(work: Callable[[], object], *, raise_later: bool = False) -> None:
    """Do work that calls the host: now, or before the next call if this thread is in the middle of one.

    `raise_later` is for work whose error Python would ignore. The program's next call, or its end, raises that error.
    """
    if threading.get_ident() in _busy:
        _postponed.append(work)
        return
    try:
        work()
    except OSError as error:
        if not raise_later:
            raise
        _late_errors.append(error.with_traceback(None))


def catch_up() -> None:
    """Do the postponed work, and raise the first error that the program has not seen."""
    work = [*_postponed]
    del _postponed[: len(work)]
    for one in work:
        when_free(one, raise_later=True)
    if _late_errors:
        first, _late_errors[:] = _late_errors[0], []
        raise first


def request_for_path(call: wire.Call, path: AnyPath, other: AnyPath | None = None, blob: bytes = b"") -> Any:
    """As `request`, but an OSError names the files as the program spelled them."""
    try:
        return request(call, blob)
    except OSError as error:
        if error.errno and not isinstance(error, errors.Denied):
            error.filename = os.fspath(path)
            if other is not None:
                error.filename2 = os.fspath(other)
        raise


def max_size() -> int:
    """The most bytes that one call may send."""
    return int(limits["file_mb"] * (1 << 20))


def check_size(data: bytes, what: str) -> bytes:
    """Returns the data, or raises ValueError if it is too large to send. `what` names it in the message."""
    if len(data) > max_size():
        raise ValueError(
            render("sdk.too_much_to_send", what=what, size=f"{len(data):,}", limit=f"{limits['file_mb']:g}")
        )
    return data


def send(call: wire.Call, blob: bytes = b"", descriptors: Sequence[int] = ()) -> int:
    """Send one frame without waiting for a reply. Returns its call number."""
    assert connection
    is_small = len(blob) < _LARGE_BLOB
    start = frame(number := next(_numbers), call, blob)
    with _sending:
        sent = send_descriptors(connection, start, list(descriptors)) if descriptors else 0
        if sent < len(start):
            connection.sendall(start[sent:])
        if not is_small:
            connection.sendall(blob)
    return number


def frame(number: int, call: wire.Call, blob: bytes) -> bytes:
    """A call as it is sent. A large blob is left out, so that it need not be copied."""
    if len(head := _encode(call)) > wire.MAX_HEAD:
        raise ValueError(render("sdk.call_too_long"))
    return wire.PREFIX.pack(number, len(head), len(blob)) + head + (blob if len(blob) < _LARGE_BLOB else b"")


def receive() -> tuple[int, Any]:
    """Read one frame from the host. Returns its call number and its message."""
    assert connection
    prefix, ancillary, _, _ = connection.recvmsg(wire.PREFIX.size, _ANCILLARY, socket.MSG_WAITALL)
    number, size, _ = wire.PREFIX.unpack(_read_exactly(prefix, wire.PREFIX.size))
    reply = marshal.loads(_read_exactly(b"", size))
    if not ancillary:
        return number, reply
    (descriptor,) = _DESCRIPTOR.unpack(ancillary[0][2])
    os.set_inheritable(descriptor, False)  # as all of Python's descriptors are
    return number, (True, descriptor)


def _read_exactly(data: bytes, size: int) -> bytes:
    """Extend `data` to `size` bytes from the socket. The worker exits if the host has gone."""
    assert connection
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            os._exit(0)  # the host has gone
        data += more
    return data


def _await_reply(number: int) -> tuple[bool, Any]:
    """Wait for one call's reply, reading the socket unless another thread already does."""
    global _reading
    with _lock:
        while _reading and number not in _replies:
            _arrival.wait()
        if number in _replies:
            return _replies.pop(number)
        _reading = True
    try:
        assert connection
        _poller.register(connection, select.POLLIN)
        _spinner.poll(_poller)
        while True:
            answered, reply = receive()
            if answered == number:
                return reply  # type: ignore[no-any-return]
            with _arrival:
                _replies[answered] = reply
                _arrival.notify_all()
    finally:
        with _lock:
            _reading = False
            if len(_busy) > 1:
                _arrival.notify_all()
