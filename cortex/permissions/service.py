"""Keep a harness's rules current for one session, and give their verdict on an operation.

The settings files are read again whenever they change. But the agent must not lift a rule by editing or breaking its
file, so an earlier version stays in force beside the current one in two cases: for the rest of the session if the
change came while a program or a job ran, and for as long as a file cannot be read.
"""

import os
from importlib import import_module
from importlib.util import find_spec

from msgspec.structs import asdict, replace

from cortex.config.zones import Zones, inside
from cortex.permissions.model import NONE, Harness, Permissions, Rule, Subject, SubjectKind, Unsupported
from cortex.permissions.sources import Sources
from cortex.reflexes.policy import BuiltinRules
from cortex.types import PASS, Operation, Verdict
from cortex_prompts import abbreviate_list, render

RULE = "harness-permissions"
_MAX_KEPT = 4  # earlier versions


class HarnessRules:
    def __init__(self, root: str = "") -> None:
        self._root = root
        self._harness: Harness | None = None
        self._sources = Sources()
        self._before_change: list[Sources] = []
        self._before_break: Sources | None = None
        self._is_suspect = False  # a change since the last turn may be the agent's
        self.permissions = NONE

    def current(self, harness: Harness | None) -> Permissions:
        """Call it before each turn."""
        if harness is None:
            self._harness, self.permissions = None, NONE
        elif (has_changed := self._sources.has_changed()) or harness != self._harness:
            self._harness = harness
            self.permissions = self._reload(replace(harness, workspace=self._root or harness.directory), has_changed)
        return self.permissions

    def after_turn(self, has_jobs: bool) -> None:
        if self._harness:
            self._is_suspect = has_jobs or self._sources.has_changed()

    def notices(self, zones: Zones) -> list[str]:
        found = [describe(item, zones) for item in self.permissions.unsupported]
        notices = [render("permissions.unsupported", rules=abbreviate_list(found, 3))] if found else []
        kept = {source for one in self.permissions.earlier for source, _ in _limits(one) - _limits(self.permissions)}
        if kept:
            notices.append(render("permissions.kept", files=abbreviate_list(sorted(map(zones.short, kept)), 3)))
        return notices

    def _reload(self, harness: Harness, has_changed: bool) -> Permissions:
        if has_changed:
            if self._is_suspect and len(self._before_change) < _MAX_KEPT:
                self._before_change.append(self._sources)
            self._before_break, self._sources = self._before_break or self._sources, Sources()
        current = read(harness, self._sources)
        if not self._sources.broken:
            self._before_break = None
        versions = (read(harness, one) for one in (*self._before_change, self._before_break) if one)
        earlier = tuple(one for one in versions if _signature(one) != _signature(current))
        for one in earlier:
            current = replace(
                current, **{key: getattr(one, key) for key, now in asdict(current).items() if now is None}
            )
        return replace(current, earlier=earlier)


def read(harness: Harness, sources: Sources) -> Permissions:
    if not find_spec(module := f"cortex.permissions.{harness.name}"):
        return NONE
    found: Permissions = import_module(module).read(harness, sources)
    return replace(found, unsupported=tuple(dict.fromkeys((*sources.broken, *found.unsupported))))


def describe(item: Unsupported, zones: Zones) -> str:
    source = zones.short(item.source)
    return f"`{item.text}` in {source} ({item.why})" if item.text else f"the rules in {source} ({item.why})"


def deciding_rule(permissions: Permissions, subject: Subject) -> Rule | None:
    """The rule that denies the subject or asks about it."""
    for rule in permissions.rules:
        if subject.kind in rule.kinds and rule.matches(subject):
            return None if rule.action == "allow" else rule
    return None


def judge(permissions: Permissions, builtin: BuiltinRules, op: Operation) -> Verdict:
    """The first denial, or else one question about all the rules that ask."""
    from cortex.permissions.subjects import subjects  # it loads the shell analysis

    versions = (permissions, *permissions.earlier)

    def may_match_below(kind: SubjectKind, directory: str) -> bool:
        bases = (rule.below for one in versions for rule in one.rules if kind in rule.kinds and rule.action != "allow")
        return any(inside(base, directory) or inside(directory, base) for base in bases)

    asking: dict[tuple[str, str], tuple[Rule, Subject]] = {}
    judged = replace(op, unconfined=True) if not op.unconfined and builtin.leaves_confinement(op) else op
    for subject in subjects(judged, builtin.script(op), builtin.zones.root, may_match_below):
        for version in versions:
            if (rule := deciding_rule(version, subject)) and _concerns(rule, subject, op):
                if rule.action == "deny":
                    safer = render(f"permissions.{'tree' if _is_in_tree(subject) else 'denied'}_safer")
                    reason = _reason(rule, subject, op, builtin.zones)
                    return Verdict("deny", (RULE, rule.text), reason, safer, _matched(subject))
                asking.setdefault((rule.text, rule.source), (rule, subject))
    if not asking:
        return PASS
    reason = " ".join(_reason(rule, subject, op, builtin.zones) for rule, subject in asking.values())
    return Verdict("ask", (RULE, *dict.fromkeys(text for text, _ in asking)), reason)


def _concerns(rule: Rule, subject: Subject, op: Operation) -> bool:
    """`fetch` is judged as a `curl` command. A rule against curl stops it, but one against all commands does not."""
    return not (op.address and subject.kind in ("line", "command")) or "curl" in rule.text


def _reason(rule: Rule, subject: Subject, op: Operation, zones: Zones) -> str:
    is_unnamed = subject.kind in ("read", "edit") and (op.kind == "shell" or subject.text not in op.paths)
    what = zones.short(subject.text) if is_unnamed else "This"
    source = zones.short(rule.source) if os.path.isabs(rule.source) else rule.source
    return render("permissions.rule", what=what, action=rule.action, rule=rule.text, source=source)


def _matched(subject: Subject) -> str:
    """The part of the operation that a refusal quotes."""
    is_part = subject.kind == "command" or (subject.kind in ("read", "edit") and not subject.by_command)
    return subject.text if is_part else ""


def _is_in_tree(subject: Subject) -> bool:
    return subject.kind == "read" and subject.is_variant


def _limits(permissions: Permissions) -> set[tuple[str, str]]:
    return {(rule.source, rule.text) for rule in permissions.rules if rule.action != "allow"}


def _signature(permissions: Permissions) -> object:
    """Equal for permissions that forbid the same."""
    rules = [(rule.action, rule.text, rule.source) for rule in permissions.rules]
    return rules, replace(permissions, rules=(), unsupported=())
