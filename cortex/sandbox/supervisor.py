"""The host's side of the supervisor: start commands under a profile."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import BinaryIO, NamedTuple

from cortex.sandbox import backends, ipc
from cortex.sandbox.backends import Profile
from cortex.sandbox.child import Child
from cortex_sdk import kernel

Text = str | bytes

# Python reads the time zone as it starts, and not every build has `time.tzset` to read it again.
_INHERITED_VARIABLES = ("LD_LIBRARY_PATH", "TZ", "TZDIR", kernel.ABI_LIMIT)


class SandboxError(OSError):
    """A command did not start because of the sandbox, and not because of the command."""


class Captured(NamedTuple):
    stdout: bytes
    stderr: bytes
    exit_code: int
    overflowed: bool


class Supervisor:
    """Starts its process on first use, and again if that was killed."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        self._control: socket.socket | None = None
        self._launchers: dict[Profile, socket.socket] = {}
        self.exposed: set[str] = set()  # protected directories that this system could not protect

    def start(
        self,
        profile: Profile,
        argv: Sequence[Text],
        cwd: Text,
        env: Mapping[bytes, bytes],
        streams: list[int],
        umask: int | None = None,
    ) -> Child:
        """`streams` are its stdin, stdout and stderr, which stay the caller's to close."""
        request = (
            backends.named(profile.backend).wrap(profile, [os.fsencode(word) for word in argv]),
            os.fsencode(cwd),
            dict(env),
            umask,
        )
        if any(b"\0" in text for text in (*request[0], request[1], *env, *env.values())):
            raise ValueError("embedded null byte")
        if not argv or not argv[0] or any(not name or b"=" in name for name in env):
            raise ValueError("empty command, or an illegal name for a variable")
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                self._request(profile, request, [*streams, theirs.fileno()])
            child = Child(ours, self._sweep)
        except (ConnectionError, EOFError):
            ours.close()
            raise SandboxError("the process that starts commands was killed; try again") from None
        if child.pid < 0:
            raise OSError(-child.pid, os.strerror(-child.pid), os.fsdecode(argv[0] if os.path.isdir(cwd) else cwd))
        return child

    def start_piped(
        self,
        profile: Profile,
        argv: Sequence[Text],
        cwd: Text,
        env: Mapping[bytes, bytes],
        stdin: bytes = b"",
        umask: int | None = None,
    ) -> tuple[Child, int, int]:
        """Returns the child, and pipes with its stdout and stderr."""
        given = _input_descriptor(stdin)
        out, out_end = os.pipe()
        err, err_end = os.pipe()
        try:
            return self.start(profile, argv, cwd, env, [given, out_end, err_end], umask), out, err
        except BaseException:
            os.close(out)
            os.close(err)
            raise
        finally:
            for descriptor in (given, out_end, err_end):
                os.close(descriptor)

    def capture(
        self,
        profile: Profile,
        argv: Sequence[Text],
        cwd: Text,
        env: Mapping[bytes, bytes],
        *,
        max_bytes: int,
        running: set[Child] | None = None,
    ) -> Captured:
        """Run one of our own helpers to its end. While it runs it is in `running`, for others to stop.

        It writes to files in memory: a pipe would wake the host for each of its thousands of small writes.
        """
        running = set() if running is None else running
        with open(os.devnull, "rb") as given, _scratch_file() as out, _scratch_file() as err:
            running.add(child := self.start(profile, argv, cwd, env, [file.fileno() for file in (given, out, err)]))
            try:
                while (exit_code := child.wait(0.02)) is None:
                    if any(os.fstat(file.fileno()).st_size > max_bytes for file in (out, err)):
                        child.stop()
            except BaseException:
                child.stop()
                raise
            finally:
                running.discard(child)
            out.seek(0)
            err.seek(0)
            size = os.fstat(out.fileno()).st_size
            stderr = err.read(min(os.fstat(err.fileno()).st_size, max_bytes))
            return Captured(out.read(min(size, max_bytes)), stderr, exit_code, size > max_bytes)

    def retire(self) -> None:
        """Let go of the launchers, whose profiles are out of date. Running commands go on."""
        with self._lock:
            while self._launchers:
                self._launchers.popitem()[1].close()

    def close(self) -> None:
        with self._lock:
            self.retire()
            if self._control and self._process:
                with contextlib.suppress(OSError):
                    self._control.shutdown(socket.SHUT_RDWR)
                self._control.close()
                try:
                    self._process.wait(5)
                except subprocess.TimeoutExpired:
                    self._process.kill()
                    self._process.wait()
            self._control = self._process = None

    def _request(self, profile: Profile, request: object, descriptors: list[int]) -> None:
        with self._lock:
            if self._process and self._process.poll() is not None:
                self.close()
            try:
                ipc.send(self._launcher(profile), request, descriptors)
            except (ConnectionError, TimeoutError):
                if dead := self._launchers.pop(profile, None):
                    dead.close()
                ipc.send(self._launcher(profile), request, descriptors)

    def _launcher(self, profile: Profile) -> socket.socket:
        if profile not in self._launchers:
            ours, theirs = socket.socketpair()
            ours.settimeout(30)
            with theirs:
                ipc.send(self._control_socket(), tuple(profile), [theirs.fileno()])
            answer, _ = ipc.receive(ours)
            if isinstance(answer, str):
                ours.close()
                raise SandboxError(f"the command was not run, because its confinement could not be set up: {answer}")
            self.exposed.update(answer)
            self._launchers[profile] = ours
        return self._launchers[profile]

    def _control_socket(self) -> socket.socket:
        if self._control is None:
            self._control, theirs = socket.socketpair()
            with theirs:
                self._process = start_module("cortex.sandbox.supervisor_process", theirs, stdin=subprocess.DEVNULL)
        return self._control

    def _sweep(self) -> None:
        """Kill what a killed keeper left behind."""
        with self._lock, contextlib.suppress(OSError, EOFError):
            if self._control:
                ipc.send(self._control, None)
                ipc.receive(self._control)


