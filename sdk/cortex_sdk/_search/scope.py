"""Turn the path and the patterns of a search, as a program wrote them, into what the host is asked."""

import os
import re
from collections.abc import Iterable

from cortex_prompts import render
from cortex_sdk import channel, wire

Path = str | os.PathLike[str]
Patterns = Path | Iterable[Path]

_MOST_EXPANSIONS = 2000
_LONGEST = 4096
_BRACE_SYNTAX = re.compile(r"\\.|\[[^\]/]+\]|[{,}]", re.DOTALL)
_FIXED_DIRECTORIES = re.compile(r"(?:[^*?\[\\/]*/)*")


def split_patterns(patterns: Patterns, ignore: Patterns) -> tuple[list[str], list[str]]:
    """What to include and to exclude, with braces expanded. In a list, a leading `!` excludes."""
    given = _expanded(patterns)
    exclude = _expanded(ignore) + [pattern[1:] for pattern in given if pattern.startswith("!")]
    include = [pattern for pattern in given if not pattern.startswith("!")]
    return ["**"] if given and not include else include, exclude


def group_by_start(path: Path, include: list[str]) -> dict[str, list[str]]:
    """The patterns by the directory that they start from: another than `path` if absolute, or after `..` or a link."""
    base = os.fsdecode(path)
    groups: dict[str, list[str]] = {base: []}
    real = os.path.realpath(channel.absolute(base))
    for pattern in include:
        fixed = _FIXED_DIRECTORIES.match(pattern)[0]  # type: ignore[index]
        directory, rest = base, pattern
        if fixed:
            spelled = os.path.join(real, os.fsencode(fixed))
            if (
                os.path.isabs(fixed)
                or ".." in fixed.split("/")
                or os.path.realpath(spelled) != os.path.normpath(spelled)
            ):
                directory, rest = os.path.join(base, fixed), pattern[len(fixed) :]
                if not os.path.isdir(spelled):
                    continue
        groups.setdefault(directory, []).append(_normalized(rest))
    return {directory: patterns for directory, patterns in groups.items() if patterns or len(groups) == 1}


def display_path(path: Path) -> str:
    """How results name a path: relative if it lies in the current directory, else absolute."""
    spelled = os.fsdecode(channel.absolute(path))
    whole = os.path.realpath(spelled) if ".." in spelled.split("/") else os.path.normpath(spelled)
    here = os.path.join(os.path.normpath(os.fsdecode(channel.absolute("."))), "")
    return whole[len(here) :] if (whole + "/").startswith(here) else whole


def at_any_depth(patterns: list[str], prefix: str) -> list[str]:
    """As in an ignore file, a bare name counts in every directory. A path may start at the directory, or as results do."""
    loosened = []
    for pattern in patterns:
        if "/" not in pattern.removesuffix("/"):
            loosened.append(f"**/{pattern}")
            continue
        pattern = pattern.removeprefix(os.path.join(channel.ROOT, ""))
        loosened.append(_normalized(pattern))
        if prefix and pattern.removeprefix("./").startswith(prefix):
            loosened.append(_normalized(pattern.removeprefix("./")[len(prefix) :]))
    return loosened


def scope(path: Path, include: list[str], exclude: list[str], include_ignored: bool) -> wire.Scope:
    encoded = ([os.fsencode(pattern) for pattern in patterns] for patterns in (include, exclude))
    return wire.Scope(channel.absolute(path), next(encoded), next(encoded), bool(include_ignored))


def _normalized(pattern: str) -> str:
    return "/".join(name for name in pattern.split("/") if name not in ("", ".")) + "/" * pattern.endswith("/")


def _expanded(patterns: Patterns) -> list[str]:
    given = (
        [patterns]
        if isinstance(patterns, str | bytes | os.PathLike) or not isinstance(patterns, Iterable)
        else patterns
    )
    expanded = []
    for pattern in given:
        if not isinstance(pattern, str | os.PathLike):
            raise TypeError(render("search.bad-glob", value=repr(pattern)[:80]))
        pending, steps = [os.fspath(pattern)], 0
        while pending:
            steps += 1
            if steps > _MOST_EXPANSIONS or len(pending[-1]) > _LONGEST:
                raise ValueError(render("search.huge-glob", pattern=repr(os.fspath(pattern)[:80])))
            text = pending.pop()
            if choices := _choices(text):
                pending += reversed(choices)
            else:
                expanded.append(text)
    return expanded


def _choices(pattern: str) -> list[str]:
    """The pattern once for each choice in one pair of braces. Braces without a comma are plain text."""
    opened: list[list[int]] = []
    for found in _BRACE_SYNTAX.finditer(pattern):
        if found[0] == "{":
            opened.append([found.start()])
        elif found[0] == "," and opened:
            opened[-1].append(found.start())
        elif found[0] == "}" and opened and len(marks := [*opened.pop(), found.start()]) > 2:
            head, tail = pattern[: marks[0]], pattern[found.end() :]
            return [head + pattern[marks[n] + 1 : marks[n + 1]] + tail for n in range(len(marks) - 1)]
    return []
