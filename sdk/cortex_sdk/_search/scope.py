"""Turn the path and the file patterns of a search, as a program wrote them, into a `wire.Scope` for the host."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

import bracex  # a worker cannot import it once it is confined, so the zygote must

from cortex_prompts import render
from cortex_sdk import channel, wire

Path = str | os.PathLike[str]
Patterns = Path | Iterable[Path]

_MAX_EXPANSIONS = 2000
_MAX_LENGTH = 4096
# What brace expansion must leave as it is: an escape, a character class, and the `$` and `.` of `${x}` and `{1..3}`,
# which are syntax in bash but plain text in a file pattern.
_VERBATIM = re.compile(r"\\.|\[[^\]/]+\]|[$.]", re.DOTALL)
_FIXED_DIRECTORIES = re.compile(r"(?:[^*?\[\\/]*/)*")


def split_patterns(patterns: Patterns, ignore: Patterns) -> tuple[list[str], list[str]]:
    """The patterns to include and those to exclude, with braces expanded. A leading `!` excludes.

    Raises TypeError for what is not a pattern, and ValueError for one that is too long or has too many choices.
    """
    given = _expanded(patterns)
    exclude = _expanded(ignore) + [pattern[1:] for pattern in given if pattern.startswith("!")]
    include = [pattern for pattern in given if not pattern.startswith("!")]
    return ["**"] if given and not include else include, exclude


def group_by_start(path: Path, include: list[str]) -> dict[str, list[str]]:
    """Group the patterns by the directory in which to search for them.

    That is `path`, unless a pattern's leading directories are absolute, or pass through `..` or a symbolic link.
    """
    base = os.fsdecode(path)
    groups: dict[str, list[str]] = {base: []}
    for pattern in include:
        fixed = _FIXED_DIRECTORIES.match(pattern)[0]  # type: ignore[index]
        directory, rest = base, pattern
        if fixed:
            spelled = os.path.join(os.path.realpath(channel.absolute(base)), os.fsencode(fixed))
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
    if path == ".":
        return ""
    spelled = os.fsdecode(channel.absolute(path))
    whole = os.path.realpath(spelled) if ".." in spelled.split("/") else os.path.normpath(spelled)
    here = os.path.join(os.path.normpath(os.fsdecode(channel.absolute("."))), "")
    return whole[len(here) :] if (whole + "/").startswith(here) else whole


def at_any_depth(patterns: list[str], prefix: str) -> list[str]:
    """Rewrite patterns so that, as in an ignore file, a bare name matches in every directory.

    A pattern with a slash may be relative to the searched directory, or start with `prefix` as the results do.
    """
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


def scopes(
    path: Path | Iterable[Path], glob: Patterns | None, include_ignored: bool
) -> Iterator[tuple[str, wire.Scope]]:
    """For the `path` and `glob` of a search of contents: how results name each path, and its scope."""
    include, exclude = split_patterns("**" if glob is None or glob == "" else glob, ())
    for one in [path] if isinstance(path, str | bytes | os.PathLike) else path:
        named = display_path(one)
        prefix = os.path.join(named, "")
        yield named, scope(one, at_any_depth(include, prefix), at_any_depth(exclude, prefix), include_ignored)


def _normalized(pattern: str) -> str:
    """The pattern without empty and `.` parts. A final slash stays, since it asks for directories."""
    return "/".join(name for name in pattern.split("/") if name not in ("", ".")) + (
        "/" if pattern.endswith("/") else ""
    )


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
        expanded += _expand_braces(os.fspath(pattern))
    return expanded


def _expand_braces(pattern: str) -> list[str]:
    """The pattern once for each choice in its braces. Braces without a comma are plain text."""
    if len(pattern) <= _MAX_LENGTH:
        if "{" not in pattern:
            return [pattern]
        escaped = _VERBATIM.sub(lambda found: "\\" + "\\".join(found[0]), pattern)  # bracex takes these off again
        with contextlib.suppress(bracex.ExpansionLimitException, RecursionError):
            # Like bash, bracex drops an empty result, so each gets a first character for the time being.
            return [choice[1:] for choice in bracex.expand("/" + escaped, limit=_MAX_EXPANSIONS)]
    raise ValueError(render("search.huge-glob", pattern=repr(pattern[:80])))
