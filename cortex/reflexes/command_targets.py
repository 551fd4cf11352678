"""Find the real paths that a command is seen to change, so that undo can save them before it runs.

Unlike `command_paths.py`, which judges a glob by a sample, this expands it in full. So it runs only for a command that
has passed the rules, and for the deletions whose size a rule must know.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import islice

from cortex.config.zones import inside
from cortex.reflexes.paths import is_stream
from cortex.reflexes.shell.model import NAME, OPAQUE, Access, is_glob, is_known
from cortex.types import Target
from cortex.util.paths import resolve
from cortex.util.rebuildable import MAX_SAVED_ENTRIES

DELETING = ("delete", "wipe")
_REMOVING = (*DELETING, "remove")  # a move removes its source
_MAX_PATH = 4096
_MAX_COPIED = 20_000
_AS_GLOB = str.maketrans(dict.fromkeys((*OPAQUE, NAME), "?*"))


def targets(accesses: Sequence[Access], root: str) -> Iterator[Target]:
    """The paths on this machine that a command's accesses change, as far as they can be known before it runs."""
    copies = {(id(access.call), access.path): access.copy for access in accesses if _is_usable(access.copy)}
    for access in accesses:
        copy = copies.get((id(access.call), access.path), "")
        if access.scope.machine != "local" or not _is_usable(access.path):
            continue
        if access.touch in ("write", "replace", *_REMOVING):
            yield from _changed(access, copy if access.touch == "remove" else "", root)
        elif copy and is_known(access.path):
            yield from map(Target, _overwritten(access.path, copy, root))


def _is_usable(path: str) -> bool:
    return path.startswith("/") and len(path) <= _MAX_PATH and "\0" not in path and not is_stream(path)


def _changed(access: Access, copy: str, root: str) -> Iterator[Target]:
    is_removed, call = access.touch in _REMOVING, access.call
    directory, name = os.path.split(access.path.rstrip("/"))
    is_found = call and not {"find", "xargs"}.isdisjoint((call.name, call.parent and call.parent.name))
    if is_known(access.path) and not (is_found and is_glob(name)):
        for path in _expanded(access.path, root):
            real = resolve(path, follow=access.touch == "write" or path.endswith("/"))
            yield Target(real, is_removed, copy and resolve(copy, follow=False))
    elif is_removed or is_known(name):  # any file of that name below the known part of the path may be meant
        while not is_known(directory) or is_glob(directory.removeprefix(root)):
            directory = os.path.dirname(directory)
        yield Target(resolve(directory or "/"), is_removed=True, name=name.translate(_AS_GLOB) or "*")


def _overwritten(source: str, copy: str, root: str) -> Iterator[str]:
    """The existing files that a copy of a glob or a directory replaces."""
    is_named = is_known(copy) and not is_glob(source.removeprefix(root))
    for path in _expanded(source, root):
        target = resolve(copy if is_named else f"{os.path.dirname(copy)}/{os.path.basename(path)}")
        if not os.path.isdir(target):
            yield from filter(os.path.lexists, [target])
        elif inside(target, root):
            below = (f"{target}/{parent[len(path) :]}/{name}" for parent, _, names in os.walk(path) for name in names)
            yield from filter(os.path.lexists, map(os.path.normpath, islice(below, _MAX_COPIED)))


def _expanded(path: str, root: str) -> list[str]:
    """The files that a glob matches, or else the path itself. Outside the workspace, no tree is walked for that."""
    literal = root if inside(os.path.normpath(path), root) and inside(path, root) else os.path.dirname(path)
    if not is_glob(pattern := path[len(literal) :]):
        return [path]
    import glob  # a hook seldom needs it

    return list(islice(glob.iglob(glob.escape(literal) + pattern), MAX_SAVED_ENTRIES + 1)) or [path]
