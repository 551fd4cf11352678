"""Turn the settings, the zones and the files that exist now into the sandbox profile of a session's next command."""

import contextlib
import os
from functools import lru_cache

from cortex.config.file_limits import FileLimits
from cortex.config.settings import Settings
from cortex.config.zones import Zones, inside_any
from cortex.effects.git_guard import Frozen
from cortex.effects.hidden_files import HiddenFiles, Hiding
from cortex.sandbox.backends import Backend, Profile


class Profiles:
    """`revealed` are the hidden paths that the user has let the command see. `limits` are a harness's."""

    def __init__(
        self,
        settings: Settings,
        zones: Zones,
        backend: Backend,
        hidden_files: HiddenFiles,
        limits: FileLimits | None = None,
    ) -> None:
        self._backend, self._hidden_files = backend, hidden_files
        self._is_strict = settings.sandbox == "strict"
        self._zones, self._limits = zones, limits
        self._writable = limits.narrowed(zones) if limits else zones.writable
        protected, processes = (*zones.data, *zones.install), settings.limits.processes
        self._base = Profile(backend.name, (), protected, settings.shell.network, processes, self._is_strict)
        listed = settings.shell.allow_sockets if self._is_strict else ()
        self._sockets = [os.path.join(zones.root, os.path.expanduser(entry)) for entry in listed]

    def read_only(self, revealed: tuple[str, ...]) -> Profile:
        """For a command that may write nowhere, and has no network."""
        return self._mounted(self._base._replace(protected=(), network=False, revealed=revealed), Frozen())

    def writing(self, hooks: Frozen, programs: tuple[str, ...], revealed: tuple[str, ...]) -> Profile:
        """The strict level freezes git's `hooks`. Both freeze `programs`, which are on PATH and inside a cache."""
        # A sandbox can only grant what exists, so a directory or a socket that appears later changes the profile.
        writable = tuple(path for path in self._writable if os.access(path, os.F_OK))
        sockets = []
        for path in self._sockets:
            with contextlib.suppress(OSError, ValueError):
                inode = os.stat(path).st_ino  # first, since it fails on a loop of links
                sockets.append((_real_path(path, self._zones.writable), inode))
        always = (*programs, *self._limits.frozen(self._zones)) if self._limits else programs
        frozen = Frozen((*hooks.read_only, *always), hooks.pinned) if self._is_strict else Frozen(always)
        return self._mounted(self._base._replace(writable=writable, sockets=tuple(sockets), revealed=revealed), frozen)

    def _mounted(self, profile: Profile, frozen: Frozen) -> Profile:
        needs_mounts = self._hidden_files.is_active or frozen.read_only
        if self._is_strict or (needs_mounts and not self._backend.why_no_hiding):
            return _with_mounts(profile, self._hidden_files.current(), frozen)
        return profile


def _real_path(path: str, writable: tuple[str, ...]) -> str:
    """Raises PermissionError at a link that a command could have made, to lead to another socket."""
    real = "/"
    for name in path.split("/"):
        directory, real = real, os.path.normpath(os.path.join(real, name))
        if os.path.islink(real):
            if inside_any(directory, writable):
                raise PermissionError(real)
            real = _real_path(os.path.join(directory, os.readlink(real)), writable)
    return real


@lru_cache(8)
def _with_mounts(profile: Profile, hiding: Hiding, frozen: Frozen) -> Profile:
    hidden, shown, replaced = hiding.without(profile.revealed)
    shown += tuple(path for path, _ in profile.sockets if inside_any(path, hidden))
    # A mount moves with its directory, and the next launcher would not look for the file in the new place.
    pinned = set(frozen.pinned)
    for path in (*hidden, *frozen.read_only):
        while inside_any(path := os.path.dirname(path), profile.writable) and path != "/":
            pinned.add(path)
    return profile._replace(
        shown=shown, hidden=hidden, frozen=frozen.read_only, pinned=tuple(sorted(pinned)), replaced=replaced
    )
