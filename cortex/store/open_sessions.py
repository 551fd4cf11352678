"""Which sessions are open, and which of those that had no id of their own may still be wanted.

An open session holds a lock on a file in `open/`, so a free file there is a killed host's. The files of a host's
idle sessions are hard links to one, so that they need no descriptor each. A generated id is known by its form. The
table `generated_ids` says of one that has `state` how it was used:

    unseen   no caller has read `Session.id`; `cortex gc` deletes its state at once
    seen     one has, or an earlier release made it; its state stays for `history.keep_days`
    named    a caller has passed it as an id, so it is a name like any other, and its state stays
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable

import msgspec

from cortex.config.paths import Wait
from cortex.store import clock
from cortex.store.database import Database
from cortex.types import CortexError
from cortex.util import log
from cortex.util.files import peek, replacing
from cortex.util.locks import FileLock, is_locked, try_lock

_GENERATED = re.compile(r"(?:s|headless)-[0-9a-f]{12}")


def turn_lock(database: Database, session: str) -> FileLock:
    """Held during each turn, since other processes may use the same id."""
    return FileLock(database.directory, f"session {session}")


class _LockedFile:
    """A mark's file. It stays locked for as long as it has a name here."""

    def __init__(self, path: str, is_seen: bool) -> None:
        with replacing(path) as draft:  # so that it is never seen without its lock
            self.descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600)
            try_lock(self.descriptor)
            os.ftruncate(self.descriptor, is_seen)  # unlike a write, this needs no space
        self.paths = {path}

    def link(self, path: str) -> bool:
        """Put this file in the place of another mark. Returns whether the file system allowed that."""
        if source := next(iter(self.paths), None):
            with contextlib.suppress(OSError):
                with replacing(path) as draft:
                    os.link(source, draft)
                    if not os.path.samestat(os.stat(draft), os.fstat(self.descriptor)):
                        raise FileNotFoundError(source)
                self.paths.add(path)
        return path in self.paths

    def leave(self, path: str) -> None:
        self.paths.discard(path)
        if not self.paths:
            os.close(self.descriptor)


_lock = threading.RLock()
_shared: dict[bool, _LockedFile] = {}  # by whether the ids have been seen


def _forget_shared() -> None:
    global _lock
    _lock = threading.RLock()
    _shared.clear()


os.register_at_fork(after_in_child=_forget_shared)


class OpenSession:
    """Marks a session as open until `close`. Failures are only logged, so that a full disk refuses no session."""

    def __init__(self, database: Database, session: str, is_named: bool) -> None:
        self._database, self._session, self._is_named = database, session, is_named
        self._path = os.path.join(database.directory, "open", os.urandom(8).hex() if is_named else session)
        self._file: _LockedFile | None = None
        self._is_seen = self._has_row = False
        with log.log_errors("the session was not marked as open", CortexError, OSError):
            if is_named and _GENERATED.fullmatch(session):
                database.execute("REPLACE INTO generated_ids VALUES (?, 'named', NULL)", (session,))
            self._file = _LockedFile(self._path, is_seen=False)

    def release(self) -> None:
        """Share a file, and so a descriptor, with the host's other idle sessions."""
        with _lock:
            if (own := self._file) and own is not (shared := _shared.get(self._is_seen)):
                if shared and shared.link(self._path):
                    self._file = shared
                    own.leave(self._path)
                elif bool(os.fstat(own.descriptor).st_size) == self._is_seen:
                    _shared[self._is_seen] = own

    def note_id_seen(self) -> None:
        """The caller has read the id, perhaps after closing the session."""
        if self._is_named or self._is_seen:
            return
        self._is_seen = True
        with _lock, log.log_errors("the use of the session's id was not noted", CortexError, OSError):
            if (own := self._file) and (len(own.paths) > 1 or own is _shared.get(False)):
                self._file = _LockedFile(self._path, is_seen=True)
                own.leave(self._path)
                self.release()
            elif own:
                os.ftruncate(own.descriptor, 1)
            elif self._has_row and self._database.workspace.is_in_place():
                with contextlib.closing(Database(self._database.workspace.root)) as database:
                    statement = "UPDATE generated_ids SET use = 'seen' WHERE id = ? AND use = 'unseen'"
                    database.execute(statement, (self._session,))

    def close(self) -> None:
        with _lock:
            own, self._file = self._file, None
        with log.log_errors("the session's end was not noted", CortexError, OSError):
            if not self._is_named:
                _remove(turn_lock(self._database, self._session).path)
                if self._database.execute("SELECT 1 FROM state WHERE session = ? LIMIT 1", (self._session,)):
                    row = self._session, "seen" if self._is_seen else "unseen", _encode(Wait(0, *clock.now()))
                    self._database.execute("INSERT OR IGNORE INTO generated_ids VALUES (?, ?, ?)", row)
                    self._has_row = True
            _remove(self._path)
        if own:
            with _lock:
                own.leave(self._path)


def marks(directory: str) -> dict[str, bool]:
    """The files that mark sessions in a project's data directory, and whether each session is still open."""
    found = {}
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(f"{directory}/open"):
            with contextlib.suppress(FileNotFoundError):
                if not name.startswith("."):  # a draft
                    found[name] = is_locked(f"{directory}/open/{name}")
    return found


def drop_anonymous(database: Database, go_on: Callable[[Wait | None], Wait | None], *, unseen_too: bool) -> int:
    """Delete what ended anonymous sessions have left. Returns how many of them lost their `state`.

    `go_on` continues a wait, or starts one, and returns None once it is over.
    """
    query = "SELECT session, started, boot, booted, max(id) FROM turns GROUP BY session"
    newest = {row[0]: Wait(0, *row[1:4]) for row in database.execute(query)}
    query = "SELECT session FROM state UNION SELECT session FROM monitors UNION SELECT id FROM generated_ids"
    sessions = {session for (session,) in database.execute(query)} | newest.keys()
    marked = marks(database.directory)  # after the queries, so that a session that starts meanwhile is in neither
    ended = {name for name in sessions | marked.keys() if _GENERATED.fullmatch(name) and not marked.get(name)}
    dropped = 0
    with database.transaction() as connection:
        rows = {session: row for session, *row in connection.execute("SELECT * FROM generated_ids")}
        ended -= {session for session, (use, _) in rows.items() if use == "named"}
        connection.executemany("DELETE FROM monitors WHERE session = ?", [(session,) for session in ended])
        for session in ended & ({row[0] for row in connection.execute("SELECT session FROM state")} | rows.keys()):
            is_unseen = session in marked and not peek(f"{database.directory}/open/{session}")
            use, stored = rows.get(session, ("unseen" if is_unseen else "seen", None))
            wait = go_on(msgspec.json.decode(stored, type=Wait) if stored else newest.get(session))
            if wait and not (unseen_too and use == "unseen"):
                connection.execute("REPLACE INTO generated_ids VALUES (?, ?, ?)", (session, use, _encode(wait)))
            else:
                connection.execute("DELETE FROM generated_ids WHERE id = ?", (session,))
                dropped += connection.execute("DELETE FROM state WHERE session = ?", (session,)).rowcount > 0
    for session in ended:
        _remove(turn_lock(database, session).path)
    for name in [name for name, is_open in marked.items() if not is_open]:
        _remove(f"{database.directory}/open/{name}")
    return dropped


def _encode(wait: Wait) -> bytes:
    return msgspec.json.encode(wait)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
