"""`state`, `output` and `transaction()`: what a session remembers and can take back."""

import os

from cortex.config.settings import MIB
from cortex.history.review.patches import Differ, is_in_diff
from cortex.history.review.secret_copies import SecretCopies
from cortex.history.undo import undo
from cortex.history.versions import listed_files
from cortex.session.handlers.context import Turn, handles
from cortex.types import CortexError
from cortex.util.secrets import is_secret
from cortex_prompts import render
from cortex_sdk import wire

_MAX_NOTES = 100


@handles(wire.StateKeys)
def state_keys(turn: Turn, call: wire.StateKeys, blob: bytes) -> list[str]:
    return list(_sizes(turn))


@handles(wire.StateGet)
def state_get(turn: Turn, call: wire.StateGet, blob: bytes) -> bytes:
    if (value := turn.saved_state.get(call.key)) is None:
        raise KeyError(call.key)
    return value


@handles(wire.StatePut)
def state_put(turn: Turn, call: wire.StatePut, blob: bytes) -> None:
    """Held back until the turn ends, so that a killed one leaves the earlier state whole."""
    sizes, limit = _sizes(turn), turn.settings.limits.state_mb
    if not blob and call.key not in sizes:
        return
    growth = len(blob) - sizes.get(call.key, -len(call.key))
    if growth > 0 and turn.state_size + growth > limit * MIB:
        raise ValueError(render("sdk.state_full", limit=f"{limit:g}"))
    turn.state_size += growth
    sizes[call.key], turn.state_changes[call.key] = len(blob), blob


@handles(wire.Output, slow=True)
def output(turn: Turn, call: wire.Output, blob: bytes) -> bytes:
    try:
        return turn.journal.output(call.turn)
    except CortexError as error:
        raise ValueError(str(error)) from None


@handles(wire.KeepOutput)
def keep_output(turn: Turn, call: wire.KeepOutput, blob: bytes) -> int:
    turn.transcript.attach(blob)
    return turn.number


def _sizes(turn: Turn) -> dict[str, int]:
    if turn.state_sizes is None:
        turn.state_sizes = turn.saved_state.sizes()
        turn.state_size = sum(len(key) + size for key, size in turn.state_sizes.items())
    return turn.state_sizes


@handles(wire.Note)
def note(turn: Turn, call: wire.Note, blob: bytes) -> None:
    if len(turn.gate.notes) < _MAX_NOTES:
        turn.note(call.text[:1000])


@handles(wire.Savepoint, slow=True)
def savepoint(turn: Turn, call: wire.Savepoint, blob: bytes) -> int:
    turn.tracker.watch(turn.commands.has_processes)
    return turn.tracker.savepoint()


@handles(wire.Release)
def release(turn: Turn, call: wire.Release, blob: bytes) -> None:
    if call.savepoint in turn.tracker.open_savepoints:
        turn.tracker.open_savepoints.remove(call.savepoint)


@handles(wire.DiffSince, slow=True)
def diff(turn: Turn, call: wire.DiffSince, blob: bytes) -> str:
    def is_hidden(path: str) -> bool:
        read = turn.gate.file_operation("read", path, follow=False)
        return is_secret(os.path.join(turn.zones.root, path)) or turn.gate.preview(read).enforced.action != "pass"

    with turn.tracker.lock:
        changes, contents = turn.tracker.since(call.savepoint).changes, turn.tracker.store.contents
        files = [change for change in changes if is_in_diff(change.path)]
        return Differ(contents, SecretCopies(listed_files(files), contents, is_hidden)).readable(files)


@handles(wire.RollBack, slow=True)
def roll_back(turn: Turn, call: wire.RollBack, blob: bytes) -> list[str]:
    with turn.tracker.lock, turn.deadline.paused():
        paths, notes = undo.roll_back(turn.tracker, turn.tracker.since(call.savepoint).changes, is_whole=False)
    for note in notes:
        turn.note(note)
    return paths
