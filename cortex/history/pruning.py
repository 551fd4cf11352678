"""Keep the history within `history.keep_days` and `history.max_mb`.

Pruning forgets the oldest turns, and then sweeps: it deletes the contents that no change and no snapshot refers to.
The copy of the present workspace and `state` cannot be freed. Their size, the floor, does not count against the limit.
"""

import contextlib
import os
import time
from typing import NamedTuple

from cortex.config.settings import MIB
from cortex.history import snapshots
from cortex.history.store import HistoryStore
from cortex.store.database import StoreError
from cortex.util import log

_DAY = 24 * 3600
_PAGES = ("page_count", "freelist_count", "page_size")


class Pruned(NamedTuple):
    """What pruning did. The field names are keys of `cortex gc --json`."""

    turns: int  # forgotten
    freed: int  # bytes
    size: int  # bytes that are left


def prune_if_due(store: HistoryStore) -> None:
    """Prune if a limit is exceeded, without waiting for anyone who is changing files."""
    if is_due(store):
        prune(store, patience=0)


def is_due(store: HistoryStore) -> bool:
    """Whether a limit is exceeded. Age gets up to a day's grace, or a project in daily use would be pruned nonstop."""
    oldest = store.database.execute("SELECT started FROM turns ORDER BY id LIMIT 1")
    grace = min(1, store.settings.keep_days / 10)
    is_old = bool(oldest) and oldest[0][0] < time.time() - (store.settings.keep_days + grace) * _DAY
    floor: int = store.database.execute("SELECT floor FROM workspace")[0][0]
    return is_old or _size(store) - floor > store.settings.max_mb * MIB


def prune(store: HistoryStore, patience: float) -> Pruned | None:
    """Prune now. Returns None if another session is still changing files after `patience` seconds."""
    deadline = time.monotonic() + patience
    with store.lock.held(lambda: time.monotonic() >= deadline) as is_alone:
        if not is_alone:
            return None
        before, execute = _size(store), store.database.execute
        live = _in_snapshots(store)
        sizes = store.contents.sizes()
        floor = sum(sizes.get(digest, 0) + 100 for digest in live) + execute("SELECT total(size) FROM state")[0][0]
        too_old = time.time() - store.settings.keep_days * _DAY
        count = _forget(store, [turn for turn, started in _finished(store) if started < too_old])
        _sweep(store, live)
        # Forget a fifth at a time, down to 90% of the limit, but never the newest turn that changed files.
        while _size(store) - floor > store.settings.max_mb * MIB * 0.9:
            newest = execute("SELECT coalesce(max(turn), (SELECT max(id) FROM turns)) FROM checkpoints WHERE listed")
            if not (older := [turn for turn, _ in _finished(store) if turn != newest[0][0]]):
                floor = _size(store)
                break
            count += _forget(store, older[: len(older) // 5 + 1])
            _sweep(store, live)
        execute("UPDATE workspace SET floor = ?", (int(floor),))
        execute("PRAGMA incremental_vacuum")
        execute("PRAGMA wal_checkpoint(TRUNCATE)")
        log.debug("pruned %s turns", count)
        return Pruned(count, max(before - _size(store), 0), _size(store))


def _finished(store: HistoryStore) -> list[tuple[int, float]]:
    """The number and start time of each turn that may be forgotten, oldest first."""
    return store.database.execute(
        "SELECT id, started FROM turns WHERE status != 'running' "
        "AND id NOT IN (SELECT turn FROM checkpoints WHERE ended IS NULL) ORDER BY id"
    )


def _forget(store: HistoryStore, turns: list[int]) -> int:
    """Delete these turns, and the monitor's records from before the oldest that is left. Returns their count."""
    with store.database.transaction() as connection:
        for table, column in (("changes", "turn"), ("checkpoints", "turn"), ("operations", "turn"), ("turns", "id")):
            connection.executemany(f"DELETE FROM {table} WHERE {column} = ?", [(turn,) for turn in turns])
        oldest = connection.execute("SELECT coalesce(min(started), ?) FROM turns", (time.time(),)).fetchone()
        for table in ("observations", "monitors"):
            connection.execute(f"DELETE FROM {table} WHERE at < ?", oldest)
    for turn in turns:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(store.journal.output_path(turn))
    return len(turns)


def _in_snapshots(store: HistoryStore) -> set[bytes]:
    """The digests that the newest snapshot and those of open checkpoints refer to."""
    live: set[bytes] = set()
    query = "SELECT snapshot FROM workspace UNION SELECT snapshot FROM checkpoints WHERE ended IS NULL"
    for (digest,) in store.database.execute(query):
        with log.log_errors("a snapshot is unusable, so the next scan will read every file", StoreError):
            live |= snapshots.digests(snapshots.load(digest, store.contents)) if digest else set()
    return live


def _sweep(store: HistoryStore, live: set[bytes]) -> None:
    store.database.execute("UPDATE workspace SET sweeps = sweeps + 1")
    used = store.database.execute("SELECT old_content FROM changes UNION SELECT new_content FROM changes")
    store.contents.keep_only(live | {digest for (digest,) in used if digest})


def _size(store: HistoryStore) -> int:
    """The bytes in the database's used pages, and in the files beside it."""
    pages, free, size = (store.database.execute(f"PRAGMA {name}")[0][0] for name in _PAGES)
    total: int = (pages - free) * size
    for directory in ("output", "contents", "objects"):
        with (
            contextlib.suppress(FileNotFoundError),
            os.scandir(os.path.join(store.database.directory, directory)) as files,
        ):
            total += sum(file.stat().st_size for file in files)
    return total
