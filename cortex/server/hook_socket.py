"""The socket on which `cortex mcp` takes hooks. The first hook starts `cortex.hooks.server`, which then answers them.

A project without hooks so pays for no process. `cortex.hooks.client` says who can reach the socket, and how.
"""

import contextlib
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from cortex.hooks import client
from cortex.sandbox.interpreters import start_module
from cortex.util import log
from cortex.util.files import remove

_PAUSE_AFTER_FAILURE = 10  # seconds; a damaged store must not cost a new process for every call
_EXIT_SECONDS = 2


@contextlib.contextmanager
def serving_hooks(root: str) -> Iterator[None]:
    """Where that is not possible, hooks judge by themselves."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "linux":
            with log.log_errors("hooks cannot be served", OSError):
                listener = stack.enter_context(_listening(root))
                stack.enter_context(contextlib.closing(_Starter(listener)))
        yield


@contextlib.contextmanager
def _listening(root: str) -> Iterator[socket.socket]:
    os.makedirs(os.path.dirname(directory := client.address_directory()), mode=0o700, exist_ok=True)
    os.makedirs(directory, mode=0o700, exist_ok=True)
    for name in os.listdir(directory):
        with contextlib.suppress(OSError, ValueError):
            if name.startswith(f"{client.FORMAT} ") and not client.socket_path(name):
                remove(f"{directory}/{name}")  # its server was killed
    with socket.socket(socket.AF_UNIX) as listener:
        handle = _bind_without_name(listener, directory)
        listener.listen()
        address = os.path.join(directory, client.address(root, handle))
        os.close(os.open(address, os.O_WRONLY | os.O_CREAT, 0o600))
        try:
            yield listener
        finally:
            remove(address)
            os.close(handle)


def _bind_without_name(listener: socket.socket, directory: str) -> int:
    """Returns a descriptor of the socket's file, which is then the only way to it."""
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, parent := os.open(directory, os.O_PATH))
        listener.bind(path := f"/proc/self/fd/{parent}/{os.urandom(8).hex()}")  # a socket's path must be short
        stack.callback(os.unlink, path)
        os.chmod(path, 0o600)
        return os.open(path, os.O_PATH)


class _Starter:
    """Starts the hook server whenever a hook connects and none is running."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._closed, self._open = os.pipe()  # the hook server reads it too, so it ends even if this process is killed
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._run, name="cortex-hooks", daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.close(self._open)
        self._thread.join(_EXIT_SECONDS)
        if self._process:
            self._process.kill()
        self._thread.join()
        os.close(self._closed)

    def _run(self) -> None:
        next_start = 0.0
        while self._closed not in select.select([self._listener.fileno(), self._closed], [], [])[0]:
            with log.log_errors("the hook server could not be started", OSError):
                self._listener.accept()[0].close()  # this hook is quicker by itself than the server's start
                if time.monotonic() >= next_start:
                    self._process = start_module(
                        "cortex.hooks.server", self._listener, stdin=self._closed, stderr=subprocess.DEVNULL
                    )
                    exit_code = self._process.wait()
                    log.debug("the hook server ended with the exit code %s", exit_code)
                    next_start = time.monotonic() + _PAUSE_AFTER_FAILURE if exit_code else 0
