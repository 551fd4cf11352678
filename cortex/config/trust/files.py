"""Read a project's policy files as they are on disk, and tell by `stat` when they have changed.

The policy files are the project's settings files, the content of `.reflex/`, and the modules that its `config.json`
lists. `policy` decides whether what is read here is in force.
"""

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
    """One version of a policy file. It is stored, and goes into the fingerprints of trusted rules, as an array."""

    content: bytes
    executable: bool = False


Files = dict[str, File]  # by path, relative to the project


class Scan:
    """The policy files of a project, read once into `files`."""

    def __init__(self, root: str) -> None:
        self.files: Files = {}
        self.left_out: list[str] = []  # the files that are unreadable, or past the limits
        self._root = root
        self._bytes_left = MAX_BYTES
        self._stamps: dict[str, object] = {}
        self._seen_directories: set[tuple[int, int]] = set()
        names = [*SETTINGS, DIRECTORY]
        for name in names:  # breadth first, so that the limits drop the deepest files
            names += self._visit(name)

    def is_current(self) -> bool:
        """Whether a new scan would find the same."""
        return all(stamp(path) == known for path, known in self._stamps.items())

    def _visit(self, name: str) -> list[str]:
        """Read one file or directory, and return the further names to visit."""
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
                return self._list_directory(name, status) if name.partition("/")[0] == DIRECTORY else []
            if status.st_size > self._bytes_left:
                self.left_out.append(name)
            elif stat.S_ISREG(status.st_mode):
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    self.files[name] = File(file.read(status.st_size) or b"", bool(status.st_mode & stat.S_IXUSR))
                self._bytes_left -= status.st_size
                return _listed_modules(self.files[name].content) if name == CONFIG else []
        except OSError:
            self.left_out.append(name)
        return []

    def _list_directory(self, name: str, status: os.stat_result) -> list[str]:
        if (identity := (status.st_dev, status.st_ino)) in self._seen_directories:  # a symbolic link has made a cycle
            return []
        self._seen_directories.add(identity)
        found = [f"{name}/{entry}" for entry in sorted(os.listdir(f"{self._root}/{name}")) if is_policy(entry)]
        return [path for path in found if path != f"{DIRECTORY}/programs"]


def is_policy(entry: str) -> bool:
    """Whether a name in `.reflex/` counts as policy. Hidden files, backups, caches and unprintable names do not."""
    return entry[0] != "." and entry[-1] != "~" and entry not in _NOT_POLICY and entry.isprintable()


def module_path(source: str) -> str:
    """The file that a `source` in config.json names, relative to the project; empty if it lies outside."""
    path = os.path.normpath(os.path.join(DIRECTORY, source))
    return path if path.partition("/")[0] not in ("", "..") and path.isprintable() else ""


def _listed_modules(config: bytes) -> list[str]:
    """The modules that `config.json` lists. They are policy wherever in the project they lie."""
    try:
        entries = json.loads(config)["reflexes"]
        sources = [entry.get("source") if isinstance(entry, dict) else entry for entry in entries]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    return [path for source in sources if isinstance(source, str) and (path := module_path(source))]


def write_files(directory: str, files: Files) -> None:
    """Create the files below a directory. Raises OSError, also if one of them exists."""
    for name, file in files.items():
        path = os.path.join(directory, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        mode = 0o777 if file.executable else 0o666
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as new:
            new.write(file.content)
