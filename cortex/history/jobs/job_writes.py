"""Record what background jobs write after the turn that started them, in turns of their own.

When that turn ends, its last snapshot becomes the job's baseline. To record the job's writes, a new snapshot is
compared with the baseline, what other turns have recorded is left out, and `job_attribution` judges the rest. No
checkpoint stays open meanwhile, so a job does not hold up pruning.

The session records at the start and the end of a turn if a job has written, before an undo or a diff, and as it closes.
Another process records from the activity that the session has stored. It leaves the baseline as it is, which is safe,
since its turn is then one of the other turns.
"""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cortex.effects.jobs import Job
from cortex.history import diffs, snapshots
from cortex.history.jobs.job_attribution import attribute, doubtful_groups
from cortex.history.net_changes import combine
from cortex.history.snapshots import Directory
from cortex.history.spans import Baseline, IdlePeriods, Span
from cortex.history.store import HistoryStore
from cortex.history.versions import UNKNOWN, is_cache, is_repository, paths_of
from cortex.store.changes import Change
from cortex.store.jobs import Activity, JobLog, Period, WatchedJob
from cortex.store.journal import TurnEnd, is_alive, this_host
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import stat_signature
from cortex.util.locks import FileLock
from cortex_prompts import abbreviate_list, render

_STORE_INTERVAL = 0.2  # seconds between stores of a job's activity while it runs
_HEARTBEAT = 2.0  # and while it is idle
_LAG = 0.5  # seconds by which the stored activity of a living session may be behind
_MIN_PAUSE = 5.0  # seconds between scans for a job that runs but writes nothing, and so can only move or delete
_PAUSE_PER_SCAN = 100  # or this many times as long as a scan takes
_SLOW_SCAN = 0.02  # seconds; if one takes longer, a job that only adds to its logs gets those pauses too
_MAX_LOGS = 50
_MAX_KNOWN = 2000


@dataclass
class _Watch:
    """One of this session's jobs."""

    job: Job
    record: WatchedJob
    named: list[object]  # the state of the paths that its command names, at the last scan
    base: Directory | None = None  # `record.snapshot`, once it is loaded
    known_size: int = 0  # the bytes in `record.known`, at the last scan
    stored_at: float = 0
    stored: list[Period] | None = None


