"""Tell which changes are a background job's work, from when its processes ran and how much they wrote.

A job runs while the user edits files, and the file system does not say who wrote what. So each changed path is judged
by this table, in which the first row that fits applies:

    The path                                                                          It counts as
    changed while none of the job's processes ran                                     somebody else's
    got new content while they wrote nothing                                          somebody else's
    is one that the job's command writes or removes, or the job had open for writing  the job's
    grew by more bytes than the job wrote, apart from those to its own files          somebody else's
    was the job's before, or is in an ignored directory, such as build output         the job's
    was appended to, and had also changed in the turn that started the job            the job's
    has just the bytes that the job wrote and that nothing else explains              the job's
    changed while the job wrote, and the job then ended, as a command does (1)        the job's
    anything else                                                                     doubtful

(1) After a stop, only its last moment counts. After a failure, only new paths count, since a server may fail because of
    the user's edit. The same holds if the command names its own files and those changed.

Where the system counts nothing, as without /proc, a job may always have written, and its end tells nothing. A directory
that is made or removed goes with what is in it.
"""

import math
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from cortex.effects.jobs import Writes
from cortex.history.versions import VersionStore, is_cache, is_directory, is_restorable, with_parents
from cortex.reflexes.shell.model import NAME, OPAQUE, Access
from cortex.store.changes import Change
from cortex.store.database import StoreError
from cortex.store.jobs import Period, WatchedJob

_SAME_MOMENT = 0.02  # seconds between writing a file and renaming it, as an editor does to save it
_SLOWEST_DISK = 20e6  # bytes a second; a write is dated when it starts, and counted when it ends
_MAX_STARS = 4
_LARGEST_COMPARED = 1 << 20


class Attribution(NamedTuple):
    certain: list[Change]
    doubtful: list[Change]


class _Candidate(NamedTuple):
    """A change that happened while the job ran."""

    change: Change
    periods: list[Period]  # those in which it may have happened
    least: int = 0  # bytes that must have been written for it
    likely: int = 0  # and that most programs would have written

    @property
    def is_counted(self) -> bool:
        return not any(period.is_uncounted for period in self.periods)


def expected_writes(accesses: Iterable[Access], root: str) -> Writes:
    """The paths in the workspace that a job's command is seen to change, as globs."""
    found = Writes(root, [], [])
    for access in accesses:
        if access.touch in ("read", "scan") or not os.path.isabs(access.path):
            continue
        path = os.path.relpath(os.path.realpath(os.path.dirname(access.path)), root)
        path = os.path.normpath(os.path.join(path, os.path.basename(access.path)))
        glob = path.translate(dict.fromkeys(map(ord, (*OPAQUE, NAME)), "*"))
        if not glob.strip("*./") or glob.startswith("../") or glob.count("*") > _MAX_STARS:
            continue  # it would match the user's files as well
        is_tree = access.touch in ("wipe", "remove", "replace", "chmod-tree")
        globs = found.removed if access.touch in ("delete", "wipe", "remove") else found.written
        globs += map(os.fsencode, (glob, f"{glob}/*") if is_tree else (glob,))
    return found


