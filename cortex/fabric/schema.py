"""The fabric's format. Step n takes a database from version n to n + 1; a released step never changes."""

import contextlib
import json
import sqlite3
from collections.abc import Callable

from cortex.fabric import canonical_json
from cortex.fabric.strength import earned, is_hardened

APPLICATION = 0x43784662  # "CxFb"
# Reflex Fabric's own table, which has no version.
ORIGINAL = ("type", "key_hash", "features", "response", "hits", "misses", "hardened", "created_at", "last_used")

_FIRST = (
    """CREATE TABLE reflexes (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        type TEXT NOT NULL,
        key_hash TEXT UNIQUE NOT NULL,  -- of the type, the features and the response
        features TEXT NOT NULL,  -- JSON
        response TEXT NOT NULL,  -- JSON
        strength REAL DEFAULT 0.5,  -- before decay
        hits INT DEFAULT 0,
        misses INT DEFAULT 0,
        hardened INT DEFAULT 0,
        created_at INT NOT NULL,
        last_used INT NOT NULL,
        trigger_hash BLOB NOT NULL,  -- of the type and the features
        misses_in_a_row INT NOT NULL DEFAULT 0,
        description TEXT,  -- only a saved program has one
        imported INT NOT NULL DEFAULT 0
    )""",
    "CREATE INDEX rivals ON reflexes (trigger_hash)",
    # All that a lookup reads, so that it searches one tree.
    """CREATE INDEX served ON reflexes (trigger_hash, strength, hardened, last_used, response)
        WHERE strength >= 0.8 AND hits + misses >= 5 AND misses_in_a_row < 2""",
    "CREATE INDEX programs ON reflexes (trigger_hash) WHERE description IS NOT NULL",
    "CREATE TABLE counted (mark BLOB PRIMARY KEY) WITHOUT ROWID",  # what training must not count again
)


def columns(connection: sqlite3.Connection) -> set[str]:
    return {row[1] for row in connection.execute("PRAGMA table_info(reflexes)")}


def _create(connection: sqlite3.Connection) -> None:
    if has_original := bool(columns(connection)):
        connection.execute("ALTER TABLE reflexes RENAME TO original_reflexes")
    for statement in _FIRST:
        connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION}")
    if has_original:
        _adopt(connection)


def _adopt(connection: sqlite3.Connection) -> None:
    """Its hashes are not ours, and its responses are plain text. A row that makes no sense stays where it is."""
    rows = connection.execute(f"SELECT {', '.join(ORIGINAL)} FROM original_reflexes ORDER BY hits DESC").fetchall()
    for kind, _, features, response, hits, misses, hardened, created_at, last_used in rows:
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            features, hits, misses = json.loads(features), max(int(hits or 0), 0), max(int(misses or 0), 0)
            trigger = canonical_json.trigger_of(kind, features)
            identity = (
                kind,
                canonical_json.key_of(trigger, response),
                canonical_json.dump(features),
                canonical_json.dump(response),
            )
            record = hits, misses, is_hardened(bool(hardened), hits, misses, 0), float(created_at), float(last_used)
            connection.execute(
                f"INSERT OR IGNORE INTO reflexes ({', '.join(ORIGINAL)}, strength, trigger_hash) "
                "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*identity, *record, earned(hits, misses), trigger),
            )


MIGRATIONS: tuple[Callable[[sqlite3.Connection], None], ...] = (_create,)
