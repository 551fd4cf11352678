"""Recognise the directories that a tool can make again: installed packages, build output and caches.

Their loss needs neither a copy nor a question. Anything else is saved before it is deleted, up to the limits here.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator

MAX_SAVED_BYTES = 1 << 30
MAX_SAVED_ENTRIES = 100_000
CACHES = frozenset(("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"))
INSTALLED = CACHES | {"node_modules", ".venv", "venv", ".tox", ".nox"}  # nobody keeps their own work in these
_NAMES = INSTALLED | {
    *("build", "_build", ".build", "dist", "target", "obj", "site-packages", ".eggs", "htmlcov", "coverage"),
    *(".cache", ".gradle", ".next", ".nuxt", ".output", ".svelte-kit", ".turbo", ".parcel-cache", ".angular", ".vite"),
    *("bower_components", ".pnpm-store", "Pods", "DerivedData", ".dart_tool", ".stack-work", ".zig-cache", "zig-out"),
    *(".hypothesis", ".pixi", ".direnv", ".docusaurus", "storybook-static", "dist-newstyle", "elm-stuff"),
}
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt")


def has_rebuildable_name(path: str) -> bool:
    """Whether any name in a relative path is that of such a directory."""
    return not _NAMES.isdisjoint(path.split("/"))


def is_rebuildable(directory: str) -> bool:
    """Judged by the directory's own name, or by a file that its tool leaves in it."""
    return os.path.basename(directory) in _NAMES or any(os.path.lexists(f"{directory}/{name}") for name in _MARKERS)


def entry_sizes(top: str, *, skip_git: bool = False) -> Iterator[int]:
    """The size of each entry below a directory, 0 for a directory. Rebuildable subdirectories are not entered."""
    pending = [top]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry.stat(follow_symlinks=False).st_size
                    continue
                yield 0
                if not ((skip_git and entry.name == ".git") or is_rebuildable(entry.path)):
                    pending.append(entry.path)


def is_too_much_to_save(paths: Iterable[str]) -> bool:
    """Whether these files and directories together are over the limits, not counting what can be rebuilt."""
    count = size = 0
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            status = os.lstat(path)
            is_tree = stat.S_ISDIR(status.st_mode)
            for bytes_ in [status.st_size] if not is_tree else () if is_rebuildable(path) else entry_sizes(path):
                count, size = count + 1, size + bytes_
                if count > MAX_SAVED_ENTRIES or size > MAX_SAVED_BYTES:
                    return True
    return False
