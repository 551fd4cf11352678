"""Follow a running turn: save what it is about to change, and note when its commands run.

`spans.py` works out the turn's changes from that. A `transaction()` block needs the same answer from a later starting
point. `Tracker.savepoint` notes that point, and `Tracker.since` builds a `Span` from the announcements and baselines
that came after it.
"""

import contextlib
import math
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Sequence

from cortex.config.zones import inside
from cortex.history.losses import signature
from cortex.history.spans import Baseline, ChangeSet, IdlePeriods, Span, end_checkpoint, find_changes
from cortex.history.store import HistoryStore
from cortex.history.targets import unsaved_targets, within_limits
from cortex.history.versions import (
    ALWAYS_COPIED,
    LARGEST,
    ObservedVersion,
    repository_of,
)
from cortex.store.database import DiskFullError, StoreError
from cortex.store.journal import this_host
from cortex.types import Operation, Target
from cortex.util import log
from cortex.util.rebuildable import MAX_SAVED_BYTES
from cortex_prompts import render

HEARTBEAT = 0.1  # seconds between heartbeats, which show how long a killed turn's commands ran


class NoRoomError(OSError):
    """What an operation would change cannot be saved, since the disk is full."""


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
        self.takes_snapshots = True  # false in a turn whose commands can write nowhere
        self._running = 0  # commands
        self._next_heartbeat = 0.0
        self._held: contextlib.ExitStack | None = None  # the store's lock, once the checkpoint is open
        self._is_holding = False  # `watch` lets go of that lock, so that others can prune during a long command
        self._has_savepoints = False  # what they saved is known only here, so the lock must then be kept
        self._is_over = False
        self._started = time.time()
        self.outside: dict[str, str] = {}  # see `_note_outside`

    @property
    def is_open(self) -> bool:
        """Whether the turn has a checkpoint."""
        return self._held is not None

    @property
    def baseline(self) -> Baseline | None:
        return self._span.base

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
        if self._needs_baseline and self.takes_snapshots:
            started = time.time()
            base = Baseline(self.store.scanner.scan(math.inf, self.turn), started)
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
                self.outside.setdefault(target.path, signature(status))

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


@contextlib.contextmanager
def _saving() -> Iterator[None]:
    """Turns a failure of the store into the OSError that a program expects from a file operation."""
    try:
        yield
    except StoreError as error:
        if isinstance(error, DiskFullError):
            raise NoRoomError(str(error)) from None
        raise OSError(render("history.cannot_save", why=error)) from None
