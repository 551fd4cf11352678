"""What a harness's own sandbox lets commands do to files. A turn's sandbox grants only what both allow."""

import os

from msgspec import Struct

from cortex.config.zones import Zones, inside, inside_any


class FileLimits(Struct, frozen=True):
    """Paths are real ones. Of `writable` and `read_only`, the deepest that holds a path decides."""

    setting: str  # for a message: the harness's setting, and where it is
    writable: tuple[str, ...]
    read_only: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()  # absolute paths and globs, as in `shell.hide`

    def allows_write(self, path: str) -> bool:
        holders = (one for one in (*self.read_only, *self.writable) if inside(path, one))
        nearest = max(holders, key=len, default=None)
        return nearest is not None and nearest not in self.read_only

    def narrowed(self, zones: Zones) -> tuple[str, ...]:
        """The directories that stay writable for commands.

        Git's directories do if the whole workspace does, or no command could commit. Shared memory does because
        process pools need it, and a harness's sandbox has its own.
        """
        ours = [path for path in zones.writable if self.allows_write(path) or path == "/dev/shm"]
        theirs = [path for path in self.writable if inside_any(path, zones.writable) and self.allows_write(path)]
        git = zones.git if self.allows_write(zones.root) else ()
        return tuple(dict.fromkeys((*ours, *theirs, *git)))

    def frozen(self, zones: Zones) -> tuple[str, ...]:
        """What exists now inside those directories, and has to be mounted read-only."""
        writable = self.narrowed(zones)
        kept = (*writable, f"{zones.root}/.git")  # a command may have made the repository since the zones were found
        return tuple(p for p in self.read_only if p not in kept and inside_any(p, writable) and os.path.exists(p))
