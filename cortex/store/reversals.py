"""Whether a turn has been taken back, by which turn, and how much of it."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from cortex.store.changes import ChangeLog
from cortex.store.database import Database, as_list

# A checkpoint names only the first turn that it takes back, and does not tell an undo from a rollback. The title does.
_ROLLBACK = "# Rollback of "
_OF_SEVERAL = re.compile(r"# Undo of (?:part of )?(?:the )?turns ")


class TakenBack(NamedTuple):
    how: Literal["undone", "rolled back"]  # afterwards, or when its own program failed
    by: int  # the turn that did it; the newest, if several took back a part each
    is_whole: bool


class _Undo(NamedTuple):
    """An undo or a rollback."""

    turn: int
    reverses: int
    title: str
    changed: str  # as stored


_UNDOS = "SELECT turn, reverses, substr(code, 1, 40), changed FROM checkpoints JOIN turns ON id = turn"


class Reversals:
    """An undo that has itself been undone does not count."""

    def __init__(self, database: Database) -> None:
        self._execute, self._log = database.execute, ChangeLog(database)

    def of(self, turn: int, changed: list[str]) -> TakenBack | None:
        """`changed` is that of the turn's record, which leaves out what a rollback restored."""
        if not self._execute("SELECT 1 FROM checkpoints WHERE turn = ?", (turn,)):
            return None
        if by := self._log.undone_by(turn):
            is_rollback = self._execute("SELECT 1 FROM turns WHERE id = ? AND code GLOB ?", (by, f"{_ROLLBACK}*"))
            return TakenBack("rolled back", by, not changed) if is_rollback else TakenBack("undone", by, True)
        parts = [undo for undo in self._partial_undos(turn, changed) if not self._log.undone_by(undo.turn)]
        if not parts:
            return None
        undos = [undo for undo in parts if not undo.title.startswith(_ROLLBACK)]
        is_in_files = not self._log.git_changes(turn)
        if not undos:
            return TakenBack("rolled back", parts[-1].turn, is_in_files and not changed)
        restored = {path for undo in undos for path in as_list(undo.changed)}
        return TakenBack("undone", undos[-1].turn, is_in_files and restored.issuperset(changed))

    def reached_by(self, turns: Iterable[int]) -> set[int]:
        """The turns of which these may have taken something back."""
        found: set[int] = set()
        for row in self._execute(f"{_UNDOS} WHERE turn IN ({', '.join(map(str, turns))}) AND +reverses IS NOT NULL"):
            undo = _Undo(*row)
            query = "SELECT turn FROM rewinds WHERE turn BETWEEN ?1 AND ?2 AND undo = ?2"
            if _OF_SEVERAL.match(undo.title):
                query = "SELECT turn FROM checkpoints WHERE turn >= ?1 AND turn < ?2"
            found.update([undo.reverses], (turn for (turn,) in self._execute(query, (undo.reverses, undo.turn))))
        return found

    def _partial_undos(self, turn: int, changed: list[str]) -> list[_Undo]:
        """Those that restored something of this turn's, oldest first."""
        query = f"{_UNDOS} WHERE reverses = ? AND NOT whole AND EXISTS (SELECT 1 FROM changes WHERE changes.turn = id)"
        found = [_Undo(*row) for row in self._execute(query, (turn,))]
        found = [undo for undo in found if not _OF_SEVERAL.match(undo.title)]
        if paths := set(changed):
            query = f"{_UNDOS} WHERE turn > ?1 AND +reverses <= ?1 "
            query += "AND reverses IS NOT NULL AND NOT whole AND NOT nested"  # the condition of an index
            later = (_Undo(*row) for row in self._execute(query, (turn,)))
            found += (one for one in later if _OF_SEVERAL.match(one.title) and paths & set(as_list(one.changed)))
        return sorted(found)
