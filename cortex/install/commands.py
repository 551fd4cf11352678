"""The commands by which agents start Cortex.

A project's files are committed, so they name no absolute path. They try a link at a fixed place in the home directory,
which serves an install that is not on the agent's PATH, and then the PATH. They hold no `$`, which some agents expand
themselves, and go through `sh`, since some agents use the user's own shell.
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

LINK = "~/.local/share/cortex/bin/cortex"


def program() -> str:
    """This install's `cortex` command."""
    if os.access(beside := os.path.join(sysconfig.get_path("scripts"), "cortex"), os.X_OK):
        return beside
    for file in metadata.files("cortex-mode") or []:
        if file.name == "cortex" and os.access(path := os.path.normpath(file.locate()), os.X_OK):
            return path
    raise CortexError(f"this install has no `cortex` command for agents to start; run: {install_command()}")


def needs_link() -> bool:
    if os.path.lexists(link := os.path.expanduser(LINK)):
        return os.path.realpath(link) != os.path.realpath(program())
    # An activated environment is on this shell's PATH, and on no other's.
    is_activated = sys.prefix in (os.environ.get("VIRTUAL_ENV"), os.environ.get("CONDA_PREFIX"))
    return is_activated or os.path.realpath(shutil.which("cortex") or "/") != os.path.realpath(program())


def make_link() -> None:
    os.makedirs(os.path.dirname(link := os.path.expanduser(LINK)), exist_ok=True)
    os.symlink(program(), draft := f"{link}.{os.getpid()}")
    os.replace(draft, link)


def first_choice(scope: Scope) -> str:
    return LINK if scope == "project" else program()


def hook_command(name: str, event: str, scope: Scope) -> str:
    """It passes where Cortex is missing or broken: several agents take a failed hook for a refusal."""
    adapter, first = adapter_for(name), _word(scope)
    arguments = f"hook --agent {name} --event {event}"
    script = f"if test -x {first}; then {first} {arguments}; elif hash cortex 2>&-; then cortex {arguments}; "
    if adapter.silence.stdout is not None:
        answer = json.dumps(json.dumps(adapter.silence.stdout, separators=(",", ":")))
        return shlex.join(["sh", "-c", f"{script}else false; fi || echo {answer}"])
    return shlex.join(["sh", "-c", f"{script}fi" if name == "windsurf" else f"{script}fi; exit 0"])  # it denies by exit


def is_hook_command(command: object, name: str) -> bool:
    """One of ours, or the plain command. What a user has wrapped in something of their own is theirs."""
    call = rf"hook --agent[ =]{name}(?: --event[ =]\w+)?"
    forms = rf"sh -c 'if test -x .*; then cortex {call}; (?:else false; )?fi.*'|(?:\S*/)?cortex {call}"
    return isinstance(command, str) and re.fullmatch(forms, command, re.DOTALL) is not None


def server_command(scope: Scope) -> list[str]:
    if scope == "user":
        return [program(), "mcp"]
    return ["sh", "-c", f"test -x {LINK} && exec {LINK} mcp; exec cortex mcp"]


def is_server_command(words: list[str]) -> bool:
    """As we write it, or plain."""
    is_plain = words[1:] == ["mcp"] and os.path.basename(words[0]) == "cortex"
    return is_plain or (words[:2] == ["sh", "-c"] and words[-1].startswith(f"test -x {LINK} "))


def starts_server(words: list[str]) -> bool:
    """In any way, such as `uv run cortex mcp`."""
    return re.search(r"(?:^|[ /])cortex(?:-mode\S*)? (?:-C .+ )?mcp(?:$|[ ;])", " ".join(words)) is not None


def _word(scope: Scope) -> str:
    return LINK if scope == "project" else shlex.quote(program())
