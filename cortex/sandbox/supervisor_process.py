"""The supervisor process and its launchers."""

import contextlib
import gc
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

from cortex.sandbox import backends, ipc, process_tree
from cortex_sdk import kernel

_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    host = os.getppid()
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    kernel.prctl(kernel.SET_NAME, b"cortex-super")  # out of the way of `pkill python`
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    gc.disable()
    launchers: set[int] = set()
    try:
        # A fork of the host may hold our socket open, so its end is not the only sign of the host's.
        while os.getppid() == host:
            if select.select([control], [], [], 1)[0]:
                _serve_host(control, launchers)
    except (EOFError, ConnectionError):
        pass
    finally:
        process_tree.kill_own()


def _serve_host(control: socket.socket, launchers: set[int]) -> None:
    profile, descriptors = ipc.receive(control)
    launchers -= {pid for pid in launchers if os.waitpid(pid, os.WNOHANG)[0]}
    if profile is None:
        process_tree.kill_own(spared=launchers)
        ipc.send(control, None)
        return
    with socket.socket(fileno=descriptors[0]) as requests:
        launchers.add(_fork(partial(_run_launcher, backends.Profile(*profile), requests), closing=control))


def _run_launcher(profile: backends.Profile, requests: socket.socket) -> None:
    try:
        exposed = backends.named(profile.backend).enter(profile)
    except OSError as error:
        ipc.send(requests, str(error))
        return
    kernel.prctl(kernel.SET_DUMPABLE, 0)  # commands share our confinement, and could otherwise read or steer us
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    ipc.send(requests, exposed)
    with contextlib.suppress(EOFError):
        while True:
            (argv, cwd, env, umask), (*streams, status) = ipc.receive(requests)
            with socket.socket(fileno=status) as status_socket, contextlib.suppress(OSError):
                _fork(partial(_run_reaper, argv, cwd, env, umask, streams, status_socket), closing=requests)
            for stream in streams:
                os.close(stream)
    with contextlib.suppress(ChildProcessError):
        os.wait()  # returns when the last keeper has gone; until then, they are not strays


def _fork(job: Callable[[], None], closing: socket.socket) -> int:
    if pid := os.fork():
        return pid
    try:
        closing.close()
        job()
    finally:
        os._exit(0)


def _run_reaper(
    argv: list[bytes],
    cwd: bytes,
    env: dict[bytes, bytes],
    umask: int | None,
    streams: list[int],
    status_socket: socket.socket,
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
        status_socket.sendall(ipc.REPORT.pack(os.getpid(), -(error.errno or 1)))
        return
    may_run = True
    try:
        for stream in streams:
            os.close(stream)
        status_socket.sendall(ipc.REPORT.pack(os.getpid(), pid))
        while may_run and status_socket.fileno() not in select.select([status_socket.fileno(), woken], [], [])[0]:
            os.read(woken, 4096)
            may_run = _reap(pid, status_socket)
    finally:
        if may_run:
            process_tree.kill(-pid)  # without a subreaper, the group is all that is known of its orphans
            process_tree.kill_own()
        status_socket.sendall(ipc.ALL_GONE)


def _spawn(argv: list[bytes], env: dict[bytes, bytes], streams: list[int]) -> int:
    os.environb[b"PATH"] = env.get(b"PATH", os.defpath.encode())  # the search uses our own PATH
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    # A new session has no terminal, so nothing can prompt for a password. The keeper makes it, since not every
    # build of Python has `posix_spawn(setsid=True)`.
    os.setsid()
    return os.posix_spawnp(argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS)


def _reap(pid: int, status_socket: socket.socket) -> bool:
    """Report the command's exit. Returns whether anything may still be running."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                status_socket.sendall(ipc.REPORT.pack(0, os.waitstatus_to_exitcode(ended[1])))
        return True
    try:
        os.killpg(pid, 0)
    except OSError:
        return False
    return True
