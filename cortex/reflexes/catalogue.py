"""The built-in reflexes and their rules, for listing."""

from msgspec import Struct

from cortex.reflexes.rule import Rule

SUMMARIES = {
    "no-rm-rf": "Recursive deletes stay inside the workspace, and spare the project itself.",
    "no-force-push": "Shared git history is not overwritten.",
    "keep-work": "Uncommitted work, branches and history are not thrown away unasked.",
    "no-secrets": "Keys, credentials and env files are not read.",
    "no-curl-bash": "Code from the network is not run unread.",
    "stay-in-repo": "Writes stay in the workspace, temporary directories and tool caches.",
    "protect-system": "Devices, services, accounts and scheduled jobs are left alone.",
    "protect-databases": "Data is not dropped, emptied or migrated unasked.",
    "protect-infrastructure": "Containers' data, clusters, cloud resources and hosted repositories are kept.",
    "ask-on-prod": "Deploying and publishing need a person's word.",
    "sudo": "Another user's rights need a person's word.",
    "protect-cortex": "The agent cannot loosen its own guard.",
    "readable-commands": "A command that cannot be read is not waved through.",
    "outside-tools": "An outside tool that declares itself destructive needs a person's word.",
    "prefer-rg": "Recursive searches use ripgrep.",
    "conventional-commits": "Commit subjects follow Conventional Commits.",
    "scope-check": "Only files that match `reflexes.scope` are changed.",
    "abide": "The working agreement in `.reflex/abide.yaml` holds.",
}
OPT_IN = ("prefer-rg", "conventional-commits", "scope-check", "abide")


class BuiltinReflex(Struct, frozen=True):
    name: str
    summary: str
    opt_in: bool
    rules: tuple[Rule, ...]  # each has `id`, `action`, `reason` and `safer`


def rules() -> tuple[Rule, ...]:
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
    every = rules()
    return [
        BuiltinReflex(name, summary, name in OPT_IN, tuple(rule for rule in every if rule.reflex == name))
        for name, summary in SUMMARIES.items()
    ]


def nearest(name: str) -> str:
    """The name of a reflex or the id of a rule that is most like `name`."""
    if name in SUMMARIES:
        return name
    names = [*SUMMARIES, *(rule.id for rule in rules())]
    if name in names:
        return name
    from difflib import get_close_matches

    return get_close_matches(name, names, n=1, cutoff=0)[0]
