"""The folders that mean something to the gate and to the confinement."""

import os
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Zone = Literal["workspace", "temp", "granted", "cortex", "outside"]


def inside(path: str, folder: str) -> bool:
    """Whether a normalised absolute path is the folder, or lies below it."""
    return path.startswith(folder) and (len(path) == len(folder) or path[len(folder)] == "/" or folder == "/")


def inside_any(path: str, folders: Iterable[str]) -> bool:
    return any(inside(path, folder) for folder in folders)


class Zones(Struct, frozen=True):
    """Real, absolute paths."""

    root: str
    home: str
    temp: tuple[str, ...] = ("/tmp", "/var/tmp")
    git: tuple[str, ...] = ()  # the git directory, and the common one of a linked worktree
    granted: tuple[str, ...] = ()  # `shell.writable`, the active Python environment and tool caches
    data: tuple[str, ...] = ()  # Cortex's store, and the user's settings
    install: tuple[str, ...] = ()  # Cortex's own code, where that lies outside the workspace

    def of(self, path: str) -> Zone:
        """The zone of a real path. The deepest folder decides, so a home folder in /tmp is not temp."""
        if inside_any(path, self.data):
            return "cortex"
        ranked: tuple[tuple[Zone, Iterable[str]], ...] = (
            ("workspace", (self.root, *self.git)),
            ("cortex", self.install),
            ("granted", self.granted),
            ("temp", self.temp),
            ("outside", (self.home,)),
        )
        found: Zone = "outside"
        depth = 0
        for zone, folders in ranked:
            for folder in folders:
                if len(folder) > depth and inside(path, folder):
                    found, depth = zone, len(folder)
            if found == "workspace":
                break
        return found

    def short(self, path: str) -> str:
        """A path as people and models read it: relative if it lies in the workspace."""
        return (path[len(self.root) :].lstrip(os.sep) or ".") if inside(path, self.root) else path
