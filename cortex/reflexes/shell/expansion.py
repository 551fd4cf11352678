"""Expand words into arguments: braces, tildes, variables, substitutions and splitting. Globs are left as they are."""

import re
from abc import ABC, abstractmethod

from cortex.bash.nodes import Arithmetic, Array, Part, Quoted, Substitution, Variable, Word
from cortex.reflexes.shell.model import BREAK, NAME, OPAQUE, UNKNOWN, UNSET, Scope, is_glob, is_known

# Quoted braces and commas are swapped for these until the bare ones have been expanded.
_HIDE_BRACES = str.maketrans("{},", "\ufde0\ufde1\ufde2")
_RESTORE_BRACES = str.maketrans("\ufde0\ufde1\ufde2", "{},")


class Expander(ABC):
    """The part of the analyzer that expands words."""

    @abstractmethod
    def substitute(self, part: Substitution, scope: Scope) -> str:
        """The text that a command substitution stands for."""

    @abstractmethod
    def spend(self, characters: int) -> None:
        """Account for work that the length of the source does not bound."""

    def arguments(self, words: list[Word], scope: Scope) -> list[str]:
        """Expand words to a command's arguments. One word may give several, or none."""
        found: list[str] = []
        for word in words:
            if isinstance(word, str):
                found.append(word)
            else:
                found += self._fields(word, scope)
        return found

    def text(self, word: Word, scope: Scope) -> str:
        """Expand a word to one value, without splitting it, as in an assignment."""
        if isinstance(word, str):
            return word
        pieces = []
        for part in word:
            pieces.append(part if isinstance(part, str) else self._value(part, scope))
        joined = "".join(pieces)
        return _with_home(joined, scope) if word and isinstance(word[0], str) else joined

    def _fields(self, parts: list[Part], scope: Scope) -> list[str]:
        """The arguments that one word expands to."""
        has_braces = any(isinstance(part, str) and "{" in part for part in parts)
        pieces = []
        for part in parts:
            if isinstance(part, str):
                pieces.append(part)
                continue
            value = self._value(part, scope)
            if isinstance(part, Variable | Substitution) and not part.quoted:
                # The padding keeps a space at either end as a break between words.
                value = BREAK.join(f" x{value}x ".split())[1:-1]
            pieces.append(value.translate(_HIDE_BRACES) if has_braces else value)
        fields = "".join(pieces).split(BREAK)
        if has_braces:
            fields = [text.translate(_RESTORE_BRACES) for field in fields for text in self._braces(field)]
        if parts and isinstance(parts[0], str):
            fields = [_with_home(field, scope) for field in fields]
        if len(fields) == 1 and any(isinstance(part, Quoted) for part in parts):
            return fields
        return [field for field in fields if field]

    def _braces(self, text: str) -> list[str]:
        """Expand `{a,b}` and `{1..9}`, innermost first."""
        done, pending = [], [text]
        while pending:
            text = pending.pop()
            self.spend(len(text) + 8)
            if found := re.search(r"\{([^{},]*+,[^{}]*+)\}|\{(\w++)\.\.(\w++)(?:\.\.\d+)?\}", text):
                # The two ends of a range stand for all of it.
                choices = found[1].split(",") if found[1] else [found[2], found[3]]
                self.spend(len(text) * len(choices))
                pending += (text[: found.start()] + choice + text[found.end() :] for choice in reversed(choices))
            else:
                done.append(text)
        return done

    def _value(self, part: Quoted | Variable | Substitution | Arithmetic | Array, scope: Scope) -> str:
        if isinstance(part, Quoted):
            return part.text
        if isinstance(part, Variable):
            value = self._variable(part, scope)
        elif isinstance(part, Substitution):
            value = self.substitute(part, scope)
        elif isinstance(part, Array):
            value = BREAK.join(self.arguments(part.items, scope)) + BREAK
        else:
            self.text(part.parts, scope)
            value = NAME
        self.spend(len(value))
        return value

    def _variable(self, part: Variable, scope: Scope) -> str:
        """The value of `$name` or `${name...}`."""
        value = scope.get(part.name)
        if part.index.isdigit():
            value = "".join(value.split(BREAK)[int(part.index[:6]) :][:1])
        if not part.operator and not part.argument:
            return value
        argument = self.text(part.argument, scope)
        is_empty = value in ("", UNSET)
        match part.operator.removeprefix(":") or "slice":
            case "-":
                return argument if is_empty else value
            case "=":
                value = scope.assigned[part.name] = argument if is_empty else value
                return value
            case "?":
                return UNKNOWN if is_empty else value
            case "+":
                return "" if is_empty else argument
        return _edited(value, part.operator + argument)


def _edited(value: str, edit: str) -> str:
    """Apply an edit such as `${name%suffix}`. If the result cannot be told, it is some name in the same directory."""
    directory, slash, name = value.rpartition("/")
    if edit == "##*/":
        return name if is_known(name) else NAME
    if value.startswith(OPAQUE):
        return value[0]
    if edit == "%/*":
        return directory if slash else value
    if edit[0] in "%#" and not is_glob(edit + value):
        return value.removesuffix(edit.lstrip("%")) if edit[0] == "%" else value.removeprefix(edit.lstrip("#"))
    return directory + slash + NAME


def _with_home(text: str, scope: Scope) -> str:
    """Expand a `~` at the start of a word, or after `name=`."""
    if "~" not in text:
        return text
    name, equals, rest = text.partition("=~")
    if equals and name.isidentifier():
        return f"{name}={_with_home('~' + rest.replace('=~', '='), scope)}"
    if text[0] != "~":
        return text
    user, slash, rest = text[1:].partition("/")
    if user in ("", "+", "-"):
        return scope.get({"": "HOME", "+": "PWD", "-": "OLDPWD"}[user]) + slash + rest
    return f"/home/{user}{slash}{rest}" if user.isidentifier() else text
