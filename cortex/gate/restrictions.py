"""Limits that no mode or setting lifts. Each function here makes a `Restriction` for `decide()`."""

import os
import re
from collections.abc import Collection
from functools import partial

from cortex.config.zones import Zones, inside, inside_any
from cortex.effects.hidden_files import HiddenFiles
from cortex.effects.shell import Shell
from cortex.gate.decision import Restriction
from cortex.permissions import service
from cortex.permissions.model import Permissions
from cortex.reflexes.policy import BuiltinRules
from cortex.types import PASS, Kind, Operation, Verdict
from cortex_prompts import render

BOUNDARY_RULE = "confinement"
_CHANGES_METADATA = r"\b(l?ch(mod|own|grp|attr)|setf(acl|attr)|setxattr|touch|utimes?)(Sync)?\b"
# Any one of these tools allows that kind of operation. The kinds that are not listed need `write`.
_TOOLS_FOR: dict[Kind, tuple[str, ...]] = {
    "read": ("read", "grep", "edit"),
    "search": ("find", "ls", "grep", "read"),
    "shell": ("bash",),
    "tool": ("mcp",),
}


def boundary(zones: Zones) -> Restriction:
    """Keep a program's file operations inside the writable directories, and out of Cortex's own.

    The host process performs these for the program, and is not sandboxed itself. A hook does not need this, since
    the harness performs its own calls.
    """

    def check(op: Operation) -> Verdict:
        read = changed = op.paths
        if op.kind in ("read", "search"):
            changed = ()
        elif op.kind == "copy":
            read, changed = op.paths[:1], op.paths[1:]
        for path in read:
            # Closing a descriptor of the open database would drop SQLite's locks on it.
            if ("/history.db" in path and inside_any(path, zones.data)) or (path[:6] == "/proc/" and _is_host(path)):
                return _out_of_bounds("own", path)
            if path.startswith("/dev/fd/"):  # no link on macOS, where opening it copies the host's descriptor
                return _out_of_bounds("own", path)
        for path in changed:
            zone = zones.of(path)
            if zone == "outside":
                return _out_of_bounds("outside", path)
            ours = (*zones.data, *zones.install)
            if zone == "cortex" or (op.kind != "mkdir" and any(inside(directory, path) for directory in ours)):
                return _out_of_bounds("own", path)
        return PASS

    return check


def hidden(files: HiddenFiles) -> Restriction:
    """Keep a program from what the sandbox hides from its commands.

    It could pass the content on to them, or replace a file whose content it has never seen.
    """

    def check(op: Operation) -> Verdict:
        if not (files.is_active and op.paths):
            return PASS
        hiding, takes_tree = files.current(), op.kind in ("copy", "move", "link", "delete")
        for path in op.paths:
            if hiding.covers(path) or (takes_tree and any(inside(one, path) for one in hiding.hidden)):
                return _out_of_bounds("hidden", path)
            takes_tree = takes_tree and op.kind == "delete"  # the second path of the others is their target
        return PASS

    return check


def read_only(rules: BuiltinRules, shell: Shell, reason: str = "") -> Restriction:
    """Allow no change, for a client in read-only mode, or for another `reason`.

    A command that might write may still run, where the sandbox is certain to stop the write.
    """

    def sandbox_stops(command: str) -> bool:
        guarantees = shell.backend.guarantees
        return guarantees.writes and (guarantees.metadata or not re.search(_CHANGES_METADATA, command))

    def check(op: Operation) -> Verdict:
        if op.kind == "shell" and (op.unconfined or rules.leaves_confinement(op)):
            section = "read_only"
        elif rules.only_reads(op):
            return PASS
        elif op.kind != "shell":
            section = "read_only_tool" if op.kind == "tool" else "read_only"
        elif sandbox_stops(op.command):
            return PASS
        else:
            section = "read_only_command"
        if reason:
            return Verdict("deny", ("read-only",), reason)
        cause = (
            f" {render('harness_sandbox.read_only_hint', setting=shell.why_read_only)}" if shell.why_read_only else ""
        )
        return Verdict("deny", ("read-only",), render(f"server.{section}") + cause, render("server.read_only_safer"))

    return check


def harness_rules(permissions: Permissions, rules: BuiltinRules) -> Restriction | None:
    """Deny, or ask about, what the harness's own permission rules do. None if it has none."""
    return partial(service.judge, permissions, rules) if permissions.rules or permissions.earlier else None


def tool_list(tools: Collection[str]) -> Restriction:
    """Allow only what the `tools` of a saved agent's step cover."""

    def check(op: Operation) -> Verdict:
        is_edit = op.kind == "write" and op.replaced is not None
        needed = ("edit", "write") if is_edit else _TOOLS_FOR.get(op.kind, ("write",))
        if any(tool in tools for tool in needed):
            return PASS
        safer = render("agents.held_safer", tools=", ".join(tools) or "none")
        return Verdict("deny", ("agent-tools",), render("agents.held", tool=needed[0]), safer)

    return check


def _is_host(path: str) -> bool:
    """Whether a path in /proc belongs to this process, whose memory and variables hold secrets."""
    return os.path.isdir(f"/proc/self/task/{path.split('/')[2]}")


def _out_of_bounds(section: str, path: str) -> Verdict:
    return Verdict("deny", (BOUNDARY_RULE,), render(f"gate.{section}"), render(f"gate.{section}_safer"), path)
