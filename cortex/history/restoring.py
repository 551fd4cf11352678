"""Make paths hold earlier versions again. A file is replaced in one step, and no link is followed."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator, Mapping

from cortex.effects import writing
from cortex.history.versions import Keeper, is_folder
from cortex.store.changes import Version
from cortex.store.database import StoreError
from cortex.util.paths import failure

_OWNER = stat.S_IRWXU


def restore(
    keeper: Keeper, wanted: Mapping[str, Version], present: Mapping[str, Version], moves: Mapping[str, str]
) -> dict[str, str]:
    """Returns the paths that failed, each with the reason. A folder that others have put files into stays."""
    failed: dict[str, str] = {}

    @contextlib.contextmanager
    def attempt(path: str) -> Iterator[str]:
        try:
            yield os.path.join(keeper.root, path)
        except (OSError, StoreError) as error:
            failed.setdefault(path, getattr(error, "strerror", None) or str(error))

    parents_first = sorted(wanted)
    modes = _unlock_folders(keeper, parents_first)
    for path, earlier in moves.items():
        with attempt(path) as real:
            writing.move(real, os.path.join(keeper.root, earlier), parents=True)
    for path in reversed(parents_first):
        if present[path].mode and stat.S_IFMT(present[path].mode) != stat.S_IFMT(wanted[path].mode):
            with attempt(path) as real:
                _remove(real, may_stay=not wanted[path].mode)
    for path in parents_first:
        if wanted[path].mode and path not in failed:
            with attempt(path) as real:
                _put(keeper, real, wanted[path], present[path])
    modes |= {path: version.mode for path, version in wanted.items() if is_folder(version) and path not in failed}
    for path in sorted(modes, reverse=True):
        with attempt(path) as real:
            if (status := keeper.status(path)) and stat.S_ISDIR(status.st_mode):
                writing.set_mode(real, modes[path])
    return failed


def _unlock_folders(keeper: Keeper, paths: list[str]) -> dict[str, int]:
    """Returns the modes to give back."""
    modes = {}
    for folder in sorted({os.path.dirname(path) for path in paths} - {""}):
        with contextlib.suppress(OSError):
            if (status := keeper.status(folder)) and stat.S_ISDIR(status.st_mode) and ~status.st_mode & _OWNER:
                writing.set_mode(os.path.join(keeper.root, folder), status.st_mode | _OWNER)
                modes[folder] = status.st_mode
    return modes


def _remove(real: str, may_stay: bool) -> None:
    try:
        writing.remove(real, files=True, folders=True, recursive=False)
    except OSError as error:
        if not (may_stay and error.errno in (errno.ENOTEMPTY, errno.EEXIST)):
            raise


def _put(keeper: Keeper, real: str, wanted: Version, present: Version) -> None:
    is_same_kind = stat.S_IFMT(present.mode) == stat.S_IFMT(wanted.mode)
    if is_folder(wanted):
        writing.make_folder(real, _OWNER, parents=True)
    elif stat.S_ISLNK(wanted.mode):
        text = keeper.contents.read(wanted.content)
        writing.make_folder(os.path.dirname(real), 0o777, parents=True)
        if is_same_kind:
            _remove(real, may_stay=False)
        writing.symbolic_link(text, real)
    elif is_same_kind and present.content == wanted.content:
        writing.set_mode(real, wanted.mode)
    elif stat.S_ISREG(wanted.mode):
        mode = stat.S_IMODE(wanted.mode)
        with keeper.contents.open(wanted.content) as saved, writing.replacing(real, mode, even_read_only=True) as file:
            shutil.copyfileobj(saved, file, 1 << 20)
    else:
        raise failure(errno.EINVAL, "pipes, sockets and devices are not remade")