class JobWrites:
    """Records the writes of one session's jobs. Only the thread that runs a turn or an undo may use it.

    Failures are logged and not raised, since the next attempt finds the same changes.
    """

    store: HistoryStore  # the session sets it, and again when its settings change

    def __init__(self) -> None:
        self._watches: list[_Watch] = []
        self._starting: list[tuple[Job, Activity]] = []
        self._notes: list[str] = []
        self._next_scan = 0.0
        self._is_scan_slow = False

    @property
    def is_watching(self) -> bool:
        return bool(self._watches)

    def before_turn_ends(self, started: Sequence[Job]) -> None:
        """Call it before the turn's last snapshot, with the jobs that the turn started."""
        for job in started:
            job.wait_if_ending()
        self._starting = [(job, mark) for job in started if job.meter and not (mark := job.meter.mark()).ending]

    def after_turn(self, session: str, turn: int, has_scanned: bool) -> None:
        """Call it when the turn's checkpoint has ended. `has_scanned` says that it took a snapshot for that."""
        if not (self._watches or self._starting):
            return
        has_older_jobs = bool(self._watches)
        with log.log_errors("a job is not watched", CortexError, OSError), self.store.in_use():
            if has_scanned:
                self._move_idle_baselines(turn)
            for job, mark in self._starting:
                self._watch(job, mark, session)
        self._starting = []
        with log.log_errors("a job's writes were not added to the turn", CortexError, OSError):
            self._add_overwritten(turn)
        if has_older_jobs:
            self.record(if_due=not has_scanned)

    def record(self, *, if_due: bool = False) -> None:
        """Record what the jobs have written. With `if_due`, skip the scan if it is unlikely to find anything."""
        if not self._watches:
            return
        for watch in self._watches:
            watch.job.wait_if_ending()
        marks = [watch.job.meter.mark() for watch in self._watches if watch.job.meter]
        if any(mark.periods for mark in marks) and (not if_due or self._is_due(marks)):
            with log.log_errors("the writes of jobs were not recorded", CortexError, OSError):
                self._record(marks)

    def measured(self) -> list[WatchedJob]:
        """The jobs, with their activity up to now."""
        return [self._measured(watch) for watch in self._watches]

    def notes(self) -> list[str]:
        """What the model has not been told yet about the jobs' writes."""
        notes, self._notes = self._notes, []
        return notes[-5:]

    def _watch(self, job: Job, mark: Activity, session: str) -> None:
        assert job.meter
        record = WatchedJob(0, session, job.turn, this_host(), job.name, job.command, *job.globs)
        record.in_own_turn = {os.fsencode(change.path) for change in self.store.log.changes(job.turn)[:_MAX_KNOWN]}
        self._take_over_snapshot(record, job.turn)
        job.meter.forget(mark)
        record.activity = job.meter.activity()
        JobLog(self.store.database).add(record)
        self._watches.append(watch := _Watch(job, record, self._named(record)))
        self._next_scan = time.monotonic() + _MIN_PAUSE
        job.on_measured = partial(self._store_activity, watch)

    def _move_idle_baselines(self, turn: int) -> None:
        """A turn's snapshot is a newer baseline at no cost, and has the user's edits since the old one."""
        for watch in self._watches:
            if not self._measured(watch).activity.periods:
                self._take_over_snapshot(watch.record, turn)
                watch.base = None
                JobLog(self.store.database).update(watch.record)

    def _take_over_snapshot(self, record: WatchedJob, turn: int) -> None:
        """Make the snapshot from the end of `turn` the job's baseline."""
        digest: bytes | None = self.store.database.execute("SELECT snapshot FROM workspace")[0][0]
        _set_baseline(self.store, record, digest or self.store.scanner.scan().digest)
        record.newest_turn = turn  # a rollback of it has a higher number, and is missing from that snapshot

    def _store_activity(self, watch: _Watch) -> None:
        """Called in the job's thread after each measurement."""
        assert watch.job.meter
        activity, waited = watch.job.meter.activity(), time.monotonic() - watch.stored_at
        if activity.ending or waited > (_HEARTBEAT if watch.stored == activity.periods else _STORE_INTERVAL):
            watch.stored_at, watch.stored = time.monotonic(), activity.periods
            with log.log_errors("a job's activity was not stored", CortexError):
                JobLog(self.store.database).set_activity(watch.record.id, activity)

    def _is_due(self, marks: Sequence[Activity]) -> bool:
        if time.monotonic() > self._next_scan or any(mark.ending for mark in marks):
            return True
        for watch, mark in zip(self._watches, marks, strict=True):
            written = sum(period.written for period in mark.periods)
            if written and self._is_scan_slow and written <= self._known_size(watch.record) - watch.known_size:
                continue  # it has only added to its logs, and that can wait
            if written or any(period.dirtied for period in mark.periods) or watch.named != self._named(watch.record):
                return True
        return False

    def _known_size(self, record: WatchedJob) -> int:
        size = 0
        for path in record.known if len(record.known) <= _MAX_LOGS else ():
            with contextlib.suppress(OSError):
                size += os.lstat(os.path.join(os.fsencode(self.store.zones.root), path)).st_size
        return size

    def _named(self, record: WatchedJob) -> list[object]:
        found: list[object] = []
        for glob in (*record.writes, *record.removes):
            with contextlib.suppress(OSError):
                found.append(stat_signature(os.lstat(os.path.join(os.fsencode(self.store.zones.root), glob))))
        return found

    def _measured(self, watch: _Watch) -> WatchedJob:
        """Its record, with its activity up to now."""
        assert watch.job.meter
        watch.job.meter.measure()
        watch.record.activity = watch.job.meter.activity()
        return watch.record

    def _base(self, watch: _Watch) -> Directory:
        watch.base = watch.base or self.store.scanner.load(watch.record.snapshot)
        return watch.base

    def _record(self, marks: Sequence[Activity]) -> None:
        """`marks` are from before the scan, and the activity that is judged is from after it, so none is missed."""
        store, job_log, started = self.store, JobLog(self.store.database), time.monotonic()
        with _lock(store), store.in_use():
            named = [self._named(watch.record) for watch in self._watches]
            now = _scan(store)
            took = time.monotonic() - started
            self._next_scan, self._is_scan_slow = started + max(_MIN_PAUSE, _PAUSE_PER_SCAN * took), took > _SLOW_SCAN
            found = [(watch, _unrecorded(store, watch.record, self._base(watch), now)) for watch in self._watches]
            self._notes += _record(store, [(self._measured(watch), changes) for watch, changes in found], now)
            for watch, mark, state in zip(self._watches.copy(), marks, named, strict=True):
                assert watch.job.meter
                if mark.ending:
                    job_log.remove(watch.record.id)
                    self._watches.remove(watch)
                    continue
                watch.job.meter.forget(mark)
                watch.base, watch.named, watch.record.activity = now, state, watch.job.meter.activity()
                # What it has written since the mark is counted again, so the size from before that is needed.
                since = sum(period.written for period in watch.job.meter.mark().periods)
                watch.known_size = self._known_size(watch.record) - since
                _set_baseline(store, watch.record, now.digest)
                job_log.update(watch.record)

    def _add_overwritten(self, turn: int) -> None:
        """If a job wrote a file and the turn then changed it, make both changes the turn's.

        The job's own turn would come after this one, and undoing the two in that order would not work.
        """
        store = self.store
        active = [watch for watch in self._watches if watch.job.turn != turn and self._measured(watch).activity.periods]
        if not active or store.log.undone_by(turn) or not (changes := store.log.changes(turn)):
            return
        for watch in active:
            others = [other for other in JobLog(store.database).turns_after(watch.record) if other != turn]
            recorded = {change.path: change.new for other in others for change in store.log.changes(other)}
            gaps = []
            for path, old, _, _ in changes:
                before = recorded.get(path) or snapshots.look_up(self._base(watch), path)
                if before and before != old and not is_repository(path):
                    gaps.append(Change(path, before, old))
            for gap in attribute(watch.record, gaps, store.versions, is_dated=False).certain:
                JobLog(store.database).set_old_version(turn, gap.path, *gap.old)


