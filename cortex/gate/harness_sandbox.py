"""The part of a harness's sandbox that the kernel does not enforce for a turn's commands."""

from cortex.effects.shell import Shell
from cortex.gate.decision import Restriction
from cortex.reflexes.policy import BuiltinRules
from cortex.types import PASS, Operation, Verdict
from cortex_prompts import render

RULE = "harness-sandbox"


def restriction(shell: Shell, rules: BuiltinRules) -> Restriction:
    """For the shell that `Shell.within` has made.

    A command that the user lets out of the sandbox has the network and may write anywhere, as one that the harness
    asks about does. Only the sandbox keeps denied files unread, so with those no command leaves it. Where the kernel
    cannot confine a command, running it is the same as leaving the sandbox.
    """
    files, can = shell.file_limits, shell.backend.guarantees
    unenforced = shell.why_offline if not can.network else ""
    if files and not (unenforced or can.writes):
        unenforced = files.setting

    def check(op: Operation) -> Verdict:
        if op.kind != "shell":
            return PASS
        if op.address:  # `fetch`, which writes no file
            return _verdict("offline", shell.why_offline) if shell.why_offline else PASS
        if files and files.hidden and (op.unconfined or op.revealed or rules.leaves_confinement(op)):
            return _verdict("stays_inside", files.setting)
        if unenforced and not (op.unconfined or rules.only_reads(op)):
            return _verdict("unenforced", unenforced, asks=True)
        return PASS

    return check


def _verdict(section: str, setting: str, asks: bool = False) -> Verdict:
    reason, safer = render(f"harness_sandbox.{section}", setting=setting), render(f"harness_sandbox.{section}_safer")
    return Verdict("ask" if asks else "deny", (RULE,), reason, safer)
