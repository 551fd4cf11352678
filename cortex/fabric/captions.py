"""The words behind features that are only a hash, such as the error whose fingerprint a fix is stored under.

A caption is for people, and has no part in matching. Its table is made with the first caption and is no step of the
file's format, so every release can still open the file. Each row names its own format instead.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from cortex.fabric import canonical_json
from cortex.fabric.storage import Table

Caption = dict[str, str]  # masked texts, by what they are, such as `command` and `error`

_FORMAT = 1
_LONGEST = 500  # characters of one text
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS captions (trigger_hash BLOB PRIMARY KEY, format INT NOT NULL, caption TEXT NOT NULL)",
    """CREATE TRIGGER IF NOT EXISTS forget_caption AFTER DELETE ON reflexes
    WHEN NOT EXISTS (SELECT 1 FROM reflexes WHERE trigger_hash = old.trigger_hash)
    BEGIN DELETE FROM captions WHERE trigger_hash = old.trigger_hash; END""",
)


def add(table: Table, kind: str, features: Mapping[str, Any], caption: Caption) -> None:
    """Store the caption, if these features have a response and no caption yet."""
    if not caption or find(table, kind, features):
        return
    short = {name: text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…" for name, text in caption.items()}

    def work(_: object) -> None:
        for statement in _SCHEMA:
            table.rows(statement)
        table.rows(
            "INSERT OR IGNORE INTO captions SELECT trigger_hash, ?, ? FROM reflexes WHERE trigger_hash = ? LIMIT 1",
            (_FORMAT, canonical_json.dump(short), canonical_json.trigger_of(kind, features)),
        )

    table.database.run(work, write=True)


def find(table: Table, kind: str, features: Mapping[str, Any]) -> Caption:
    """Empty if there is none."""
    if not table.rows("SELECT 1 FROM sqlite_master WHERE name = 'captions'"):
        return {}
    query = "SELECT caption FROM captions WHERE trigger_hash = ? AND format = ?"
    rows = table.rows(query, (canonical_json.trigger_of(kind, features), _FORMAT))
    try:
        return msgspec.convert(canonical_json.load(rows[0][0]), Caption) if rows else {}
    except (ValueError, msgspec.ValidationError):
        return {}
