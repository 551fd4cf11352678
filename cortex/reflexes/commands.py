"""Judge a shell command: analyze it, then apply the built-in rules, the file rules and the patterns of the settings.

`BuiltinRules` imports this module at the first command, so that a verdict on a file does not load the shell parser.
"""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from cortex.bash.nodes import UnreadableError
from cortex.config.settings import Reflexes
from cortex.reflexes import catalogue
from cortex.reflexes.command_paths import TargetJudge
from cortex.reflexes.command_targets import DELETING, targets
from cortex.reflexes.paths import PathJudge, is_stream
from cortex.reflexes.patterns import Pattern
from cortex.reflexes.rule import Finding, Rule
from cortex.reflexes.rules import conventions, files, system
from cortex.reflexes.shell import readonly
from cortex.reflexes.shell.analyzer import MAX_LENGTH, analyze
from cortex.reflexes.shell.matching import RuleIndex
from cortex.reflexes.shell.model import UNKNOWN, Access, Call, Scope, ScriptAnalysis, shown
from cortex.types import Operation
from cortex.util.masking import MASK
from cortex.util.rebuildable import is_too_much_to_save


class CommandAnalysis(Struct):
    """What one command would do, and the rules that it fires."""

    op: Operation
    script: ScriptAnalysis
    findings: list[Finding] = []
    is_readable: bool = True
    leaves_confinement: bool = False  # once approved, it can work only outside the sandbox

    @property
    def only_reads(self) -> bool:
        return self.is_readable and readonly.only_reads(self.script)

    @property
    def named_writes(self) -> tuple[list[str], bool]:
        return readonly.named_writes(self.script) if self.is_readable else ([], False)

    @property
    def removes_ignored_files(self) -> bool:
        """Whether it runs `git clean -x` or `git stash --all`."""
        flags = {"clean": ("-x", "-X"), "stash": ("-a", "--all")}
        calls = (call for call in self.script.calls if call.name == "git" and call.operands)
        return any(call.has(*flags.get(call.operands[0], ())) and not call.has("-n", "--dry-run") for call in calls)


class _Fired(Struct):
    """A built-in rule, and the call or file access that fired it."""

    rule: Rule
    source: Call | Access


@lru_cache(4)
def _rule_index(active: frozenset[str]) -> RuleIndex:
    """A rule that is off still matches, so that no guess from the command's words fires in its place."""
    return RuleIndex(rule for rule in catalogue.rules() if rule.id in active or rule.reflex not in catalogue.OPT_IN)


