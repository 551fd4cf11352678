"""Run one command, report on it, and kill all that it started when the host hangs up."""

import contextlib
import os
import select
import signal
import socket
import struct

from cortex.sandbox import family
from cortex_sdk import kernel

# Two reports of two numbers each: (keeper's id, command's id or minus an errno), then (0, exit code).
REPORT = struct.Struct("<ii")
ALL_GONE = b"."  # the last word of a keeper that was not killed

_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def keep(
    argv: list[bytes], cwd: bytes, env: dict[bytes, bytes], umask: int | None, streams: list[int], line: socket.socket
) -> None:
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    if umask is not None:
        os.umask(umask & 0o777)
    try:
        os.chdir(cwd)
        pid = _spawn(argv, env, streams)
    except OSError as error:
        line.sendall(REPORT.pack(os.getpid(), -(error.errno or 1)))
        return
    may_run = True
    try:
        for stream in streams:
            os.close(stream)
        line.sendall(REPORT.pack(os.getpid(), pid))
        while may_run and line.fileno() not in select.select([line.fileno(), woken], [], [])[0]:
            os.read(woken, 4096)
            may_run = _reap(pid, line)
    finally:
        if may_run:
            family.kill(-pid)  # without a subreaper, the group is all that is known of its orphans
            family.kill_own()
        line.sendall(ALL_GONE)


def _spawn(argv: list[bytes], env: dict[bytes, bytes], streams: list[int]) -> int:
    os.environb[b"PATH"] = env.get(b"PATH", os.defpath.encode())  # the search uses our own PATH
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    # A new session has no terminal, so nothing can prompt for a password. The keeper makes it, since not every
    # build of Python has `posix_spawn(setsid=True)`.
    os.setsid()
    return os.posix_spawnp(argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS)


def _reap(pid: int, line: socket.socket) -> bool:
    """Report the command's exit. Returns whether anything may still be running."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                line.sendall(REPORT.pack(0, os.waitstatus_to_exitcode(ended[1])))
        return True
    try:
        os.killpg(pid, 0)
    except OSError:
        return False
    return True
