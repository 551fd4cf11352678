"""Follow a running turn, work out what it changed, and tell that from what others changed meanwhile.

A turn's changes are found in two ways. A file operation announces its paths first, and their old versions are saved. A
command may write anywhere, so a snapshot, the baseline, is taken before the turn's first one, and compared with another
at the end. That comparison also shows the work of the user and of other sessions, and the file system does not say who
wrote what. So each changed path is attributed by this table, in which the first row that fits applies:

    The path                                                  It counts as
    was announced by this turn, and later by another          shared: a rollback leaves it, and an undo needs --force
    was announced by this turn                                this turn's
    is recorded for another turn that overlaps the baseline   foreign: an undo leaves it, and says so
    is a file whose ctime is in an idle period                foreign
    was certainly written by an older turn's job              the job's; see `job_writes`
    anything else                                             this turn's

An idle period is a time in which none of the turn's commands was running. So a file that the user saves during a
command counts as the turn's. Nothing is lost by that: an undo saves what it overwrites.

A `transaction()` block needs the same answer from a later starting point. `Tracker.savepoint` notes that point, and
`Tracker.since` builds a `Span` from the announcements and baselines that came after it.
"""

import contextlib
import math
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from cortex.config.zones import inside
from cortex.history import losses, snapshots
from cortex.history.snapshots import Directory
from cortex.history.store import HistoryStore
from cortex.history.targets import unsaved_targets, within_limits
from cortex.history.versions import (
    ALWAYS_COPIED,
    CLOCK_SLACK,
    LARGEST,
    NOTHING,
    UNKNOWN,
    ObservedVersion,
    VersionStore,
    is_cache,
    is_directory,
    is_repository,
    is_restorable,
    repository_of,
    stat_only,
    stat_only_directory,
)
from cortex.store.changes import Announced, Change, OtherChange, Version
from cortex.store.database import DiskFullError, StoreError
from cortex.store.journal import is_alive, this_host
from cortex.types import Operation, Target
from cortex.util import log
from cortex.util.files import stat_signature
from cortex.util.rebuildable import MAX_SAVED_BYTES
from cortex_prompts import abbreviate_list, render

if TYPE_CHECKING:
    from cortex.history.git_state import GitChange

HEARTBEAT = 0.1  # seconds between heartbeats, which show how long a killed turn's commands ran
_CLOCK_JUMP = 0.5  # seconds


class NoRoomError(OSError):
    """What an operation would change cannot be saved, since the disk is full."""


class Baseline(Struct, frozen=True):
    """A snapshot from before a command, and the time at which its scan began."""

    top: Directory
    at: float


class IdlePeriods:
    """The times between a turn's commands, when none of its processes could write."""

    def __init__(self) -> None:
        self._past: list[tuple[float, float]] = []
        self.is_idle = True
        self._since = math.inf  # the period before the first command covers no file
        self._clock = time.time() - time.monotonic()

    def start(self, at: float) -> None:
        self.is_idle, self._since = True, at

    def end(self, at: float) -> None:
        if self.is_idle:
            self._past.append((self._since, at))
        self.is_idle, self._since = False, math.inf

    def cover(self, status: os.stat_result | None) -> bool:
        """Whether a file was last changed in one of them, as far as its time can be trusted.

        It cannot be if the file system keeps whole seconds, if the clock has been set meanwhile, or if the file is
        unreadable, since the scan has then changed its mode for a moment.
        """
        if status is None or not status.st_ctime_ns % 1_000_000_000 or not status.st_mode & stat.S_IRUSR:
            return False
        if abs((now := time.time()) - time.monotonic() - self._clock) > _CLOCK_JUMP:
            return False
        times = (*self._past, (self._since, now + 2 * CLOCK_SLACK))
        return any(start + CLOCK_SLACK < status.st_ctime < end - CLOCK_SLACK for start, end in times)


class ChangeSet(Struct, frozen=True):
    """What changed during a span, sorted by path."""

    changes: list[Change]  # by the turn
    foreign: list[str]  # by somebody else
    repositories: dict[str, "GitChange"] = {}  # for each git directory among `changes`


