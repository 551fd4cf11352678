"""The rules of one ignore file, read as git reads them. No I/O.

Git compares bytes, so rules and paths are held as Latin-1 here: one character for each byte.
"""

import codecs
import os
import re
from itertools import groupby
from typing import NamedTuple

from cortex.effects.search.wildcards import is_literal, translate

_WITHOUT_TRAILING_SPACES = re.compile(r"(?: *+(?:\\.?|[^\\ ]))*+", re.DOTALL)


def bytewise(path: str) -> str:
    return path if path.isascii() else os.fsencode(path).decode("latin-1")


class _Rule(NamedTuple):
    pattern: str
    ignores: bool  # False after `!`
    anchored: bool
    directories_only: bool


class _Run:
    """Neighbouring rules with the same outcome, whose order does not matter. Most need no regular expression."""

    def __init__(self, ignores: bool, rules: list[_Rule], fold_case: bool) -> None:
        self.ignores = ignores
        self._names: set[str] = set()
        endings, names, paths = [], [], []
        for pattern, _, anchored, _ in rules:
            if anchored:
                paths.append(translate(pattern))
            elif not fold_case and is_literal(pattern):
                self._names.add(pattern)
            elif not fold_case and pattern[0] == "*" and is_literal(pattern[1:]):
                endings.append(pattern[1:])
            else:
                names.append(translate(pattern))
        flags = re.DOTALL | re.ASCII | (re.IGNORECASE if fold_case else 0)
        self._endings = tuple(endings)
        self._name = re.compile("|".join(names), flags).fullmatch
        self._path = re.compile("|".join(paths), flags).fullmatch

    def matches(self, path: str, name: str) -> bool:
        return bool(name in self._names or name.endswith(self._endings) or self._name(name) or self._path(path))


class Rules:
    def __init__(self, content: bytes, fold_case: bool) -> None:
        lines = content.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n")
        rules = [rule for line in reversed(lines) if (rule := _parse(line))]
        self._for_directories = _runs(rules, fold_case)
        self._for_files = _runs([rule for rule in rules if not rule.directories_only], fold_case)

    def verdict(self, path: str, name: str, is_directory: bool) -> bool | None:
        """Whether the last rule that matches ignores the path, which is relative to the ignore file."""
        for run in self._for_directories if is_directory else self._for_files:
            if run.matches(path, name):
                return run.ignores
        return None


def _runs(rules: list[_Rule], fold_case: bool) -> list[_Run]:
    return [_Run(ignores, list(run), fold_case) for ignores, run in groupby(rules, lambda rule: rule.ignores)]


def _parse(line: str) -> _Rule | None:
    kept = _WITHOUT_TRAILING_SPACES.match(line.removesuffix("\r").partition("\0")[0])
    if not kept or line.startswith("#"):
        return None
    body = kept[0].removeprefix("!")
    pattern = body.removesuffix("/")
    if not pattern.removeprefix("/"):
        return None
    return _Rule(pattern.removeprefix("/"), body == kept[0], "/" in pattern, pattern != body)
