"""The index of the built-in rules: their groups, and which of them the settings turn on.

A group, such as `no-force-push`, is what the settings and `cortex reflex` call a built-in reflex. The rules themselves
are in `rules/`.
"""

from msgspec import Struct

from cortex.config.settings import Settings
from cortex.reflexes.rule import Rule

SUMMARIES = {
    "no-rm-rf": "Recursive deletes stay inside the workspace, and spare the project itself.",
    "no-force-push": "Shared git history is not overwritten.",
    "keep-work": "Uncommitted work, branches and history are not thrown away without approval.",
    "no-secrets": "Keys, credentials and env files are not read.",
    "no-curl-bash": "Code from the network is not run before it has been read.",
    "stay-in-repo": "Writes stay in the workspace, temporary directories and tool caches.",
    "protect-system": "Devices, services, accounts and scheduled jobs are left alone.",
    "protect-databases": "Data is not dropped, emptied or migrated without approval.",
    "protect-infrastructure": "Containers' data, clusters, cloud resources and hosted repositories are kept.",
    "ask-on-prod": "Deploying and publishing need approval.",
    "sudo": "Another user's rights need approval.",
    "protect-cortex": "The agent cannot weaken Cortex's checks.",
    "readable-commands": "A command that cannot be parsed needs approval.",
    "outside-tools": "An outside tool that may be destructive needs approval.",
    "prefer-rg": "Recursive searches use ripgrep.",
    "conventional-commits": "Commit subjects follow Conventional Commits.",
    "scope-check": "Only files that match `reflexes.scope` are changed.",
    "abide": "The rules in `.reflex/abide.yaml` are enforced.",
}
# The names in verdicts that come from Cortex's own limits and from the settings, and not from a rule.
OTHER_NAMES = {
    "confinement": "A program may change files only in the writable directories, and may not use hidden files.",
    "unconfined": "A command that is to run outside the confinement needs approval.",
    "reveal": "A command that is to see files that the sandbox hides needs approval.",
    "sandbox": "Git's own files were frozen by the sandbox.",
    "allow-hosts": "A connection may go only to a host in `shell.allow_hosts`.",
    "read-only": "Nothing may be changed in read-only mode.",
    "agent-tools": "A saved agent's step may use only the tools that it lists.",
    "fault": "A fault in Cortex kept it from judging the operation.",
    "disk-full": "An operation needs approval if the disk has no room for its undo.",
    "harness-sandbox": "The limits of the harness's own sandbox.",
    "harness-permissions": "The harness's own permission rules.",
    "ask-pattern": "The patterns in the setting `reflexes.ask`.",
    "deny-pattern": "The patterns in the setting `reflexes.deny`.",
}
# Other tools have a rule of this name. Here it is part of the history, so it is listed but cannot be switched.
RECOVER = "recover"
RECOVER_SUMMARY = "Files are saved before the agent changes them, so that `cortex undo` restores them."
# These groups are off until the settings enable them or, for `abide`, until its file exists.
OPT_IN = ("prefer-rg", "conventional-commits", "scope-check", "abide")
# For each appetite, the weights of the rules that it turns off.
_WEIGHTS_OFF = {"cautious": (), "balanced": ("fussy",), "bold": ("fussy", "minor")}


class BuiltinReflex(Struct, frozen=True):
    """A group of built-in rules."""

    name: str
    summary: str
    opt_in: bool
    rules: tuple[Rule, ...]


def rules() -> tuple[Rule, ...]:
    """Every built-in rule. The tables are imported here, since a verdict on a file does not need them."""
    from cortex.reflexes.rules import (
        conventions,
        databases,
        files,
        git,
        infrastructure,
        releases,
        self_protection,
        system,
    )

    return tuple(
        rule
        for table in (files, git, system, self_protection, databases, infrastructure, releases, conventions)
        for rule in table.RULES
    )


def reflexes() -> list[BuiltinReflex]:
    """Every group, with its rules."""
    every = rules()
    return [
        BuiltinReflex(name, summary, name in OPT_IN, tuple(rule for rule in every if rule.reflex == name))
        for name, summary in SUMMARIES.items()
    ]


def is_on(rule: Rule, settings: Settings) -> bool:
    """Whether the settings let a rule fire. Naming the rule itself overrides both its group and the appetite."""
    chosen = settings.reflexes
    if rule.id in chosen.disable:
        return False
    if rule.id in chosen.enable:
        return True
    if rule.reflex in chosen.disable or rule.weight in _WEIGHTS_OFF[settings.appetite]:
        return False
    if rule.reflex == "scope-check" and chosen.scope:  # setting a scope is opting in
        return True
    return rule.reflex not in OPT_IN or rule.reflex in chosen.enable


def nearest(name: str) -> str:
    """The name of a group or the id of a rule that is most like `name`."""
    if name in SUMMARIES or name == RECOVER:
        return name
    names = [*SUMMARIES, RECOVER, *(rule.id for rule in rules())]
    if name in names:
        return name
    from difflib import get_close_matches

    return get_close_matches(name, names, n=1, cutoff=0)[0]
