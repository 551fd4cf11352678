"""Expand the variables and functions of a Makefile, without running anything.

`$(shell ...)` is walked like any other command. A value that cannot be told becomes `NAME`, some relative name, so that
`rm -rf $(shell ...)` in a `clean` target gets no question.
"""

import os
import re
from collections.abc import Callable

from cortex.reflexes.shell.model import FETCHED, NAME, UNKNOWN, UNSET, Call, Scope, Walker, is_known

_DEFAULTS = {"MAKE": "make", "RM": "rm -f", "CC": "cc", "CXX": "g++", "AR": "ar", "SHELL": "/bin/sh"}
_AS_NAME = str.maketrans(dict.fromkeys((UNKNOWN, UNSET), NAME))
_CLOSING = {"(": ")", "{": "}"}


class Variables:
    """The variables of one run of make. Their values are kept as written, and expanded on use."""

    def __init__(self, walker: Walker, call: Call, scope: Scope) -> None:
        self._walker, self._call, self._scope = walker, call, scope
        self.values: dict[str, str] = {**_DEFAULTS, "CURDIR": os.path.normpath(scope.cwd)}
        self.fixed: set[str] = set()  # those from the command line, which the file cannot change
        self.undefined = ""  # what an undefined variable gives; `NAME` once a definition may have been missed
        self._expanding: set[str] = set()

    def assign(self, name: str, operator: str, value: str) -> None:
        if name in self.fixed or (operator == "?=" and self.is_defined(name)):
            return
        if operator == "!=":
            value = f"$(shell {value})"
        if operator == "+=":
            value = f"{self.values.get(name, '')} {value}".lstrip()
        elif operator not in ("=", "?="):
            value = self.expand(value).replace("$", "$$")
        self.values[name] = value

    def is_defined(self, name: str) -> bool:
        return name in self.values or self._scope.get(name) != UNSET

    def expand(self, text: str, local: dict[str, str] | None = None) -> str:
        """`local` has the automatic variables, or the arguments of `call` and `foreach`, already expanded."""
        pieces, at = [], 0
        while (start := text.find("$", at)) >= 0:
            pieces.append(text[at:start])
            first = text[start + 1 : start + 2]
            at = closing_bracket(text, start + 1) + 1 if first in _CLOSING else start + 2
            inner = text[start + 2 : at - 1] if first in _CLOSING else first
            value = "$" if first == "$" else self._reference(inner, local or {})
            # The environment may define it, so `$(DIR)/x` is not taken for `/x` unless that would be a disaster.
            is_open = not value and text[at : at + 1] == "/" and inner.isidentifier() and not self.is_defined(inner)
            pieces.append(UNSET if is_open else value)
        pieces.append(text[at:])
        self._walker.spend(sum(map(len, pieces)) // 8 + len(pieces))
        return "".join(pieces)

    def _reference(self, inner: str, local: dict[str, str]) -> str:
        function, _, rest = inner.replace("\t", " ").partition(" ")
        if rest and re.fullmatch(r"[a-z-]+", function):
            return self._function(function, rest.lstrip(), local)
        name, colon, change = self.expand(inner, local).partition(":")
        if colon and "=" in change:
            old, _, new = change.partition("=")
            return _patsubst(*(part if "%" in old else f"%{part}" for part in (old, new)), self._value(name, local))
        return self._value(name, local)

    def _value(self, name: str, local: dict[str, str]) -> str:
        if name in local:
            return local[name]
        if name[1:] in ("D", "F") and name[0] in local:
            return (os.path.dirname(local[name[0]]) or ".") if name[1] == "D" else os.path.basename(local[name[0]])
        if name not in self.values or name in self._expanding:
            return self.undefined if (value := self._scope.get(name)) == UNSET else value
        self._expanding.add(name)
        try:
            return self.expand(self.values[name], local)
        finally:
            self._expanding.discard(name)

    def _function(self, name: str, text: str, local: dict[str, str]) -> str:
        if name == "shell":
            printed = self._walker.task_script(self.expand(text, local), self._call, self._scope.child())
            return " ".join(printed.replace(FETCHED, NAME).translate(_AS_NAME).split())
        if name in ("error", "warning", "info", "eval", "file"):
            self.undefined = NAME if name == "eval" else self.undefined
            return ""
        if name in ("origin", "flavor"):
            return "file" if self.is_defined(self.expand(text, local)) else "undefined"
        raw = split_arguments(text)
        if name == "if" and len(raw) > 1:
            return self.expand(raw[1] if self.expand(raw[0], local).strip() else ",".join(raw[2:]), local)
        if name == "foreach" and len(raw) > 2:
            words = self.expand(raw[1], local).split()
            return " ".join(self.expand(",".join(raw[2:]), {**local, raw[0].strip(): word}) for word in words)
        arguments = [self.expand(argument, local) for argument in raw]
        if name == "call":
            numbered = {str(number): "" for number in range(10)} | {str(at): one for at, one in enumerate(arguments)}
            return self._value(arguments[0].strip(), local | numbered)
        if name in ("abspath", "realpath"):
            return " ".join(os.path.normpath(self._scope.locate(word)) for word in arguments[0].split())
        if name == "wildcard":
            return " ".join(word for word in arguments[0].split() if self._may_exist(word))
        function = _FUNCTIONS.get(name)
        return function(*arguments, "", "") if function else NAME

    def _may_exist(self, word: str) -> bool:
        """A glob is left for the rules to match, as in a command."""
        return not is_known(word) or "*" in word or "?" in word or os.path.lexists(self._scope.locate(word))


def closing_bracket(text: str, start: int) -> int:
    """The index of the bracket that closes the one at `start`, or the end of the text."""
    opening, unclosed = text[start], 0
    for found in re.compile(r"[(){}]").finditer(text, start):
        unclosed += (found[0] == opening) - (found[0] == _CLOSING[opening])
        if not unclosed:
            return found.start()
    return len(text)


def split_arguments(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    arguments, start, unclosed = [], 0, 0
    for found in re.finditer(r"[(){},]", text):
        unclosed += (found[0] in "({") - (found[0] in ")}")
        if found[0] == "," and not unclosed:
            arguments.append(text[start : found.start()])
            start = found.end()
    return [*arguments, text[start:]]


def stem(pattern: str, word: str) -> str | None:
    """What the `%` of a pattern matches in a word, or None if the pattern does not match."""
    before, percent, after = pattern.partition("%")
    if not percent:
        return "" if word == pattern else None
    fits = len(word) >= len(before) + len(after) and word.startswith(before) and word.endswith(after)
    return word[len(before) : len(word) - len(after)] if fits else None


def _patsubst(old: str, new: str, text: str, *_: str) -> str:
    stems = ((word, stem(old.strip(), word)) for word in text.split())
    return " ".join(word if found is None else new.strip().replace("%", found, 1) for word, found in stems)


def _filter(keeps: bool) -> Callable[..., str]:
    def function(patterns: str, text: str, *_: str) -> str:
        matched = ((word, any(stem(one, word) is not None for one in patterns.split())) for word in text.split())
        return " ".join(word for word, is_match in matched if is_match == keeps or not is_known(word))

    return function


def _each_word(change: Callable[[str], str]) -> Callable[..., str]:
    return lambda text, *_: " ".join(map(change, text.split()))


_FUNCTIONS: dict[str, Callable[..., str]] = {
    "patsubst": _patsubst,
    "subst": lambda old, new, text, *_: text.replace(old, new) if old else text,
    "addprefix": lambda prefix, text, *_: " ".join(prefix + word for word in text.split()),
    "addsuffix": lambda suffix, text, *_: " ".join(word + suffix for word in text.split()),
    "filter": _filter(keeps=True),
    "filter-out": _filter(keeps=False),
    "findstring": lambda part, text, *_: part if part in text else "" if is_known(text) else NAME,
    "firstword": lambda text, *_: "".join(text.split()[:1]),
    "lastword": lambda text, *_: "".join(text.split()[-1:]),
    "or": lambda *values: next(filter(None, map(str.strip, values)), ""),
    "strip": _each_word(str),
    "sort": _each_word(str),
    "dir": _each_word(lambda word: os.path.join(os.path.dirname(word) or ".", "")),
    "notdir": _each_word(os.path.basename),
    "basename": _each_word(lambda word: os.path.splitext(word)[0]),
}
