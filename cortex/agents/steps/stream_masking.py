"""Mask text that comes in pieces, where a secret may begin in one piece and end in the next.

Lines are passed on once nothing that follows can change their masking. The rest waits. It can be previewed meanwhile,
up to the place where a secret may have begun.
"""

import codecs
import os
import re
from collections.abc import Callable, Iterable

from cortex.util.escapes import DrawnText, PlainText
from cortex.util.masking import MASK, TOKEN_PREFIXES
from cortex.util.secrets import is_secret_name

_REACH = 1 << 14  # characters; a secret that is known only by its shape is taken to be shorter
_CUTS_TRIED = 16
_TELLING = 3  # the start of a known value is held back from this length on, and at any length if it starts a word
_UNFINISHED_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+|[\]PX^_][^\x07\x1b\n]*+\x1b?|[ -/]*+)\Z")
_KEY_HEADER = re.compile(r"PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"\s*+(?:[\w-]{1,20}: .*|[\w+/=]*+\s*+)")
# In each of these, the group is what may turn out to be a secret.
_OPEN_ENDED = [
    re.compile(pattern + r"\Z")
    for pattern in (
        rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))((?:{'|'.join(map(re.escape, TOKEN_PREFIXES))})[\w.+/=-]*+)",
        r"://[^\s/:@]*+:([^\s/@]++)",
        r"(?:Bearer |Basic |hooks\.slack\.com/services/)(\S++)",
        r"(?<![A-Za-z0-9+/])(?=[A-Za-z+/]*+\d)(?=[\d+/]*+[A-Za-z])([A-Za-z0-9+/]{8,}+)",  # perhaps an encoded value
    )
]
_ASSIGNED = re.compile(
    r"""(?<![\w-])([\w-]++)\\?["']?[ \t]*+(?::[ ]&?\w++[ ]=|=>|:=|[=:])[ \t]*+(?=(\\?"[^"]*+|'[^']*+|\S++)\Z)"""
)


class MaskedStream:
    """One stream of a step. `known` gives the values of the secrets that `mask` knows."""

    def __init__(self, mask: Callable[[str], str], known: Callable[[], Iterable[str]]) -> None:
        self._mask, self._known = mask, known
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._waiting = ""

    def add(self, data: bytes, *, is_last: bool = False) -> str:
        """Returns the masked text that is now final: whole lines, or a part of a very long one.

        With `is_last`, the writer has finished by itself, so nothing has to wait.
        """
        text = self._waiting + self._decoder.decode(data, is_last)
        cut = len(text) if is_last else self._safe_cut(text)
        self._waiting = text[cut:]
        return self._mask(text[:cut])

    def add_after_gap(self, data: bytes) -> tuple[str, str]:
        """Like `add`, for data that follows some that was dropped. Returns the text to leave out too, and the rest.

        A secret on either side of the gap may have lost the part by which it is known.
        """
        before, self._waiting = self._waiting, ""
        self._decoder.reset()
        text = self.add(data)
        start = text.find("\n", _REACH, 2 * _REACH) + 1 or _REACH
        return before + text[:start], text[start:]

    def preview(self) -> str:
        """What may be shown of the text that waits."""
        certain = self._mask(self._waiting[: self._doubt(self._waiting)])
        return os.path.commonprefix([certain, self._mask(self._waiting)])  # noqa: RUF071 - no paths

    def end(self, was_stopped: bool) -> str:
        """The rest of the stream. If its writer was stopped, that may have been in the middle of a secret."""
        if was_stopped and len(PlainText(self._waiting[self._doubt(self._waiting) :]).text) > _TELLING:
            return self.preview() + MASK
        return self._mask(self._waiting + self._decoder.decode(b"", True))

    def _safe_cut(self, text: str) -> int:
        """The last place up to which the text is masked alike with and without what follows."""
        end = self._doubt(text)
        cut = text.rfind("\n", 0, end) + 1
        if is_long := end - cut > 2 * _REACH:
            cut = end - _REACH // 2
        for _ in range(_CUTS_TRIED):
            before, after = text[max(cut - _REACH, 0) : cut], text[cut : cut + _REACH]
            splits_escape = is_long and _UNFINISHED_ESCAPE.search(before)
            if not (before and after) or (
                not splits_escape and self._mask(before) + self._mask(after) == self._mask(before + after)
            ):
                return cut
            cut = cut - 509 if is_long else text.rfind("\n", 0, cut - 1) + 1
        return 0 if len(text) < 8 * _REACH else end  # what waits must stay bounded

    def _doubt(self, text: str) -> int:
        """Where something begins that more text may turn into a secret. It is the text's length if nothing does."""
        values = list(self._known())
        offset = max(len(text) - max([_REACH, *map(len, values)]), 0)
        escape = _UNFINISHED_ESCAPE.search(text, offset)
        end = escape.start() if escape else len(text)
        plain = PlainText(tail := text[offset:end])
        if (first := _open_secret(plain.text, values)) < len(plain.text):
            end = offset + plain.raw_index(first)
        if "\b" in tail:
            drawn = DrawnText(tail)
            for shown in (drawn.text, drawn.text[:-1]):  # the last character may be about to be drawn over
                if (first := _open_secret(shown, values)) < len(shown) and not drawn.text.endswith("\n", len(shown)):
                    end = min(end, offset + drawn.raw_span(first, len(shown))[0])
        return end


def _open_secret(text: str, values: list[str]) -> int:
    """Where a secret may have begun that goes on after a plain text, or else the text's length."""
    line = max(text.rfind("\n"), text.rfind("\r")) + 1
    starts = [found.start(1) for pattern in _OPEN_ENDED if (found := pattern.search(text, line))]
    starts += (found.start(2) for found in _ASSIGNED.finditer(text, line) if is_secret_name(found[1]))
    if key := _open_key(text):
        starts.append(key.end() - 1)  # within the header's line, by which the rest will be known
    starts += (_start_of(value, text) for value in values)
    return min(starts, default=len(text))


def _open_key(text: str) -> re.Match[str] | None:
    """The header of a private key of which more may follow."""
    if not (headers := list(_KEY_HEADER.finditer(text))):
        return None
    before, rest = text[: headers[-1].start()], text[headers[-1].end() :]
    if "-----END" in before[-30:] or "-----END" in rest:
        return None
    return headers[-1] if all(map(_KEY_LINE.fullmatch, rest.split("\n")[1:-1])) else None


def _start_of(value: str, text: str) -> int:
    """Where the text ends with a beginning of the value, or else the text's length."""
    at = text.find(value[0], max(len(text) - len(value) + 1, 0))
    while at >= 0:
        if value.startswith(text[at:]) and (len(text) - at >= _TELLING or not text[at - 1 : at].isalnum()):
            return at
        at = text.find(value[0], at + 1)
    return len(text)
