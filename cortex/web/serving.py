"""Listen on loopback, and serve until a signal comes."""

import os
import socket
from collections.abc import Callable

import uvicorn

from cortex.types import CortexError
from cortex.web.app import build
from cortex.web.state import ServerState

HOST = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port), backlog=1024)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise CortexError(f"cannot listen on {HOST}:{port}: {why}; --port picks another port") from None
    # Connections inherit it. Without it, each answer on a kept connection waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(site: ServerState, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    config = uvicorn.Config(
        build(site),
        access_log=False,  # a webhook's address holds its secret
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    config.load()
    on_ready()
    uvicorn.Server(config).run([listener])
