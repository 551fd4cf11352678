"""What a parser process does for `search.code` and `rewrite`. Arguments and results are plain data."""

import bisect
import contextlib
import errno
import re
from collections.abc import Iterator

from cortex.code import patterns, rewriting
from cortex.code.languages import language_of
from cortex.effects import reading
from cortex_prompts import render
from cortex_sdk import text

Row = tuple[int, str, tuple[tuple[str, str], ...]]  # a match's line, the text of its lines, and its captures

_SKIPPED_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EACCES, errno.EPERM, errno.ELOOP, errno.EINVAL)


def check(pattern: str, replacement: str | None, languages: list[str]) -> list[str]:
    """The languages in which the pattern parses. Raises ValueError if there is none, or for a bad replacement."""
    if patterns.is_only_metavariables(pattern):
        raise ValueError(render("structural.matches-everything"))
    compiled = list(filter(None, (patterns.compile_pattern(pattern, language) for language in languages)))
    if not compiled:
        raise ValueError(render("structural.unparsed", pattern=repr(pattern[:200]), languages=", ".join(languages)))
    if replacement is not None:
        for one in compiled:
            rewriting.parse_template(replacement, one.names)
    return [one.language for one in compiled]


def search(pattern: str, paths: list[str], max_bytes: int, most: int) -> dict[str, list[Row]]:
    """The matches in each file that has any. It stops once there are more than `most`."""
    files = {}
    for path in paths:
        compiled = _compiled(pattern, path)
        if source := _source(path, compiled.words, max_bytes):
            found = patterns.find(compiled, patterns.parse(source, compiled.language))[: most + 1]
            if found:
                files[path] = list(_rows(source, found))
            if (most := most - len(found)) < 0:
                break
    return files


def rewrite(pattern: str, replacement: str, path: str, source: str) -> tuple[str, int, list[int]]:
    """The fields of a `rewriting.Rewritten`."""
    new, replaced, lossy_lines = rewriting.rewrite(_compiled(pattern, path), replacement, source)
    return new, replaced, lossy_lines


def _compiled(pattern: str, path: str) -> patterns.Pattern:
    compiled = patterns.compile_pattern(pattern, language_of(path) or "")
    assert compiled, "`check` has accepted the language"
    return compiled


def _source(path: str, words: frozenset[str], max_bytes: int) -> str:
    """The file's text with line feeds. Empty if it lacks one of the words, or is a file that `grep` skips."""
    try:
        data = reading.read(path, max_bytes)
    except OSError as error:
        if error.errno in _SKIPPED_ERRORS:
            return ""
        raise OSError(error.errno, error.strerror, path) from None
    may_be_wide = b"\0" in data[: text.PROBE]
    if may_be_wide or all(word.encode() in data for word in words):
        with contextlib.suppress(ValueError):  # a binary
            source = text.decode(data, path)
            return source.replace("\r\n", "\n").replace(text.line_end(source), "\n")
    return ""


def _rows(source: str, matches: list[patterns.Found]) -> Iterator[Row]:
    starts = [0, *(found.end() for found in re.finditer("\n", source)), len(source) + 1]
    texts: dict[tuple[int, int], str] = {}  # shared, since a minified file has all its matches on one long line
    for start, end, captures in matches:
        first, last = lines = bisect.bisect_right(starts, start), bisect.bisect_right(starts, max(start, end - 1))
        if lines not in texts:
            texts[lines] = source[starts[first - 1] : starts[last] - 1]
        named = (item for item in captures.items() if not item[0].startswith(patterns.UNNAMED))
        yield first, texts[lines], tuple((name, source[one.start : one.end]) for name, one in named)