class Bounded:
    """Gathers a command's output, and stops the command when there is too much."""

    def __init__(self, child: Child, limit: int) -> None:
        self._child = child
        self._remaining = limit
        self._parts: list[bytes] = []
        self.overflowed = False

    def add(self, data: bytes) -> None:
        if self.overflowed:
            return
        self._parts.append(data[: self._remaining])
        self._remaining -= len(data)
        if self._remaining < 0:
            self.overflowed = True
            self._child.stop()

    def data(self) -> bytes:
        self._parts = [b"".join(self._parts)]
        return self._parts[0]


def start_module(
    module: str, channel: socket.socket, *, stdin: int, stderr: int | None = None
) -> subprocess.Popen[bytes]:
    """In a session of its own, away from the workspace and the user's variables. Its argument is the channel."""
    return subprocess.Popen(
        _module_command(module, str(channel.fileno())),
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
        pass_fds=[channel.fileno()],
        cwd="/",
        env={name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ},
        start_new_session=True,
    )


def _module_command(module: str, *arguments: str) -> list[str]:
    """Run one of our modules with -I, since a directory of the same name in the user's repository would shadow it."""
    # -I also hides a user-site or PYTHONPATH install, so the places of our own imports are passed on.
    needed = ("cortex", "cortex_sdk", "cortex_prompts", "msgspec")
    paths = dict.fromkeys(os.path.dirname(__import__(name).__path__[0]) for name in needed)
    code = f"import sys; sys.path += [p for p in {list(paths)!r} if p not in sys.path]; import {module} as m; m.main()"
    return [sys.executable, "-I", "-X", "utf8", "-c", code, *arguments]


def _scratch_file() -> BinaryIO:
    if (descriptor := kernel.memory_file(b"cortex")) >= 0:
        return open(descriptor, "w+b")
    import tempfile

    return tempfile.TemporaryFile()


def _input_descriptor(data: bytes) -> int:
    """A descriptor from which the data can be read."""
    if not data:
        return os.open(os.devnull, os.O_RDONLY)
    readable, writable = os.pipe()

    def feed() -> None:
        with contextlib.suppress(BrokenPipeError), open(writable, "wb") as pipe:
            pipe.write(data)

    if len(data) <= 512:  # fits into any pipe
        feed()
    else:
        threading.Thread(target=feed, daemon=True).start()
    return readable
