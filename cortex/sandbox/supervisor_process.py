"""The processes between the host and a command. `supervisor` is the host's side, and `ipc` has the
messages.

- The supervisor forks a launcher for each profile. It is not confined, so where the back end limits signals, no command
  can kill it. It inherits and kills the processes of a reaper that was killed, and everything when the host ends.
- A launcher confines itself once, and forks a reaper ahead of each command. That is cheaper than confining each
  command, and lets the commands of one profile signal each other.
- A reaper starts one command and reports its exit. It is a subreaper, so it inherits whatever the command leaves
  running, even after `setsid`. It kills all of that when the host closes the status socket, by choice or by dying.
- In the strict sandbox, one more process holds the session's private network, and makes sockets in it for the host.
"""

import contextlib
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module

from cortex.sandbox import backends, ipc, process_tree
from cortex.util import log
from cortex_sdk import kernel

_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def main() -> None:
    """Run the supervisor until the host ends. The argument on the command line is the socket to the host."""
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    host = os.getppid()
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    kernel.prctl(kernel.SET_NAME, b"cortex-super")  # so that `pkill python` misses it
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux" and not select.select([control], [], [], 0)[0]:
        with contextlib.suppress(ImportError):  # a spare has time to load what each launcher would
            import_module("cortex.sandbox.backends.launcher_setup")
    launchers: set[int] = set()
    try:
        # A fork of the host may hold our socket open, so the parent's pid is checked too.
        while os.getppid() == host:
            if select.select([control], [], [], 1)[0]:
                _serve_host(control, launchers)
    except (EOFError, ConnectionError):
        pass
    finally:
        process_tree.kill_descendants()


def _serve_host(control: socket.socket, launchers: set[int]) -> None:
    """Handle one message: fork a launcher or the network's process, or on None kill what no launcher owns."""
    profile, descriptors = ipc.receive(control)
    launchers -= {pid for pid in launchers if os.waitpid(pid, os.WNOHANG)[0]}
    if profile is None:
        process_tree.kill_descendants(spared=launchers)
        ipc.send(control, None)
        return
    with socket.socket(fileno=descriptors[0]) as requests:
        if profile == ipc.NETWORK:
            job = partial(_run_network, requests)
        else:
            job = partial(_run_launcher, backends.Profile(*profile), requests, descriptors[1:])
        launchers.add(_fork(job, closing=control))
    for namespace in descriptors[1:]:
        os.close(namespace)


def _run_network(requests: socket.socket) -> None:
    """Make a private network, and then sockets in it until the host hangs up. A socket stays in its network."""
    from cortex.sandbox.backends import namespaces

    try:
        ipc.send(requests, None, namespaces.new_network())
    except OSError as error:
        ipc.send(requests, error.strerror or str(error))
        return
    with contextlib.suppress(EOFError):
        while True:
            arguments, _ = ipc.receive(requests)
            try:
                with socket.socket(*arguments) as made:
                    ipc.send(requests, None, [made.fileno()])
            except OSError as error:
                ipc.send(requests, error.errno)