class Span:
    """What the workspace held at the start of a turn or a transaction, as far as is needed to find its changes."""

    def __init__(self, versions: VersionStore, idle: IdlePeriods) -> None:
        self.base: Baseline | None = None
        self.olds: dict[str, Announced] = {}  # the first old version of each announced path
        self._versions, self._idle = versions, idle

    def add(self, path: str, seen: ObservedVersion) -> None:
        """Note the old version of a path that an operation is about to change.

        If one of the turn's commands has changed it already, the old version is the one in the baseline.
        """
        if path in self.olds:
            return
        self.olds[path] = Announced(seen.version, seen.at)
        parent = path
        while self.base and (parent := parent.rstrip("/").rpartition("/")[0]):
            if (above := self.olds.get(parent)) and above.version == NOTHING:  # so nothing was below it either
                self.olds[path] = above
                return
        if self.base and (earlier := snapshots.look_up(self.base.top, path)) not in (None, seen.version):
            is_untouched = seen.status is not None and earlier == stat_only(seen.status)
            if not is_untouched and (is_directory(seen.version) or not self._idle.cover(seen.status)):
                self.olds[path] = Announced(earlier, self.base.at)

    @property
    def since(self) -> float:
        """The time of the oldest version that it holds."""
        return min([self.base.at if self.base else math.inf, *(at for _, at in self.olds.values())])

    def changes(self, now: Directory | None, others: Iterable[OtherChange]) -> ChangeSet:
        """Apply the table above. `now` is a new snapshot, if there is a baseline. `others` are other turns' paths."""
        latest: dict[str, float] = {}
        theirs = set()
        for path, at, ended, host in others:
            latest[path] = max(at, latest.get(path, 0))
            # A turn that is still running may still write to a file that it opened earlier.
            if self.base and (at >= self.base.at or (ended or 0) >= self.base.at or (not ended and is_alive(host))):
                theirs.add(path)
        found = ChangeSet([], [])
        for path, (old, at) in self.olds.items():
            if (new := self._new_version(path, old, now)) != old and UNKNOWN not in (old, new):
                is_shared = latest.get(path, 0) >= at and not is_directory(new)
                found.changes.append(Change(path, old, new, is_shared))
        if self.base and now:
            self._add_commands(found, self.base.top, now, theirs)
        found.changes.sort()
        found.foreign.sort()
        return found

    def _new_version(self, path: str, old: Version, now: Directory | None) -> Version:
        """What an announced path holds. A command may have filled a new directory that the snapshot does not list."""
        version, _, status = self._versions.observe(path)
        if now and status and is_directory(version) and not old.mode and snapshots.look_up(now, f"{path}/-") is None:
            return stat_only_directory(version.mode, status.st_ino, 0, can_rebuild=False)
        return version

    def _add_commands(self, found: ChangeSet, before: Directory, now: Directory, theirs: set[str]) -> None:
        """Add the paths that differ between the snapshots and that no operation announced."""
        explained = {os.path.dirname(change.path) for change in found.changes}
        for path, (old, scanned) in snapshots.compare(before, now).items():
            if path in self.olds or (new := self._settled(path, old, scanned)) in (old, UNKNOWN):
                continue
            if is_directory(old) and not is_restorable(old) and new.mode == old.mode and path in explained:
                continue  # a directory that is not listed, and whose changed entries were announced
            if path in theirs or (new.mode and not is_directory(new) and self.changed_while_idle(path)):
                if is_repository(path) or not (is_cache(path) or is_directory(new)):
                    found.foreign.append(path)
            else:
                found.changes.append(Change(path, old, new))

    def _settled(self, path: str, old: Version, scanned: Version | None) -> Version:
        """The new version in a form that can be compared with the old, where only one of the scans saved a copy."""
        if scanned and (is_restorable(scanned) == is_restorable(old) or is_directory(scanned) or not old.mode):
            return scanned
        if is_restorable(old) or not scanned:
            return self._versions.observe(path).version
        return old if (status := self._versions.status(path)) and stat_only(status) == old else scanned

    def changed_while_idle(self, path: str) -> bool:
        return self._idle.cover(self._versions.status(path))


