"""Collect the data of deleted projects and of anonymous sessions, in all projects.

    The project's directory                          `cortex gc`            Automatically
    is at its path, or is found nearby               keeps its data         the same
    is on a disk that is not mounted                 keeps it               the same
    is missing, but a session has it open            keeps it               the same
    is not known, since its data has no record       keeps it               the same
    went missing during a turn                       waits                  waits `history.keep_days`, then deletes it
    is missing otherwise                             deletes it             waits `history.keep_days`, then deletes it

A wait starts when the project is first missed, and counts only time that has really passed.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from cortex.config import loading
from cortex.config.directories import data_directory
from cortex.config.paths import Place, ProjectRecord, Wait, find_record
from cortex.config.projects import identity, places
from cortex.store import clock, open_sessions
from cortex.store.database import Database
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import write_atomic

_HOUR, _DAY = 3600, 24 * 3600
_REMOTE = ("nfs", "cifs", "smb", "fuse.", "9p", "afs", "ceph")  # a `stat` there can hang

Outcome = Literal["removed", "moved", "out_of_reach", "in_use", "unknown", "waiting", "sessions", "failed"]


class Finding(NamedTuple):
    """What became of one project's data."""

    outcome: Outcome
    path: str  # the project's; empty if it is not known
    directory: str  # of its data
    detail: str = ""  # the new path, the number of sessions, or the error
    freed: int = 0  # bytes


def collect_if_due(database: Database, keep_days: float) -> None:
    """Call it when work on a project ends, with the project's setting. Failures are only logged."""
    with log.log_errors("old data was not collected", CortexError, OSError):
        if not database.directory.startswith(identity.directory_of("")):
            return  # the environment has changed since the project was opened
        usual = _usual_keep_days()
        _note_use(database, None if keep_days == usual else keep_days)
        stamp = os.path.join(data_directory(), "collected")
        with contextlib.suppress(FileNotFoundError):
            if abs(time.time() - os.stat(stamp).st_mtime) < min(1, usual / 10) * _DAY:
                return
        write_atomic(stamp, b"")
        for finding in collect(is_explicit=False):
            log.debug("collecting: %s", finding)


def collect(*, is_explicit: bool) -> Iterator[Finding]:
    """Go through all projects. `is_explicit` says that the user has asked for it. Raises CortexError."""
    usual, missing = _usual_keep_days(), []
    for name in identity.names():
        if (record := identity.read(name)) is None:
            yield Finding("unknown", "", identity.directory_of(name))
        elif is_explicit or not any(place.file_system.startswith(_REMOTE) for place in record.places):
            seen = {places.presence(place): place for place in record.places}
            if "present" in seen:
                yield from _guarded(record, _tend(record, seen["present"], record.keep_days or usual, is_explicit))
            elif "out of reach" in seen:
                yield from _guarded(record, _spare(record, "out_of_reach"))
            elif is_explicit or not (wait := _go_on(record.keep_days or usual, record.missing)):
                missing.append(record)
            else:  # the search is slow, so it is left until the wait is over
                yield from _guarded(record, _spare(record, "waiting", wait))
    moved = places.search(place for record in missing for place in record.places)
    for record in missing:
        if now := next(filter(None, map(moved.get, record.places)), None):
            yield from _guarded(record, _follow(record, now))
        else:
            yield from _guarded(record, _expire(record, record.keep_days or usual))
    _finish_removals()


def _tend(record: ProjectRecord, place: Place, keep_days: float, is_explicit: bool) -> Iterator[Finding]:
    """The project is there, so only its anonymous sessions are collected."""
    _set_wait(record, None)
    root, directory = os.fsdecode(place.path), identity.directory_of(record.name)
    if os.path.exists(f"{directory}/history.db") and find_record(root).directory == directory:
        with contextlib.closing(Database(root)) as database:
            before = _database_size(database)
            if count := open_sessions.drop_anonymous(database, partial(_go_on, keep_days), unseen_too=is_explicit):
                database.shrink()
                yield _finding(record, "sessions", str(count), max(before - _database_size(database), 0))


def _spare(record: ProjectRecord, why: Outcome, wait: Wait | None = None) -> Iterator[Finding]:
    _set_wait(record, wait)
    yield _finding(record, why)


def _follow(record: ProjectRecord, now: Place) -> Iterator[Finding]:
    """Without birth times the directory that was found may be another one, which must not get the data."""
    _set_wait(record, None)
    if any(places.is_identical(place, now) for place in record.places):
        find_record(os.fsdecode(now.path))
    yield _finding(record, "moved", os.fsdecode(now.path))


def _expire(record: ProjectRecord, keep_days: float) -> Iterator[Finding]:
    directory = identity.directory_of(record.name)
    if any(open_sessions.marks(directory).values()):
        yield from _spare(record, "in_use")
    elif identity.was_deleted_by_turn(record) and (wait := _go_on(keep_days, record.missing)):
        yield from _spare(record, "waiting", wait)
    else:
        size = _size(directory)
        if identity.discard(record):
            yield _finding(record, "removed", freed=size)


def _go_on(keep_days: float, wait: Wait | None) -> Wait | None:
    """Start a wait, or add the time that has passed. Returns None once it has lasted `keep_days`."""
    if wait is None:
        return Wait(0, *clock.now())
    # Across a restart only the wall clock tells the time, so a step of over a quarter of the wait is not believed.
    since = clock.Moment(wait.time, wait.boot, wait.booted)
    seconds = wait.seconds + next(clock.ages([since], max(keep_days * _DAY / 4, _HOUR)))
    return Wait(seconds, *clock.now()) if seconds < keep_days * _DAY else None


def _set_wait(record: ProjectRecord, wait: Wait | None) -> None:
    if record.missing != wait:
        identity.update(record, missing=wait)


def _note_use(database: Database, keep_days: float | None) -> None:
    """Bring the project's record up to date. Its own setting must be known when its files are gone."""
    if database.workspace.is_in_place():
        find_record(database.workspace.root)
        if (record := identity.read(os.path.basename(database.directory))) and record.keep_days != keep_days:
            identity.update(record, keep_days=keep_days)


def _usual_keep_days() -> float:
    """The user's setting. That of the project which happens to be open must not apply to the others."""
    return loading.load("/", os.environ, project={}).settings.history.keep_days


def _guarded(record: ProjectRecord, findings: Iterator[Finding]) -> Iterator[Finding]:
    """One project's damaged data must not stop the rest."""
    try:
        yield from findings
    except (CortexError, OSError) as error:
        log.exception("the data in %s was not collected", record.name)
        yield _finding(record, "failed", str(error))


def _finding(record: ProjectRecord, outcome: Outcome, detail: str = "", freed: int = 0) -> Finding:
    return Finding(outcome, os.fsdecode(record.places[0].path), identity.directory_of(record.name), detail, freed)


def _finish_removals() -> None:
    """Delete what was discarded, also by a process that was killed, and the links that led to it."""
    for directory in identity.discarded():
        shutil.rmtree(directory, ignore_errors=True)
    identity.remove_dead_links()


def _database_size(database: Database) -> int:
    return int(database.execute("PRAGMA page_count")[0][0] * database.execute("PRAGMA page_size")[0][0])


def _size(directory: str) -> int:
    found = (os.lstat(f"{parent}/{name}") for parent, _, names in os.walk(directory) for name in names)
    return sum({status.st_ino: status.st_size for status in found if stat.S_ISREG(status.st_mode)}.values())
