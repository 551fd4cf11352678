"""Write what the plan of an undo wants."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping

from cortex.config.zones import inside_any
from cortex.effects import writing
from cortex.history.versions import NOTHING, VersionStore, is_directory
from cortex.store.changes import Version
from cortex.store.database import StoreError
from cortex.util import log
from cortex.util.paths import failure

_OWNER = stat.S_IRWXU


def restore(
    versions: VersionStore,
    wanted: Mapping[str, Version],
    present: Mapping[str, Version],
    moves: Mapping[str, str],
    modes: Mapping[str, int],
) -> dict[str, str]:
    """Make the paths hold what is wanted. Returns those that failed, each with the reason; the rest still go ahead.

    The order is: move back, after deleting what is in the way; delete, children first; write, parents first; set the
    modes of directories, children first, since a mode may forbid writing. A new directory that others have put files
    into stays.
    """
    failed: dict[str, str] = {}

    @contextlib.contextmanager
    def attempt(path: str) -> Iterator[str]:
        try:
            yield versions.real(path)
        except (OSError, StoreError) as error:
            log.exception("%s could not be restored", path)
            failed.setdefault(path, getattr(error, "strerror", None) or str(error))

    parents_first, present = sorted(wanted, key=versions.real), dict(present)
    directory_modes = _make_parents_writable(versions, [*wanted, *moves, *moves.values(), *modes])
    replaced = wanted.keys() & moves.values()
    in_the_way = [path for path in wanted if inside_any(path, replaced) and not wanted[path].mode]
    for path in sorted(in_the_way, reverse=True):
        with attempt(path) as real:
            _remove(real, may_stay=False)
            present[path] = NOTHING
    for path, earlier in moves.items():
        with attempt(path) as real:
            writing.move(real, versions.real(earlier), parents=True)
            present[path] = NOTHING
    for path in reversed(parents_first):
        if present[path].mode and stat.S_IFMT(present[path].mode) != stat.S_IFMT(wanted[path].mode):
            with attempt(path) as real:
                _remove(real, may_stay=not wanted[path].mode)
    for path in parents_first:
        if wanted[path].mode and path not in failed:
            with attempt(path) as real:
                _put(versions, real, wanted[path], present[path])
    for path, mode in modes.items():
        with attempt(path) as real:
            writing.set_mode(real, mode)
    directory_modes |= {path: one.mode for path, one in wanted.items() if is_directory(one) and path not in failed}
    for path in sorted(directory_modes, key=versions.real, reverse=True):
        with attempt(path) as real:
            if (status := versions.status(path)) and stat.S_ISDIR(status.st_mode):
                writing.set_mode(real, directory_modes[path])
    return failed


def _make_parents_writable(versions: VersionStore, paths: Iterable[str]) -> dict[str, int]:
    """Give the owner full access to the directories above these paths. Returns the modes to restore afterwards."""
    parents, modes = {"."}, {}
    for path in paths:
        while not path.startswith(("/", "../")) and (path := os.path.dirname(path)) and path not in parents:
            parents.add(path)
    for directory in sorted(parents, key=versions.real):
        with contextlib.suppress(OSError):
            if (status := versions.status(directory)) and stat.S_ISDIR(status.st_mode) and ~status.st_mode & _OWNER:
                writing.set_mode(versions.real(directory), status.st_mode | _OWNER)
                modes[directory] = status.st_mode
    return modes


def _remove(real: str, may_stay: bool) -> None:
    """Delete a file or an empty directory. With `may_stay`, a directory that is not empty is no error."""
    try:
        writing.remove(real, files=True, directories=True, recursive=False)
    except OSError as error:
        if not (may_stay and error.errno in (errno.ENOTEMPTY, errno.EEXIST)):
            raise


def _put(versions: VersionStore, real: str, wanted: Version, present: Version) -> None:
    """Write one version. Whatever was there with another file type has been deleted."""
    is_same_kind = stat.S_IFMT(present.mode) == stat.S_IFMT(wanted.mode)
    if is_directory(wanted):
        writing.make_directory(real, _OWNER, parents=True)
    elif stat.S_ISLNK(wanted.mode):
        text = versions.contents.read(wanted.content)
        writing.make_directory(os.path.dirname(real), 0o777, parents=True)
        if is_same_kind:
            _remove(real, may_stay=False)
        writing.symbolic_link(text, real)
    elif is_same_kind and present.content == wanted.content:
        writing.set_mode(real, wanted.mode)
    elif stat.S_ISREG(wanted.mode):
        mode = stat.S_IMODE(wanted.mode)
        with (
            versions.contents.open(wanted.content) as saved,
            writing.replacing(real, mode, even_read_only=True) as file,
        ):
            shutil.copyfileobj(saved, file, 1 << 20)
    elif stat.S_ISFIFO(wanted.mode):
        writing.make_pipe(real, wanted.mode)
        writing.set_mode(real, wanted.mode)
    else:
        raise failure(errno.EINVAL, "sockets and devices are not remade")
