"""The part of a harness's sandbox that the kernel does not enforce for a turn's commands."""

from cortex.effects.shell import Shell
from cortex.gate.decision import Restriction
from cortex.reflexes.policy import BuiltinRules
from cortex.types import PASS, Operation, Verdict
from cortex_prompts import render

RULE = "harness-sandbox"
_CLIENTS = {"curl", "wget", "ssh", "scp", "sftp", "rsync", "nc", "ncat", "socat", "telnet", "ftp", "gh"}
_GIT = {"clone", "fetch", "pull", "push", "ls-remote"}


def restriction(shell: Shell, rules: BuiltinRules) -> Restriction:
    """For the shell that `Shell.within` has made.

    A command that the user lets out of the sandbox has the network and may write anywhere, as one that the harness
    asks about does. Only the sandbox keeps denied files unread, so with those no command leaves it. Where the kernel
    cannot confine a command, running it is the same as leaving the sandbox. But a user who has turned confinement off
    is asked only about commands that are seen to use the network.
    """
    files = shell.file_limits

    def connects(op: Operation) -> bool:
        calls = script.calls if shell.why_offline and (script := rules.script(op)) else []
        return any(call.name in _CLIENTS or (call.name == "git" and _GIT & set(call.operands[:1])) for call in calls)

    def check(op: Operation) -> Verdict:
        if op.kind != "shell":
            return PASS
        if op.address:  # `fetch`, which writes no file
            return _verdict("offline", shell.why_offline) if shell.why_offline else PASS
        if files and files.hidden and (op.unconfined or op.revealed or rules.leaves_confinement(op)):
            return _verdict("stays_inside", files.setting)
        if shell.unenforced and not (op.unconfined or rules.only_reads(op)) and (shell.wants_sandbox or connects(op)):
            return _verdict("unenforced", shell.unenforced, asks=True)
        return PASS

    return check


def _verdict(section: str, setting: str, asks: bool = False) -> Verdict:
    reason, safer = render(f"harness_sandbox.{section}", setting=setting), render(f"harness_sandbox.{section}_safer")
    return Verdict("ask" if asks else "deny", (RULE,), reason, safer)
