"""Ask all of a project's rules about an operation, and merge their answers with the built-in verdict.

The strictest answer wins. If a rule modifies the operation, the new form is judged again by every rule, and objections
to earlier forms still stand, so a modification can never weaken a verdict. Each rule may modify the operation once,
which bounds the number of rounds. If the rules still disagree after that, the verdict is `ask`.

A rule that this machine cannot run answers `ask` to every operation that it would judge.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from cortex.config.trust.files import CONFIG, Files
from cortex.config.zones import Zones, inside_any
from cortex.reflexes.project import events, launch, scripts
from cortex.reflexes.project.discovery import Capabilities, Event, Found, ProjectReflex, imported_files
from cortex.reflexes.project.events import Relocate, View
from cortex.reflexes.project.runner import Answer, CannotRunError, Runner
from cortex.sandbox.backends import UNCONFINED, Backend, Profile
from cortex.sandbox.supervisor import Supervisor
from cortex.types import PASS, STRICTNESS, Action, Operation, Verdict
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.reflexes.project.typescript import Loader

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
        self._found = found = Found(files)
        self._root, self._files, self._backend, self._supervisor = zones.root, files, backend, supervisor
        self._problems = found.problems
        self._unusable = {reflex.path: (reflex, why) for reflex, why in found.unusable}
        self._runners: list[Runner] = []
        self._loader: Loader | None = None
        for reflex in found.reflexes:
            is_trusted = launch.is_trusted(reflex, found, trusted)
            if not (is_trusted or launch.can_confine(backend)):
                self._problems.append(render("project.skipped", path=reflex.path, why=render("project.unconfined")))
                continue
            try:
                command = self._command(reflex, directory)
                profile = self._profile(reflex, is_trusted, zones, backend)
            except (ValueError, OSError) as error:
                self._unusable[reflex.path] = (_with_named_events(reflex, files[reflex.entry].content), str(error))
            else:
                start = partial(supervisor.start, profile, command.argv, zones.root, launch.variables())
                self._runners.append(Runner(reflex, command.hosted, start))

    def judge(
        self, op: Operation, built_in: Callable[[Operation], Verdict], relocate: Relocate, raw: object
    ) -> Verdict:
        """The merged verdict. `raw` is a harness's payload, which describes only the unmodified operation."""

        def of_form(form: Operation) -> list[Verdict]:
            verdict = built_in(form)
            if verdict.action == "deny":
                return [verdict]
            return [verdict, *self._verdicts(form, relocate, raw if form is op else None)]

        found = of_form(op)
        return PASS if len(found) == 1 and found[0] is PASS else _merge_verdicts(op, found, of_form)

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
        for reflex, why in self._unusable.values() if self._unusable and not _is_import(op) else ():
            if "onToolCall" in reflex.events and _views(reflex, op, each_path=False):
                verdicts.append(Verdict("ask", (reflex.name,), _cannot_run(reflex, why), render("project.tell_user")))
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
        unusable = (reflex.name for reflex, _ in self._unusable.values())
        return name in unusable or any(runner.name == name for runner in self._runners)

    def unusable(self) -> list[ProjectReflex]:
        """The rules that cannot run here."""
        return [reflex for reflex, _ in self._unusable.values()]

    def has_failures(self) -> bool:
        return bool(self._unusable) or any(runner.problem for runner in self._runners)

    def warm_up(self) -> None:
        """Start the hosted rules' processes, without waiting for them."""
        for runner in self._runners:
            runner.warm_up()

    def notices(self) -> list[str]:
        """One line for each rule that was skipped, has failed, cannot run or waits for trust."""
        unusable = (_cannot_run(reflex, why) for reflex, why in self._unusable.values())
        failed = (runner.problem for runner in self._runners if runner.problem)
        return [*self._problems, *unusable, *failed, *self._overlooked]

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

    @cached_property
    def _overlooked(self) -> list[str]:
        return self._found.overlooked()

    def _command(self, reflex: ProjectReflex, directory: str) -> launch.Command:
        """Node's module hooks take time to start, so only a rule that needs them gets them."""
        command = launch.command(os.path.join(directory, reflex.entry), self._files[reflex.entry])
        names = imported_files(reflex.entry, self._files) if command.is_node else []
        if not any(scripts.needs_loader(name, self._files[name].content) for name in names):
            return command
        if self._loader is None:
            from cortex.reflexes.project.typescript import Loader

            profile = Profile(self._backend.name, (), (), False) if launch.can_confine(self._backend) else UNCONFINED
            self._loader = Loader(
                self._root,
                self._files,
                lambda argv, streams: self._supervisor.start(profile, argv, self._root, launch.variables(), streams),
            )
        node, *arguments = command.argv
        return command._replace(argv=[node, *self._loader.options(node, names), *arguments])

    def _profile(self, reflex: ProjectReflex, is_trusted: bool, zones: Zones, backend: Backend) -> Profile:
        """A rule gets its capabilities only once it is trusted. Raises ValueError or OSError."""
        if not launch.can_confine(backend):
            launch.profile(reflex.capabilities, zones, backend)  # only to create the directories that it writes to
            return UNCONFINED
        if not is_trusted and (declared := reflex.capabilities.needing_trust):
            self._problems.append(render("project.untrusted", path=reflex.path, capabilities=", ".join(declared)))
        return launch.profile(reflex.capabilities if is_trusted else Capabilities(), zones, backend)

    def _ask(
        self, event: Event, op: Operation, extra_context: dict[str, Any]
    ) -> Iterator[tuple[Runner, list[tuple[View, Answer]]]]:
        """Send an event to each rule that handles it. Yields the answers of each rule that does not just pass."""
        listening = [runner for runner in self._runners if runner.listens(event)]
        for runner in listening:
            if not runner.reflex.tools:
                runner.warm_up()
        for runner in listening:
            # A rule that is not hosted may need a process for each event, so it gets many files in one event.
            if not (views := _views(runner.reflex, op, each_path=runner.hosted)):
                continue
            try:
                answers = runner.ask(event, [events.context(op, view, self._root) | extra_context for view in views])
            except CannotRunError as error:
                self._unusable[runner.reflex.path] = (runner.reflex, str(error))
            else:
                self._unusable.pop(runner.reflex.path, None)  # the cause may have been a passing one
                if any(answers):
                    yield runner, [(view, answer) for view, answer in zip(views, answers, strict=True) if answer]


