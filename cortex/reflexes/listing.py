"""Which reflexes a project has, and where each stands."""

import os
from typing import Any

from cortex.config.settings import Settings
from cortex.config.trust.files import CONFIG
from cortex.config.trust.policy import AcceptedPolicy
from cortex.reflexes import abide, catalogue
from cortex.reflexes.policy import is_left_out
from cortex.reflexes.project import launch
from cortex.reflexes.project.discovery import Found


def _owner(name: str) -> str:
    return next((rule.reflex for rule in catalogue.rules() if rule.id == name), name)


def is_opt_in(name: str) -> bool:
    return _owner(name) in catalogue.OPT_IN


def needs_enabling(name: str, settings: Settings) -> bool:
    """Whether a reflex or a rule is off unless `reflexes.enable` names it."""
    disabled = set(settings.reflexes.disable) - {name}
    named = (rule for rule in catalogue.rules() if rule.id == name)
    return is_opt_in(name) or any(is_left_out(rule, disabled, settings.appetite) for rule in named)


def is_on(name: str, settings: Settings, root: str) -> bool:
    chosen, owner = settings.reflexes, _owner(name)
    if name in chosen.disable:
        return False
    implied = {"scope-check": bool(chosen.scope), "abide": os.path.exists(os.path.join(root, abide.FILE))}
    return owner not in catalogue.OPT_IN or not {name, owner}.isdisjoint(chosen.enable) or implied.get(owner, False)


def built_in_rows(settings: Settings, root: str) -> list[dict[str, Any]]:
    return [
        _row(name, "on" if is_on(name, settings, root) else "off", "built-in", summary, [])
        for name, summary in catalogue.SUMMARIES.items()
    ]


def project_rows(settings: Settings, root: str) -> list[dict[str, Any]]:
    ledger = AcceptedPolicy(root)
    found, rows = Found(ledger.record.accepted), []
    waiting = {own.path: own for own in Found(ledger.scan.files).reflexes}
    for own in found.reflexes:
        waiting.pop(own.path, None)
        is_held_back = launch.needs(own, settings) and not launch.is_trusted(own, found, ledger.record.trusted)
        status = "changed" if any(map(own.owns, ledger.record.waiting)) else "untrusted" if is_held_back else "on"
        rows.append(_row(own.name, status, own.path, own.description, own.capabilities.needing_trust))
    return rows + [
        _row(own.name, "waiting", own.path, own.description, own.capabilities.needing_trust) for own in waiting.values()
    ]


def unlisted(root: str) -> list[str]:
    return [
        f'{path} does not run: to make it a reflex, add "./{os.path.basename(path)}" to "reflexes" in {CONFIG}'
        for path in Found(AcceptedPolicy(root).scan.files).unlisted()
    ]


def _row(name: str, status: str, source: str, description: str, capabilities: list[str]) -> dict[str, Any]:
    return {"name": name, "status": status, "source": source, "description": description, "capabilities": capabilities}
