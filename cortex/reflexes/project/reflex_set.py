"""Ask all of a project's rules about an operation, and merge their answers with the built-in verdict.

The strictest answer wins. If a rule modifies the operation, the new form is judged again by every rule, and objections
to earlier forms still stand, so a modification can never weaken a verdict. Each rule may modify the operation once,
which bounds the number of rounds. If the rules still disagree after that, the verdict is `ask`.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from cortex.config.trust.files import Files
from cortex.config.zones import Zones
from cortex.reflexes.project import events, launch
from cortex.reflexes.project.discovery import Capabilities, Event, Found, ProjectReflex
from cortex.reflexes.project.events import Relocate, View
from cortex.reflexes.project.runner import Answer, Runner
from cortex.sandbox.backends import UNCONFINED, Backend, Profile
from cortex.sandbox.supervisor import Supervisor
from cortex.types import PASS, STRICTNESS, Action, Operation, Verdict
from cortex_prompts import render

# In characters.
_MAX_REASON = 1000
_MAX_NOTE = 2000
_MAX_OUTPUT = 1 << 20

_REASONS_SHOWN = 3


class ReflexSet:
    """One version of a project's rules. It starts no process until asked, and is not safe to share between threads."""

    def __init__(
        self,
        files: Files,
        directory: str,
        trusted: Mapping[str, str],
        zones: Zones,
        backend: Backend,
        supervisor: Supervisor,
    ) -> None:
        """`directory` holds `files` on disk. `trusted` has the fingerprints that the user has trusted."""
        found = Found(files)
        self._root = zones.root
        self._problems = found.problems
        self._runners: list[Runner] = []
        for reflex in found.reflexes:
            is_trusted = launch.is_trusted(reflex, found, trusted)
            try:
                command = launch.command(os.path.join(directory, reflex.entry), files[reflex.entry])
                profile = self._profile(reflex, is_trusted, zones, backend)
            except (ValueError, OSError) as error:
                self._problems.append(render("project.skipped", path=reflex.path, why=error))
            else:
                start = partial(supervisor.start, profile, command.argv, zones.root, launch.variables())
                self._runners.append(Runner(reflex, command.hosted, start))

    def judge(
        self, op: Operation, built_in: Callable[[Operation], Verdict], relocate: Relocate, raw: object
    ) -> Verdict:
        """The merged verdict. `raw` is a harness's payload, which describes only the unmodified operation."""
        return _merge_verdicts(op, built_in, lambda form: self._verdicts(form, relocate, raw if form is op else None))

    def _verdicts(self, op: Operation, relocate: Relocate, raw: object) -> list[Verdict]:
        """The answers other than `pass`. Each rule gives at most one that modifies."""
        verdicts: list[Verdict] = []
        for runner, answers in self._ask("onToolCall", op, {"raw": raw} if raw else {}):
            changed, why = op, ""
            for view, answer in answers:
                reason = (answer.reason or "").strip()[:_MAX_REASON]
                if answer.action in ("ask", "deny"):
                    reason = reason or render("project.no_reason")
                    matched = op.paths[view.path_indexes[0]] if len(view.path_indexes) == 1 else op.command[:300]
                    action: Action = "deny" if answer.action == "deny" else "ask"
                    verdicts.append(Verdict(action, (runner.name,), reason, matched=matched))
                elif answer.action == "modify":
                    try:
                        changed, why = events.modified(changed, view, answer.args or {}, relocate), reason
                    except ValueError as error:
                        runner.report(error)
            if changed != op:
                verdicts.append(Verdict("modify", (runner.name,), why or render("project.changed"), operation=changed))
        return verdicts

    def reactions(self, op: Operation, output: str, exit_code: int | None, raw: object) -> list[str]:
        """The notes that the rules add to the result of an operation."""
        result: dict[str, object] = {"output": output[-_MAX_OUTPUT:]}
        if raw:
            result["raw"] = raw
        if exit_code is not None:
            result["success"] = exit_code == 0
        return [
            render(f"project.{answer.action}", name=runner.name, text=text[:_MAX_NOTE])
            for runner, answers in self._ask("onToolResult", op, result)
            for _, answer in answers
            if answer.action != "none" and (text := answer.context or answer.reason)
        ]

    def has(self, name: str) -> bool:
        return any(runner.name == name for runner in self._runners)

    def warm_up(self) -> None:
        """Start the hosted rules' processes, without waiting for them."""
        for runner in self._runners:
            runner.warm_up()

    def notices(self) -> list[str]:
        """One line for each rule that was skipped, has failed or waits for trust."""
        return [*self._problems, *(runner.problem for runner in self._runners if runner.problem)]

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

    def _profile(self, reflex: ProjectReflex, is_trusted: bool, zones: Zones, backend: Backend) -> Profile:
        """A rule gets its capabilities only once it is trusted. Raises ValueError if it must not run at all."""
        if not launch.can_confine(backend):
            if not is_trusted:
                raise ValueError(render("project.unconfined"))
            launch.profile(reflex.capabilities, zones, backend)  # only to create the directories that it writes to
            return UNCONFINED
        if not is_trusted and (declared := reflex.capabilities.needing_trust):
            self._problems.append(render("project.untrusted", path=reflex.path, capabilities=", ".join(declared)))
        return launch.profile(reflex.capabilities if is_trusted else Capabilities(), zones, backend)

    def _ask(
        self, event: Event, op: Operation, extra_context: dict[str, Any]
    ) -> Iterator[tuple[Runner, list[tuple[View, Answer]]]]:
        """Send an event to each rule that handles it. Yields each rule's answers to the parts of the operation."""
        listening = [runner for runner in self._runners if runner.listens(event)]
        for runner in listening:
            if not runner.reflex.tools:
                runner.warm_up()
        for runner in listening:
            tools = runner.reflex.tools
            # A rule that is not hosted may need a process for each event, so it gets many files in one event.
            views = [view for view in events.views(op, each_path=runner.hosted) if not tools or view.tool in tools]
            if views:
                answers = runner.ask(event, [events.context(op, view, self._root) | extra_context for view in views])
                yield runner, [(view, answer) for view, answer in zip(views, answers, strict=True) if answer]


