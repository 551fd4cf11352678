"""Mask the content of secret files in the output of searches and diffs, which name the file of each line or hunk.

Refusing `grep -r` or `git diff` wherever a secret file exists would be a false alarm nearly every time. So they run,
and their output is filtered afterwards. This needs none of the shell analysis.
"""

import os
import re

from cortex.util.masking import MASK
from cortex.util.secrets import is_secret

_SEARCH = re.compile(r"\b(?:[efz]?grep|rg|ag|ack)\b")
_HIT = re.compile(rb"^([^:\n]{1,300}):((?:\d+:)?)(?! No such file| Permission denied| Is a directory|\d+$).+", re.M)
_NAME = re.compile(rb"^([^:\n]{1,300}):", re.M)
_FILE_IN_DIFF = re.compile(rb"^(?=diff --git |commit [0-9a-f]{40})", re.M)
_DIFF_HEAD = re.compile(rb'diff --git "?(?:\w/)?(.+?)"? "?\w/(.+?)"?$', re.M)
_MASK = MASK.encode()


def without_secret_files(command: str, cwd: str, output: bytes) -> bytes:
    """The output of a command that ran in `cwd`, with the hits and hunks of secret files masked."""

    def is_hidden(name: bytes) -> bool:
        return is_secret(os.path.normpath(os.path.join(cwd, os.fsdecode(name))))

    if "git" in command and b"diff --git " in output:
        parts = _FILE_IN_DIFF.split(output)
        for at, part in enumerate(parts):
            if (head := _DIFF_HEAD.match(part)) and any(map(is_hidden, head.groups())) and b"\n@@ " in part:
                parts[at] = part[: part.index(b"\n@@ ")] + b"\n" + _MASK + b"\n"
        output = b"".join(parts)
    if _SEARCH.search(command):
        named = map(os.fsdecode, filter(is_hidden, set(_NAME.findall(output))))
        if hidden := {os.fsencode(name) for name in named if os.path.isfile(os.path.join(cwd, name))}:
            output = _HIT.sub(lambda hit: b"%s:%s%s" % (hit[1], hit[2], _MASK) if hit[1] in hidden else hit[0], output)
    return output
