"""End the checkpoints that their own process did not end.

There are two kinds. If the host process was killed, the turn's last heartbeat shows when its commands stopped, and what
changed after that is not the turn's. A hook opens a checkpoint before a harness's own tool runs and then exits, so its
checkpoint has no host, and a later hook or an undo ends it. Hooks import this module only then.
"""

import time

from cortex.history.spans import Baseline, IdlePeriods, Span, end_checkpoint, find_changes
from cortex.history.store import HistoryStore
from cortex.history.tracker import HEARTBEAT
from cortex.history.versions import ObservedVersion, is_directory, paths_of
from cortex.store.changes import Checkpoint
from cortex.store.commands import Commands
from cortex.store.journal import is_alive
from cortex.util import log
from cortex.util.locks import FileLock

_WRITE_GRACE = HEARTBEAT + 0.4  # seconds after its last heartbeat in which a killed turn may still have written
_MAX_WAIT = 24 * 3600  # seconds for which a hook's tool may be waiting for the user's approval


def recover(store: HistoryStore, *, include_hooks: bool = False) -> None:
    """`end_abandoned`. With `include_hooks`, also record what harnesses' own commands have changed so far."""
    if include_hooks:
        store.settle_commands()
    end_abandoned(store, include_hooks=include_hooks)


def end_abandoned(store: HistoryStore, *, include_hooks: bool) -> None:
    """End the checkpoints of dead processes. With `include_hooks`, also a hook's, once its tool has changed a file."""
    for checkpoint in store.log.unended():
        if not is_alive(checkpoint.host) and (checkpoint.host or include_hooks):
            conclude(store, checkpoint.turn, keep_open_if_unchanged=not checkpoint.host)
    if store.has_jobs():
        from cortex.history.jobs import job_writes

        job_writes.catch_up(store, include_living=include_hooks)


def conclude(store: HistoryStore, turn: int, *, keep_open_if_unchanged: bool = False) -> None:
    """End a turn's open checkpoint, and record its changes. That of a harness's command is left to `commands`."""
    with FileLock(store.database.directory, "recovery").held(), store.in_use():
        checkpoint = store.log.checkpoint(turn)
        if checkpoint is None or checkpoint.ended is not None or Commands(store.database).get(turn):
            return
        span, idle = _rebuilt(store, checkpoint)
        found = find_changes(store, turn, span)
        if keep_open_if_unchanged and not found.changes and store.journal.ages(_MAX_WAIT, turn)[turn] < _MAX_WAIT:
            return
        for at, change in enumerate(found.changes):
            if _changed_after_kill(store.versions.observe(change.path, 0), idle):  # an undo then refuses
                found.changes[at] = change._replace(shared=True)
        log.debug("ending the checkpoint that turn %s left open", turn)
        ended = _last_activity(checkpoint, span) if checkpoint.host else time.time()
        end_checkpoint(store, turn, span, found, ended)
        store.journal.set_changed(turn, paths_of(found.changes))


def _rebuilt(store: HistoryStore, checkpoint: Checkpoint) -> tuple[Span, IdlePeriods]:
    """The turn's span, from the store. A killed turn has been idle since shortly after its last heartbeat."""
    idle = IdlePeriods()
    span = Span(store.versions, idle)
    span.olds = store.log.announced(checkpoint.turn)
    if checkpoint.snapshot and checkpoint.scanned:
        span.base = Baseline(store.scanner.load(checkpoint.snapshot), checkpoint.scanned)
    if checkpoint.host:
        idle.start(_last_activity(checkpoint, span) + _WRITE_GRACE)
    return span, idle


def _last_activity(checkpoint: Checkpoint, span: Span) -> float:
    return max(checkpoint.started, checkpoint.alive or 0, *(at for _, at in span.olds.values()))


def _changed_after_kill(seen: ObservedVersion, idle: IdlePeriods) -> bool:
    return not is_directory(seen.version) and idle.cover(seen.status)
