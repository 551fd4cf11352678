"""`transaction()`."""

import os

from cortex.history import diffs, undo
from cortex.session.handlers.context import Turn, handles
from cortex.util.secrets import is_secret
from cortex_sdk import wire


@handles(wire.Mark, slow=True)
def mark(turn: Turn, call: wire.Mark, blob: bytes) -> int:
    turn.tracker.watch(turn.commands.has_processes)
    return turn.tracker.mark()


@handles(wire.Release)
def release(turn: Turn, call: wire.Release, blob: bytes) -> None:
    if call.mark in turn.tracker.open_marks:
        turn.tracker.open_marks.remove(call.mark)


@handles(wire.DiffSince, slow=True)
def diff(turn: Turn, call: wire.DiffSince, blob: bytes) -> str:
    def is_hidden(path: str) -> bool:
        read = turn.gate.on_files("read", path, follow=False)
        return is_secret(os.path.join(turn.zones.root, path)) or turn.gate.verdict(read)[0].action != "pass"

    with turn.tracker.lock:
        return diffs.unified(turn.tracker.since(call.mark).changes, turn.tracker.vault.contents, is_hidden)


@handles(wire.RollBack, slow=True)
def roll_back(turn: Turn, call: wire.RollBack, blob: bytes) -> list[str]:
    with turn.tracker.lock, turn.clock.paused():
        paths, notes = undo.roll_back(turn.tracker, turn.tracker.since(call.mark).changes, is_whole=False)
    for note in notes:
        turn.note(note)
    return paths
