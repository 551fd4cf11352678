"""Follow one turn's changes, so that they can be listed, shown and taken back."""

import contextlib
import math
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cortex.config.zones import inside
from cortex.history import snapshots
from cortex.history.snapshots import Directory
from cortex.history.store import HistoryStore
from cortex.history.versions import (
    LARGEST,
    UNKNOWN,
    ObservedVersion,
    VersionStore,
    is_cache,
    is_directory,
    is_kept,
    unkept,
)
from cortex.store.changes import Announced, Change, OtherChange
from cortex.store.database import StoreError
from cortex.store.journal import is_alive, this_host
from cortex.types import Operation
from cortex_prompts import abbreviate_list, render

_SLACK = 0.05  # seconds; the kernel dates files by a coarse clock


class Base(NamedTuple):
    top: Directory
    at: float


class Pauses:
    """The times between a turn's commands, when none of its processes could write."""

    def __init__(self) -> None:
        self._past: list[tuple[float, float]] = []
        self.is_on = True
        self._since = math.inf  # no file is dated to the pause before the first command

    def start(self, at: float) -> None:
        self.is_on, self._since = True, at

    def end(self, at: float) -> None:
        if self.is_on:
            self._past.append((self._since, at))
        self.is_on, self._since = False, math.inf

    def hold(self, status: os.stat_result | None) -> bool:
        """Whether a file was last changed in one of them. A file system that keeps whole seconds cannot tell."""
        if status is None or not status.st_ctime_ns % 1_000_000_000:
            return False
        times = (*self._past, (self._since, math.inf))
        return any(start + _SLACK < status.st_ctime < end - _SLACK for start, end in times)


class Outcome(NamedTuple):
    changes: list[Change]
    foreign: list[str]  # changed meanwhile, by somebody else


class Span:
    def __init__(self, keeper: VersionStore, pauses: Pauses) -> None:
        self.base: Base | None = None
        self.olds: dict[str, Announced] = {}  # of the paths that operations named, each with its time
        self._keeper, self._pauses = keeper, pauses

    def add(self, path: str, seen: ObservedVersion) -> None:
        """An operation is about to change the path. A command may have done so before."""
        if path in self.olds:
            return
        self.olds[path] = Announced(seen.version, seen.at)
        if self.base and (earlier := snapshots.look_up(self.base.top, path)) not in (None, seen.version):
            is_untouched = seen.status is not None and earlier == unkept(seen.status)
            if not is_untouched and (is_directory(seen.version) or not self._pauses.hold(seen.status)):
                self.olds[path] = Announced(earlier, self.base.at)

    @property
    def since(self) -> float:
        return min([self.base.at if self.base else math.inf, *(at for _, at in self.olds.values())])

    def outcome(self, now: Directory | None, others: Iterable[OtherChange]) -> Outcome:
        """`now` is a fresh snapshot, if there is a base. `others` are the paths that other turns have journalled."""
        latest: dict[str, float] = {}
        theirs = set()
        for path, at, ended, host in others:
            latest[path] = max(at, latest.get(path, 0))
            # A turn that runs on may still write to a file that it opened earlier.
            if self.base and (at >= self.base.at or (ended or 0) >= self.base.at or (not ended and is_alive(host))):
                theirs.add(path)
        found = Outcome([], [])
        for path, (old, at) in self.olds.items():
            if old != (new := self._keeper.sight(path).version) and UNKNOWN not in (old, new):
                found.changes.append(Change(path, old, new, latest.get(path, 0) >= at and not is_directory(new)))
        if self.base and now:
            self._add_commands(found, self.base.top, now, theirs)
        for paths in found:
            paths.sort()
        return found

    def _add_commands(self, found: Outcome, before: Directory, now: Directory, theirs: set[str]) -> None:
        for path, (old, scanned) in snapshots.compare(before, now).items():
            if path in self.olds or (new := scanned or self._keeper.sight(path).version) in (old, UNKNOWN):
                continue
            if not is_kept(new) and is_kept(old) and scanned and not is_directory(new):
                new = self._keeper.sight(path).version  # an ignored file that grew large can still go back
            if path in theirs or (new.mode and not is_directory(new) and self._was_paused(path)):
                found.foreign.extend([path] * (not is_cache(path) and not is_directory(new)))
            else:
                found.changes.append(Change(path, old, new))

    def _was_paused(self, path: str) -> bool:
        try:
            return self._pauses.hold(os.lstat(os.path.join(self._keeper.root, path)))
        except OSError:
            return False


def listed(changes: Iterable[Change]) -> list[Change]:
    """The files among them."""
    return [
        change
        for change in changes
        if any(side.mode and not is_directory(side) for side in (change.old, change.new)) and not is_cache(change.path)
    ]


def paths_of(changes: Iterable[Change]) -> list[str]:
    return [change.path for change in listed(changes)]


def worth_undoing(outcome: Outcome) -> int:
    return sum(not is_cache(change.path) for change in outcome.changes)


def limits_of(outcome: Outcome, base: Base | None) -> list[str]:
    """What taking these changes back leaves as it is."""
    if base is None:
        return []
    changed = {change.path for change in outcome.changes}
    unseen = [f"{path}/" for path in base.top.large_directories() if path not in changed and not is_cache(path)]
    named = {"history.foreign": outcome.foreign, "history.closed_unseen": sorted(unseen)}
    limits = [render(section, paths=abbreviate_list(paths)) for section, paths in named.items() if paths]
    return [*limits, render("history.beyond")]


BEAT = 0.1  # seconds between signs of life, which tell how long a killed turn's commands ran


