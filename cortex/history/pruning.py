"""Forget the oldest turns, by age and by size, and delete the contents that nothing needs any more."""

import contextlib
import os
import time
from typing import NamedTuple

from cortex.config.settings import MIB
from cortex.history import snapshots
from cortex.history.store import Vault
from cortex.store.database import StoreError

_DAY = 24 * 3600
_PAGES = ("page_count", "freelist_count", "page_size")


class Pruned(NamedTuple):
    turns: int
    freed: int  # bytes
    size: int


def is_due(vault: Vault) -> bool:
    """A day's grace, so that a project in daily use is not swept after every turn."""
    oldest = vault.database.execute("SELECT started FROM turns ORDER BY id LIMIT 1")
    grace = min(1, vault.settings.keep_days / 10)
    is_old = bool(oldest) and oldest[0][0] < time.time() - (vault.settings.keep_days + grace) * _DAY
    floor: int = vault.database.execute("SELECT floor FROM workspace")[0][0]
    return is_old or _size(vault) - floor > vault.settings.max_mb * MIB


def prune(vault: Vault, patience: float) -> Pruned | None:
    """None if another session is changing files for longer than that."""
    deadline = time.monotonic() + patience
    with vault.lock.held(lambda: time.monotonic() >= deadline) as is_alone:
        if not is_alone:
            return None
        before, execute = _size(vault), vault.database.execute
        live = _in_snapshots(vault)
        sizes = vault.contents.sizes()
        floor = sum(sizes.get(digest, 0) + 100 for digest in live) + execute("SELECT total(size) FROM state")[0][0]
        too_old = time.time() - vault.settings.keep_days * _DAY
        count = _forget(vault, [turn for turn, started in _finished(vault) if started < too_old])
        _sweep(vault, live)
        while _size(vault) - floor > vault.settings.max_mb * MIB * 0.9:
            newest = execute("SELECT coalesce(max(turn), (SELECT max(id) FROM turns)) FROM checkpoints WHERE listed")
            if not (older := [turn for turn, _ in _finished(vault) if turn != newest[0][0]]):
                floor = _size(vault)
                break
            count += _forget(vault, older[: len(older) // 5 + 1])
            _sweep(vault, live)
        execute("UPDATE workspace SET floor = ?", (int(floor),))
        execute("PRAGMA incremental_vacuum")
        execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return Pruned(count, max(before - _size(vault), 0), _size(vault))


def _finished(vault: Vault) -> list[tuple[int, float]]:
    return vault.database.execute(
        "SELECT id, started FROM turns WHERE status != 'running' "
        "AND id NOT IN (SELECT turn FROM checkpoints WHERE ended IS NULL) ORDER BY id"
    )


def _forget(vault: Vault, turns: list[int]) -> int:
    with vault.database.transaction() as connection:
        for table, column in (("changes", "turn"), ("checkpoints", "turn"), ("operations", "turn"), ("turns", "id")):
            connection.executemany(f"DELETE FROM {table} WHERE {column} = ?", [(turn,) for turn in turns])
        oldest = connection.execute("SELECT coalesce(min(started), ?) FROM turns", (time.time(),)).fetchone()
        for table in ("observations", "monitors"):
            connection.execute(f"DELETE FROM {table} WHERE at < ?", oldest)
    for turn in turns:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(vault.journal.output_path(turn))
    return len(turns)


def _in_snapshots(vault: Vault) -> set[bytes]:
    live: set[bytes] = set()
    query = "SELECT snapshot FROM workspace UNION SELECT snapshot FROM checkpoints WHERE ended IS NULL"
    for (digest,) in vault.database.execute(query):
        with contextlib.suppress(StoreError):  # the next scan starts afresh
            live |= snapshots.digests(snapshots.load(digest, vault.contents)) if digest else set()
    return live


def _sweep(vault: Vault, live: set[bytes]) -> None:
    vault.database.execute("UPDATE workspace SET sweeps = sweeps + 1")
    used = vault.database.execute("SELECT old_content FROM changes UNION SELECT new_content FROM changes")
    vault.contents.keep_only(live | {digest for (digest,) in used if digest})


def _size(vault: Vault) -> int:
    pages, free, size = (vault.database.execute(f"PRAGMA {name}")[0][0] for name in _PAGES)
    total: int = (pages - free) * size
    for folder in ("output", "contents"):
        with contextlib.suppress(FileNotFoundError), os.scandir(os.path.join(vault.database.folder, folder)) as files:
            total += sum(file.stat().st_size for file in files)
    return total
