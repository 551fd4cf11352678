"""List a project's built-in and own rules with their status, for `cortex reflex` and the web pages. None is run."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from cortex.config.settings import Settings
from cortex.config.trust.policy import AcceptedPolicy
from cortex.reflexes import abide, catalogue
from cortex.reflexes.project import launch
from cortex.reflexes.project.discovery import Found, ProjectReflex
from cortex.reflexes.rule import Rule


def is_opt_in(name: str) -> bool:
    """Whether a built-in group or rule is off by default."""
    return _rule_named(name).reflex in catalogue.OPT_IN


def needs_enabling(name: str, settings: Settings) -> bool:
    """Whether a built-in group or rule would be off if neither `reflexes.enable` nor `reflexes.disable` named it."""
    disable = tuple(other for other in settings.reflexes.disable if other != name)
    without = replace(settings, reflexes=replace(settings.reflexes, enable=(), disable=disable))
    return is_opt_in(name) or not catalogue.is_on(_rule_named(name), without)


def is_on(name: str, settings: Settings, root: str) -> bool:
    """`catalogue.is_on` for the name of a built-in group or rule. For `abide`, having the file is opting in."""
    if name == "abide" and os.path.exists(os.path.join(root, abide.FILE)):
        return name not in settings.reflexes.disable
    return catalogue.is_on(_rule_named(name), settings)


def _rule_named(name: str) -> Rule:
    """A group is switched like a rule of the default weight that is alone in its group."""
    return next((rule for rule in catalogue.rules() if rule.id == name), Rule(name, name, "ask", "", ""))


def built_in_rows(settings: Settings, root: str) -> list[dict[str, Any]]:
    """A row for each built-in group. The keys are those of `cortex reflex list --json`."""
    return [
        _row(name, "on" if is_on(name, settings, root) else "off", "built-in", summary, [])
        for name, summary in catalogue.SUMMARIES.items()
    ]


def recover_row() -> dict[str, Any]:
    return _row(catalogue.RECOVER, "on", "built-in", catalogue.RECOVER_SUMMARY, [])


def project_rows(settings: Settings, root: str, unusable: Sequence[ProjectReflex] = ()) -> list[dict[str, Any]]:
    """A row for each project rule that is in force, and then for each new one that waits for trust.

    `unusable` has the rules that were found not to run on this machine.
    """
    policy = AcceptedPolicy(root)
    found = Found(policy.record.accepted)
    new = {own.path: own for own in Found(policy.scan.files).reflexes}
    rows = []
    invalid = {own.path: own for own, _ in found.unusable}
    broken = {*invalid, *(own.path for own in unusable)}
    for own in (*found.reflexes, *invalid.values()):
        new.pop(own.path, None)
        if any(map(own.owns, policy.record.waiting)):
            status = "changed"
        elif own.path in broken:
            status = "broken"
        elif launch.needs(own, settings) and not launch.is_trusted(own, found, policy.record.trusted):
            status = "untrusted"
        else:
            status = "on"
        rows.append(_row(own.name, status, own.path, own.description, own.capabilities.needing_trust))
    return rows + [
        _row(own.name, "waiting", own.path, own.description, own.capabilities.needing_trust) for own in new.values()
    ]


def names(root: str) -> set[str]:
    """The name of every group and the id of every rule, built in or the project's own, whether it is on or not."""
    policy = AcceptedPolicy(root)
    own = Found(policy.scan.files | policy.record.accepted).reflexes
    clauses = abide.current(os.path.join(root, abide.FILE), abide.NONE, root).clauses
    built_in = {*catalogue.SUMMARIES, *(rule.id for rule in catalogue.rules())}
    return built_in | {clause.id for clause in clauses} | {reflex.name for reflex in own}


def _row(name: str, status: str, source: str, description: str, capabilities: list[str]) -> dict[str, Any]:
    return {"name": name, "status": status, "source": source, "description": description, "capabilities": capabilities}