class Tracker:
    """Follows one turn. It is thread-safe, and costs nothing until the turn is about to change something.

    `reverses` is the turn that this one takes back. `host` is the process that will end the checkpoint: by default this
    one, and empty for a hook, which leaves that to a later process. Close it, or use it in a `with` block.
    """

    def __init__(self, store: HistoryStore, turn: int, *, reverses: int | None = None, host: str | None = None) -> None:
        self.store, self.turn = store, turn
        self.lock = threading.RLock()
        self._reverses, self._host = reverses, this_host() if host is None else host
        self._idle = IdlePeriods()
        self._span = Span(store.versions, self._idle)
        self._events: list[tuple[str, ObservedVersion] | Baseline] = []  # announcements and baselines, in order
        self._seen: set[str] = set()  # the paths announced since the newest savepoint
        self.open_savepoints: list[int] = []  # of the transactions that have not ended
        self._needs_baseline = True
        self._running = 0  # commands
        self._next_heartbeat = 0.0
        self._held: contextlib.ExitStack | None = None  # the store's lock, once the checkpoint is open
        self._is_holding = False  # `watch` lets go of that lock, so that others can prune during a long command
        self._has_savepoints = False  # what they saved is known only here, so the lock must then be kept
        self._is_over = False
        self._started = time.time()
        self.outside: dict[str, object] = {}  # see `_note_outside`

    @property
    def is_open(self) -> bool:
        """Whether the turn has a checkpoint."""
        return self._held is not None

    @property
    def has_baseline(self) -> bool:
        return self._span.base is not None

    def before_change(self, op: Operation) -> None:
        """Save what a file operation will overwrite. Raises OSError if that fails; the operation must then not run."""
        with self.lock, _saving():
            moved_to = op.paths[-1] if op.kind == "move" else ""
            self._note_outside([Target(op.paths[0], moved_to=moved_to)] if moved_to else map(Target, op.paths[-1:]))
            if paths := list(self._affected(op)):
                largest = MAX_SAVED_BYTES if op.kind == "delete" else LARGEST
                statuses = [seen.status for seen in self.announce(paths, largest).values() if seen.status]
                # A change to a hard-linked file shows under its other names too, and only a snapshot finds those.
                # No `after_command` follows, since an idle period would credit those changes to somebody else.
                if op.kind == "link" or any(stat.S_ISREG(one.st_mode) and one.st_nlink > 1 for one in statuses):
                    self.before_command()

    def announce(self, paths: Iterable[str], largest: float = LARGEST) -> dict[str, ObservedVersion]:
        """Save what these paths hold. Returns the versions of those not announced since the last savepoint."""
        with self.lock:
            self._open()
            paths, budget = list(paths), max(self.store.copy_budget, largest)
            fresh = {}
            for path in paths:
                if path not in self._seen and path not in fresh:
                    seen = fresh[path] = self.store.versions.observe(path, min(largest, max(budget, ALWAYS_COPIED)))
                    budget -= seen.status.st_size if seen.status and seen.status.st_size <= largest else 0
            self.store.contents.flush()  # first, so that the span never refers to a copy that could not be written
            for path, seen in fresh.items():
                self._span.add(path, seen)
            self.store.log.announce(self.turn, {path: self._span.olds[path].version for path in paths})
            self._seen.update(fresh)
            self._events += fresh.items()
            return fresh

    def before_command(self, targets: Sequence[Target] = ()) -> None:
        """Call before a command that may write, and `after_command` when it ends. Raises OSError.

        `targets` are the paths that it names. Those of which the snapshot has no copy are saved now.
        """
        with self.lock, _saving():
            self._take_baseline()
            if targets and (base := self._span.base):
                self._note_outside(targets)
                if paths := unsaved_targets(self.store.versions, self.store.zones, base.top, targets):
                    self.announce(paths, MAX_SAVED_BYTES)
            self._idle.end(time.time())
            self._running += 1

    @property
    def baseline(self) -> Baseline | None:
        return self._span.base

    def after_command(self) -> None:
        with self.lock:
            self._running -= 1

    def watch(self, has_processes: bool) -> None:
        """Note the start of an idle period, and write a heartbeat. It is called often, so it never waits for `lock`."""
        if self._held and self.lock.acquire(blocking=False):
            try:
                if self._is_holding and not (self._has_savepoints or self._is_over):
                    self._held.close()
                    self._is_holding = False
                if not (self._running or has_processes or self._idle.is_idle):
                    self._idle.start(time.time())
                if time.monotonic() > self._next_heartbeat:
                    self._next_heartbeat = time.monotonic() + HEARTBEAT
                    with log.log_errors("a heartbeat was not recorded", StoreError):
                        self.store.log.set_alive(self.turn)
            finally:
                self.lock.release()

    def savepoint(self) -> int:
        """Start a transaction. Returns a number for `since`. It stays in `open_savepoints` until it is removed."""
        with self.lock, _saving():
            self._seen.clear()
            self._has_savepoints = True
            self._needs_baseline, savepoint = True, len(self._events)
            if not self._idle.is_idle:
                self._take_baseline()
            self.open_savepoints.append(savepoint)
            return savepoint

    def since(self, savepoint: int) -> ChangeSet:
        """What has changed since a savepoint."""
        with self.lock, _saving():
            self._hold()
            span = Span(self.store.versions, self._idle)
            for event in self._events[max(savepoint, 0) :]:
                if isinstance(event, Baseline):
                    span.base = span.base or event
                else:
                    span.add(*event)
            return find_changes(self.store, self.turn, span)

    def finish(self) -> ChangeSet:
        """Work out and store what the turn changed. Call it only when the turn's processes have ended."""
        with self.lock:
            self._is_over = True
            if self._held is None:
                return ChangeSet([], [])
            self._hold()
            ended = time.time()
            found = find_changes(self.store, self.turn, self._span)
            end_checkpoint(self.store, self.turn, self._span, found, ended)
            return found

    def close(self) -> None:
        with self.lock:
            self._is_over = True
            if self._held:
                self._held.close()

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> None:
        """Open the checkpoint, unless that has been done."""
        if self._is_over:
            raise InterruptedError("the turn has ended")
        self.store.database.workspace.require_in_place()
        if self._held is None:
            if self._host and self._reverses is None:
                self.store.settle_commands()
            with contextlib.ExitStack() as held:
                held.enter_context(self.store.in_use())
                self.store.log.open(self.turn, self._host, self._reverses)
                log.debug("opened the checkpoint of turn %s", self.turn)
                self._held, self._next_heartbeat = held.pop_all(), time.monotonic() + HEARTBEAT
                self._is_holding = True
        self._hold()

    def _hold(self) -> None:
        """Take the store's lock again, if `watch` has let go of it."""
        if self._held and not self._is_holding:
            self._held.enter_context(self.store.in_use())
            self._is_holding = True

    def _take_baseline(self) -> None:
        self._open()
        if self._needs_baseline:
            started = time.time()
            base = Baseline(self.store.scanner.scan(), started)
            log.debug("took a snapshot for turn %s in %.3f s", self.turn, time.time() - started)
            if self._span.base is None:
                self.store.log.set_snapshot(self.turn, base.top.digest, started)
                self._span.base = base
            self._events.append(base)
            self._needs_baseline = False

    def _note_outside(self, targets: Iterable[Target]) -> None:
        """Save what is about to be moved into the workspace, since an undo would otherwise delete its only copy.

        Of other paths outside it, only `stat` is kept, so that the result can name those that change.
        """
        zones, versions = self.store.zones, self.store.versions
        for target in targets:
            if inside(target.path, zones.root) or (zone := zones.of(target.path)) in ("workspace", "cortex"):
                continue
            status = versions.status(target.path)
            if status and target.moved_to and inside(target.moved_to, zones.root):
                if status.st_ctime < self._started:  # else it is only a temporary file of this turn
                    self.announce(within_limits(versions, [target.path, *versions.descendants(target.path)]))
            elif zone != "temp" and not target.path.startswith("/dev/"):
                self.outside.setdefault(target.path, status and stat_signature(status))

    def changed_outside(self) -> list[str]:
        """The paths outside the workspace and the temporary directories that the turn named, and that have changed."""
        now = {path: self.store.versions.status(path) for path in self.outside}
        return sorted(path for path, status in now.items() if (status and stat_signature(status)) != self.outside[path])

    def _affected(self, op: Operation) -> Iterator[str]:
        """The workspace paths that an operation may change, with whole trees, and the parents that it will make."""
        root = self.store.zones.root
        reals = op.paths[1:] if op.kind == "copy" else op.paths
        if op.kind == "move" or op.recursive:
            is_tree = os.path.isdir(reals[0]) and not os.path.islink(reals[0])
            below = [path[len(reals[0]) :] for path in self.store.versions.descendants(reals[0])] if is_tree else []
            reals += tuple(real + rest for real in reals for rest in below)
        parent = os.path.dirname(op.paths[-1])
        while op.kind != "delete" and not os.path.lexists(parent):
            reals, parent = (*reals, parent), os.path.dirname(parent)
        for real in reals:
            if repository := repository_of(real, self.store.zones):
                yield repository
            # A named file in a git directory is announced too, so that the result lists it.
            if inside(real, root) and real != root and (not repository or real in op.paths):
                yield self.store.zones.short(real)


