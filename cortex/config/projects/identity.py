"""Match a project's directory with its data, and keep the `project.json` that says whose the data is.

A data directory keeps its name for good, so a rename never pulls files from under an open session. Where that name is
not the default one for the project's path, `paths/DEFAULT` is a link to it. A project gets the first of these:

1. The data of the very same directory, at whatever path that was seen.
2. The data last used at this path, unless it is certainly another directory's.
3. Data at this path that has no record, as earlier releases left it.
4. The data of a project that `mv` has carried here from another file system.
5. A new data directory.

No lookup deletes data. If a record cannot be written, as on a full disk, the answer is the same, only slower.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterator

import msgspec

from cortex.config.directories import data_directory
from cortex.config.paths import (
    RECORD,
    RECORD_FORMAT,
    Found,
    Place,
    ProjectRecord,
    default_name,
    has_open_command,
    read_record,
)
from cortex.config.projects import places
from cortex.types import CortexError
from cortex.util import log
from cortex.util.birth_time import birth_time
from cortex.util.files import NewerFormatError, read_versioned, replacing, write_atomic
from cortex.util.locks import locking

_MOST_PLACES = 8
_DISCARDED = "~"  # no default name starts with it


def resolve(root: str, create: bool) -> Found:
    """Find the project's data directory, and bring its record up to date. Only `create` makes a new one."""
    if create:
        with log.log_errors("the data directory cannot be made, which its user will report", OSError):
            os.makedirs(data_directory(), mode=0o700, exist_ok=True)
            os.makedirs(directory_of(""), mode=0o700, exist_ok=True)
    with locked():
        if (here := places.look(root)) is None:
            return Found(directory_of(default_name(root)), None)
        name, predecessor = _match(here)
        with log.log_errors("the project's record was not stored", OSError, CortexError):
            if predecessor:
                from cortex.config.trust.policy import hand_over

                hand_over(directory_of(predecessor), directory_of(name), root)
            if create or os.path.isdir(directory_of(name)):
                settle(name, here)
        return Found(directory_of(name), here)


def directory_of(name: str) -> str:
    return os.path.join(data_directory(), "projects", name)


def names() -> list[str]:
    """The names of all projects' data directories."""
    entries = _entries(directory_of(""))
    return sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(_DISCARDED))


def read(name: str) -> ProjectRecord | None:
    record = read_record(os.path.join(directory_of(name), RECORD))
    return record if record and record.name == name else None  # else it is in a copy that someone has made


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Excludes other processes from the records. Without a `projects/` that can be opened there are none to guard."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = os.open(directory_of(""), os.O_RDONLY)
            stack.callback(os.close, descriptor)
            stack.enter_context(locking(descriptor))
        yield


def settle(name: str, here: Place) -> None:
    """Record that the project with this data is at `here`. The caller holds the lock. Raises OSError."""
    directory, old = directory_of(name), read(name)
    if old is None and _is_newer(name):
        return
    os.makedirs(directory, mode=0o700, exist_ok=True)
    others = [
        place
        for place in (old.places if old else ())
        if place.path != here.path and places.presence(place) != "missing"
    ]
    seen = [here, *others][:_MOST_PLACES]
    new = ProjectRecord(RECORD_FORMAT, name, birth_time(directory), seen, keep_days=old.keep_days if old else None)
    if new != old:
        _write(new)
    link = _link(default := default_name(os.fsdecode(here.path)))
    if name != _linked_name(default):
        if name == default:
            os.unlink(link)
        else:
            with replacing(link) as draft:
                os.symlink(f"../projects/{name}", draft)


def note_deletion_by_turn(directory: str) -> bool:
    """The project left its path during a turn. Unless it is found nearby, an empty directory there gets its data.

    That is how a turn that deleted the whole workspace can be undone. Returns whether it was noted. Raises OSError.
    """
    record = read(os.path.basename(directory))
    return bool(record and not places.search(record.places[:1]) and update(record, was_deleted_by_turn=True))


