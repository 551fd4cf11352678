"""Read the `apply_patch` format that Codex, Copilot and OpenCode share, from a tool's argument or a shell command.

    *** Update File: src/app.py
    *** Move to: src/main.py
    @@
    -old line
    +new line

Each file's part becomes a `FilePatch`, which `tool_mapping` turns into operations for the rules to judge.
"""

import contextlib
import os

from msgspec import Struct

_HEADINGS = {"*** Add File": "add", "*** Update File": "update", "*** Delete File": "delete"}
_PROGRAMS = ("apply_patch", "applypatch")


class FilePatch(Struct):
    """What a patch does to one file."""

    verb: str  # add, update or delete
    path: str
    moved_to: str = ""
    removed: list[str] = []  # lines, each with its newline
    added: list[str] = []
    text: str = ""  # the hunks as they were written


def read_patch(text: str) -> list[FilePatch]:
    """Split a patch by file. Raises ValueError if it names no file."""
    files: list[FilePatch] = []
    for line in text.split("\n"):
        heading, _, path = line.strip().partition(":")
        if heading in _HEADINGS and path:
            files.append(FilePatch(_HEADINGS[heading], path.strip()))
        elif files and heading == "*** Move to":
            files[-1].moved_to = path.strip()
        elif files and line.startswith(("+", "-", " ", "@@")):
            files[-1].text += f"{line}\n"
            if line[0] in "+-":
                (files[-1].added if line[0] == "+" else files[-1].removed).append(line[1:] + "\n")
    if not files:
        raise ValueError("the patch names no file")
    return files


def patches_in(command: str, cwd: str) -> list[tuple[str, FilePatch]]:
    """The patches that a shell command gives to `apply_patch`, which Codex accepts as well as its patch tool.

    Each comes with the directory that it is applied in, which is `cwd` if that cannot be told.
    """
    from cortex.reflexes.shell.model import OPAQUE, shown

    files: list[tuple[str, FilePatch]] = []
    for directory, text in _patch_calls(command, cwd):
        is_known = not any(mark in directory for mark in OPAQUE)
        with contextlib.suppress(ValueError):  # the text names no file, but the command is still judged as a command
            parts = read_patch(command if text.startswith(OPAQUE) else shown(text))
            files += [(shown(directory) if is_known else cwd, part) for part in parts]
    return files


def _patch_calls(command: str, cwd: str) -> list[tuple[str, str]]:
    """The directory and the patch text of each call. If the command cannot be read, all of it is taken as the text."""
    # A patch that comes through the patch tool does not pay for these imports.
    from cortex.bash.nodes import UnreadableError
    from cortex.reflexes.shell.analyzer import analyze
    from cortex.reflexes.shell.model import UNKNOWN, Scope, ScriptAnalysis

    fallback = []
    try:
        analyze(command, Scope(cwd, {"HOME": os.path.expanduser("~")}), UNKNOWN, analysis := ScriptAnalysis())
    except UnreadableError:
        fallback = [(cwd, command)]
    calls = (call for call in analysis.calls if call.name in _PROGRAMS)
    return [(call.scope.cwd, text) for call in calls for text in call.given] or fallback
