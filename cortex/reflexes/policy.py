"""The verdict of the built-in rules: collect those that fire, drop those that are off, and let the strictest decide.

`cortex.policy.engine` adds the project's own rules to this verdict.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cortex.config.settings import Settings
from cortex.config.zones import Zones, project_bin_directories
from cortex.reflexes import abide, catalogue
from cortex.reflexes.paths import PathJudge, file_findings, is_stream
from cortex.reflexes.rule import Finding
from cortex.types import PASS, Operation, Target, Verdict
from cortex.util import log

if TYPE_CHECKING:
    from cortex.reflexes.commands import CommandAnalysis, CommandJudge
    from cortex.reflexes.shell.model import Access, ScriptAnalysis

_LONGEST_MATCH = 300  # characters of the matched text that a verdict quotes


class BuiltinRules:
    """The built-in rules under one set of settings. It ignores the mode, and is safe to share between threads."""

    def __init__(self, zones: Zones, settings: Settings, policy_root: str = "") -> None:
        """`policy_root` is the directory with the accepted `.reflex/`, if that is not the workspace itself."""
        self.zones, self._settings, self._root = zones, settings, zones.root
        self._paths = PathJudge(zones, settings.reflexes.scope)
        self._agreement_file = os.path.join(policy_root or zones.root, abide.FILE)
        self._agreement = abide.NONE
        self._last_analysis: CommandAnalysis | None = None

    def judge(self, op: Operation) -> Verdict:
        """Never raises. If a rule or the analysis of a command crashes, the verdict is `ask`."""
        try:
            return self._judge(op)
        except Exception as error:
            log.exception("a rule failed on a %s operation", op.kind)
            reason = f"The operation cannot be judged, because of a fault in Cortex: {error!r:.200}."
            return Verdict("ask", ("readable-commands", "fault"), reason, "Write it more simply, and report the fault.")

    def is_writing_command(self, op: Operation) -> bool:
        """Whether the operation is a command that may change a file."""
        return op.kind == "shell" and not self.only_reads(op)

    def only_reads(self, op: Operation) -> bool:
        """Whether the operation is known to change no file."""
        if op.kind != "shell":
            return op.kind in ("read", "search")
        analysis = self._analysis_of(op)
        if analysis is None or not analysis.only_reads:
            return False
        # A project's own `ls` or `git` comes first on PATH, and may do anything.
        directories = project_bin_directories(self._root, op.cwd) if self._settings.shell.activate else []
        return not any(os.path.exists(f"{path}/{call.name}") for path in directories for call in analysis.script.calls)

    def accesses(self, op: Operation) -> "list[Access]":
        """The files that a command is seen to read or change. The programs that it runs may change others."""
        return analysis.script.accesses if (analysis := self._analysis_of(op)) else []

    def script(self, op: Operation) -> "ScriptAnalysis | None":
        """All that a command is seen to do. None for any other operation, or for a command that cannot be read."""
        analysis = self._analysis_of(op) if op.kind == "shell" else None
        return analysis.script if analysis and analysis.is_readable else None

    def changed_paths(self, op: Operation) -> list[Target]:
        """The paths that a command names as ones that it will change. It may change others too."""
        if not (analysis := self._analysis_of(op)):
            return []
        from cortex.reflexes.command_targets import targets  # loaded with the analysis

        everything = [Target(self._root, is_removed=True, name="*")] if analysis.removes_ignored_files else []
        return [*targets(analysis.script.accesses, self._root), *everything]

    def written_outside(self, op: Operation) -> dict[str, bool | None]:
        """The real paths outside the writable directories that it changes, each with True if it is a directory."""
        changed = dict.fromkeys(op.paths[-1:] if op.kind == "copy" else op.paths, op.kind == "mkdir")
        if op.kind == "shell":
            from cortex.reflexes.shell.model import is_glob, is_known

            for access in self.accesses(op):
                is_local = access.scope.machine == "local" and access.path.startswith("/") and "\0" not in access.path
                if is_local and access.touch not in ("read", "scan") and not is_stream(path := access.path):
                    while not is_known(path) or is_glob(path):
                        path = os.path.dirname(path)
                    changed[os.path.realpath(path)] = access.touch == "mkdir"
        outside = (path for path in changed if self._paths.zones.of(path) == "outside")
        return {path: changed[path] or os.path.isdir(path) or None for path in outside}

    def named_writes(self, op: Operation) -> tuple[list[str], bool]:
        """The absolute paths and globs that a command is seen to change, and whether it can change no other."""
        analysis = self._analysis_of(op)
        return analysis.named_writes if analysis else ([], False)

    def only_removes(self, op: Operation) -> bool:
        """Whether a command can change nothing but by deleting the paths that it names."""
        touches = {access.touch for access in self.accesses(op)} - {"read", "scan"}
        return bool(touches) and touches <= {"delete", "wipe", "remove"} and self.named_writes(op)[1]

    def leaves_confinement(self, op: Operation) -> bool:
        """Whether a command, once approved, can only work outside the kernel's confinement."""
        analysis = self._analysis_of(op) if op.kind == "shell" else None
        return analysis is not None and analysis.leaves_confinement

    def notices(self) -> list[str]:
        """One line for each mistake in the `reflexes` settings or in `abide.yaml`."""
        settings = self._settings.reflexes
        found = [*misspelled("reflexes.enable", settings.enable), *misspelled("reflexes.disable", settings.disable)]
        if settings.allow or settings.ask or settings.deny:
            found += self._commands.problems
        if "scope-check" in settings.enable and not settings.scope:
            found.append("scope-check does nothing until `reflexes.scope` lists the globs that may be written")
        if "abide" in settings.enable and not os.path.exists(self._agreement_file):
            found.append(f"abide does nothing until {abide.FILE} exists")
        if catalogue.RECOVER in settings.disable:
            found.append(f"reflexes.disable: {catalogue.RECOVER} is Cortex's history, and cannot be turned off")
        return [*found, *self._current_agreement().problems]

    def _judge(self, op: Operation) -> Verdict:
        analysis = None
        if op.kind == "shell":
            analysis = self._last_analysis = self._commands.analyze(op)
        fired = analysis.findings if analysis else file_findings(op, self._paths)
        findings = [finding for finding in fired if catalogue.is_on(finding.rule, self._settings)]
        if (agreement := self._current_agreement()).clauses:
            outside = list(self._paths_outside(op, analysis))
            findings += agreement.findings(op, analysis.script if analysis else None, outside, self._root)
        if not findings:
            return PASS
        # A search that only `prefer-rg` objects to is rewritten, and the new command must pass too.
        only_prefers_rg = all(finding.rule.reflex == "prefer-rg" for finding in findings)
        if analysis and only_prefers_rg and (new := self._commands.rewritten(analysis)):
            again = self._judge(new)
            return _verdict(findings, new) if again is PASS else again.over(_verdict(findings))
        return _verdict(findings)

    @cached_property
    def _commands(self) -> "CommandJudge":
        """Made on first use, so that a verdict on a file does not import the shell parser."""
        from cortex.reflexes.commands import CommandJudge

        active = frozenset(rule.id for rule in catalogue.rules() if catalogue.is_on(rule, self._settings))
        return CommandJudge(self._paths, self._settings.reflexes, active)

    def _analysis_of(self, op: Operation) -> "CommandAnalysis | None":
        """The analysis of a command, or None if it crashes. The last is kept, since the gate asks several times."""
        last = self._last_analysis
        try:
            if not (last and last.op is op):
                last = self._last_analysis = self._commands.analyze(op)
            return last
        except Exception:
            log.exception("the analysis of a command failed")
            return None

    def _current_agreement(self) -> abide.Agreement:
        if "abide" not in self._settings.reflexes.disable:
            self._agreement = abide.current(self._agreement_file, self._agreement, self._root)
        return self._agreement

    def _paths_outside(self, op: Operation, analysis: "CommandAnalysis | None") -> Iterator[str]:
        """The paths outside the workspace that an operation touches."""
        accesses = analysis.script.accesses if analysis else []
        paths = (
            [os.path.normpath(access.path) for access in accesses if not access.scope.task] if analysis else op.paths
        )
        zones = self._paths.zones
        return (path for path in paths if path[:1] == "/" and zones.of(path) != "workspace" and not is_stream(path))


def misspelled(key: str, value: Any) -> list[str]:
    """A notice for each name in `reflexes.enable` or `reflexes.disable` that is no built-in group or rule."""
    return [
        f"{key}: there is no reflex or rule {name!r}; the nearest is {nearest!r}"
        for name in (value if key in ("reflexes.enable", "reflexes.disable") else ())
        if (nearest := catalogue.nearest(name)) != name
    ]


def _verdict(findings: list[Finding], modified: Operation | None = None) -> Verdict:
    """The first `deny`, or else the first finding, gives the action and the reason. All are named."""
    findings = sorted(findings, key=lambda finding: finding.rule.action != "deny")
    rule, matched = findings[0].rule, findings[0].matched
    names = tuple(dict.fromkeys(name for finding in findings for name in (finding.rule.reflex, finding.rule.id)))
    if len(matched) > _LONGEST_MATCH:
        matched = matched[:_LONGEST_MATCH] + "…"
    return Verdict("modify" if modified else rule.action, names, rule.reason, rule.safer, matched, modified)