def was_deleted_by_turn(record: ProjectRecord) -> bool:
    """For a project that has left its path: whether that was noted, or happened during a harness's own command."""
    if record.was_deleted_by_turn:
        return True
    return has_open_command(directory_of(record.name)) and not places.search(record.places[:1])


def was_replaced_by_turn(root: str, directory: str) -> bool:
    """Whether a turn deleted the project that was at `root` before the one whose data is in `directory`."""
    others = filter(None, map(read, set(names()) - {os.path.basename(directory)}))
    return any(one.places[0].path == os.fsencode(root) and was_deleted_by_turn(one) for one in others)


def update(record: ProjectRecord, **fields: object) -> bool:
    """Change a record, unless another process has done so since it was read. Returns whether it did. Raises OSError."""
    with locked():
        if is_current := read(record.name) == record:
            _write(msgspec.structs.replace(record, **fields))
        return is_current


def discard(record: ProjectRecord) -> bool:
    """Move a project's data out of use in one step, unless the project has been opened since the record was read."""
    with locked():
        if is_current := read(record.name) == record:
            os.rename(directory_of(record.name), directory_of(_DISCARDED + os.urandom(6).hex()))
        return is_current


def discarded() -> list[str]:
    """The directories that wait to be deleted."""
    return [entry.path for entry in _entries(directory_of("")) if entry.name.startswith(_DISCARDED)]


def remove_dead_links() -> None:
    with locked():
        for entry in _entries(_link("")):
            if entry.is_symlink() and not os.path.exists(entry.path):
                os.unlink(entry.path)


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except OSError:
        return []


def _write(record: ProjectRecord) -> None:
    write_atomic(os.path.join(directory_of(record.name), RECORD), msgspec.json.encode(record))


def _match(here: Place) -> tuple[str, str]:
    """The name of the project's data directory; and, if that is a new one, that of the project that it replaces."""
    default = default_name(os.fsdecode(here.path))
    last = _linked_name(default)
    if (record := read(last)) and any(places.is_identical(place, here) for place in record.places):
        return last, ""
    records = [record for name in names() if (record := read(name))]
    for record in records:
        if any(places.is_identical(place, here) for place in record.places):
            return record.name, ""
    at_path = [(record, place) for record in records for place in record.places if place.path == here.path]
    at_path.sort(key=lambda pair: pair[0].name != last)
    for record, place in at_path:
        if places.is_same(place, here) or (_is_empty(here.path) and was_deleted_by_turn(record)):
            return record.name, ""
        # In restored or copied data no inode number holds, so only the path is left to go by.
        if record.name == last and record.born != birth_time(directory_of(last)):
            return last, ""
    if os.path.isdir(directory_of(last)) and not read(last):
        return last, ""
    for record in records:
        old = record.places[0]
        if places.was_carried(old, here) and places.presence(old) == "missing" and not places.search([old]):
            return record.name, ""
    name = default
    while read(name):
        name = f"{default}-{hashlib.sha256(f'{name} {here.inode} {here.born}'.encode()).hexdigest()[:8]}"
    # The project that was here may since have been opened at its new path, so `last` need not be in `at_path`.
    return name, at_path[0][0].name if at_path else last if read(last) else ""


def _link(default: str) -> str:
    return os.path.join(data_directory(), "paths", default)


def _linked_name(default: str) -> str:
    """The name of the data that was last used at the path with this default name."""
    try:
        return os.path.basename(os.readlink(_link(default)))
    except OSError:
        return default


def _is_newer(name: str) -> bool:
    try:
        read_versioned(os.path.join(directory_of(name), RECORD), ProjectRecord, RECORD_FORMAT)
    except (NewerFormatError, msgspec.DecodeError) as error:
        return isinstance(error, NewerFormatError)
    return False


def _is_empty(directory: bytes) -> bool:
    try:
        return not os.listdir(directory)
    except OSError:
        return False
