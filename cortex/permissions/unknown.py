"""The restrictions for an MCP client that Cortex does not know, which may be any harness behind a gateway.

It gets the deny and ask rules that the project or the administrator has set for any harness. The user's own files stay
out, since they are about one program and not about this project. Codex names itself in each call, so it is known.
"""

import os
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from cortex.permissions import claude, copilot, gemini, opencode
from cortex.permissions.model import Harness, Permissions, Rule, Subject
from cortex.permissions.service import deciding_rule
from cortex.permissions.sources import Sources

_USER_DIRECTORIES = ("CLAUDE_CONFIG_DIR", "COPILOT_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME")


def read(harness: Harness, sources: Sources) -> Permissions:
    harness = replace(harness, environ=dict.fromkeys(_USER_DIRECTORIES, os.devnull))
    found = [reader.read(harness, sources) for reader in (claude, copilot, gemini, opencode)]
    rules = (rule for permissions in found for rule in _restrictions(permissions))
    return Permissions(tuple(sorted(rules, key=lambda rule: rule.action != "deny")))


def _restrictions(permissions: Permissions) -> Iterator[Rule]:
    """Each holds only where it decides for its own harness, so that one harness's allow rule lifts no other's rule."""

    def decides(rule: Rule, subject: Subject) -> object:
        return deciding_rule(permissions, subject) is rule

    return (replace(rule, matches=partial(decides, rule)) for rule in permissions.rules if rule.action != "allow")
