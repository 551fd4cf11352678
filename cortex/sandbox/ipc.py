"""Messages with descriptors over a unix socket, and what they carry."""

import marshal
import os
import socket
import struct
from typing import Any

_SIZE = struct.Struct("<I")

# Two reports of two numbers each: (keeper's id, command's id or minus an errno), then (0, exit code).
REPORT = struct.Struct("<ii")
ALL_GONE = b"."  # the last word of a keeper that was not killed


def send(link: socket.socket, message: Any, descriptors: list[int] | None = None) -> None:
    body = marshal.dumps(message)
    data = _SIZE.pack(len(body)) + body
    sent = socket.send_fds(link, [data], descriptors) if descriptors else 0
    if sent < len(data):
        link.sendall(data[sent:])


def receive(link: socket.socket) -> tuple[Any, list[int]]:
    """The next message. Raises EOFError when the other side has gone."""
    try:
        prefix, descriptors, _, _ = socket.recv_fds(link, _SIZE.size, 4)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        prefix += _exactly(link, _SIZE.size - len(prefix))
        return marshal.loads(_exactly(link, _SIZE.unpack(prefix)[0])), descriptors
    except ConnectionError:
        raise EOFError from None


def _exactly(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := link.recv(size - len(data))):
            raise EOFError
        data += more
    return data
