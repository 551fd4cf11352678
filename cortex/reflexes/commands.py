"""Judge a shell command: read it, then apply the rule tables, the file rules and the patterns of the settings."""

import os
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct, structs

from cortex.bash.nodes import UnreadableError
from cortex.config.settings import Reflexes
from cortex.reflexes import catalogue
from cortex.reflexes.command_paths import TargetJudge
from cortex.reflexes.paths import PathJudge, is_stream
from cortex.reflexes.patterns import Pattern, spellings
from cortex.reflexes.rule import Finding, Rule
from cortex.reflexes.rules import conventions, files, system
from cortex.reflexes.shell import readonly
from cortex.reflexes.shell.analyzer import MAX_LENGTH, analyze
from cortex.reflexes.shell.matching import RuleIndex
from cortex.reflexes.shell.model import UNKNOWN, Call, Scope, ScriptAnalysis, shown
from cortex.types import Operation
from cortex.util.masking import MASK


class CommandAnalysis(Struct):
    """All that is known about one command."""

    op: Operation
    reading: ScriptAnalysis
    findings: list[Finding] = []
    is_readable: bool = True
    leaves_confinement: bool = False

    @property
    def only_reads(self) -> bool:
        return self.is_readable and readonly.only_reads(self.reading)

    def commands(self) -> list[str]:
        return [shown(" ".join(words)) for call in self.reading.calls for words in spellings(call)]


class CommandJudge:
    def __init__(self, paths: PathJudge, settings: Reflexes, active: frozenset[str]) -> None:
        """`active` holds the ids of the rules that are switched on."""
        self._paths = paths
        self._index = RuleIndex(rule for rule in catalogue.rules() if rule.id in active or rule.leaves)
        self.problems: list[str] = []
        self._allowed = self._patterns("allow", settings.allow)
        self._listed = [
            (pattern, _pattern_rule(action, pattern))
            for action, texts in (("deny", settings.deny), ("ask", settings.ask))
            for pattern in self._patterns(action, texts)
        ]
        zones = paths.zones
        self._variables = {"HOME": zones.home, "TMPDIR": "/tmp", "@root": zones.root}
        if zones.data:
            self._variables["CORTEX_HOME"] = zones.data[0]

    def study(self, op: Operation) -> CommandAnalysis:
        study = CommandAnalysis(op, ScriptAnalysis())
        environ = {**self._variables, **op.env} if op.env else self._variables
        scope = Scope(os.path.join(self._paths.zones.root, op.cwd).rstrip("/") or "/", environ)
        stdin = UNKNOWN if op.stdin is None else op.stdin[: MAX_LENGTH + 1].decode(errors="replace")
        try:
            analyze(op.command, scope, stdin, study.reading)
        except UnreadableError as error:
            reason = f"The command cannot be judged, because {error}."
            study.findings.append(Finding(structs.replace(system.UNREADABLE, reason=reason), op.command))
            study.is_readable = False
        for rule, call, text, place in self._raised(study.reading, op):
            study.leaves_confinement |= rule.leaves and place != "remote"
            if rule.reflex == "protect-cortex" or not self._is_allowed(call):
                study.findings.append(Finding(rule, text))
        if self._listed:
            study.findings += self._listed_findings(study)
        return study

    def rewritten(self, study: CommandAnalysis) -> Operation | None:
        """What `prefer-rg` runs instead, if the command is one plain search."""
        op, calls = study.op, study.reading.calls
        if len(calls) != 1 or calls[0].text != op.command.strip() or any(not a.call for a in study.reading.accesses):
            return None
        command = conventions.as_ripgrep(calls[0], (op.env or {}).get("PATH"))
        return structs.replace(op, command=command) if command else None

    def _raised(self, reading: ScriptAnalysis, op: Operation) -> Iterator[tuple[Rule, Call | None, str, str]]:
        for rule, call in reading.alarms:
            yield rule, call, call.text, call.scope.place
        for call in reading.calls:
            # The system of a fresh container, with nothing mounted, goes away with it.
            is_disposable = call.scope.place == "container" and not call.scope.mounts
            for rule in self._index.matching(call):
                if not (is_disposable and rule.action == "ask" and rule.reflex in ("protect-system", "sudo")):
                    yield rule, call, call.text, call.scope.place
        if not reading.accesses:
            return
        targets = TargetJudge(self._paths)
        has_mask = MASK in op.command or (op.stdin is not None and MASK.encode() in op.stdin)
        for access in reading.accesses:
            for rule in targets.judge(access):
                yield rule, access.call, access.text, access.scope.place
            if has_mask and access.touch == "write" and not is_stream(access.path):
                yield files.WRITE_MASK, access.call, access.text, access.scope.place

    def _is_allowed(self, call: Call | None) -> bool:
        """Allowing a wrapper allows what it wraps on the same line, and not the scripts that it is handed."""
        text = call.text if call else ""
        while self._allowed and call and call.text == text:
            if any(pattern.matches(call) for pattern in self._allowed):
                return True
            call = call.parent
        return False

    def _listed_findings(self, study: CommandAnalysis) -> Iterator[Finding]:
        source = study.op.command[:MAX_LENGTH]
        for pattern, rule in self._listed:
            calls = [call for call in study.reading.calls if pattern.matches(call)]
            if not calls and pattern.matches_source(source):
                yield Finding(rule, source)
            yield from (
                Finding(rule, call.text) for call in calls if rule.action == "deny" or not self._is_allowed(call)
            )

    def _patterns(self, key: str, texts: tuple[str, ...]) -> list[Pattern]:
        patterns = []
        for text in texts:
            try:
                patterns.append(Pattern(text))
            except ValueError as error:
                self.problems.append(f"reflexes.{key}: the pattern {text!r} is ignored: {error}")
        return patterns


def _pattern_rule(key: str, pattern: Pattern) -> Rule:
    action: Literal["ask", "deny"] = "deny" if key == "deny" else "ask"
    reason = f"This matches `{pattern.text}` in the setting `reflexes.{key}`."
    return Rule(f"{key}-pattern", f"{key}:{pattern.text}", action, reason, "Do it another way, or ask the user.")
