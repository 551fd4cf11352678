"""The settings' `allow`, `ask` and `deny` patterns: a command's leading words with globs, or `re:` and a regex."""

import re
import shlex
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cortex.reflexes.shell.model import Call


def plain(text: str) -> str:
    if text.isascii():
        return text
    from unicodedata import normalize

    return normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


class Pattern:
    def __init__(self, text: str) -> None:
        """Raises ValueError if the text is no pattern."""
        self.text, text = text, plain(text)
        try:
            self._regex = re.compile(text[3:]) if text.startswith("re:") else None
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(str(error)) from None
        self._words = [] if self._regex else shlex.split(text)
        if not self._words and not text[3:]:
            raise ValueError("it is empty")

    def matches(self, call: "Call") -> bool:
        if self._regex:
            return any(self._regex.search(" ".join(words)) for words in spellings(call))
        needed = self._words[:-1] if self._words[-1] == "*" else self._words
        return any(len(words) >= len(needed) and all(map(fnmatchcase, words, needed)) for words in spellings(call))

    def matches_source(self, source: str) -> bool:
        """A regex may span several commands, as `curl.*\\|` does."""
        return bool(self._regex and self._regex.search(plain(source)))


def spellings(call: "Call") -> list[list[str]]:
    """A call's words as written, without the program's directory, and without the options before a subcommand."""
    found = [[call.program, *call.args], [call.program.rpartition("/")[2], *call.args]]
    if call.args and call.args[0].startswith("-"):
        certain = [word for at, word in enumerate(call.operands) if at not in call.options.doubtful]
        for first in dict.fromkeys((*call.operands[:1], *certain[:1])):
            found.append([found[1][0], *call.args[call.args.index(first) :]])
    return [list(map(plain, words)) for words in found]