def find_changes(store: HistoryStore, turn: int, span: Span) -> ChangeSet:
    """Compare the start of a span with the workspace as it is now. On a full disk, new versions may get no copy."""
    store.database.workspace.require_in_place()  # or another project's files would pass for the turn's changes
    with store.versions.sparing():
        found = span.changes(store.scanner.scan() if span.base else None, store.log.of_others(turn, span.since))
    if span.base and found.changes and store.has_jobs():
        from cortex.history.job_writes import written_by_jobs

        theirs = written_by_jobs(
            store,
            [change for change in found.changes if change.path not in span.olds and not is_repository(change.path)],
        )
        found.changes[:] = [change for change in found.changes if change.path not in theirs]
    return settle_repositories(store, span, found)


def settle_repositories(store: HistoryStore, span: Span, found: ChangeSet) -> ChangeSet:
    """Keep only the changes to git directories that matter, and fill in `found.repositories`. Returns `found`."""
    for change in [change for change in found.changes if is_repository(change.path)]:
        at = found.changes.index(change)
        if settled := _settled_repository(store, span, change, found):
            found.changes[at] = settled
        else:
            del found.changes[at]
    return found


def _settled_repository(store: HistoryStore, span: Span, change: Change, found: ChangeSet) -> Change | None:
    """The change to a git directory as it is to be stored; None if its state is the same, or others changed it."""
    if not (is_restorable(change.old) and is_restorable(change.new)):
        return None if change.new.mode else change
    from cortex.history import git_state  # most turns leave git alone

    if (summary := git_state.summarize(store, change)).is_empty:
        return None
    # An editor refreshes the index at any time, so its time counts only if nothing else has changed.
    items = [item for item in summary.items if not item.endswith("index")] or summary.items
    by_others = [span.changed_while_idle(change.path + item) for item in items if change.path not in span.olds]
    if by_others and all(by_others):
        found.foreign.append(change.path)
        return None
    found.repositories[change.path] = summary
    return change._replace(shared=change.shared or any(by_others))