class CommandJudge:
    """Judges commands for one workspace and one set of settings."""

    def __init__(self, paths: PathJudge, settings: Reflexes, active: frozenset[str]) -> None:
        """`active` holds the ids of the rules that are switched on."""
        self._paths = paths
        self._index = _rule_index(active)
        self.problems: list[str] = []  # a message for each invalid pattern in the settings
        self._allowed = self._patterns("allow", settings.allow)
        self._ask_and_deny = [
            (pattern, _pattern_rule(action, pattern))
            for action, texts in (("deny", settings.deny), ("ask", settings.ask))
            for pattern in self._patterns(action, texts)
        ]
        zones = paths.zones
        self._variables = {"HOME": zones.home, "TMPDIR": "/tmp", "@root": zones.root}
        if zones.data:
            self._variables["CORTEX_HOME"] = zones.data[0]

    def analyze(self, op: Operation) -> CommandAnalysis:
        """Analyze and judge a command. One that cannot be read gets a finding that says why."""
        analysis = CommandAnalysis(op, ScriptAnalysis())
        environ = {**self._variables, **op.env} if op.env else self._variables
        scope = Scope(os.path.join(self._paths.zones.root, op.cwd).rstrip("/") or "/", environ)
        stdin = UNKNOWN if op.stdin is None else op.stdin[: MAX_LENGTH + 1].decode(errors="replace")
        try:
            analyze(op.command, scope, stdin, analysis.script, op.dialect)
        except UnreadableError as error:
            reason = f"The command cannot be judged, because {error}."
            analysis.findings.append(Finding(structs.replace(system.UNREADABLE, reason=reason), op.command))
            analysis.is_readable = False
        for fired in (*self._fired(analysis.script, op), *self._too_large(analysis.script)):
            analysis.leaves_confinement |= fired.rule.needs_unconfined and fired.source.scope.machine != "remote"
            call = fired.source if isinstance(fired.source, Call) else fired.source.call
            if fired.source.scope.task and fired.rule.reflex in catalogue.OPT_IN:
                continue  # conventions are for the agent, not for the project's own tasks
            if fired.rule.reflex == "protect-cortex" or not self._is_allowed(call, fired.source.scope):
                analysis.findings.append(Finding(fired.rule, _quoted(fired.source)))
        if self._ask_and_deny:
            analysis.findings += self._pattern_findings(analysis)
        return analysis

    def rewritten(self, analysis: CommandAnalysis) -> Operation | None:
        """What `prefer-rg` runs instead, if the command is one plain search."""
        op, calls = analysis.op, analysis.script.calls
        if op.dialect != "bash":
            return None
        if len(calls) != 1 or calls[0].text != op.command.strip() or any(not a.call for a in analysis.script.accesses):
            return None
        command = conventions.as_ripgrep(calls[0], (op.env or {}).get("PATH"))
        return structs.replace(op, command=command) if command else None

    def _fired(self, script: ScriptAnalysis, op: Operation) -> Iterator[_Fired]:
        for rule, call in script.flow_findings:
            yield _Fired(rule, call)
        for call in script.calls:
            # Changes to the system of a new container with nothing mounted vanish with the container.
            is_disposable = call.scope.machine == "container" and not call.scope.mounts
            for rule in self._index.matching(call):
                if not (is_disposable and rule.action == "ask" and rule.reflex in ("protect-system", "sudo")):
                    yield _Fired(rule, call)
        if not script.accesses:
            return
        judge = TargetJudge(self._paths)
        has_mask = MASK in op.command or (op.stdin is not None and MASK.encode() in op.stdin)
        for access in script.accesses:
            for rule in judge.judge(access):
                yield _Fired(rule, access)
            if has_mask and access.touch == "write" and not is_stream(access.path):
                yield _Fired(files.WRITE_MASK, access)

    def _too_large(self, script: ScriptAnalysis) -> Iterator[_Fired]:
        """The rule for a command that deletes more than undo can save."""
        if deletions := [access for access in script.accesses if access.touch in DELETING]:
            paths = (one.path for one in targets(deletions, self._paths.zones.root) if one.name in ("", "*"))
            if is_too_much_to_save(dict.fromkeys(filter(self._paths.needs_copy, paths))):
                yield _Fired(files.DELETE_UNSAVED, deletions[0])

    def _is_allowed(self, call: Call | None, scope: Scope) -> bool:
        """Whether a pattern in `reflexes.allow` covers a call, or a redirection in this scope.

        Allowing a wrapper allows the command that it wraps, but not a script that it is given. Allowing a task, such as
        `make deploy`, allows all that it runs.
        """
        text = call.text if call else ""
        while self._allowed and call and call.text == text:
            if any(pattern.matches(call) for pattern in self._allowed):
                return True
            call = call.parent
        return scope.task is not None and self._is_allowed(scope.task, scope.task.scope)

    def _pattern_findings(self, analysis: CommandAnalysis) -> Iterator[Finding]:
        """The findings of `reflexes.deny` and `reflexes.ask`. An `allow` pattern overrides only the latter."""
        source = analysis.op.command[:MAX_LENGTH]
        for pattern, rule in self._ask_and_deny:
            calls = [call for call in analysis.script.calls if pattern.matches(call)]
            if not calls and pattern.matches_source(source):
                yield Finding(rule, source)
            yield from (
                Finding(rule, _quoted(call))
                for call in calls
                if rule.action == "deny" or not self._is_allowed(call, call.scope)
            )

    def _patterns(self, key: str, texts: tuple[str, ...]) -> list[Pattern]:
        patterns = []
        for text in texts:
            try:
                patterns.append(Pattern(text))
            except ValueError as error:
                self.problems.append(f"reflexes.{key}: the pattern {text!r} is ignored: {error}")
        return patterns


def _quoted(source: Call | Access) -> str:
    """The text that a verdict shows. For code from a task, it says which command ran the task."""
    runners = list(source.scope.runners())
    return f"{shown(source.text)} (run by `{runners[-1].text}`)" if runners else source.text


def _pattern_rule(key: str, pattern: Pattern) -> Rule:
    """The rule that reports a match of one `ask` or `deny` pattern."""
    action: Literal["ask", "deny"] = "deny" if key == "deny" else "ask"
    reason = f"This matches `{pattern.text}` in the setting `reflexes.{key}`."
    return Rule(f"{key}-pattern", f"{key}:{pattern.text}", action, reason, "Do it another way, or ask the user.")