def attribute(
    job: WatchedJob,
    changes: Sequence[Change],
    versions: VersionStore,
    is_ignored: Callable[[str], bool] | None = None,
    *,
    is_dated: bool = True,
    others: Iterable[str] = (),
) -> Attribution:
    """Apply the table above, and leave out what is somebody else's.

    Without `is_ignored`, a turn's commands may have made the changes too, so the rows that only say what is unlike a
    person do not apply. Without `is_dated`, the paths have changed again since, so their times say nothing.
    `others` are paths that turns have changed meanwhile.
    """
    removals = Counter(map(os.path.dirname, [*others, *(change.path for change in changes if not change.new.mode)]))
    candidates = []
    for change in changes:
        is_only_removal = not change.new.mode and removals[os.path.dirname(change.path)] == 1
        if found := _candidate(job, change, versions, is_dated, is_only_removal):
            candidates.append(found)
    named = [one for one in candidates if _is_named(job, one.change)]
    left = sum(period.written for period in job.activity.periods) - _size(named)
    certain, rest = list(named), []
    for one in sorted(candidates, key=lambda one: -one.likely):
        path = one.change.path
        if _is_named(job, one.change) or not _fits(job, one, one.least, left):
            continue
        is_usual = os.fsencode(path) in job.known or bool(is_ignored and (is_cache(path) or is_ignored(path)))
        is_usual |= one.least == one.likely > 0 and os.fsencode(path) in job.in_own_turn
        if is_usual and any(period.may_have_written for period in one.periods) and _fits(job, one, one.likely, left):
            certain.append(one)
            left -= one.likely
        else:
            rest.append(one)
    explained = _explained([one for one in rest if one.likely], left)
    certain += explained
    left -= _size(explained)
    doubtful: list[_Candidate] = []
    taken = {one.change.path for one in explained}
    names_its_files = any(os.fsencode(one.change.path) not in job.activity.opened for one in named)
    for one in rest:
        if one.change.path not in taken and _fits(job, one, one.least, left):
            (certain if is_ignored and _is_like_a_command(job, one, names_its_files) else doubtful).append(one)
    return _with_directories([one.change for one in certain], [one.change for one in doubtful])


def doubtful_groups(verdict: Attribution, changes: Sequence[Change], empty: bytes) -> list[list[Change]]:
    """The doubtful changes, as the turns that they become. `empty` is the digest of an empty file.

    A rewind takes back a turn of doubtful removals, which loses nothing. So they are kept apart, unless they are half
    of a rename: its new paths then join them, whatever their own times say.
    """
    removals = [change for change in verdict.doubtful if not change.new.mode]
    removed, certain = {change.old.content for change in removals} - {b""}, set(verdict.certain)
    renamed = [one for one in changes if not one.old.mode and one.new.content in removed and one not in certain]
    if any(change.new.content != empty for change in renamed):
        return [sorted({*verdict.doubtful, *renamed})]
    return [removals, [change for change in verdict.doubtful if change.new.mode]]


def _candidate(
    job: WatchedJob, change: Change, versions: VersionStore, is_dated: bool, is_only_removal: bool
) -> _Candidate | None:
    """Applies the first two rows."""
    status = _nearest_status(versions, change.path) if is_dated else None
    is_recent = status and stat.S_ISREG(status.st_mode) and status.st_ctime > job.activity.until - _SAME_MOMENT
    if is_recent and versions.observe(change.path).version != change.new:
        status = None  # it has been written again since the scan, so its time is that of a later change
    earliest, latest = -math.inf, math.inf
    if status:
        # Some file systems keep only whole seconds, or every second one.
        latest = status.st_ctime + (0 if status.st_ctime_ns % 1_000_000_000 else 2)
        # A directory's time is that of the last change in it, so that one may have followed the change in question.
        if not stat.S_ISDIR(status.st_mode) or (
            is_only_removal and not _is_named(job, change) and _has_no_newer_entry(versions, change.path, status)
        ):
            earliest = status.st_ctime
    periods = [period for period in job.activity.periods if period.start <= latest and period.end >= earliest]
    if not periods:
        return None
    is_moved = status is not None and abs(status.st_ctime - status.st_mtime) > _SAME_MOMENT
    if not stat.S_ISREG(change.new.mode) or change.new.content == change.old.content:
        return _Candidate(change, periods)
    least, likely = _bytes_needed(change, versions, status)
    if is_moved or not likely:
        return _Candidate(change, periods, 0, likely)
    latest += likely / _SLOWEST_DISK
    periods = [one for one in job.activity.periods if one.start <= latest and one.end >= earliest]
    # A new file on a disk has new pages. Other writes may go to a page that is dirty already, or to a socket.
    is_new_on_disk = not change.old.mode and status is not None and os.major(status.st_dev) != 0
    if is_new_on_disk and not any(one.dirtied or one.is_uncounted for one in job.activity.periods):
        return None
    return _Candidate(change, periods, least, likely) if any(one.may_have_written for one in periods) else None