def written_by_jobs(store: HistoryStore, changes: Sequence[Change]) -> set[str]:
    """Of the changes that a turn's commands seem to have made, the paths that an older job certainly changed."""
    own = store.job_writes.measured() if store.job_writes else []
    jobs = [*own, *map(_completed, _of_others(store, own))]
    return {change.path for job in jobs for change in attribute(job, changes, store.versions).certain}


def catch_up(store: HistoryStore, *, include_living: bool) -> None:
    """Record the last writes of the jobs whose host has died. With `include_living`, those of all other jobs too."""
    if store.job_writes and include_living:
        store.job_writes.record()
    job_log, own = JobLog(store.database), store.job_writes.measured() if store.job_writes else []
    if include_living and any(is_alive(job.host) and not job.activity.ending for job in _of_others(store, own)):
        time.sleep(_LAG)
    with _lock(store), store.in_use():
        # What a job writes during a turn of its session is sorted out when that turn ends.
        busy = {store.journal.turn(one.turn).session for one in store.log.unended() if is_alive(one.host)}
        jobs = [
            _completed(job)
            for job in _of_others(store, own)
            if not is_alive(job.host) or (include_living and job.session not in busy)
        ]
        if active := [job for job in jobs if job.activity.periods]:
            now = _scan(store)
            bases = [store.scanner.load(job.snapshot) for job in active]
            found = [(job, _unrecorded(store, job, base, now)) for job, base in zip(active, bases, strict=True)]
            _record(store, found, now)
        for job in jobs:
            if not is_alive(job.host):
                job_log.remove(job.id)


def _of_others(store: HistoryStore, own: Sequence[WatchedJob]) -> list[WatchedJob]:
    return [job for job in JobLog(store.database).watched() if all(job.id != one.id for one in own)]


def _completed(job: WatchedJob) -> WatchedJob:
    """Add to another process's job what it may have done since its activity was stored."""
    activity = job.activity
    if activity.ending:
        return job
    if not is_alive(job.host):
        activity.periods.append(Period(activity.until, activity.until + _HEARTBEAT + _LAG, is_uncounted=True))
    elif activity.periods and activity.periods[-1].end > time.time() - _LAG:
        activity.periods[-1] = replace(activity.periods[-1], end=float("inf"))
    return job


def _lock(store: HistoryStore) -> contextlib.AbstractContextManager[bool]:
    return FileLock(store.database.directory, "jobs").held()


def _scan(store: HistoryStore) -> Directory:
    store.database.workspace.require_in_place()
    with store.versions.sparing():
        return store.scanner.scan(store.room_for_copies())


