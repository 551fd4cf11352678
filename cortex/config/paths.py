"""Where the project is, and which of Cortex's data belongs to it."""

import contextlib
import hashlib
import os
import re

import msgspec

from cortex.config.directories import data_directory
from cortex.types import CortexError
from cortex.util.files import peek
from cortex.util.paths import as_stored

_PROJECT_MARKS = (".git", "cortex.toml", ".reflex")
_HOMES = ("/home", "/Users")
_SYSTEM_DIRECTORIES = (
    *("/", "/tmp", "/var/tmp", "/root", "/mnt", "/media", "/Volumes", "/opt", "/srv", "/var", "/etc", "/private"),
    *("/usr", "/usr/local", "/usr/bin", "/usr/local/bin", "/bin", "/Applications", "/Library", "/System", *_HOMES),
)
RECORD, RECORD_FORMAT = "project.json", 1
FABRIC_FILE = "fabric.db"
OPEN_COMMAND = "open-command"  # an empty file beside the record; see `mark_open_command`

postpones_record = False  # true in the hook server, which stores a directory's new times after its reply


class Place(msgspec.Struct, frozen=True):
    """A project's top directory, as it was last seen at one path. `projects.places` compares two of them."""

    path: bytes
    inode: int
    born: float | None
    changed: int  # its ctime in nanoseconds; 0 if another change could still get the same
    modified: int  # its mtime
    device: int
    mount: bytes  # where its file system is mounted
    mount_born: float | None
    file_system: str

    def is_unchanged(self, status: os.stat_result) -> bool:
        return self.inode == status.st_ino and self.changed == status.st_ctime_ns


class Wait(msgspec.Struct, frozen=True, array_like=True):
    """How long data has waited to be collected, and the moment at which that was counted (`cortex.store.clock`)."""

    seconds: float
    time: float
    boot: str
    booted: float | None


class ProjectRecord(msgspec.Struct):
    """The content of `project.json`, which says whose data a directory in `projects/` holds."""

    format: int
    name: str  # of that directory
    born: float | None  # when that was made; it differs in a copy, as on a new machine
    places: list[Place]  # the newest first; there are more if containers mount the project elsewhere
    was_deleted_by_turn: bool = False
    keep_days: float | None = None  # the project's own setting, if it has one
    missing: Wait | None = None  # since the project was first missed


def project_directory(root: str, *, create: bool = False) -> str:
    """The directory for one project's history and state. It exists only once `create` has been given.

    It stays the same when the project is renamed, and another project at the same path gets another one.
    """
    return find_record(root, create=create).directory


def default_name(root: str) -> str:
    """The name of the data directory of the first project at this path."""
    label = re.sub(r"[^A-Za-z0-9_.-]", "_", os.path.basename(root))[:40]
    return f"{label}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}"


class Found(msgspec.Struct, frozen=True):
    directory: str
    place: Place | None  # None if the project's directory is missing


def find_record(root: str, *, create: bool = False) -> Found:
    """Hooks call this. While the project's top directory is unchanged, it costs one `stat` and one small read."""
    data, name = data_directory(), default_name(root)
    try:
        status = os.stat(root)
    except OSError:
        record = read_record(f"{data}/paths/{name}/{RECORD}")
        return Found(f"{data}/projects/{record.name if record else name}", None)
    for path in (f"{data}/projects/{name}/{RECORD}", f"{data}/paths/{name}/{RECORD}"):
        record = read_record(path)
        if not record or (place := record.places[0]).path != os.fsencode(root):
            continue
        if place.is_unchanged(status) or (postpones_record and _has_just_changed(place)):
            return Found(f"{data}/projects/{record.name}", place)
    from cortex.config.projects import identity

    return identity.resolve(root, create)


def _has_just_changed(place: Place) -> bool:
    """Whether it is the same directory at the same path, with times so new that another change might not alter them."""
    from cortex.config.projects import places

    now = places.look(os.fsdecode(place.path), like=place)
    return now is not None and not now.changed and places.is_identical(place, now)


def read_record(path: str) -> ProjectRecord | None:
    """None if the file is missing, damaged or in a later format."""
    try:
        record = msgspec.json.decode(peek(path), type=ProjectRecord)
    except msgspec.DecodeError:
        return None
    return record if record.format == RECORD_FORMAT and record.places else None


def mark_open_command(directory: str, is_open: bool) -> None:
    """Note in a project's data whether a harness's command may be running, since no hook may follow its deletion."""
    path = os.path.join(directory, OPEN_COMMAND)
    with contextlib.suppress(OSError):
        if is_open:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        else:
            os.unlink(path)


def has_open_command(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, OPEN_COMMAND))


class Workspace:
    """A project's directory as it was opened. A path alone may come to lead to another project."""

    def __init__(self, root: str, *, create: bool = False) -> None:
        found = find_record(root, create=create)
        self.root, self.directory, self._place = root, found.directory, found.place

    def is_in_place(self) -> bool:
        """Whether `root` still leads to the project. One that was missing from the start has not moved."""
        try:
            if self._place is None or self._place.is_unchanged(os.stat(self.root)):
                return True
        except OSError:
            return False
        from cortex.config.projects import places

        now = places.look(self.root, like=self._place)
        if not (now and places.is_same(self._place, now)):
            found = find_record(self.root)  # the project may have been given a new directory
            if found.directory != self.directory or not read_record(f"{self.directory}/{RECORD}"):
                return False
            now = found.place
        self._place = now or self._place
        return now is not None

    def require_in_place(self) -> None:
        if not self.is_in_place():
            from cortex_prompts import render

            raise CortexError(render("project.moved", root=self.root))


def real_directory(path: str | os.PathLike[str]) -> str:
    """Expand `~` and resolve links. Raises CortexError unless the result is a directory."""
    expanded = os.path.expanduser(path) or "."
    if not os.path.isdir(expanded):
        raise CortexError(f"{os.fspath(path)} is not a directory")
    try:
        return as_stored(os.path.realpath(expanded))
    except FileNotFoundError:
        raise CortexError("the current directory no longer exists") from None


def is_project(directory: str) -> bool:
    return any(os.path.lexists(os.path.join(directory, mark)) for mark in _PROJECT_MARKS)


def is_no_project(root: str) -> bool:
    """Whether a real path is plainly no project: the home directory, even in git, one above it, or the system's."""
    home = os.path.realpath(os.path.expanduser("~"))
    if root in ("/", home):
        return True
    if is_project(root) and root not in map(os.path.realpath, ("/tmp", "/var/tmp")):
        return False
    is_above_home = home.startswith(f"{root}/")
    return is_above_home or os.path.dirname(root) in _HOMES or root in map(os.path.realpath, _SYSTEM_DIRECTORIES)


def find_project(start: str) -> str:
    """The nearest directory, from `start` upwards, that looks like a project's root, or `start` if there is none."""
    directory = start = real_directory(start)
    # Dotfiles kept in git must not turn the whole home directory into one workspace.
    too_wide = [os.path.realpath(wide) for wide in (os.path.expanduser("~"), "/tmp", "/var/tmp", "/")]
    while directory not in too_wide:
        if is_project(directory):
            return directory
        directory = os.path.dirname(directory)
    return start
