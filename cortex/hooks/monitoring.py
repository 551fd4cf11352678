"""Show a harness's tool calls to the monitor, and get its lines for the model.

This is a module of its own because the monitor is slow to import, and a hook before a tool seldom needs it.
"""

import os
from collections.abc import Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from cortex.feedback.details import Details
from cortex.feedback.turn_events import decode_output, details_of, of_call, of_change
from cortex.gate import messages
from cortex.gate.decision import Restriction
from cortex.hooks.adapter import Event
from cortex.hooks.context import HookPolicyEngine
from cortex.monitor import events
from cortex.policy.suggestions import SuggestionRules
from cortex.store.database import Database
from cortex.types import PASS, Action, Operation, Verdict

_PLACE_IN_FILE = ("offset", "limit", "start_line", "end_line", "view_range")


class HookMonitor:
    def __init__(self, database: Database, engine: HookPolicyEngine, session: str, event: Event, harness: str) -> None:
        self._feedback = engine.resources.feedback(database, engine, session)
        self._engine, self._zones, self._event, self._harness = engine, engine.zones, event, harness

    def after_tool(self, turn: int, operations: Sequence[Operation], verdict: Action) -> list[str]:
        """`verdict` is what the rules said about the call, whatever the mode."""
        event, feedback, rules = self._event, self._feedback, self._rules(operations[0])
        exit_code = 1 if event.failed and not event.exit_code else event.exit_code
        happened = [self._event_of(op, event.output, exit_code) for op in operations]
        details = [self._details_of(op, verdict in ("ask", "deny")) for op in operations]
        introduction = self._introduction()
        lines = feedback.after(turn, happened, details=details, rules=rules)
        if verdict == "ask":
            self.after_answers([turn])
        self._engine.resources.export_traces()
        return [*introduction, *lines]

    def after_refusals(self, turns: Sequence[int], op: Operation, reason: str) -> list[str]:
        refusal, details = [self._event_of(op, reason, 1)], [Details(refused=True)]
        lines = [line for turn in turns for line in self._feedback.after(turn, refusal, details=details)]
        self._engine.resources.export_traces()
        return lines[-1:]

    def after_prompt(self) -> str:
        """Returns a note for the model, if this is the session's first message."""
        introduction = self._introduction(at_prompt=True)
        self._feedback.after(0, [events.Event(events.USER, output=self._event.output)])
        return "\n".join(introduction)

    def at_stop(self) -> str:
        return self._feedback.at_stop()

    def learn_at_stop(self) -> None:
        if learning := self._feedback.learning():
            learning.at_stop(self._rules())

    def after_answers(self, turns: Sequence[int]) -> None:
        """The user has answered the questions of these turns, or has gone on without."""
        if learning := self._feedback.learning():
            learning.after_answers(turns, self._rules())

    def proposal(self, op: Operation) -> str:
        """For the user, beside a question about this command."""
        learning = self._feedback.learning()
        return learning.proposal(op.command, self._rules(op)) if learning else ""

    def _introduction(self, *, at_prompt: bool = False) -> list[str]:
        learning = self._feedback.learning() if self._feedback.is_untold(at_prompt=at_prompt) else None
        return learning.introduction(self._rules()) if learning else []

    def _rules(self, like: Operation | None = None) -> SuggestionRules:
        return SuggestionRules(self._engine, [self._harness_verdict], like or Operation("shell", agent=self._harness))

    def _harness_verdict(self, op: Operation) -> Verdict:
        return self._harness_rules(op) if self._harness_rules else PASS

    @cached_property
    def _harness_rules(self) -> Restriction | None:
        """The harness applies them to its own calls, so a hook reads them only to keep from suggesting such a call."""
        from cortex.permissions import service
        from cortex.permissions.model import Harness

        root = self._engine.root
        permissions = service.HarnessRules(root).current(Harness(self._harness, root, dict(os.environ)))
        return partial(service.judge, permissions, self._engine.builtin_rules) if permissions.rules else None

    def _details_of(self, op: Operation, has_objection: bool) -> Details:
        if op.command.startswith("cd "):  # the harness may report the directory that the command has gone to
            op = replace(op, cwd="")
        args = self._event.args
        is_escalated = args.get("dangerouslyDisableSandbox") or args.get("sandbox_permissions") == "require_escalated"
        details = details_of(op, self._engine.root, {}, has_objection or bool(is_escalated))
        return replace(details, in_background=True) if self._event.in_background else details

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
