"""Keep a harness's rules current for one session, and give their verdict on an operation."""

from importlib import import_module

from msgspec.structs import replace

from cortex.permissions.model import NONE, Harness, Permissions, Rule, Subject
from cortex.permissions.sources import Sources
from cortex.permissions.subjects import subjects
from cortex.reflexes.policy import BuiltinRules
from cortex.types import PASS, Operation, Verdict
from cortex_prompts import render

RULE = "harness-permissions"


class HarnessRules:
    def __init__(self) -> None:
        self._harness: Harness | None = None
        self._sources = Sources()
        self._permissions = NONE

    def current(self, harness: Harness | None) -> Permissions:
        if harness and (harness != self._harness or not self._sources.is_current()):
            self._harness, self._sources = harness, Sources()
            self._permissions = read(harness, self._sources)
        return self._permissions if harness else NONE


def read(harness: Harness, sources: Sources) -> Permissions:
    found: Permissions = import_module(f"cortex.permissions.{harness.name}").read(harness, sources)
    return replace(found, unsupported=(*sources.broken, *found.unsupported))


def deciding_rule(permissions: Permissions, subject: Subject) -> Rule | None:
    """The rule that denies the subject or asks about it."""
    rule = next((rule for rule in permissions.rules if subject.kind in rule.kinds and rule.matches(subject)), None)
    return rule if rule and rule.action != "allow" else None


def judge(permissions: Permissions, builtin: BuiltinRules, op: Operation) -> Verdict:
    found = [rule for one in subjects(op, builtin.script(op)) if (rule := deciding_rule(permissions, one))]
    for rule in sorted(found, key=lambda rule: rule.action != "deny"):
        reason = render("permissions.rule", rule=rule.text, source=rule.source)
        return Verdict("deny" if rule.action == "deny" else "ask", (RULE, rule.text), reason)
    return PASS
