"""The host's side of starting commands. `supervisor_process` is the other side.

Commands, jobs, project rules, MCP servers and helpers such as ripgrep all start in `Supervisor.start`, which is where a
profile's back end is applied.
"""

import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cortex.sandbox import backends, ipc, spare_supervisor
from cortex.sandbox.backends import Profile
from cortex.sandbox.captured import Captured
from cortex.sandbox.child import Child, readable
from cortex.sandbox.spare_supervisor import SupervisorProcess
from cortex.sandbox.streams import input_descriptor, scratch_file
from cortex.util import log

Text = str | bytes

_MAX_LAUNCHERS = 32


class SandboxError(OSError):
    """A command did not start because of the sandbox, and not because of the command."""


class _Launcher(NamedTuple):
    requests: socket.socket
    profile: Profile  # the newest that it was sent


class _Network(NamedTuple):
    requests: socket.socket
    namespaces: list[int]


class Supervisor:
    """Starts commands under profiles. The supervisor process starts on first use, and again if it was killed."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: SupervisorProcess | None = None
        self._launchers: dict[object, _Launcher] = {}  # by `_launcher_key`
        self._network: _Network | None = None
        self._networks_made = 0
        # The launcher's key for each command. One whose handle has been dropped is killed by its reaper.
        self._children: weakref.WeakKeyDictionary[Child, object] = weakref.WeakKeyDictionary()
        self._starting: list[None] = []  # one for each command that has no handle yet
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
        """Start a command. `streams` are its stdin, stdout and stderr, which stay the caller's to close.

        Raises ValueError for a malformed command, OSError if its program or directory cannot be used, and
        SandboxError if the sandbox failed. Under a back end that wraps commands, the wrapper is what finds a program
        missing, so that shows in the exit code instead.
        """
        words, directory = [os.fsencode(word) for word in argv], os.fsencode(cwd)
        if any(b"\0" in text for text in (*words, directory, *env, *env.values())):
            raise ValueError("embedded null byte")
        if not words or not words[0] or any(not name or b"=" in name for name in env):
            raise ValueError("empty command, or an illegal name for a variable")
        wrapped = backends.named(profile.backend).wrap(profile, words.copy())
        wrapper = None if wrapped == words else os.fsdecode(wrapped[0])
        if wrapper is not None and not os.path.isabs(wrapper):  # the command's own PATH would choose it
            raise SandboxError(f"the command was not run, because the sandbox's {wrapper} is not an absolute path")
        request = ipc.CommandRequest(wrapped, directory, dict(env), umask)
        ours, theirs = socket.socketpair()
        self._starting.append(None)
        try:
            with theirs:
                self._request(profile, tuple(request), [*streams, theirs.fileno()])
                _hold_until_answered(ours)
            child = Child(ours, self._kill_orphans)
            if child.pid >= 0:
                self._children[child] = _launcher_key(profile)
                return child
        except (ConnectionError, EOFError):
            ours.close()
            raise SandboxError("the process that starts commands was killed; try again") from None
        finally:
            self._starting.pop()
        code, has_directory = -child.pid, os.path.isdir(directory)
        if not child.reaper:
            raise SandboxError(f"the command was not run, because the sandbox failed: {os.strerror(code)}")
        if wrapper and has_directory:
            raise SandboxError(f"the command was not run, because {wrapper} did not start: {os.strerror(code)}")
        raise OSError(code, os.strerror(code), os.fsdecode(words[0] if has_directory else directory))

    def start_piped(
        self,
        profile: Profile,
        argv: Sequence[Text],
        cwd: Text,
        env: Mapping[bytes, bytes],
        stdin: bytes = b"",
        umask: int | None = None,
    ) -> tuple[Child, int, int]:
        """Like `start`, with `stdin` as the input. Returns the child, and pipes with its stdout and stderr."""
        given = input_descriptor(stdin)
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
        stdin: bytes = b"",
    ) -> Captured:
        """Run a helper such as ripgrep to its end. Meanwhile it is in `running`, so that others can stop it.

        It writes to files in memory, since a pipe would wake the host for each of its thousands of small writes.
        """
        running = set() if running is None else running
        with (
            scratch_file() if stdin else open(os.devnull, "rb") as given,
            scratch_file() as out,
            scratch_file() as err,
        ):
            if stdin:
                given.write(stdin)
                given.seek(0)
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

    @property
    def network_id(self) -> int:
        """A number that changes when the private network is made anew. Sockets of the old one are then useless."""
        with self._lock:
            self._close_if_killed()
            self._private_network()
            return self._networks_made

    def network_socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """A new socket that belongs to the private network of the `isolated` profiles. Raises OSError."""
        with self._lock:
            self._close_if_killed()
            requests = self._private_network().requests
            try:
                ipc.send(requests, (int(family), int(kind), protocol))
                code, made = ipc.receive(requests)
            except (EOFError, ConnectionError, TimeoutError):
                self._close_network()
                raise SandboxError("the process that holds the sandbox's network was killed; try again") from None
        if not made:
            raise OSError(code, os.strerror(code))
        return socket.socket(fileno=made[0])

    def retire(self) -> None:
        """Dismiss the launchers, because their profiles are out of date. Running commands go on."""
        with self._lock:
            while self._launchers:
                self._launchers.popitem()[1].requests.close()

    def release(self) -> bool:
        """End the processes that no running command needs, until the next command. Returns whether that was all."""
        with self._lock:
            if self._starting:
                return False
            children = [child for reference in self._children.keyrefs() if (child := reference())]
            needed = {self._children[child] for child in children if not child.gone}
            if self._process and not needed:
                self.close()
                spare_supervisor.expect(self)
            # A command's launcher stays, since it updates its mounts, and lets later commands signal it.
            for key in self._launchers.keys() - needed:
                self._launchers.pop(key).requests.close()
            return not needed

    def close(self) -> None:
        """End the supervisor process, which kills every command."""
        spare_supervisor.cancel(self)
        with self._lock:
            self.retire()
            self._close_network()
            if self._process:
                self._process.stop()
            self._process = None

    def _close_if_killed(self) -> None:
        if self._process and self._process.has_ended:
            self.close()

    def _request(self, profile: Profile, request: object, descriptors: list[int]) -> None:
        """Send a request to the profile's launcher. One that has died is replaced, once."""
        key = _launcher_key(profile)
        with self._lock:
            self._close_if_killed()
            if launcher := self._launchers.pop(key, None):
                is_current = launcher.profile == profile
                if is_current or not _uncovers(launcher.profile, profile):
                    with contextlib.suppress(ConnectionError, TimeoutError):
                        ipc.send(launcher.requests, (request, None if is_current else tuple(profile)), descriptors)
                        self._launchers[key] = _Launcher(launcher.requests, profile)
                        return
                launcher.requests.close()
            if len(self._launchers) >= _MAX_LAUNCHERS:
                self._launchers.pop(next(iter(self._launchers))).requests.close()  # the one that was used longest ago
            launcher = self._launchers[key] = self._start_launcher(profile)
            ipc.send(launcher.requests, (request, None), descriptors)

    def _start_launcher(self, profile: Profile) -> _Launcher:
        namespaces = self._private_network().namespaces if profile.isolated else []
        requests, exposed, _ = self._fork(tuple(profile), namespaces)
        log.debug("started a launcher for %s", profile._replace(replaced=()))
        self.exposed.update(exposed)
        return _Launcher(requests, profile)

    def _private_network(self) -> _Network:
        if self._network is None:
            requests, _, namespaces = self._fork(ipc.NETWORK, [])
            self._network = _Network(requests, namespaces)
            self._networks_made += 1
        return self._network

    def _close_network(self) -> None:
        if self._network:
            self.retire()
            self._network.requests.close()
            for namespace in self._network.namespaces:
                os.close(namespace)
            self._network = None

    def _fork(self, message: object, descriptors: list[int]) -> tuple[socket.socket, list[str], list[int]]:
        """Have the supervisor start a process. Returns the socket to that, and its first message and descriptors."""
        ours, theirs = socket.socketpair()
        ours.settimeout(30)
        with theirs:
            ipc.send(self._control_socket(), message, [theirs.fileno(), *descriptors])
            _hold_until_answered(ours)
        answer, received = ipc.receive(ours)
        if isinstance(answer, str):
            ours.close()
            raise SandboxError(f"the command was not run, because its confinement could not be set up: {answer}")
        return ours, answer, received

    def _control_socket(self) -> socket.socket:
        self._process = self._process or spare_supervisor.take(self)
        return self._process.control

    def _kill_orphans(self) -> None:
        """Have the supervisor kill the processes that it inherited from a killed reaper, and wait for that."""
        with self._lock, contextlib.suppress(OSError, EOFError):
            if self._process:
                ipc.send(self._process.control, None)
                ipc.receive(self._process.control)


def _hold_until_answered(ours: socket.socket) -> None:
    """Call it before closing the other end. macOS may shut down a socket that is closed while it is being passed."""
    readable([ours.fileno()], 2)


def _launcher_key(profile: Profile) -> object:
    """Profiles with the same key share a launcher, so that their commands can signal each other and share sockets."""
    if profile.has_mounts and backends.named(profile.backend).updates_mounts:
        return profile._replace(hidden=(), frozen=(), pinned=(), replaced=()), "with mounts"
    return profile


def _uncovers(old: Profile, new: Profile) -> bool:
    """Whether a mount would have to go. That takes a new launcher, since running commands keep their limits."""
    pairs = ((old.hidden, new.hidden), (old.frozen, new.frozen), (dict(old.replaced), dict(new.replaced)))
    dropped = [path for before, now in pairs for path in set(before).difference(now)]
    return any(map(os.path.lexists, [*dropped, *set(old.pinned).difference(new.pinned)]))
