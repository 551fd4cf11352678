"""What the journal adds up to."""

from collections import Counter
from typing import Any, NamedTuple

from cortex.config.settings import Monitor
from cortex.feedback.traces import all_records, export, folder_of
from cortex.store.database import Database


class Stats(NamedTuple):
    turns: dict[str, int]  # by status
    operations: dict[str, int]  # by kind
    verdicts: dict[str, int]
    interventions: dict[str, int]
    bytes_shown: int
    bytes_kept_out: int  # read, printed or given by commands inside programs, less what their results showed
    folder: str
    metrics: dict[str, Any]


def gather(database: Database, root: str, settings: Monitor) -> Stats:
    def counted(column: str, table: str) -> dict[str, int]:
        return dict(database.execute(f"SELECT {column}, count(*) FROM {table} GROUP BY 1 ORDER BY 2 DESC"))

    interventions: Counter[str] = Counter()
    for _, record in all_records(database):
        if record.found.action != "none":
            interventions["would-" * (record.mode != "enforce") + record.found.action] += 1
    shown, kept_out = database.execute(
        "SELECT total(shown), total(max(max(handled, printed) - shown, 0)) "
        "FROM (SELECT length(CAST(text AS BLOB)) AS shown, handled, printed FROM turns)"
    )[0]
    counts = counted("status", "turns"), counted("kind", "operations"), counted("action", "operations")
    where = folder_of(database, root, settings), export(database, root, settings)
    return Stats(*counts, dict(interventions), int(shown), int(kept_out), *where)
