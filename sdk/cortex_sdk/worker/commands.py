"""Replacements for `subprocess`, `os.system`, `os.kill` and the `os.wait` functions. The host starts each process.

The worker is not the parent of these processes, so waiting for one and signalling one are calls to the host too.
"""

import contextlib
import errno
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, wire

_children: set[int] = set()  # the pids of the commands that this program has started
_putenv_changes: dict[bytes, bytes | None] = {}  # commands see these, and `os.environ` does not
_pending_input = threading.local()  # what `subprocess.run` is about to send, so that rules can judge it


def replacements() -> dict[Any, Callable[..., Any]]:
    """Each function of the standard library, with the one to use in its place."""
    real_kill, real_run, real_put, real_unset = os.kill, subprocess.run, os.putenv, os.unsetenv

    def kill(pid: int, number: int) -> None:
        if pid == os.getpid():
            real_kill(pid, number)
        else:
            channel.request(wire.Signal(abs(pid), number))

    def putenv(name: Any, value: Any) -> None:
        real_put(name, value)
        _putenv_changes[os.fsencode(name)] = os.fsencode(value)

    def unsetenv(name: Any) -> None:
        real_unset(name)
        _putenv_changes[os.fsencode(name)] = None

    @wraps(real_run)
    def run(*arguments: Any, input: Any = None, **options: Any) -> Any:
        _pending_input.input = os.fsencode(input) if isinstance(input, (str, bytes)) else b""
        try:
            return real_run(*arguments, input=input, **options)
        finally:
            _pending_input.input = b""

    found: dict[Any, Callable[..., Any]] = {
        os.system: system,
        os.waitpid: waitpid,
        os.putenv: putenv,
        os.unsetenv: unsetenv,
        os.kill: kill,
        os.killpg: kill,
        subprocess.run: run,
    }
    if hasattr(os, "waitid"):  # macOS has it from 3.13 on
        found[os.waitid] = waitid
    return found


def patch_popen() -> None:
    """Replace the private methods with which `Popen` starts and polls a process. The rest of it works unchanged."""
    popen: Any = subprocess.Popen
    popen._execute_child = _execute_child
    popen._internal_poll = _internal_poll
    popen.__del__ = lambda self: None  # the host ends what is left
    popen.wait = _pausing_deadline(popen.wait, position=0)
    popen.communicate = _pausing_deadline(popen.communicate, position=1)


def system(command: str) -> int:
    return _wait_status(subprocess.call(command, shell=True))


def waitpid(pid: int, options: int) -> tuple[int, int]:
    exit_code = _exit_code(pid, options)
    return (0, 0) if exit_code is None else (pid, _wait_status(exit_code))


def waitid(idtype: int, pid: int, options: int) -> Any:
    """Replaces `os.waitid`. From Python 3.14 on, asyncio waits with it in a thread, and without it would block its
    loop.
    """
    if (exit_code := _exit_code(pid if idtype == os.P_PID else 0, options)) is None:
        return None
    how = os.CLD_EXITED if exit_code >= 0 else os.CLD_KILLED
    return os.waitid_result((pid, os.getuid(), signal.SIGCHLD, abs(exit_code), how))


def _exit_code(pid: int, options: int) -> int | None:
    if pid not in _children:
        raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
    exit_code: int | None = channel.request(wire.Wait(pid, block=not options & os.WNOHANG))
    return exit_code


def _wait_status(exit_code: int) -> int:
    """An exit code in the encoding of wait(2)."""
    return exit_code << 8 if exit_code >= 0 else -exit_code


def _execute_child(self: Any, args: Any, executable: Any, preexec_fn: Any, _close_fds: bool, *rest: Any) -> None:
    """Replaces `Popen._execute_child`: sends the command and its three streams to the host."""
    pass_fds, cwd, env, _startupinfo, _creationflags, shell, *pipes = rest[:12]
    _restore_signals, *identity, umask = rest[12:17]
    # `setsid` and `setpgrp` are accepted and skipped, since each command has a session of its own anyway.
    if pass_fds or preexec_fn not in (None, os.setsid, os.setpgrp) or identity != [None] * 3:
        raise PermissionError(render("sdk.popen_option"))
    argv = [os.fsencode(word) for word in ([args] if isinstance(args, (str, bytes, os.PathLike)) else args)]
    if shell and len(argv) > 1:
        argv, shell = [b"bash", b"-c", *argv], False
    elif executable and not shell:
        argv[0] = os.fsencode(executable)
    if env is None:
        variables = {name: value for name, value in {**os.environb, **_putenv_changes}.items() if value is not None}
    else:
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    command = wire.Command(argv, bool(shell), channel.absolute(cwd or "."), variables, umask if umask >= 0 else None)
    streams = [given if given != -1 else number for number, given in enumerate((pipes[0], pipes[3], pipes[5]))]
    stdin = channel.check_size(getattr(_pending_input, "input", b""), "The input")
    self.pid = channel.request(wire.Spawn(command, merged=streams[1] == streams[2]), stdin, streams)
    self._child_created = True
    _children.add(self.pid)
    self._close_pipe_fds(*pipes)


def _internal_poll(self: Any, _deadstate: int | None = None) -> Any:
    if self.returncode is None and _deadstate is None:
        self.returncode = channel.request(wire.Wait(self.pid, block=False))
    return self.returncode


def _pausing_deadline(method: Callable[..., Any], position: int) -> Callable[..., Any]:
    """Wrap a method of `Popen`, so that a wait with a timeout does not count against the turn's time limit.

    `position` is the index of `timeout` among the method's arguments.
    """

    @wraps(method)
    def waiting(self: Any, *arguments: Any, **options: Any) -> Any:
        timeout = arguments[position] if len(arguments) > position else options.get("timeout")
        if timeout and self.returncode is None:
            with contextlib.suppress(TypeError):  # the method itself reports a timeout that is not a number
                channel.request(wire.PauseDeadline(self.pid, timeout + 0.0))
        return method(self, *arguments, **options)

    return waiting