class Tracker:
    """Safe to share between threads. It costs nothing until the turn is about to change something."""

    def __init__(self, store: HistoryStore, turn: int, *, reverses: int | None = None, host: str | None = None) -> None:
        self.store, self.turn = store, turn
        self.lock = threading.RLock()
        self._reverses, self._host = reverses, this_host() if host is None else host
        self._pauses = Pauses()
        self._span = Span(store.keeper, self._pauses)
        self._events: list[tuple[str, ObservedVersion] | Base] = []  # from which the span of any mark can be rebuilt
        self._seen: set[str] = set()  # since the newest mark
        self.open_marks: list[int] = []  # of the transactions that have not ended
        self._needs_base = True
        self._running = 0
        self._next_beat = 0.0
        self._held: contextlib.ExitStack | None = None
        self._is_over = False

    def before_change(self, op: Operation) -> None:
        """Raises OSError, before any harm is done, if the old content cannot be saved."""
        with self.lock, _saving():
            if paths := list(self._affected(op)):
                statuses = [seen.status for seen in self.announce(paths).values() if seen.status]
                # Whatever happens to one name of a file shows under its other names, which only a scan finds.
                if op.kind == "link" or any(stat.S_ISREG(one.st_mode) and one.st_nlink > 1 for one in statuses):
                    self.before_command()

    def announce(self, paths: Iterable[str], largest: float = LARGEST) -> dict[str, ObservedVersion]:
        """Save what these paths hold. Returns the ones that were new since the last mark."""
        with self.lock:
            self._open()
            paths, room = list(paths), max(self.store.room, largest)
            fresh = {}
            for path in paths:
                if path not in self._seen and path not in fresh:
                    seen = fresh[path] = self.store.keeper.sight(path, min(largest, max(room, 64 << 10)))
                    room -= seen.status.st_size if seen.status and seen.status.st_size <= largest else 0
                    self._span.add(path, seen)
            with self.store.database.transaction():
                self.store.contents.flush()
                self.store.log.announce(self.turn, {path: self._span.olds[path].version for path in paths})
            self._seen.update(fresh)
            self._events += fresh.items()
            return fresh

    def before_command(self) -> None:
        with self.lock, _saving():
            self._take_base()
            self._pauses.end(time.time())
            self._running += 1

    def after_command(self) -> None:
        with self.lock:
            self._running -= 1

    def watch(self, has_processes: bool) -> None:
        """Called often while the turn runs. It never waits."""
        if self._held and self.lock.acquire(blocking=False):
            try:
                if not (self._running or has_processes or self._pauses.is_on):
                    self._pauses.start(time.time())
                if time.monotonic() > self._next_beat:
                    self._next_beat = time.monotonic() + BEAT
                    with contextlib.suppress(StoreError):
                        self.store.log.set_alive(self.turn)
            finally:
                self.lock.release()

    def mark(self) -> int:
        """A number for this moment."""
        with self.lock, _saving():
            self._seen.clear()
            self._needs_base, mark = True, len(self._events)
            if not self._pauses.is_on:
                self._take_base()
            self.open_marks.append(mark)
            return mark

    def since(self, mark: int) -> Outcome:
        with self.lock, _saving():
            span = Span(self.store.keeper, self._pauses)
            for event in self._events[max(mark, 0) :]:
                if isinstance(event, Base):
                    span.base = span.base or event
                else:
                    span.add(*event)
            return outcome_of(self.store, self.turn, span)

    def finish(self) -> Outcome:
        """Work out and store what the turn changed. Its processes have ended."""
        with self.lock:
            self._is_over = True
            if self._held is None:
                return Outcome([], [])
            return settle(self.store, self.turn, self._span, time.time())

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
        if self._is_over:
            raise InterruptedError("the turn has ended")
        if self._held is None:
            with contextlib.ExitStack() as held:
                held.enter_context(self.store.in_use())
                self.store.log.open(self.turn, self._host, self._reverses)
                self._held, self._next_beat = held.pop_all(), time.monotonic() + BEAT

    def _take_base(self) -> None:
        self._open()
        if self._needs_base:
            started = time.time()
            base = Base(self.store.scanner.scan(), started)
            if self._span.base is None:
                self.store.log.set_snapshot(self.turn, base.top.digest, started)
                self._span.base = base
            self._events.append(base)
            self._needs_base = False

    def _affected(self, op: Operation) -> Iterator[str]:
        root = self.store.zones.root
        reals = op.paths[op.kind == "copy" :]
        if op.kind == "move" or op.recursive:
            is_tree = os.path.isdir(reals[0]) and not os.path.islink(reals[0])
            below = [path[len(reals[0]) :] for path in self.store.keeper.below(reals[0])] if is_tree else []
            reals += tuple(real + rest for real in reals for rest in below)
        parent = os.path.dirname(op.paths[-1])
        while op.kind != "delete" and not os.path.lexists(parent):
            reals, parent = (*reals, parent), os.path.dirname(parent)
        return (self.store.zones.short(real) for real in reals if inside(real, root) and real != root)


def outcome_of(store: HistoryStore, turn: int, span: Span) -> Outcome:
    return span.outcome(store.scanner.scan() if span.base else None, store.log.of_others(turn, span.since))


def settle(store: HistoryStore, turn: int, span: Span, ended: float, outcome: Outcome | None = None) -> Outcome:
    outcome = outcome or outcome_of(store, turn, span)
    limits = limits_of(outcome, span.base)
    with store.database.transaction():
        store.contents.flush()
        store.log.end(turn, outcome.changes, worth_undoing(outcome), limits, ended)
    return outcome


@contextlib.contextmanager
def _saving() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise OSError(render("history.cannot_save", why=error)) from None
