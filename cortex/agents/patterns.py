"""A file trigger's `paths`: the patterns of .gitignore, and also `./`, whole paths and `{a,b}`, as in a shell."""

import os
import re
from collections.abc import Iterable

from pathspec import GitIgnoreSpec

from cortex.types import CortexError
from cortex_sdk._search.scope import split_patterns


class PatternError(CortexError):
    pass


def matcher(patterns: Iterable[str], directory: str) -> GitIgnoreSpec:
    """For paths relative to `directory`, which is a real path."""
    lines = [
        "!" * pattern.startswith("!") + _anchored(choice, directory)
        for pattern in patterns
        for choice in _expand_braces(pattern.removeprefix("!"))
    ]
    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error) as error:
        raise PatternError(str(error)) from None


def is_outside(pattern: str, directory: str) -> bool:
    """Whether it seems to name files outside `directory`. A leading slash may also just anchor it there."""
    for choice in _expand_braces(pattern):
        if not (absolute := _absolute(choice, directory)) or _relative(absolute, directory) is not None:
            continue
        top = absolute.split("/")[1]
        if choice[0] != "/" or (os.path.isdir(f"/{top}") and not os.path.lexists(os.path.join(directory, top))):
            return True
    return False


def _expand_braces(pattern: str) -> list[str]:
    """With braces expanded, as `glob()` does it."""
    try:
        return split_patterns((), ignore=pattern)[1]
    except ValueError:
        raise PatternError("is too long, or its braces make too many patterns") from None


def _anchored(pattern: str, directory: str) -> str:
    if not (absolute := _absolute(pattern, directory)) or (relative := _relative(absolute, directory)) is None:
        return pattern
    return f"/{relative}{'/' * pattern.endswith('/')}" if relative else "**"


def _absolute(pattern: str, directory: str) -> str:
    """The absolute form of a pattern that is written as a path; nothing for another."""
    if pattern.startswith(("/", "~/")) or {".", ".."} & set(pattern.split("/")):
        return os.path.normpath(os.path.join(directory, os.path.expanduser(pattern)))
    return ""


def _relative(absolute: str, directory: str) -> str | None:
    """What follows `directory`, which the pattern may reach through a link."""
    parts = absolute.split("/")
    for depth in range(1, len(parts) + 1):
        if os.path.realpath("/".join(parts[:depth]) or "/") == directory:
            return "/".join(parts[depth:])
    return None
