"""The command lines with which a harness starts Cortex: how they are written, and how they are recognised again.

A project's settings are committed, so they name no absolute path. They first try a link at a fixed place in the home
directory, which serves an install that is not on the harness's PATH, and then the PATH. They hold no `$`, which some
harnesses expand themselves, and they go through `sh`, since some harnesses use the user's own shell.

Every form that a release has written must still be recognised, or `uninstall` would leave it behind.
"""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from importlib import metadata

from cortex.config.installation import install_command
from cortex.hooks import adapter_for
from cortex.install.harnesses import Scope
from cortex.types import CortexError
from cortex.util.files import replacing

LINK = "~/.local/share/cortex/bin/cortex"


def program() -> str:
    """The path of this install's `cortex` command. Raises CortexError if there is none."""
    if os.access(beside := os.path.join(sysconfig.get_path("scripts"), "cortex"), os.X_OK):
        return beside
    for file in metadata.files("cortex-mode") or []:
        if file.name == "cortex" and os.access(path := os.path.normpath(file.locate()), os.X_OK):
            return path
    raise CortexError(f"this install has no `cortex` command for coding agents to start; run: {install_command()}")


def needs_link() -> bool:
    """Whether `LINK` must be made or changed, for a project's commands to reach this install."""
    if os.path.lexists(link := os.path.expanduser(LINK)):
        return os.path.realpath(link) != os.path.realpath(program())
    # An activated environment is on this shell's PATH, and on no other's.
    is_activated = sys.prefix in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"))
    return is_activated or os.path.realpath(shutil.which("cortex") or "/") != os.path.realpath(program())


def make_link() -> None:
    with replacing(os.path.expanduser(LINK)) as draft:
        os.symlink(program(), draft)


def preferred_program(scope: Scope) -> str:
    """The path that a command tries before it looks on the PATH."""
    return LINK if scope == "project" else program()


def hook_command(name: str, event: str, scope: Scope) -> str:
    """The shell command for one event of a harness.

    It lets the call through where Cortex is missing or broken, since several harnesses take a failed hook for a
    refusal.
    """
    adapter, first = adapter_for(name), _quoted_program(scope)
    arguments = f"hook --agent {name} --event {event}"
    script = f"if test -x {first}; then {first} {arguments}; elif hash cortex 2>&-; then cortex {arguments}; "
    if adapter.silence.stdout is not None:
        answer = json.dumps(json.dumps(adapter.silence.stdout, separators=(",", ":")))
        return shlex.join(["sh", "-c", f"{script}else false; fi || echo {answer}"])
    return shlex.join(["sh", "-c", f"{script}fi" if adapter.refuses_by_exit_code else f"{script}fi; exit 0"])


def is_hook_command(command: object, name: str) -> bool:
    """Whether Cortex wrote this command, or it is a plain `cortex hook`. One that a user has wrapped is theirs."""
    call = rf"hook --agent[ =]{name}(?: --event[ =]\w+)?"
    forms = rf"sh -c 'if test -x .*; then cortex {call}; (?:else false; )?fi.*'|(?:\S*/)?cortex {call}"
    return isinstance(command, str) and re.fullmatch(forms, command, re.DOTALL) is not None


def server_command(scope: Scope) -> list[str]:
    if scope == "user":
        return [program(), "mcp"]
    return ["sh", "-c", f"test -x {LINK} && exec {LINK} mcp; exec cortex mcp"]


def is_server_command(argv: list[str]) -> bool:
    """Whether Cortex wrote this command, or it is a plain `cortex mcp`."""
    is_plain = argv[1:] == ["mcp"] and os.path.basename(argv[0]) == "cortex"
    return is_plain or (argv[:2] == ["sh", "-c"] and argv[-1].startswith(f"test -x {LINK} "))


def starts_server(argv: list[str]) -> bool:
    """Whether this command starts Cortex's server in any way, such as `uv run cortex mcp`."""
    return re.search(r"(?:^|[ /])cortex(?:-mode\S*)? (?:-C .+ )?mcp(?:$|[ ;])", " ".join(argv)) is not None


def _quoted_program(scope: Scope) -> str:
    return LINK if scope == "project" else shlex.quote(program())
