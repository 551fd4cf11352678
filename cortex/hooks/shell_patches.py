"""Find the patches in a shell command. Codex takes `apply_patch` there as well as through its patch tool."""

import contextlib
import os

from cortex.bash.lexer import parse
from cortex.bash.nodes import UnreadableError
from cortex.hooks.apply_patch import FilePatch, read_patch
from cortex.reflexes.shell.analyzer import MAX_LENGTH, Analyzer
from cortex.reflexes.shell.model import OPAQUE, UNKNOWN, Call, Scope, ScriptAnalysis, shown

_PROGRAMS = ("apply_patch", "applypatch")


class _PatchReader(Analyzer):
    def __init__(self, source: str) -> None:
        super().__init__(ScriptAnalysis(), budget=400_000 + 40 * len(source))
        self.found: list[tuple[str, str]] = []

    def command(self, argv: list[str], scope: Scope, stdin: str, text: str, parent: Call | None) -> str:
        """The directory is noted now, since a later `cd` changes the scope."""
        if argv and os.path.basename(argv[0]) in _PROGRAMS:
            self.found.append((scope.cwd, argv[1] if argv[1:] else stdin))
        return super().command(argv, scope, stdin, text, parent)


def patches_in(command: str, cwd: str) -> list[tuple[str, FilePatch]]:
    """Each file's part, with the directory that it is applied in; `cwd` where that cannot be told."""
    reader = _PatchReader(command)
    try:
        if len(command) > MAX_LENGTH:
            raise UnreadableError("it is too long")
        reader.run(parse(command), Scope(cwd, {"HOME": os.path.expanduser("~")}), UNKNOWN)
    except (UnreadableError, RecursionError):
        reader.found = reader.found or [(cwd, command)]
    files: list[tuple[str, FilePatch]] = []
    for directory, text in reader.found:
        is_known = not any(mark in directory for mark in OPAQUE)
        with contextlib.suppress(ValueError):  # it names no file, and the command is still to be judged
            parts = read_patch(command if text.startswith(OPAQUE) else shown(text))
            files += [(shown(directory) if is_known else cwd, part) for part in parts]
    return files
