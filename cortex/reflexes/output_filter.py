"""Mask the content of secret files in the output of searches and diffs, which name the file of each line or hunk.

Refusing `grep -r` or `git diff` wherever a secret file exists would be a false alarm nearly every time. So they run,
and their output is filtered afterwards. This needs none of the shell analysis. Diffs are also filtered for the files
that a harness's rules forbid reading.
"""

import os
import re
from collections.abc import Callable

from cortex.util.masking import MASK
from cortex.util.secrets import is_secret

_SEARCH = re.compile(r"\b(?:[efz]?grep|rg|ag|ack)\b")
_HIT = re.compile(rb"^([^:\n]{1,300}):((?:\d+:)?)(?! No such file| Permission denied| Is a directory|\d+$).+", re.M)
_NAME = re.compile(rb"^([^:\n]{1,300}):", re.M)
_FILE_IN_DIFF = re.compile(rb"^(?=diff --(?:git|cc|combined) |commit [0-9a-f]{40})", re.M)
_DIFF_HEAD = re.compile(rb'diff --git "?(?:\w/)?(.+?)"? "?\w/(.+?)"?$', re.M)
# Unlike the line above, these are unambiguous whatever a name holds, and a merge has them too.
_DIFF_SIDE = re.compile(rb'^(?:--- "?a|\+\+\+ "?b)/(.*?)"?\t?$', re.M)
_MASK = MASK.encode()
_LINE_START, _LONGEST_HEADER = 400, 1 << 14  # bytes that are enough to tell a line's file, and a hunk's


class StreamFilter:
    """Applies one of the filters below to output that comes in pieces, and passes the result on.

    Each piece is filtered behind what names its file: the header of the current diff, and the start of its line.
    """

    def __init__(self, filtered: Callable[[bytes], bytes], pass_on: Callable[[bytes], None]) -> None:
        self._filtered, self._pass_on = filtered, pass_on
        self._context = b""

    def add(self, data: bytes) -> None:
        text = self._context + data
        before, after = self._filtered(self._context), self._filtered(text)
        self._pass_on(after[len(os.path.commonprefix([before, after])) :])  # noqa: RUF071 - no paths
        line = text.rfind(b"\n") + 1
        header = b""
        if b"diff --" in text and (last := _FILE_IN_DIFF.split(text[:line])[-1]).startswith(b"diff --"):
            header, has_hunks, _ = last.partition(b"\n@@")
            header = header[:_LONGEST_HEADER] + (b"\n@@\n" if has_hunks else b"")
        self._context = header + text[line : line + _LINE_START]


def without_secret_files(command: str, cwd: str, output: bytes) -> bytes:
    """The output of a command that ran in `cwd`, with the hits and hunks of secret files masked."""

    def is_hidden(name: bytes) -> bool:
        return is_secret(_path(cwd, name))

    output = without_hunks(command, cwd, output, is_secret)
    if _SEARCH.search(command):
        named = map(os.fsdecode, filter(is_hidden, set(_NAME.findall(output))))
        if hidden := {os.fsencode(name) for name in named if os.path.isfile(os.path.join(cwd, name))}:
            output = _HIT.sub(lambda hit: b"%s:%s%s" % (hit[1], hit[2], _MASK) if hit[1] in hidden else hit[0], output)
    return output


def without_hunks(command: str, cwd: str, output: bytes, is_hidden: Callable[[str], bool]) -> bytes:
    """The output with git's hunks masked for the files whose absolute path `is_hidden`."""
    if "git" not in command or b"diff --" not in output:
        return output
    parts = _FILE_IN_DIFF.split(output)
    for at, part in enumerate(parts):
        header, has_hunks, _ = part.partition(b"\n@@")
        if has_hunks and header.startswith(b"diff --"):
            names = [*(head.groups() if (head := _DIFF_HEAD.match(header)) else ()), *_DIFF_SIDE.findall(header)]
            if any(is_hidden(_path(cwd, name)) for name in dict.fromkeys(map(_unescaped, names))):
                parts[at] = header + b"\n" + _MASK + b"\n"
    return b"".join(parts)


def _unescaped(name: bytes) -> bytes:
    """Git escapes a name as C does."""
    return name.decode("unicode_escape", "replace").encode("latin-1", "replace")


def _path(cwd: str, name: bytes) -> str:
    return os.path.normpath(os.path.join(cwd, os.fsdecode(name)))