def end_checkpoint(store: HistoryStore, turn: int, span: Span, found: ChangeSet, ended: float) -> None:
    """Store a turn's final changes."""
    unimportant = {path for path, git in found.repositories.items() if not (git.items or git.is_damaged)}
    worth_undoing = sum(not (is_cache(change.path) or change.path in unimportant) for change in found.changes)
    lost = losses.notes(store.versions, found.changes, found.repositories, turn, span.since)
    limits = _limits(found, span.base) if span.base else []
    with store.database.transaction():
        store.contents.flush()
        store.log.end(turn, found.changes, worth_undoing, limits, ended, lost)
    log.debug("ended the checkpoint of turn %s with %s changes", turn, len(found.changes))


def _limits(found: ChangeSet, base: Baseline) -> list[str]:
    """Sentences that say what undoing a turn with commands will leave as it is."""
    changed = {change.path for change in found.changes}
    unseen = [f"{path}/" for path in base.top.large_directories() if path not in changed and not is_cache(path)]
    named = {"history.foreign": found.foreign, "history.large_ignored": sorted(unseen)}
    limits = [render(section, paths=abbreviate_list(paths)) for section, paths in named.items() if paths]
    return [*limits, render("history.outside_workspace")]


def listed_files(changes: Iterable[Change]) -> list[Change]:
    """The changes that a result shows: those to files and links in the workspace, but for caches."""
    return [
        change
        for change in changes
        if any(side.mode and not is_directory(side) for side in (change.old, change.new))
        and not (is_cache(change.path) or change.path.startswith("/"))
    ]


def paths_of(changes: Iterable[Change]) -> list[str]:
    """The paths of `listed_files`."""
    return [change.path for change in listed_files(changes)]


@contextlib.contextmanager
def _saving() -> Iterator[None]:
    """Turns a failure of the store into the OSError that a program expects from a file operation."""
    try:
        yield
    except StoreError as error:
        if isinstance(error, DiskFullError):
            raise NoRoomError(str(error)) from None
        raise OSError(render("history.cannot_save", why=error)) from None
