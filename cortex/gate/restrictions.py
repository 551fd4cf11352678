"""What no mode, setting or approval lets the host do for a program: the host has none of the worker's confinement."""

import os
import re

from cortex.config.zones import Zones, inside, inside_any
from cortex.reflexes.policy import Policy
from cortex.types import PASS, Operation, Verdict
from cortex_prompts import render

RULE = "confinement"
# Landlock does not see a change of mode, owner, times or attributes.
_UNSEEN_CHANGE = r"\b(l?ch(mod|own|grp|attr)|setf(acl|attr)|setxattr|touch|utimes?)(Sync)?\b"


def check(op: Operation, zones: Zones) -> Verdict:
    read, changed = (op.paths, ()) if op.kind in ("read", "search") else (op.paths[:1], op.paths[op.kind == "copy" :])
    for path in read:
        # Closing a descriptor of the open database would drop SQLite's locks on it.
        if ("/history.db" in path and inside_any(path, zones.data)) or (path[:6] == "/proc/" and _is_host(path)):
            return _refusal("own", path)
    for path in changed:
        zone = zones.of(path)
        if zone == "outside":
            return _refusal("outside", path)
        holds_ours = op.kind != "mkdir" and any(inside(directory, path) for directory in (*zones.data, *zones.install))
        if zone == "cortex" or holds_ours:
            return _refusal("own", path)
    return PASS


def check_read_only(op: Operation, policy: Policy, confined: bool) -> Verdict:
    """For a turn that may change nothing. A command that might write can still run where the kernel will stop it."""
    if op.kind == "shell" and (op.unconfined or policy.leaves_confinement(op)):
        section = "read_only"
    elif policy.only_reads(op):
        return PASS
    elif op.kind != "shell":
        section = "read_only_tool" if op.kind == "tool" else "read_only"
    elif confined and not re.search(_UNSEEN_CHANGE, op.command):
        return PASS
    else:
        section = "read_only_command"
    return Verdict("deny", ("read-only",), render(f"server.{section}"), render("server.read_only_safer"))


def _is_host(path: str) -> bool:
    return os.path.isdir(f"/proc/self/task/{path.split('/')[2]}")


def _refusal(section: str, path: str) -> Verdict:
    return Verdict("deny", (RULE,), render(f"gate.{section}"), render(f"gate.{section}_safer"), path)