def _set_baseline(store: HistoryStore, job: WatchedJob, snapshot: bytes) -> None:
    job.snapshot, job.scanned = snapshot, time.time()
    job.newest_turn = store.database.execute("SELECT coalesce(max(id), 0) FROM turns")[0][0]


def _unrecorded(store: HistoryStore, job: WatchedJob, base: Directory, now: Directory) -> list[Change]:
    """What differs from the job's baseline, or from what the last turn that changed it since has left."""
    span = Span(store.versions, IdlePeriods())
    span.base = Baseline(base, job.scanned)
    found = {change.path: change for change in span.changes(now, ()).changes}
    steps = [(turn, store.log.changes(turn)) for turn in JobLog(store.database).turns_after(job)]
    touched = {change.path: change.new for _, changes in steps for change in changes}
    standing = combine(steps).changes
    passed = {(change.path, change.new) for _, changes in steps for change in changes}
    for path, left in touched.items():
        # If the turns together left it as they found it, as a rollback does, the baseline still tells what was before,
        # unless it was taken between two of them.
        if path in standing or (path in found and (found[path].new != left or (path, found[path].old) in passed)):
            new = found[path].new if path in found else snapshots.look_up(now, path)
            found[path] = Change(path, left, new if new and new != UNKNOWN else left)
    for checkpoint in store.log.unended():
        for path in store.log.announced(checkpoint.turn):
            found.pop(path, None)
    # The times of a git directory do not show who changed it.
    return [change for path, change in found.items() if change.old != change.new and not is_repository(path)]


def _record(store: HistoryStore, found: Sequence[tuple[WatchedJob, list[Change]]], now: Directory) -> list[str]:
    """Judge each job's changes, and store them as turns. Returns notes for the model."""
    verdicts = []
    for job, changes in found:
        others = [one.path for turn in JobLog(store.database).turns_after(job) for one in store.log.changes(turn)]
        verdicts.append((job, attribute(job, changes, store.versions, partial(_is_ignored, now), others=others)))
    taken: set[str] = set()
    # A command that is still running elsewhere is the likelier cause, and its own turn will record the change.
    running = [store.scanner.load(one.snapshot) for one in store.log.unended() if one.snapshot]
    for _, verdict in verdicts if running else ():
        verdict.doubtful[:] = [
            one for one in verdict.doubtful if all(snapshots.look_up(top, one.path) == one.new for top in running)
        ]
    notes = []
    groups = [(job, verdict.certain, False) for job, verdict in verdicts]
    for (job, verdict), (_, changes) in zip(verdicts, found, strict=True):
        groups += [(job, group, True) for group in doubtful_groups(verdict, changes, store.contents.add(b""))]
    for job, changes, is_doubtful in groups:
        if changes := [change for change in changes if change.path not in taken]:
            taken.update(change.path for change in changes)
            notes += _add_turn(store, job, changes, is_doubtful)
            if not is_doubtful and len(job.known) < _MAX_KNOWN:
                job.known.update(os.fsencode(change.path) for change in changes[:_MAX_KNOWN])
    return notes


def _add_turn(store: HistoryStore, job: WatchedJob, changes: list[Change], is_doubtful: bool) -> list[str]:
    if not (worth_undoing := sum(not is_cache(change.path) for change in changes)):
        return []
    kind, paths = "doubtful" if is_doubtful else "wrote", paths_of(changes)
    title = render(f"jobs.{kind}_title", name=job.name, turn=job.turn, command=job.command[:2000])
    described = abbreviate_list(diffs.describe(changes, store.contents) or [change.path for change in changes], 5)
    store.contents.flush()
    with store.database.transaction():
        turn = store.journal.begin(job.session, title)
        store.log.open(turn, this_host(), None, job.scanned)
        store.log.end(turn, changes, worth_undoing, [], time.time())
        JobLog(store.database).mark_turn(turn, job.turn, is_doubtful)
        text = render(f"jobs.{kind}", name=job.name, paths=described, turn=turn)
        store.journal.finish(turn, TurnEnd("ok", 0, text, paths))
    return [text]


def _is_ignored(top: Directory, path: str) -> bool:
    """Whether the path is an ignored directory, or is in one."""
    directory: Directory | None = top
    for name in path.split("/"):
        directory = directory.directories.get(name) if directory else None
        if directory and directory.listing.is_ignored:
            return True
    return False
