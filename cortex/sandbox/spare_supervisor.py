"""Start supervisor processes. While any idle session has given its own back, one is kept started for the first to wake.

That saves the session the start of Python. A supervisor knows nothing of a session until it is sent a profile.
"""

import contextlib
import os
import socket
import subprocess
import threading
from typing import NamedTuple

from cortex.sandbox.interpreters import inheritance, start_connected
from cortex.util import log


class SupervisorProcess(NamedTuple):
    process: subprocess.Popen[bytes]
    control: socket.socket

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def stop(self) -> None:
        """It kills every command as it ends."""
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)
        self.control.close()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


_lock = threading.RLock()
_expected: set[int] = set()  # the ids of the owners that will want one
_spare: tuple[object, SupervisorProcess] | None = None  # with what it has inherited


def take(owner: object) -> SupervisorProcess:
    """A process for the caller to `stop`. Raises OSError."""
    global _spare
    with _lock:
        _expected.discard(id(owner))
        spare, _spare = _spare, None
        _refill()
    if spare:
        if spare[0] == inheritance() and not spare[1].has_ended:
            return spare[1]
        spare[1].stop()
    return _start()


def expect(owner: object) -> None:
    """Keep a process ready, until `take` or `cancel`."""
    with _lock:
        _expected.add(id(owner))
        _refill()


def cancel(owner: object) -> None:
    global _spare
    with _lock:
        _expected.discard(id(owner))
        if _expected or not _spare:
            return
        spare, _spare = _spare, None
    spare[1].stop()


def _refill() -> None:
    global _spare
    if _expected and not _spare:
        with log.log_errors("no spare supervisor was started", OSError):
            _spare = inheritance(), _start()


def _start() -> SupervisorProcess:
    process, control = start_connected("cortex.sandbox.supervisor_process")
    log.debug("started the supervisor process %s", process.pid)
    return SupervisorProcess(process, control)


def _forget() -> None:
    global _lock, _expected, _spare
    _lock, _expected, _spare = threading.RLock(), set(), None


os.register_at_fork(after_in_child=_forget)  # the spare is the parent's
