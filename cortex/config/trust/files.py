"""Read a project's policy files as they are on disk now, and tell by `stat` when that is out of date."""

import json
import os
import stat

from msgspec import Struct

from cortex.util.files import stamp

DIRECTORY = ".reflex"
CONFIG = f"{DIRECTORY}/config.json"
SETTINGS = ("cortex.toml", "reflexkit.json", ".opencode/reflexkit.json")
MAX_FILES = 1000
MAX_BYTES = 32 << 20

_NOT_POLICY = ("node_modules", "__pycache__")


class File(Struct, frozen=True, array_like=True):
    content: bytes
    executable: bool = False


Files = dict[str, File]  # by path, relative to the project


class Scan:
    def __init__(self, root: str) -> None:
        self.files: Files = {}
        self.left_out: list[str] = []  # unreadable, or past the limits
        self._root = root
        self._room = MAX_BYTES
        self._stamps: dict[str, object] = {}
        self._directories: set[tuple[int, int]] = set()
        names = [*SETTINGS, DIRECTORY]
        for name in names:  # grows as it goes, so that the limits drop the deepest files first
            names += self._visit(name)

    def is_current(self) -> bool:
        return all(stamp(path) == known for path, known in self._stamps.items())

    def _visit(self, name: str) -> list[str]:
        """Returns the further names that it leads to."""
        path = f"{self._root}/{name}"
        if path in self._stamps:
            return []
        if len(self._stamps) >= MAX_FILES:
            self.left_out.append(name)
            return []
        self._stamps[path] = found = stamp(path)
        if found is None:
            return []
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return self._inside(name, status) if name.partition("/")[0] == DIRECTORY else []
            if status.st_size > self._room:
                self.left_out.append(name)
            elif stat.S_ISREG(status.st_mode):
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    self.files[name] = File(file.read(status.st_size) or b"", bool(status.st_mode & stat.S_IXUSR))
                self._room -= status.st_size
                return _listed_modules(self.files[name].content) if name == CONFIG else []
        except OSError:
            self.left_out.append(name)
        return []

    def _inside(self, name: str, status: os.stat_result) -> list[str]:
        if (identity := (status.st_dev, status.st_ino)) in self._directories:  # a link back
            return []
        self._directories.add(identity)
        found = [f"{name}/{entry}" for entry in sorted(os.listdir(f"{self._root}/{name}")) if is_policy(entry)]
        return [path for path in found if path != f"{DIRECTORY}/programs"]


def is_policy(entry: str) -> bool:
    """Whether a name in a reflex's directory is part of it. One that is not text could not be recorded."""
    return entry[0] != "." and entry[-1] != "~" and entry not in _NOT_POLICY and entry.isprintable()


def module_path(source: str) -> str:
    """The file that a `source` in config.json names, relative to the project; empty if it lies outside."""
    path = os.path.normpath(os.path.join(DIRECTORY, source))
    return path if path.partition("/")[0] not in ("", "..") and path.isprintable() else ""


def _listed_modules(config: bytes) -> list[str]:
    """A module is policy wherever in the project it lies."""
    try:
        entries = json.loads(config)["reflexes"]
        sources = [entry.get("source") if isinstance(entry, dict) else entry for entry in entries]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    return [path for source in sources if isinstance(source, str) and (path := module_path(source))]
