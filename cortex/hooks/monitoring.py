"""Show a harness's tool calls to the monitor, and get its lines for the model.

This is a module of its own because the monitor is slow to import, and a hook before a tool seldom needs it.
"""

from collections.abc import Sequence

from cortex.feedback.service import FeedbackService
from cortex.feedback.turn_events import decode_output, of_call, of_change
from cortex.gate import messages
from cortex.hooks.adapter import Event
from cortex.monitor import events
from cortex.policy.engine import PolicyEngine
from cortex.store.database import Database
from cortex.types import Operation

_PLACE_IN_FILE = ("offset", "limit", "start_line", "end_line", "view_range")


class HookMonitor:
    def __init__(self, database: Database, engine: PolicyEngine, session: str, event: Event) -> None:
        self._feedback = FeedbackService(database, engine.root, session, engine.settings, engine.mask)
        self._zones, self._event = engine.zones, event

    def after_tool(self, turn: int, operations: Sequence[Operation]) -> list[str]:
        event = self._event
        exit_code = 1 if event.failed and not event.exit_code else event.exit_code
        lines = self._feedback.after(turn, [self._event_of(op, event.output, exit_code) for op in operations])
        self._feedback.export()
        return lines

    def after_refusals(self, turns: Sequence[int], op: Operation, reason: str) -> list[str]:
        lines = [line for turn in turns for line in self._feedback.after(turn, [self._event_of(op, reason, 1)])]
        self._feedback.export()
        return lines[-1:]

    def after_prompt(self) -> None:
        self._feedback.after(0, [events.Event(events.USER, output=self._event.output)])

    def at_stop(self) -> str:
        return self._feedback.at_stop()

    def _event_of(self, op: Operation, output: str, exit_code: int | None) -> events.Event:
        output = decode_output(output.encode("utf-8", "replace"))
        if op.kind in ("shell", "tool"):
            return of_call(op.tool, messages.target(op, self._zones), output, exit_code)
        if op.kind in ("read", "search"):
            paths, args = list(map(self._zones.short, op.paths)), self._event.args
            # Another part of a file, or another pattern, is another action.
            asked = args if op.kind == "search" else {key: args[key] for key in _PLACE_IN_FILE if key in args}
            tool = "Read" if op.kind == "read" else "Grep"
            return events.Event(tool, str(asked) if asked else None, paths, output=output, exit_code=exit_code)
        return of_change(op, self._zones.short, output, exit_code)
