"""`glob` and `grep`.

The host lists the files, and for `grep` has ripgrep find the lines that may match (`_search.prefilter`). The worker
then applies the program's own pattern with Python's `re` (`search_lines`). So patterns mean what they do in Python, and
a slow one costs only the worker's time.
"""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from cortex_prompts import render
from cortex_sdk import channel, fs, wire
from cortex_sdk._search.prefilter import loosen
from cortex_sdk._search.scope import (
    Path,
    Patterns,
    at_any_depth,
    display_path,
    group_by_start,
    scope,
    scopes,
    split_patterns,
)
from cortex_sdk.search_lines import Finder, Match, Matches

__all__ = ["Match", "glob", "grep"]

_MAX_COUNT = 1 << 31
_SKIPPED_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM)


def glob(
    pattern: Patterns,
    path: Path = ".",
    *,
    ignore: Patterns = (),
    include_ignored: bool = False,
    limit: int | None = None,
) -> list[str]:
    """The sorted paths of the files under `path` that match a pattern, or any in a list.

    `*.py` is one level and `**/*.py` any; `{a,b}` and `[abc]` work; `*/` gives directories. Dotfiles count. `.git` is
    skipped, and so is what git ignores, unless `include_ignored` is set or `path` is itself ignored. `ignore` takes
    patterns as in a .gitignore. `limit` keeps the first paths. Raises ValueError if there are more than the setting
    `limits.listed`.

    Example:
        glob("**/*.{py,pyi}", ignore="tests")
    """
    _check_count("limit", limit)
    include, exclude = split_patterns(pattern, ignore)
    groups = group_by_start(path, include)
    paths: list[str] = []
    max_results = 0
    for directory, patterns in groups.items():
        prefix = os.path.join(display_path(directory), "")
        where = scope(directory, patterns, at_any_depth(exclude, prefix), include_ignored)
        max_results, names = channel.request(wire.Glob(where, limit and min(limit, _MAX_COUNT)))
        if names:
            paths += (prefix + names.replace("\0", "\0" + prefix) if prefix else names).split("\0")
    if len(groups) > 1:
        paths = sorted(set(paths))[:limit]
    if len(paths) > max_results:
        raise ValueError(render("search.too-many-paths", most=f"{max_results:,}"))
    return paths


def grep(
    pattern: str | re.Pattern[str],
    path: Path | Iterable[Path] = ".",
    *,
    glob: Patterns | None = None,
    literal: bool = False,
    ignore_case: bool = False,
    context: int = 0,
    multiline: bool = False,
    include_ignored: bool = False,
    limit: int | None = None,
) -> list[Match]:
    """The lines that match a Python regular expression, as Match(file, line, text), sorted by file and line.

    Arguments:
        path              A directory, a file, or a list of them.
        glob              "*.py" keeps such files at any depth, and "!*.md" drops them.
        literal           The pattern is plain text.
        ignore_case       Upper and lower case match each other.
        context           How many lines go into each match's `before` and `after`.
        multiline         A match may span lines; `(?s)` lets `.` do so.
        include_ignored   Also search what git ignores.
        limit             Keep only the first matches.

    Binaries, secret files and links are skipped. A pattern that is no regular expression is searched as text. The list
    prints as ripgrep's output does. Raises ValueError for more matches than the setting `limits.listed`.

    Example:
        [(match.file, match.line) for match in grep("TODO|FIXME", glob="*.py")]
    """
    _check_count("limit", limit)
    _check_count("context", context)
    context = min(context or 0, _MAX_COUNT)
    compiled = _compile(pattern, literal, ignore_case)
    prefilter, wide_prefilter, multiline, keeps_carriage_returns = loosen(compiled, bool(multiline))
    finder = Finder(compiled, context, multiline, keeps_carriage_returns)

    rows: dict[str, str | None] = {}  # each file's candidate lines, or None if it must be read whole
    max_results = 0
    for named, where in scopes(path, glob, include_ignored):
        prefix = os.path.join(named, "")
        max_results, lines, whole = channel.request(wire.Grep(where, prefilter, wide_prefilter, context, multiline))
        lines.update(dict.fromkeys(whole))
        rows.update({prefix + name if name else named: text for name, text in lines.items()})

    wanted = max_results + 1 if limit is None else min(limit, max_results + 1)
    files = sorted(rows)
    texts = _texts([file for file in files if rows[file] is None])
    matches = Matches()
    for file in files:
        if len(matches) >= wanted:
            break
        if (candidates := rows[file]) is None:
            matches += islice(finder.in_text(file, next(texts)), wanted - len(matches))
        else:
            matches += finder.in_rows(file, candidates)
    del matches[wanted:]
    if len(matches) > max_results:
        raise ValueError(render("search.too-many-matches", most=f"{max_results:,}"))
    return matches


def _check_count(argument: str, value: object) -> None:
    if value is not None and (not isinstance(value, int) or value < 0):
        raise ValueError(render("editing.bad-number", argument=argument, least=0, value=repr(value)))


def _compile(pattern: str | re.Pattern[str], literal: bool, ignore_case: bool) -> re.Pattern[str]:
    source, flags = (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
    if not isinstance(source, str):
        raise TypeError(render("search.bad-pattern-type", kind=type(source).__name__))
    flags |= re.IGNORECASE if ignore_case else 0
    if not literal:
        try:
            return re.compile(source, flags)
        except (re.error, OverflowError) as error:
            return re.compile(_as_text(source, error), flags)
    return re.compile(re.escape(source), flags)


def _as_text(source: str, error: Exception) -> str:
    """The pattern for a source that is no regular expression, such as `total(`. In `a(|b(`, the bar still means or."""
    choices = source.split("|")
    is_choice = len(choices) > 1 and all(choice and choice == choice.strip() for choice in choices)
    section = "search.as-choices" if is_choice else "search.as-text"
    channel.request(wire.Note(render(section, pattern=repr(source[:200]), problem=error)))
    return "|".join(map(re.escape, choices)) if is_choice else re.escape(source)


def _texts(files: list[str]) -> Iterator[str]:
    """One text for each file; empty for a file that has gone, may not be read or has become a binary."""
    for file, (_, data) in zip(files, fs.read_batches(files), strict=True):
        if not isinstance(data, int):
            try:
                yield fs.decode(data, file)
            except ValueError:
                yield ""
        elif data in _SKIPPED_ERRORS:
            yield ""
        else:
            raise OSError(data, render("search.unreadable", problem=os.strerror(data)), file)