def _run_launcher(profile: backends.Profile, requests: socket.socket, network: list[int]) -> None:
    """Confine this process, and then pass each request to a new reaper until the host closes the socket."""
    try:
        if network:
            from cortex.sandbox.backends import namespaces

            namespaces.join(network)
        exposed, update = backends.named(profile.backend).enter(profile)
    except OSError as error:
        log.exception("the %s back end could not apply a profile", profile.backend)
        ipc.send(requests, str(error))
        return
    # Commands share this process's confinement, and could otherwise trace it or read its memory.
    kernel.prctl(kernel.SET_DUMPABLE, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    ipc.send(requests, exposed)
    with contextlib.suppress(EOFError):
        while True:
            with contextlib.ExitStack() as opened:
                # The reaper is forked before its command is known, since forking is a third of a short command.
                reaper = _fork_reaper(requests, opened, [])
                (fields, newer), descriptors = ipc.receive(requests)
                for descriptor in descriptors:
                    opened.callback(os.close, descriptor)
                try:
                    if update:
                        update(newer and backends.Profile(*newer))
                    try:
                        ipc.send(reaper, fields, descriptors)
                    except ConnectionError:  # it was killed while it waited, or there was no room for a process then
                        ipc.send(_fork_reaper(requests, opened, descriptors), fields, descriptors)
                except OSError as error:
                    log.exception("a command could not be started")
                    with contextlib.suppress(OSError):
                        os.write(descriptors[-1], ipc.REPORT.pack(0, -(error.errno or 1)))
    with contextlib.suppress(ChildProcessError):
        # SIGCHLD is ignored, so this waits for every reaper. If the launcher left earlier, the supervisor would
        # inherit them and take them for orphans.
        os.wait()


def _fork_reaper(requests: socket.socket, opened: contextlib.ExitStack, others: list[int]) -> socket.socket:
    """Returns the socket on which a new reaper waits for its command. It closes the descriptors in `others`."""
    ours, theirs = socket.socketpair()
    opened.enter_context(ours)

    def job() -> None:
        ours.close()
        for descriptor in others:
            os.close(descriptor)
        _run_reaper(theirs)

    with theirs, contextlib.suppress(OSError):
        _fork(job, closing=requests)
    return ours


def _fork(job: Callable[[], None], closing: socket.socket) -> int:
    """Run `job` in a child process, which first closes the parent's socket. Returns the child's pid."""
    if pid := os.fork():
        return pid
    try:
        closing.close()
        job()
    except BaseException:
        log.exception("a launcher or reaper process failed")
    finally:
        os._exit(0)


def _run_reaper(launcher: socket.socket) -> None:
    """Wait for a command, start it, report on it, and stay until all its processes have ended or the host hangs up."""
    is_subreaper = kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)  # otherwise an orphan's end sends no signal
    wakeup_read, wakeup_write = os.pipe()
    os.set_blocking(wakeup_write, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup_write, warn_on_full_buffer=False)
    try:
        with launcher:
            fields, (*streams, status) = ipc.receive(launcher)
    except EOFError:
        return
    request, status_socket = ipc.CommandRequest(*fields), socket.socket(fileno=status)
    if request.umask is not None:
        os.umask(request.umask & 0o777)
    try:
        os.chdir(request.cwd)
        pid = _spawn(request.argv, request.env, streams)
    except OSError as error:
        status_socket.sendall(ipc.REPORT.pack(os.getpid(), -(error.errno or 1)))
        return
    has_processes = True
    try:
        for stream in streams:
            os.close(stream)
        status_socket.sendall(ipc.REPORT.pack(os.getpid(), pid))
        while has_processes:
            ready = select.select([status_socket.fileno(), wakeup_read], [], [], None if is_subreaper else 0.5)[0]
            if status_socket.fileno() in ready:
                break
            if ready:
                os.read(wakeup_read, 4096)
            has_processes = _reap(pid, status_socket)
    finally:
        if has_processes:
            process_tree.kill_descendants()  # first: without subreapers, a child may be lost once its parent has ended
            process_tree.kill_group(pid, os.getpid())  # on such a system, only the process group finds orphans
            process_tree.kill_descendants()
        status_socket.sendall(ipc.ALL_GONE)


def _spawn(argv: list[bytes], env: dict[bytes, bytes], streams: list[int]) -> int:
    os.environb[b"PATH"] = env.get(b"PATH", os.defpath.encode())  # `posix_spawnp` searches this process's PATH
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    # A new session has no terminal, so nothing can prompt for a password. The reaper makes it, since not every
    # build of Python has `posix_spawn(setsid=True)`.
    os.setsid()
    return os.posix_spawnp(argv[0], argv, env, file_actions=actions, setpgroup=0, setsigdef=_RESET_SIGNALS)


def _reap(pid: int, status_socket: socket.socket) -> bool:
    """Collect the children that have ended, and report the command's own exit. Returns whether any may still run."""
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
