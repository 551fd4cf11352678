"""The verdict on an operation: gather what the rules find, drop what is switched off, and let the strictest decide."""

import os
from collections.abc import Container, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cortex.config.settings import Settings
from cortex.config.zones import Zones
from cortex.reflexes import abide, catalogue
from cortex.reflexes.paths import PathJudge, file_findings, is_stream
from cortex.reflexes.rule import Finding, Rule
from cortex.types import PASS, Operation, Verdict

if TYPE_CHECKING:
    from cortex.reflexes.commands import CommandAnalysis, CommandJudge

_DROPPED = {"cautious": (), "balanced": ("fussy",), "bold": ("fussy", "minor")}
_LONGEST_MATCH = 300


def is_left_out(rule: Rule, disabled: Container[str], appetite: str) -> bool:
    """Whether its reflex or the appetite turns a rule off. Enabling the rule by its own name overrides both."""
    return rule.reflex in disabled or rule.weight in _DROPPED[appetite]


class Policy:
    """Safe to share between threads. The mode is the gate's business, and is not looked at here."""

    def __init__(self, zones: Zones, settings: Settings, policy_root: str = "") -> None:
        """`policy_root` holds the accepted copy of the policy files, where that is not the workspace itself."""
        self._settings = settings.reflexes
        self._appetite = settings.appetite
        self._enabled = frozenset(settings.reflexes.enable)
        self._disabled = frozenset(settings.reflexes.disable)
        self._paths = PathJudge(zones, settings.reflexes.scope)
        self._agreement_file = os.path.join(policy_root or zones.root, abide.FILE)
        self._agreement = abide.NONE
        self._latest: CommandAnalysis | None = None

    def judge(self, op: Operation) -> Verdict:
        try:
            return self._judge(op)
        except Exception as error:
            reason = f"The operation cannot be judged, because of a fault in Cortex: {error!r:.200}."
            return Verdict("ask", ("readable-commands", "fault"), reason, "Write it more simply, and report the fault.")

    def only_reads(self, op: Operation) -> bool:
        """Whether the operation is known to change no file."""
        if op.kind != "shell":
            return op.kind in ("read", "search")
        study = self._recalled(op)
        return study is not None and study.only_reads

    def leaves_confinement(self, op: Operation) -> bool:
        """Whether a command, once approved, can only work outside the kernel's confinement."""
        study = self._recalled(op) if op.kind == "shell" else None
        return study is not None and study.leaves_confinement

    def notices(self) -> list[str]:
        """What is wrong with the settings, or with the working agreement."""
        settings = self._settings
        found = [*misspelled("reflexes.enable", settings.enable), *misspelled("reflexes.disable", settings.disable)]
        if settings.allow or settings.ask or settings.deny:
            found += self._commands.problems
        if "scope-check" in self._enabled and not settings.scope:
            found.append("scope-check does nothing until `reflexes.scope` lists the globs that may be written")
        if "abide" in self._enabled and not os.path.exists(self._agreement_file):
            found.append(f"abide does nothing until {abide.FILE} exists")
        return [*found, *self._current_agreement().problems]

    def _judge(self, op: Operation) -> Verdict:
        study = None
        if op.kind == "shell":
            study = self._latest = self._commands.study(op)
        raised = study.findings if study else file_findings(op, self._paths)
        findings = [finding for finding in raised if self._is_on(finding.rule)]
        if (agreement := self._current_agreement()).clauses:
            findings += agreement.findings(op, study.commands() if study else [], list(self._outside(op, study)))
        if not findings:
            return PASS
        if study and all(f.rule.reflex == "prefer-rg" for f in findings) and (new := self._commands.rewritten(study)):
            again = self._judge(new)
            return _verdict(findings, new) if again is PASS else again
        return _verdict(findings)

    def _is_on(self, rule: Rule) -> bool:
        if rule.id in self._disabled:
            return False
        if rule.id in self._enabled:
            return True
        if is_left_out(rule, self._disabled, self._appetite):
            return False
        # Listing a scope is opting in.
        return rule.reflex not in catalogue.OPT_IN or rule.reflex in self._enabled or rule.reflex == "scope-check"

    @cached_property
    def _commands(self) -> "CommandJudge":
        from cortex.reflexes.commands import CommandJudge

        active = frozenset(rule.id for rule in catalogue.rules() if self._is_on(rule))
        return CommandJudge(self._paths, self._settings, active)

    def _recalled(self, op: Operation) -> "CommandAnalysis | None":
        """The gate asks several questions about one command, which is read only once."""
        latest = self._latest
        try:
            if not (latest and latest.op is op):
                latest = self._latest = self._commands.study(op)
            return latest
        except Exception:
            return None

    def _current_agreement(self) -> abide.Agreement:
        if "abide" not in self._disabled:
            self._agreement = abide.current(self._agreement_file, self._agreement)
        return self._agreement

    def _outside(self, op: Operation, study: "CommandAnalysis | None") -> Iterator[str]:
        paths = [os.path.normpath(access.path) for access in study.reading.accesses] if study else op.paths
        zones = self._paths.zones
        return (path for path in paths if path[:1] == "/" and zones.of(path) != "workspace" and not is_stream(path))


def misspelled(key: str, value: Any) -> list[str]:
    """A notice for each name in a setting that should be a reflex's or a rule's, and is not."""
    return [
        f"{key}: there is no reflex or rule {name!r}; the nearest is {nearest!r}"
        for name in (value if key in ("reflexes.enable", "reflexes.disable") else ())
        if (nearest := catalogue.nearest(name)) != name
    ]


def _verdict(findings: list[Finding], modified: Operation | None = None) -> Verdict:
    findings = sorted(findings, key=lambda finding: finding.rule.action != "deny")
    rule, matched = findings[0].rule, findings[0].matched
    names = tuple(dict.fromkeys(name for finding in findings for name in (finding.rule.reflex, finding.rule.id)))
    if len(matched) > _LONGEST_MATCH:
        matched = matched[:_LONGEST_MATCH] + "…"
    return Verdict("modify" if modified else rule.action, names, rule.reason, rule.safer, matched, modified)
