"""The `allow`, `ask` and `deny` patterns of the settings: a command's leading words with globs, or `re:` and a regex.

This is apart from `commands`, because `abide` needs `plain` and must not load the shell analysis for it.
"""

import re
import shlex
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cortex.reflexes.shell.model import Call


def plain(text: str) -> str:
    """Normalize Unicode, so that texts which look the same compare equal."""
    if text.isascii():
        return text
    from unicodedata import normalize

    return normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


class Pattern:
    """One pattern, such as `git push *` or `re:--force$`."""

    def __init__(self, text: str) -> None:
        """Raises ValueError if the text is not a valid pattern."""
        self.text, text = text, plain(text)
        try:
            self._regex = re.compile(text[3:]) if text.startswith("re:") else None
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(str(error)) from None
        self._words = [] if self._regex else shlex.split(text)
        if not self._words and not text[3:]:
            raise ValueError("it is empty")

    def matches(self, call: "Call") -> bool:
        from cortex.reflexes.shell.model import CMDLET

        if call.name == CMDLET:  # PowerShell ignores case
            words = [word.lower() for word in spellings(call)[0]]
            if self._regex:
                return bool(re.search(self._regex.pattern, " ".join(words), re.IGNORECASE))
            return _starts_with(words, [word.lower() for word in self._words])
        if self._regex:
            return any(self._regex.search(" ".join(words)) for words in spellings(call))
        return any(_starts_with(words, self._words) for words in spellings(call))

    def matches_source(self, source: str) -> bool:
        """Whether a regex matches the whole source, where it can span several commands of a pipeline."""
        return bool(self._regex and self._regex.search(plain(source)))


def _starts_with(words: list[str], globs: list[str]) -> bool:
    needed = globs[:-1] if globs[-1] == "*" else globs
    return len(words) >= len(needed) and all(map(fnmatchcase, words, needed))


def spellings(call: "Call") -> list[list[str]]:
    """The forms of a call that a pattern may match.

    They are its words as written, without the program's directory, and without the options before a subcommand.
    """
    found = [[call.program, *call.args], [call.program.rpartition("/")[2], *call.args]]
    if call.args and call.args[0].startswith("-"):
        certain = [word for at, word in enumerate(call.operands) if at not in call.options.doubtful]
        for first in dict.fromkeys((*call.operands[:1], *certain[:1])):
            found.append([found[1][0], *call.args[call.args.index(first) :]])
    return [list(map(plain, words)) for words in found]
