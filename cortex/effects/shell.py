"""Start a session's commands, each under the right profile."""

import os
import shutil
from collections.abc import Mapping, Sequence

from cortex.config.settings import MIB, Settings
from cortex.config.survey import make_caches
from cortex.config.zones import Zones
from cortex.effects.environment import Environment
from cortex.sandbox.child import Child
from cortex.sandbox.ipc import Profile
from cortex.sandbox.supervisor import Captured, Supervisor

UNCONFINED = Profile(confined=False)


class Shell:
    def __init__(self, supervisor: Supervisor, settings: Settings, zones: Zones, confined: bool) -> None:
        self.supervisor = supervisor
        self.environment = Environment(os.environ, settings.shell.pass_env, zones.root)
        self.helpers: set[Child] = set()  # ours that are running now
        self.max_memory = int(settings.limits.command_memory_mb * MIB)
        self._zones = zones
        self._bash = os.fsencode(shutil.which("bash") or shutil.which("bash", path=os.defpath) or "/bin/sh")
        self._read_only = Profile(confined)
        writable = (zones.root, *zones.git, *zones.temp, *zones.granted)
        self._profile = Profile(confined, writable, (*zones.data, *zones.install), settings.shell.network)
        self._has_caches = False

    def profile(self, unconfined: bool) -> Profile:
        if unconfined or not self._profile.confined:
            return UNCONFINED
        if not self._has_caches:
            make_caches(self._zones)
            self._has_caches = True
        # A rule holds for the folder that was there when it was made, so one that is made later needs new rules.
        return self._profile._replace(writable=tuple(filter(os.path.exists, self._profile.writable)))

    def in_bash(self, source: str) -> list[bytes]:
        script = os.fsencode(source)
        if len(script) < 100_000:
            return [self._bash, b"-c", script, b"bash"]
        # The kernel takes no single argument over 128 KiB.
        parts = [script[start : start + 100_000] for start in range(0, len(script), 100_000)]
        return [self._bash, b"-c", b'printf -v __script %s "$@"; set --; eval "$__script"', b"bash", *parts]

    def run_helper(self, argv: Sequence[str | bytes], cwd: str | bytes, max_bytes: int) -> Captured:
        """Run one of our own helpers, such as ripgrep, with no right to write."""
        variables: Mapping[bytes, bytes] = self.environment.variables
        return self.supervisor.capture(self._read_only, argv, cwd, variables, max_bytes=max_bytes, running=self.helpers)
