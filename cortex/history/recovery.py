"""Finish the checkpoints that their own process did not: it was killed, or it was a hook that ran before a tool."""

import time

from cortex.history import snapshots
from cortex.history.store import HistoryStore
from cortex.history.tracker import BEAT, Base, Pauses, Span, outcome_of, paths_of, settle
from cortex.history.versions import ObservedVersion, is_directory
from cortex.store.changes import Change, Checkpoint
from cortex.store.journal import is_alive
from cortex.util.locks import FileLock

_LAST_WORDS = BEAT + 0.4  # seconds after its last sign of life in which a killed turn may still have written
_PATIENCE = 24 * 3600  # for a tool that waits for its user's permission


def recover(store: HistoryStore, *, waiting_too: bool = False) -> None:
    for checkpoint in store.log.unended():
        if not is_alive(checkpoint.host) and (checkpoint.host or waiting_too):
            conclude(store, checkpoint.turn, may_wait=not checkpoint.host)


def conclude(store: HistoryStore, turn: int, *, may_wait: bool = False) -> list[Change]:
    """With `may_wait`, a checkpoint stays open while nothing has changed."""
    with FileLock(store.database.directory, "recovery").held(lambda: False), store.in_use():
        checkpoint = store.log.checkpoint(turn)
        if checkpoint is None or checkpoint.ended is not None:
            return []
        span, pauses = _rebuilt(store, checkpoint)
        outcome = outcome_of(store, turn, span)
        if may_wait and not outcome.changes and time.time() < checkpoint.started + _PATIENCE:
            return []
        for at, change in enumerate(outcome.changes):
            if _is_later(store.keeper.sight(change.path), pauses):  # so an undo refuses, as for any later edit
                outcome.changes[at] = change._replace(shared=True)
        settle(store, turn, span, time.time() if not checkpoint.host else _last_sign(checkpoint, span), outcome)
        store.journal.set_changed(turn, paths_of(outcome.changes))
        return outcome.changes


def _rebuilt(store: HistoryStore, checkpoint: Checkpoint) -> tuple[Span, Pauses]:
    pauses = Pauses()
    span = Span(store.keeper, pauses)
    span.olds = store.log.announced(checkpoint.turn)
    if checkpoint.snapshot and checkpoint.scanned:
        span.base = Base(snapshots.load(checkpoint.snapshot, store.contents), checkpoint.scanned)
    if checkpoint.host:
        pauses.start(_last_sign(checkpoint, span) + _LAST_WORDS)
    return span, pauses


def _last_sign(checkpoint: Checkpoint, span: Span) -> float:
    return max(checkpoint.started, checkpoint.alive or 0, *(at for _, at in span.olds.values()))


def _is_later(seen: ObservedVersion, pauses: Pauses) -> bool:
    return not is_directory(seen.version) and pauses.hold(seen.status)
