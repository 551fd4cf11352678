"""Find what must be saved before a command runs, because it names a path of which the snapshot has no copy.

So `rm -r assets` can be undone however large `assets` is, although a snapshot does not copy a large ignored directory.
Past the limits in `cortex.util.rebuildable` nothing is saved; a deletion of that size needs the user's approval.
"""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice

from cortex.config.zones import Zones, inside, inside_any
from cortex.history import snapshots
from cortex.history.coverage import MAX_REBUILDABLE_ENTRIES, Coverage
from cortex.history.snapshots import Directory
from cortex.history.versions import LARGEST, VersionStore, is_repository, is_restorable
from cortex.types import Target
from cortex.util.rebuildable import MAX_SAVED_BYTES, MAX_SAVED_ENTRIES


def unsaved_targets(versions: VersionStore, zones: Zones, top: Directory, targets: Iterable[Target]) -> list[str]:
    """The paths to save. `top` is the snapshot from before the turn's first command."""
    rebuildable = [path for path, kind in top.large_directories().items() if kind == Coverage.REBUILDABLE]
    # Each group is saved whole or not at all, so a wide guess does not cost the paths that are named exactly.
    data: list[str] = []
    guessed: list[str] = []
    in_rebuildable: list[str] = []
    for target in targets:
        path = zones.short(target.path)
        if not inside(target.path, zones.root) or ".git" in path.split("/")[:-1]:
            continue
        if target.is_removed and not target.name:
            # No tool rebuilds the commits of a repository, such as one that `pip install -e` has cloned.
            for directory in rebuildable:
                if inside(directory, path) or inside(path, directory):
                    data += _repositories_in(versions, max(directory, path, key=len))
        if not target.is_removed and (status := versions.status(path)) and status.st_size > LARGEST:
            continue
        found, most = guessed if target.name else data, MAX_SAVED_ENTRIES
        if inside_any(path, rebuildable):
            found, most = in_rebuildable, MAX_REBUILDABLE_ENTRIES
        paths = _without_copy(versions, top, path, target.is_removed)
        if target.name:
            paths = (one for one in paths if any(fnmatchcase(name, target.name) for name in one.split("/")))
        found += islice(paths, max(most + 1 - len(found), 0))
    few = in_rebuildable if len(in_rebuildable) <= MAX_REBUILDABLE_ENTRIES else []
    return [path for group in (data, guessed, few) for path in within_limits(versions, group)]


def within_limits(versions: VersionStore, paths: list[str]) -> list[str]:
    """All of the paths, or none if they are too much to save."""
    statuses = filter(None, map(versions.status, paths))
    fits = len(paths) <= MAX_SAVED_ENTRIES and sum(status.st_size for status in statuses) <= MAX_SAVED_BYTES
    return paths if fits else []


def _repositories_in(versions: VersionStore, directory: str) -> Iterator[str]:
    """Every path of each repository at or below a directory."""
    for git in filter(is_repository, versions.descendants(directory)):
        yield (top := git.removesuffix("/.git/"))
        yield from versions.descendants(top, skip_rebuildable=True)


def _without_copy(versions: VersionStore, top: Directory, path: str, is_tree: bool) -> Iterator[str]:
    version, directory = snapshots.look_up(top, path), top if path == "." else snapshots.subdirectory(top, path)
    if directory and directory.listing.coverage in (Coverage.REBUILDABLE, Coverage.GIT):
        return
    if version is None or (directory and not directory.listing.is_listed):
        yield path
        yield from versions.descendants(path, skip_rebuildable=True) if is_tree else ()
    elif not is_restorable(version):
        yield path
    elif directory and is_tree:
        for name, (_, inner) in snapshots.compare(None, directory).items():
            if inner and not is_restorable(inner) and not is_repository(name):
                yield from _without_copy(versions, top, f"{path}/{name}".removeprefix("./"), is_tree)
