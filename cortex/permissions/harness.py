"""Find out which harness has started this process, and with which arguments."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from cortex.permissions.model import Harness
from cortex.util.lazy import psutil


class _Signs(NamedTuple):
    client: str  # the start of the name that its MCP client gives
    variable: str  # it sets this for the processes that it starts
    programs: tuple[str, ...]  # the names of its executable or script


_SIGNS = {
    "claude": _Signs("claude-code", "CLAUDECODE", ("claude", "claude.exe")),
    "codex": _Signs("codex", "CODEX_THREAD_ID", ("codex", "codex.js")),
    "gemini": _Signs("gemini-cli", "GEMINI_CLI", ("gemini", "gemini.js")),
    "copilot": _Signs("copilot", "COPILOT_CLI", ("copilot",)),
    "opencode": _Signs("opencode", "OPENCODE", ("opencode", ".opencode", "opencode.exe")),
}


def find(directory: str, client: str = "") -> Harness | None:
    """The harness with this name for its MCP client, or else the nearest one whose variable this process has."""
    names = [name for name, signs in _SIGNS.items() if client.startswith(signs.client)]
    names = names or [name for name, signs in _SIGNS.items() if os.environ.get(signs.variable)]
    if not names:
        return None
    for process in psutil.Process().parents():
        try:
            argv = process.cmdline()
        except psutil.Error:
            continue
        for name in names:
            for at, word in enumerate(argv):
                if at and not _is_interpreter_part(argv[at - 1]):
                    break
                if os.path.basename(word) in _SIGNS[name].programs:
                    environ: dict[str, str] = {}
                    with contextlib.suppress(psutil.Error):
                        environ = process.environ()  # a harness may pass on only a few variables
                    return Harness(name, directory, {**environ, **os.environ}, tuple(argv[at + 1 :]))
    return Harness(names[0], directory, dict(os.environ))


def _is_interpreter_part(word: str) -> bool:
    return word.startswith("-") or os.path.basename(word) in ("node", "bun")


def option_values(harness: Harness, *flags: str, is_list: bool = False) -> list[str]:
    """The values of an option on the harness's command line. With `is_list`, it takes all words up to the next flag."""
    values: list[str] = []
    is_wanted = False
    for word in harness.arguments:
        flag, equals, value = word.partition("=")
        if word == "--":
            break
        if word.startswith("-"):
            is_wanted = flag in flags and not equals
            if flag in flags and equals:
                values.append(value)
        elif is_wanted:
            values.append(word)
            is_wanted = is_list
    return values


def home(environ: Mapping[str, str]) -> str:
    return environ.get("HOME") or os.path.expanduser("~")


def up_to_repository(directory: str) -> list[str]:
    """The directory and its parents, as far as the root of its repository or else `/`."""
    found = [os.path.abspath(directory)]
    while found[-1] != "/" and not os.path.exists(os.path.join(found[-1], ".git")):
        found.append(os.path.dirname(found[-1]))
    return found
