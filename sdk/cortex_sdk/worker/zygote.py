"""The process that forks workers. It has the modules loaded, has never seen a program, and ends with its host.

A host's sessions share it, so it is told nothing about any of them. `cortex.sandbox.zygote` is the host's side, and
sends process ids over the control socket. An id names a worker to kill and reap, and 0 asks for a new one. The answer
to that is the new worker's id, its socket and the pipe of its output, or a negative errno.

Before the protocol of `wire` begins, a worker reads from its socket a size, and then its session's workspace and
variables as `marshal` data.
"""

import _socket
import faulthandler
import gc
import io
import marshal
import os
import resource
import select
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NoReturn

from cortex_sdk import channel, kernel, wire
from cortex_sdk.worker import bootstrap, forking, program, running_line

_ARENA_MAX = -8  # M_ARENA_MAX of mallopt(3)
_SIZE_WITHOUT_PROC = 128 << 20  # more than the address space of any zygote
_REAP_SECONDS = 0.02
_FAMILY, _TYPE, _RIGHTS = _socket.AF_UNIX, _socket.SOCK_STREAM, (_socket.SOL_SOCKET, _socket.SCM_RIGHTS)
_TWO_DESCRIPTORS = struct.Struct("2i")

_real = SimpleNamespace(close=os.close, kill=os.kill, waitpid=os.waitpid)  # `bootstrap` replaces these


def main() -> None:
    """Prepare the interpreter, and then fork workers until the host ends.

    The arguments are the control socket, and the name of the module that confines a worker.
    """
    control, host, setup = socket.socket(fileno=int(sys.argv[1])), os.getppid(), sys.argv[2]
    null = os.open(os.devnull, os.O_RDONLY)
    faulthandler.enable(null)  # each worker puts its socket in this descriptor's place, so dumps reach the host
    running_line.dump_on_signal(null)
    kernel.prctl(kernel.SET_NAME, b"cortex-worker")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if hasattr(kernel.libc, "mallopt"):
        kernel.libc.mallopt(_ARENA_MAX, 1)  # each further arena takes 64 MiB of the memory limit
    confine = import_module(setup).prepare()
    os.environb.clear()
    size = _virtual_size()
    names = bootstrap.prepare()
    program.exempt_thread_stacks()
    sys.stdout = sys.__stdout__ = _unbuffered(1)  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = _unbuffered(2)  # type: ignore[misc]
    program.warm_up()
    gc.freeze()  # a collection in a worker would otherwise touch, and so copy, every shared page
    gc.enable()  # the process starts with it off
    forking.fill_heap_gaps()
    _serve(control, host, partial(_run_worker, null, confine, names, size))
    os._exit(0)


def _serve(control: socket.socket, host: int, run_worker: Callable[[int, int], NoReturn]) -> None:
    # Each worker's id, with our copy of the host's end of its socket. macOS may shut down a socket that nobody holds
    # while it is on its way, and a spare worker's is on its way until a session takes it.
    workers: dict[int, int] = {}
    dying: list[int] = []  # not waited for, since the next fork is more urgent
    try:
        # A fork of the host may hold our socket open, so the parent's pid is checked too.
        while os.getppid() == host:
            if select.select([control], [], [], _REAP_SECONDS if dying else 1)[0]:
                if not (message := control.recv(wire.PID.size, socket.MSG_WAITALL)):
                    break
                if not (pid := wire.PID.unpack(message)[0]):
                    _fork_worker(control, workers, run_worker)
                elif pid in workers:  # only once it is reaped may its id go to another process
                    _real.close(workers.pop(pid))
                    _real.kill(pid, signal.SIGKILL)
                    dying.append(pid)
            while dying and _real.waitpid(dying[0], os.WNOHANG)[0]:
                del dying[0]
    except ConnectionError:
        pass
    finally:
        for pid in workers:
            _real.kill(pid, signal.SIGKILL)
        for pid in (*workers, *dying):
            _real.waitpid(pid, 0)


def _fork_worker(control: socket.socket, workers: dict[int, int], run_worker: Callable[[int, int], NoReturn]) -> None:
    """Fork a worker and send it to the host. A failure is sent too, since other sessions' workers must go on.

    It uses `_socket`, since each object that Python code touches here costs a copied page in every turn.
    """
    opened: list[int] = []
    pid = 0
    try:
        opened += map(_socket.socket.detach, _socket.socketpair())
        opened += os.pipe()
        ours, theirs, output, output_end = opened
        if (pid := forking.fork()) == 0:
            for descriptor in (control.fileno(), theirs, output, *workers.values()):
                _real.close(descriptor)
            run_worker(ours, output_end)
        control.sendmsg([wire.PID.pack(pid)], [(*_RIGHTS, _TWO_DESCRIPTORS.pack(theirs, output))])
        workers[pid] = opened.pop(1)
    except OSError as error:
        if pid:  # too many descriptors are on their way, or the host has gone
            _real.kill(pid, signal.SIGKILL)
            _real.waitpid(pid, 0)
        control.sendall(wire.PID.pack(-(error.errno or 1)))
    for descriptor in opened:
        _real.close(descriptor)


def _run_worker(
    dumps: int, confine: Callable[[], None], names: dict[str, Any], size: int | None, ours: int, output_end: int
) -> NoReturn:
    """The life of a worker: confine itself, wait for a session and then for a program, run it, exit.

    `size` is the memory that the interpreter has without a program, which the limit does not count.
    """
    connection: socket.socket = _socket.socket(_FAMILY, _TYPE, 0, ours)  # type: ignore[assignment]
    try:
        channel.connection = connection
        os.dup2(ours, dumps, inheritable=False)
        os.dup2(output_end, 1)
        os.dup2(output_end, 2)
        _real.close(output_end)
        kernel.prctl(kernel.SET_PDEATHSIG, signal.SIGKILL)
        confine()
        if not select.select([ours], [], [], 0)[0]:
            program.rehearse(names)  # there is time to copy the pages that any program will write to
        (length,) = wire.PID.unpack(_read(connection, wire.PID.size))
        bootstrap.enter(*marshal.loads(_read(connection, length)))
        start = wire.Start(*channel.receive()[1])
        channel.limits = start.limits
        program.run(names, start.code, start.inputs, size and size + int(start.limits["memory_mb"] * (1 << 20)))
    except BaseException as error:
        connection.sendall(f"Fatal Python error: {error!r}\n".encode())
        # The frames are for the host's log. Reading their source would be a call, which the host no longer answers.
        for frame, line in traceback.walk_tb(error.__traceback__):
            connection.sendall(os.fsencode(f"  {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}\n"))
    finally:
        os._exit(0)


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            os._exit(0)  # the host has gone
        data += more
    return data


def _virtual_size() -> int | None:
    """This process's address space in bytes. None on macOS, where only the host can limit a worker's memory."""
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[0]) * resource.getpagesize()
    except OSError:
        return _SIZE_WITHOUT_PROC if sys.platform == "linux" else None


def _unbuffered(descriptor: int) -> io.TextIOWrapper:
    raw = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
