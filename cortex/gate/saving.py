"""Save what an operation will change, also when the disk has no room for all of it."""

import os
from collections.abc import Callable

from cortex.gate import messages
from cortex.history.tracker import NoRoomError, Tracker
from cortex.policy.engine import PolicyEngine
from cortex.types import PASS, Operation
from cortex_prompts import abbreviate_list, render


class Saver:
    """Serves one turn. What goes unsaved is named in `notes`, the ordered set of lines for the turn's result."""

    def __init__(self, engine: PolicyEngine, tracker: Tracker, notes: dict[str, None]) -> None:
        self._engine, self._tracker, self._notes = engine, tracker, notes
        self._unsaved: dict[str, NoRoomError] = {}  # the files that the turn's snapshot lacks without anyone's approval

    def save(self, op: Operation, checkpoint: Callable[[], None], ask: Callable[[str], None]) -> bool:
        """Run `checkpoint`. On a full disk, ask, and then save only what fits. Returns False if that was nothing.

        `ask` is given the cause, and raises unless the user lets the operation go on.
        """
        try:
            self._save_all_at_risk(op, checkpoint)
            return True
        except NoRoomError as error:
            ask(str(error))
        zones, versions = self._engine.zones, self._tracker.store.versions
        if op.kind == "shell":
            self._unsaved = {}
        try:
            with self._tracker.lock, versions.sparing():
                checkpoint()
                unsaved = sorted(map(zones.short, versions.unsaved))
        except NoRoomError:
            what = self._engine.mask(messages.brief(op, PASS, zones))
            self._notes[render("gate.ran_without_checkpoint", what=what)] = None
            return False
        if unsaved:
            self._notes[render("gate.ran_unsaved", paths=abbreviate_list(unsaved))] = None
        return True

    def _save_all_at_risk(self, op: Operation, checkpoint: Callable[[], None]) -> None:
        """Raises NoRoomError. A command that only deletes what it names needs no copy of the other files."""
        tracker, rules = self._tracker, self._engine.builtin_rules
        if self._unsaved and op.kind == "shell" and not rules.only_removes(op):
            for path, earlier in self._unsaved.items():
                if os.path.lexists(path):
                    raise earlier
        try:
            checkpoint()
        except NoRoomError as error:
            if op.kind != "shell" or not rules.only_removes(op):
                raise
            with tracker.lock, tracker.store.versions.sparing():
                tracker.before_command()
                tracker.after_command()
                self._unsaved = self._unsaved | dict.fromkeys(tracker.store.versions.unsaved, error)
            checkpoint()
