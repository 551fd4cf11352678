"""Put an operation into words: for the journal, for a question and for a refusal. Callers mask secrets."""

import json
import shlex
from collections.abc import Mapping

from cortex.config.zones import Zones
from cortex.types import Operation, Verdict
from cortex.util.secrets import is_secret
from cortex_prompts import render

MAX_TARGET = 20_000
_PATHS_SHOWN = 20
_TEXT_SHOWN = 2000
_VERBS = {
    "mkdir": "make the directory",
    "chmod": "change the mode, owner or times of",
    "shell": "run",
    "tool": "call",
    "connect": "connect to",
}


def target(op: Operation, zones: Zones) -> str:
    """What the operation acts on: its paths, its command, its host, or a tool with its arguments."""
    if len(op.paths) == 1:
        return zones.short(op.paths[0])
    if op.kind == "shell":
        return op.command
    if op.kind == "connect":
        return op.address
    if op.kind == "tool":
        return f"{op.tool}({json.dumps(op.arguments or {}, ensure_ascii=False, default=repr)})"
    names = (" -> " if op.kind in ("move", "copy", "link") else ", ").join(map(zones.short, op.paths[:_PATHS_SHOWN]))
    return names if len(op.paths) <= _PATHS_SHOWN else f"{names}, and {len(op.paths) - _PATHS_SHOWN:,} more"


def journal_target(op: Operation, zones: Zones) -> str:
    return target(op, zones)[:MAX_TARGET]


def describe(op: Operation, zones: Zones) -> str:
    """For a person who may approve it. Only a long text or list of paths is shortened, and says so."""
    place = f" (in {zones.short(op.cwd)})" if op.cwd not in ("", zones.root) else ""
    whole_tree = " with all that it holds" if op.recursive else ""
    detail = f" ({op.detail})" if op.detail else ""
    shown = f", showing it {', '.join(map(zones.short, op.revealed))}" if op.revealed else ""
    return f"{_VERBS.get(op.kind, op.kind)} {target(op, zones)}{place}{whole_tree}{detail}{shown}{_change(op)}"


def inputs(op: Operation, base_env: Mapping[str, str]) -> str:
    """To append to `describe`. Variables and standard input can change what a command does, so the user sees them."""
    changed = variables(op, base_env)
    text = " with " + " ".join(f"{name}={shlex.quote(value)}" for name, value in changed) if changed else ""
    return text + (f" with the input {op.stdin[:_TEXT_SHOWN].decode('utf-8', 'replace')!r}" if op.stdin else "")


def variables(op: Operation, base_env: Mapping[str, str]) -> list[tuple[str, str]]:
    """Those that the command gets beyond the ones that every command does."""
    return sorted((name, value) for name, value in (op.env or {}).items() if base_env.get(name) != value)


def _change(op: Operation) -> str:
    """What a write puts into its file. The text of a secret file is never shown or stored."""
    if op.kind != "write" or op.content is None or any(map(is_secret, op.paths)):
        return ""
    if op.replaced is None:
        return f", with the text {_quoted(op.content)}"
    return f", replacing {_quoted(op.replaced)} with {_quoted(op.content)}"


def _quoted(text: bytes) -> str:
    more = f" and {len(text) - _TEXT_SHOWN:,} more bytes" if len(text) > _TEXT_SHOWN else ""
    return repr(text[:_TEXT_SHOWN].decode("utf-8", "replace")) + more


def modification(op: Operation, verdict: Verdict) -> str:
    """The note that tells the model that a rule changed its operation into `op`."""
    now = f" Now: {op.command[:200]}" if op.kind == "shell" else ""
    return render("effects.modified", rule=verdict.rules[0], reason=verdict.reason + now)


def refusal(section: str, op: Operation, verdict: Verdict, zones: Zones, **more: str) -> str:
    """Fill in a prompt's section with the operation and the verdict."""
    what, rule = brief(op, verdict, zones), verdict.rules[0]
    text = render(section, what=what, rule=rule, reason=verdict.reason, safer=verdict.safer, **more)
    return text.replace("  ", " ").strip()


def brief(op: Operation, verdict: Verdict, zones: Zones) -> str:
    """Names the operation, or the part that the verdict matched. The model has the rest in its own program."""
    if op.kind in ("shell", "tool"):
        text = verdict.matched or target(op, zones)
        return f"`{text if len(text) <= 200 else text[:200] + '…'}`"
    if op.kind == "connect":
        return f"A connection to {op.address}"
    names = zones.short(verdict.matched) if len(op.paths) > 2 and verdict.matched else target(op, zones)
    return f"{op.kind} {names[:400]}"
