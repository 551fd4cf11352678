"""An index that says which turns may match a search: SQLite's FTS5, in `search.db` beside the history.

Only a search writes it, so recording a turn neither pays for it nor waits for its lock, and the file may be deleted at
any time. A search first adds the turns that are new, and those in the history's table `edits` again. The newest turn is
left out, since changes to it are not noted there.

Terms are only ever added. The index therefore names too many turns, never too few, and the caller checks each one. It
starts anew when half of its turns have been pruned.

A term is one or three characters of a text, or a label such as a status. They are made here, since SQLite's own trigram
tokenizer needs version 3.34 and cannot find a text that is shorter.
"""

import contextlib
import os
import sqlite3
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cortex.monitor.fingerprints import digest
from cortex.store.changes import ChangeLog
from cortex.store.database import Database, SqliteStore, StoreError, is_corruption
from cortex.store.journal import Journal, TurnRecord
from cortex.store.reversals import Reversals
from cortex.util import log
from cortex.util.terminal import storable

TAKEN_BACK = "taken back"  # a label that a turn gets when its undo is indexed
_BATCH = 500  # turns in one transaction
_MOST_TERMS = 32  # of one text in a query
_LOCK_SECONDS = 2
# The tokenizer splits at ASCII punctuation and space, so these get stand-ins.
_AS_LETTERS = [chr(code) if chr(code).isalnum() else chr(0x2400 + code) for code in range(128)]
_OF_PATH, _OF_LABEL = "\u2480", "\u2481"  # the first character of such terms


class Query(NamedTuple):
    """A turn is a candidate if it may pass all parts. An empty part passes every turn."""

    text: str
    paths: Sequence[Sequence[str]]  # it changed a path that holds all the texts of one of these
    labels: Sequence[Sequence[str]]  # it has one label of each of these; see `_labels`


class Candidates(NamedTuple):
    turns: list[int]  # the newest first
    covered: int  # the index knows nothing of the turns after this one


class _Progress(NamedTuple):
    turn: int = 0  # the newest that is indexed
    started: float = 0  # of that turn, to notice another history in the same place
    edit: int = 0  # the newest row of `edits` that is taken into account
    size: int = 0  # how many turns have been added


