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

from cortex.sandbox import backends, family, ipc
from cortex.sandbox.keeper import keep
from cortex_sdk import kernel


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
                _obey(control, launchers)
    except (EOFError, ConnectionError):
        pass
    finally:
        family.kill_own()


def _obey(control: socket.socket, launchers: set[int]) -> None:
    profile, descriptors = ipc.receive(control)
    launchers -= {pid for pid in launchers if os.waitpid(pid, os.WNOHANG)[0]}
    if profile is None:
        family.kill_own(spared=launchers)
        ipc.send(control, None)
        return
    with socket.socket(fileno=descriptors[0]) as requests:
        launchers.add(_fork(partial(_launch, backends.Profile(*profile), requests), closing=control))


def _launch(profile: backends.Profile, requests: socket.socket) -> None:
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
            with socket.socket(fileno=status) as line, contextlib.suppress(OSError):
                _fork(partial(keep, argv, cwd, env, umask, streams, line), closing=requests)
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