def _views(reflex: ProjectReflex, op: Operation, *, each_path: bool) -> list[View]:
    """The parts of an operation that a rule is to see."""
    views = events.views(op, each_path=each_path)
    return [view for view in views if view.tool in reflex.tools] if reflex.tools else views


def _is_import(op: Operation) -> bool:
    """Whether a program reads only Python's own modules. If that needed approval, hardly any program would start."""
    libraries = [os.path.realpath(f"{prefix}/{sys.platlibdir}") for prefix in (sys.base_prefix, sys.prefix)]
    return (
        op.kind == "read"
        and op.agent == "cortex"
        and all(path.endswith((".py", ".pyc")) and inside_any(path, libraries) for path in op.paths)
    )


def _with_named_events(reflex: ProjectReflex, source: bytes) -> ProjectReflex:
    """A module that cannot be loaded judges nothing if its only handler is for results."""
    only_reacts = b"onToolResult" in source and b"onToolCall" not in source
    return replace(reflex, events=("onToolResult",)) if only_reacts else reflex


def _cannot_run(reflex: ProjectReflex, why: str) -> str:
    """The rule, the cause and the way out."""
    key = "project.bad_config" if reflex.path == CONFIG else "project.cannot_run"
    return render(key, path=reflex.path, why=why.rstrip("."))


def _merge_verdicts(op: Operation, found: list[Verdict], of_form: Callable[[Operation], list[Verdict]]) -> Verdict:
    """`found` has the verdicts on `op`, and `of_form` gives those on a modified form."""
    objections: list[Verdict] = []
    changes: list[Verdict] = []
    while True:
        objections += [verdict for verdict in found if verdict.action in ("ask", "deny")]
        if any(verdict.action == "deny" for verdict in found):
            return _strictest(objections).over(*changes, *found)
        authors = [change.rules[0] for change in changes]
        # The rule that made the last change may want to repeat it, as one that appends a flag does. That is ignored.
        wanted = [verdict for verdict in found if verdict.operation and verdict.rules[0] not in authors[-1:]]
        change = next((verdict for verdict in wanted if verdict.rules[0] not in authors), None)
        if change is None or change.operation is None:
            break
        changes.append(change)
        found = of_form(op := change.operation)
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
    return replace(first, rules=rules, reason=" ".join(shown)).over(*verdicts)
