"""What a file trigger's `paths` match.

They are .gitignore patterns, with what people expect from a shell added: `./`, `~/`, absolute paths and `{a,b}`.
"""

import os
import re
from collections.abc import Iterable

from pathspec import GitIgnoreSpec

from cortex.types import CortexError
from cortex_sdk._search.scope import split_patterns


class PatternError(CortexError):
    """A pattern is malformed, or expands to too many."""


def matcher(patterns: Iterable[str], directory: str) -> GitIgnoreSpec:
    """A matcher for paths relative to `directory`, which must be a real path. Raises PatternError."""
    lines = []
    for pattern in patterns:
        negation = "!" if pattern.startswith("!") else ""
        lines += [negation + _anchored(choice, directory) for choice in _expand_braces(pattern.removeprefix("!"))]
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise PatternError(str(error)) from None


def is_outside(pattern: str, directory: str) -> bool:
    """Whether a pattern seems to name files outside `directory`.

    This is a guess, since in a .gitignore pattern a leading slash only anchors the pattern to the directory.
    """
    for choice in _expand_braces(pattern):
        if not (absolute := _absolute(choice, directory)) or _relative(absolute, directory) is not None:
            continue
        top = absolute.split("/")[1]
        if choice[0] != "/" or (os.path.isdir(f"/{top}") and not os.path.lexists(os.path.join(directory, top))):
            return True
    return False


def _expand_braces(pattern: str) -> list[str]:
    """Expand `{a,b}` in the same way as a program's `glob()`."""
    try:
        return split_patterns((), ignore=pattern)[1]
    except ValueError:
        raise PatternError("is too long, or its braces make too many patterns") from None


def _anchored(pattern: str, directory: str) -> str:
    """Rewrite a path inside `directory` as a pattern anchored there. Any other pattern stays as it is."""
    if not (absolute := _absolute(pattern, directory)) or (relative := _relative(absolute, directory)) is None:
        return pattern
    if not relative:
        return "**"
    return f"/{relative}/" if pattern.endswith("/") else f"/{relative}"


def _absolute(pattern: str, directory: str) -> str:
    """The absolute form of a pattern that is written as a path, or an empty string for any other pattern."""
    if pattern.startswith(("/", "~/")) or {".", ".."} & set(pattern.split("/")):
        return os.path.normpath(os.path.join(directory, os.path.expanduser(pattern)))
    return ""


def _relative(absolute: str, directory: str) -> str | None:
    """The part of a path below `directory`, which it may reach through a symlink. None if it is outside."""
    parts = absolute.split("/")
    for depth in range(1, len(parts) + 1):
        if os.path.realpath("/".join(parts[:depth]) or "/") == directory:
            return "/".join(parts[depth:])
    return None