def _merge_verdicts(
    op: Operation, built_in: Callable[[Operation], Verdict], own: Callable[[Operation], list[Verdict]]
) -> Verdict:
    objections: list[Verdict] = []
    changes: list[Verdict] = []
    while True:
        found = [built_in(op)]
        if found[0].action != "deny":
            found += own(op)
        objections += [verdict for verdict in found if verdict.action in ("ask", "deny")]
        if any(verdict.action == "deny" for verdict in found):
            return _strictest(objections)
        authors = [change.rules[0] for change in changes]
        # The rule that made the last change may want to repeat it, as one that appends a flag does. That is ignored.
        wanted = [verdict for verdict in found if verdict.operation and verdict.rules[0] not in authors[-1:]]
        change = next((verdict for verdict in wanted if verdict.rules[0] not in authors), None)
        if change is None or change.operation is None:
            break
        changes.append(change)
        op = change.operation
    if wanted:
        objections.append(Verdict("ask", tuple(authors), render("project.unsettled", names=", ".join(authors))))
    if not objections and not changes:
        return PASS
    return replace(_strictest(objections + changes), operation=op if changes else None)


def _strictest(verdicts: list[Verdict]) -> Verdict:
    """The strictest verdict, naming the rules of all that are as strict."""
    first = max(verdicts, key=lambda verdict: STRICTNESS[verdict.action])
    equals = [verdict for verdict in verdicts if verdict.action == first.action]
    rules = tuple(dict.fromkeys(rule for verdict in equals for rule in verdict.rules))
    # Someone who is asked to approve must see each rule's reason. For a refusal, one is enough.
    reasons = {verdict.rules[0]: verdict.reason for verdict in reversed(equals)}
    shown = [reasons[rule] for rule in rules if rule in reasons][: 1 if first.action == "deny" else _REASONS_SHOWN]
    return replace(first, rules=rules, reason=" ".join(shown))
