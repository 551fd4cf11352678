"""Word a question as prompts for OpenCode's `context.ask`.

That call returns at once unless OpenCode's own permissions say `ask`. So it gets only the questions that those
permissions have raised, and never one of Cortex's own, which it would approve in silence.
"""

import contextlib
import difflib
import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from cortex.config.loading import read_small
from cortex.gate.approvals import GateRequest
from cortex.permissions.model import Permissions
from cortex.permissions.opencode import OUTSIDE, Check
from cortex.permissions.service import RULE
from cortex.permissions.subjects import subjects
from cortex.policy.engine import PolicyEngine
from cortex.types import CortexError

_MOST_PATHS = 100  # of one prompt; "always" covers all paths alike, so OpenCode needs no more to decide
_MOST_DIFFED = 200_000  # bytes
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")


def prompts(request: GateRequest, permissions: Permissions, engine: PolicyEngine) -> list[dict[str, Any]]:
    """One for each permission that asks, or none if the question is not OpenCode's alone."""
    asking = [rule for one in (permissions, *permissions.earlier) for rule in one.rules if rule.action == "ask"]
    if request.unconfined or not set(request.rules) <= {RULE, *(rule.text for rule in asking)}:
        return []
    kinds = {kind for rule in asking if rule.text in request.rules for kind in rule.kinds}
    texts: dict[str, dict[str, None]] = {}
    for op in request.operations:
        for subject in subjects(op, engine.builtin_rules.script(op), engine.root, lambda kind, _: kind in kinds):
            for rule in asking:
                if op.address and subject.kind == "command" and "curl" not in rule.text:  # `fetch` is no command
                    continue
                if subject.kind in rule.kinds and isinstance(check := rule.matches(subject), Check):
                    texts.setdefault(check.permission, {})[check.text] = None
    return [_prompt(request, permission, list(found), engine.mask) for permission, found in texts.items()]


def _prompt(request: GateRequest, permission: str, texts: list[str], mask: Callable[[str], str]) -> dict[str, Any]:
    """`input` has the arguments of OpenCode's own tool, which its terminal shows instead of the patterns."""
    always, shown, metadata = ["*"], {}, {"description": request.description}
    if permission == "bash":
        always = list(dict.fromkeys(map(_similar_commands, texts)))
        is_all = request.description.endswith(request.command)  # else it has a directory, variables or input too
        shown = {"command": request.command if is_all else request.description}
    elif permission == OUTSIDE:
        always, metadata["parentDir"] = texts, texts[0].removesuffix("/*")
    elif permission in ("read", "edit"):
        texts = texts[:_MOST_PATHS]
        metadata["filepath"] = (request.paths or texts)[-1]
        shown = {"filePath": metadata["filepath"]}
        if permission == "edit":
            metadata["diff"] = mask(_diff(request))
    elif permission in ("glob", "grep", "webfetch"):
        shown = {"url" if permission == "webfetch" else "pattern": mask(texts[0])}
    ask = {"permission": permission, "patterns": texts, "always": always, "metadata": {**metadata, **shown}}
    return {"ask": ask, "input": shown}


def _similar_commands(command: str) -> str:
    """The pattern that "always" allows: the program with up to two subcommands, and any arguments."""
    program, *arguments = command.split() or [""]
    if "=" in program:  # a variable, after which any program could follow
        return command
    return " ".join([program, *takewhile(_SUBCOMMAND.fullmatch, arguments[:2]), "*"])


def _diff(request: GateRequest) -> str:
    """The prompt for an edit shows only a diff, so any other change is described in one unchanged line."""
    op = request.operations[0]
    if len(request.operations) == 1 and op.kind == "write" and op.content is not None and not op.detail:
        with contextlib.suppress(CortexError):
            old = op.replaced or op.previous or read_small(op.paths[0]) or b""
            if len(old) + len(op.content) <= _MOST_DIFFED:
                before, after = (text.decode(errors="replace").splitlines() for text in (old, op.content))
                if lines := list(difflib.unified_diff(before, after, "before", "after", lineterm="")):
                    return "\n".join(lines) + "\n"
    return f"--- before\n+++ after\n@@ -1 +1 @@\n {' '.join(request.description.split())}\n"