def _nearest_status(versions: VersionStore, path: str) -> os.stat_result | None:
    """The `lstat` of a path, or if it is gone, of the nearest directory above it."""
    while True:
        try:
            return os.lstat(os.path.join(versions.root, path))
        except OSError:
            if not path:
                return None
            path = os.path.dirname(path.rstrip("/"))


def _has_no_newer_entry(versions: VersionStore, removed: str, parent: os.stat_result) -> bool:
    """Whether nothing that is still in the directory of a removed path can account for the directory's time."""
    try:
        with os.scandir(os.path.join(versions.root, os.path.dirname(removed))) as entries:
            return all(one.stat(follow_symlinks=False).st_ctime < parent.st_ctime - _SAME_MOMENT for one in entries)
    except OSError:
        return False


def _bytes_needed(change: Change, versions: VersionStore, status: os.stat_result | None) -> tuple[int, int]:
    """`least` and `likely` for a file whose content has changed. A large one is taken to be changed in place."""
    old = _content(versions, change.old.content) if stat.S_ISREG(change.old.mode) else b""
    new = _content(versions, change.new.content)
    if new is None and old is not None and status:
        return max(status.st_size - len(old), 1), status.st_size
    if old is None or new is None:
        return 1, 1
    if old.startswith(new):
        return 0, 0
    growth = len(new) - len(old)
    return max(growth, 1), growth if new.startswith(old) else len(new)


def _content(versions: VersionStore, digest: bytes) -> bytes | None:
    try:
        data = versions.contents.read(digest, _LARGEST_COMPARED + 1)
    except StoreError:  # no copy is kept of it
        return None
    return data if len(data) <= _LARGEST_COMPARED else None


def _is_named(job: WatchedJob, change: Change) -> bool:
    path = os.fsencode(change.path)
    if not change.new.mode:
        return any(fnmatchcase(path, glob) for glob in job.removes)
    return path in job.activity.opened or any(fnmatchcase(path, glob) for glob in job.writes)


def _size(candidates: Iterable[_Candidate]) -> int:
    return sum(one.likely for one in candidates)


def _fits(job: WatchedJob, one: _Candidate, size: int, left: int) -> bool:
    """Whether the job can have written that many bytes. Those written through `mmap` count only as dirty pages."""
    is_mapped = size > 4096 and size <= sum(period.dirtied - period.written for period in job.activity.periods)
    return not size or size <= left or is_mapped or not one.is_counted


def _explained(candidates: Sequence[_Candidate], written: int) -> list[_Candidate]:
    """The files whose sizes add up to about what was written: all of them, or all but one, or just one."""
    total = _size(candidates)
    fitting = [one for one in candidates if one.likely <= written]
    if _size(fitting) <= written:
        chosen = fitting
    elif len(odd := [one for one in candidates if one.likely == total - written]) == 1:
        chosen = [one for one in candidates if one is not odd[0]]
    else:
        chosen = fitting[:1]
    unexplained = written - _size(chosen)
    # The bytes that are left over could hide a small edit, so an existing file must be large beside them.
    return [one for one in chosen if unexplained * 10 <= (one.likely if one.change.old.mode else written)]


def _is_like_a_command(job: WatchedJob, one: _Candidate, names_its_files: bool) -> bool:
    ending = job.activity.ending if job.activity.is_counted else ""
    if ending == "stopped":
        return job.activity.periods[-1] in one.periods and not stat.S_ISDIR(one.change.new.mode)
    if not ending or not any(period.may_have_written for period in one.periods):
        return False
    return not one.change.old.mode or (ending == "succeeded" and not names_its_files)


def _with_directories(certain: list[Change], doubtful: list[Change]) -> Attribution:
    """Moves the directories that hold the job's files to the certain ones."""
    parents = set(with_parents(*{os.path.dirname(change.path) for change in certain}))
    found = Attribution(certain, [])
    for change in doubtful:
        is_listed = is_restorable(change.old) and is_restorable(change.new)
        is_parent = change.path in parents and (is_directory(change.old) != is_directory(change.new) or not is_listed)
        (found.certain if is_parent else found.doubtful).append(change)
    return Attribution(sorted(found.certain), sorted(found.doubtful))