def folded(text: str) -> str:
    """The form in which texts are compared: without case, and with accents composed."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", storable(text).casefold())


def candidates(database: Database, query: Query, before: int, limit: int, seconds: float) -> Candidates:
    """The newest turns below `before` that may match, after up to `seconds` of bringing the index up to date.

    Without an index, as when SQLite lacks FTS5 or the disk is full, no turn is covered.
    """
    index = _SearchIndex(database)
    try:
        return index.candidates(query, before, limit, time.monotonic() + seconds)
    except (sqlite3.Error, OSError, StoreError) as error:
        log.exception("%s cannot be used", index.path)
        if isinstance(error, sqlite3.Error) and is_corruption(error):
            for ending in ("", "-wal", "-shm"):
                with contextlib.suppress(OSError):
                    os.unlink(index.path + ending)
        return Candidates([], 0)


class _SearchIndex(SqliteStore):
    migrations = (
        (
            "CREATE VIRTUAL TABLE terms USING fts5 (term, content='', detail=none, columnsize=0, tokenize=ascii)",
            "CREATE TABLE progress (turn INTEGER, started REAL, edit INTEGER, size INTEGER)",
            "INSERT INTO progress VALUES (0, 0, 0, 0)",
        ),
    )
    error = StoreError
    creation_pragmas = ("auto_vacuum = FULL",)

    def __init__(self, database: Database) -> None:
        super().__init__(os.path.join(database.directory, "search.db"), _LOCK_SECONDS)
        self._history, self._journal = database, Journal(database)

    def candidates(self, query: Query, before: int, limit: int, deadline: float) -> Candidates:
        with contextlib.closing(self._connect()) as connection:
            while self._is_behind(_progress(connection)) and time.monotonic() < deadline:
                try:
                    connection.execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorname != "SQLITE_BUSY":  # which means that another search does the work
                        raise
                    continue
                with connection:
                    self._advance(connection)
            connection.execute("BEGIN")
            progress = _progress(connection)
            edited = [turn for _, turn in self._edits(progress)]
            if self._is_obsolete(progress) or len(edited) == _BATCH:
                return Candidates([], 0)
            if any(TAKEN_BACK in labels for labels in query.labels):  # by a turn that is not indexed yet
                newer = self._history.execute("SELECT turn FROM checkpoints WHERE turn > ?", (progress.turn,))
                edited += Reversals(self._history).reached_by(turn for (turn,) in newer)
            rows = connection.execute(
                "SELECT rowid FROM terms WHERE terms MATCH ? AND rowid >= ? AND rowid < ? ORDER BY rowid DESC LIMIT ?",
                (_expression(query), self._value("SELECT min(id) FROM turns"), min(before, progress.turn + 1), limit),
            )
            found = {*(turn for (turn,) in rows), *(turn for turn in edited if turn < min(before, progress.turn + 1))}
            return Candidates(sorted(found, reverse=True)[:limit], progress.turn)

    def _is_behind(self, progress: _Progress) -> bool:
        return self._is_obsolete(progress) or bool(self._new_turns(progress, 1) or self._edits(progress))

    def _is_obsolete(self, progress: _Progress) -> bool:
        return bool(progress.turn) and (
            progress.started != self._value("SELECT started FROM turns WHERE id = ?", progress.turn)
            or progress.edit > self._newest_edit()
            or progress.size > 2 * self._journal.count()
        )

    def _advance(self, connection: sqlite3.Connection) -> None:
        """Index one batch of turns: edited ones, or else new ones."""
        progress = _progress(connection)
        if self._is_obsolete(progress) or not progress.turn:
            connection.execute("INSERT INTO terms (terms) VALUES ('delete-all')")
            progress = _Progress(edit=self._newest_edit())
        if edits := self._edits(progress):
            numbers = [turn for _, turn in edits if turn <= progress.turn]
            progress = progress._replace(edit=edits[-1][0])
        elif new := self._new_turns(progress, _BATCH):
            numbers = [turn for turn, _ in new]
            progress = _Progress(new[-1][0], new[-1][1], progress.edit, progress.size + len(new))
        else:
            numbers = []
        terms: dict[int, list[str]] = defaultdict(list)
        for turn in self._journal.among(numbers):
            terms[turn.turn] += self._terms(turn)
        for number in Reversals(self._history).reached_by(numbers):
            terms[number].append(_label(TAKEN_BACK))
        rows = [(number, " ".join(terms[number])) for number in sorted(terms)]  # FTS5 is slow in any other order
        connection.executemany("INSERT INTO terms (rowid, term) VALUES (?, ?)", rows)
        connection.execute("UPDATE progress SET turn = ?, started = ?, edit = ?, size = ?", progress)

    def _terms(self, turn: TurnRecord) -> Iterator[str]:
        in_git = ChangeLog(self._history).git_changes(turn.turn)
        text = _letters("\n".join([turn.code, *turn.changed, *in_git, *self._journal.commands(turn.turn), ""]))
        yield " ".join({*text, *_trigrams(text)})
        if paths := [*turn.changed, *([".git"] if in_git else [])]:
            names = _letters("/".join(["", *paths, "", ""]))
            yield _OF_PATH + f" {_OF_PATH}".join({*names, *_trigrams(names)})
        yield from map(_label, self._labels(turn))

    def _labels(self, turn: TurnRecord) -> Iterator[str]:
        yield from (f"status {turn.status}", f"session {turn.session}")
        yield from (f"rule {rule}" for rule in self._journal.rules(turn.turn))
        yield from (f"failed {role}" for role in self._journal.failed_checks(turn.turn))

    def _new_turns(self, progress: _Progress, limit: int) -> list[tuple[int, float]]:
        query = "SELECT id, started FROM turns WHERE id > ? AND id < (SELECT max(id) FROM turns) ORDER BY id LIMIT ?"
        return self._history.execute(query, (progress.turn, limit))

    def _edits(self, progress: _Progress) -> list[tuple[int, int]]:
        return self._history.execute(
            "SELECT id, turn FROM edits WHERE id > ? ORDER BY id LIMIT ?", (progress.edit, _BATCH)
        )

    def _newest_edit(self) -> int:
        return int(self._value("SELECT seq FROM sqlite_sequence WHERE name = 'edits'") or 0)

    def _value(self, query: str, *values: object) -> float | None:
        return next((value for (value,) in self._history.execute(query, values)), None)


def _progress(connection: sqlite3.Connection) -> _Progress:
    return _Progress(*connection.execute("SELECT * FROM progress").fetchall()[0])


def _letters(text: str) -> str:
    return folded(text).translate(_AS_LETTERS)


def _trigrams(letters: str) -> Iterable[str]:
    return map("".join, zip(letters, letters[1:], letters[2:], strict=False))


def _label(label: str) -> str:
    return _OF_LABEL + digest(storable(label))


def _expression(query: Query) -> str:
    """The query in FTS5's syntax. No character of a term has a meaning there."""
    parts = [_containing(query.text)] if query.text else []
    if query.paths:
        each = (" AND ".join(_containing(text, _OF_PATH) for text in texts or ["/"]) for texts in query.paths)
        parts.append(" OR ".join(f"({one})" for one in each))
    parts += (" OR ".join(f'"{_label(label)}"' for label in labels) for labels in query.labels if labels)
    return " AND ".join(f"({part})" for part in parts)


def _containing(text: str, prefix: str = "") -> str:
    letters = _letters(text)
    if len(letters) < 3:
        return f'"{prefix}{letters}"' + ("*" if len(letters) == 2 else "")
    terms = list(dict.fromkeys(_trigrams(letters)))
    # Of a long text, terms from all over it. The last is kept, since texts often differ only in a number at the end.
    return " AND ".join(f'"{prefix}{term}"' for term in terms[:: -(len(terms) // _MOST_TERMS + 1)])
