"""The fabric that belongs to a project."""

import os
import threading
from collections.abc import Callable

from cortex.config import loading
from cortex.config.paths import project_folder, real_folder
from cortex.config.settings import Settings
from cortex.fabric.fabric import Fabric

_PATIENCE = 2  # seconds that a turn or a hook waits for another writer


def project_fabric(root: str | os.PathLike[str], *, on_notice: Callable[[str], object] | None = None) -> Fabric:
    """Open the fabric that the project's programs, hooks and `cortex fabric` use, with the project's settings."""
    root = real_folder(root)
    settings = loading.load(root, os.environ).settings
    return Fabric(_path(root), half_life_days=settings.fabric.half_life_days, on_notice=on_notice)


class LazyFabric:
    """A project's fabric, opened when it is first needed."""

    def __init__(self, root: str, settings: Settings) -> None:
        self.root, self._settings = root, settings
        self._lock = threading.Lock()
        self._fabric: Fabric | None = None
        self._notices: list[str] = []

    def exists(self) -> bool:
        return os.path.exists(_path(self.root))

    def open(self) -> Fabric:
        with self._lock:
            self._fabric = self._fabric or Fabric(
                _path(self.root),
                half_life_days=self._settings.fabric.half_life_days,
                on_notice=self._notices.append,
                timeout=_PATIENCE,
            )
            return self._fabric

    def notices(self) -> list[str]:
        """Each is given once."""
        return [self._notices.pop(0) for _ in range(len(self._notices))]

    def close(self) -> None:
        if self._fabric:
            self._fabric.close()


def _path(root: str) -> str:
    return os.path.join(project_folder(root), "fabric.db")
