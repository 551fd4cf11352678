"""Parses one ignore file and matches paths against it, exactly as git does. There is no I/O here.

Git compares bytes, so patterns and paths are held as Latin-1, which has one character for each byte.
"""

import codecs
import os
import re
from itertools import groupby
from typing import NamedTuple

from cortex.effects.search.wildcards import is_literal, translate

_WITHOUT_TRAILING_SPACES = re.compile(r"(?: *+(?:\\.?|[^\\ ]))*+", re.DOTALL)


def as_latin1(path: str) -> str:
    """The path with one character for each of its bytes."""
    return path if path.isascii() else os.fsencode(path).decode("latin-1")


class _Rule(NamedTuple):
    """One line of an ignore file."""

    pattern: str
    ignores: bool  # False for a `!` rule, which re-includes
    anchored: bool  # matched against the whole path, not only the name
    directories_only: bool


class _RuleGroup:
    """Consecutive rules that all ignore, or all re-include, so that they can be matched together.

    The common forms `name` and `*.suffix` are matched without a regular expression, which is faster.
    """

    def __init__(self, ignores: bool, rules: list[_Rule], fold_case: bool) -> None:
        self.ignores = ignores
        self._names: set[str] = set()
        suffixes, names, paths = [], [], []
        for pattern, _, anchored, _ in rules:
            if anchored:
                paths.append(translate(pattern))
            elif not fold_case and is_literal(pattern):
                self._names.add(pattern)
            elif not fold_case and pattern[0] == "*" and is_literal(pattern[1:]):
                suffixes.append(pattern[1:])
            else:
                names.append(translate(pattern))
        flags = re.DOTALL | re.ASCII | (re.IGNORECASE if fold_case else 0)
        self._suffixes = tuple(suffixes)
        self._matches_name = re.compile("|".join(names), flags).fullmatch
        self._matches_path = re.compile("|".join(paths), flags).fullmatch

    def matches(self, path: str, name: str) -> bool:
        return bool(
            name in self._names or name.endswith(self._suffixes) or self._matches_name(name) or self._matches_path(path)
        )


class IgnoreFile:
    """The rules of one ignore file, stored last rule first, because the last match wins."""

    def __init__(self, content: bytes, fold_case: bool) -> None:
        lines = content.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")
        rules = [rule for line in reversed(lines) if (rule := _parse(line))]
        self._for_directories = _group(rules, fold_case)
        self._for_files = _group([rule for rule in rules if not rule.directories_only], fold_case)

    def ignores(self, path: str, name: str, is_directory: bool) -> bool | None:
        """Whether the last matching rule ignores the path, or None if no rule matches.

        `path` is relative to the ignore file's directory, and `name` is its last component.
        """
        for group in self._for_directories if is_directory else self._for_files:
            if group.matches(path, name):
                return group.ignores
        return None


def _group(rules: list[_Rule], fold_case: bool) -> list[_RuleGroup]:
    return [_RuleGroup(ignores, list(group), fold_case) for ignores, group in groupby(rules, lambda rule: rule.ignores)]


def _parse(line: str) -> _Rule | None:
    """The rule on a line, or None for a comment or a blank line."""
    kept = _WITHOUT_TRAILING_SPACES.match(line.removesuffix("\r").partition("\0")[0])
    if not kept or line.startswith("#"):
        return None
    body = kept[0].removeprefix("!")
    pattern = body.removesuffix("/")
    if not pattern.removeprefix("/"):
        return None
    return _Rule(
        pattern.removeprefix("/"), ignores=body == kept[0], anchored="/" in pattern, directories_only=pattern != body
    )
