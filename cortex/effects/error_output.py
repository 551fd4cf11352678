"""Read a command's output for the paths and hosts that it could not use. Tools word these in many ways.

Whether the sandbox was the cause is for `hints` to decide.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

from cortex_sdk.checks.scanning import ESCAPE

# In lower case. macOS refuses with EPERM, and a hidden file cannot be removed because it is a mount point.
_REFUSED = (
    *("permission denied", "permissiondenied", "accessdenied", "eacces", "not permitted", "eperm", "resource busy"),
    *("ebusy", "read-only file system", "erofs", "not writ", "write permission", "write access", "readonly database"),
    *("unable to open database", "could not create", "cannot create", "can't create", "couldn't create"),
    *("failed to create", "unable to create", "permissionerror"),
)
_MISSING = ("no such file", "enoent")
# These explain a "cannot create" by themselves.
_OTHER_CAUSE = re.compile(r"file exists|eexist|no such file|nonexistent|not a directory|is a directory|no space", re.I)
_UNREACHABLE = (
    *("could not resolve host", "unable to resolve host", "name resolution", "name or service not known", "enotfound"),
    *("eai_again", "no such host", "unknownhostexception", "could not translate host", "failed to lookup address"),
    *("network is unreachable", "enetunreach", "no route to host", "nodename nor servname", "dial tcp: lookup"),
)

_STACK_FRAME = re.compile(r"\s*(File \"|at |from \S+:\d)")
# The name of the program or script that complains, as in `/bin/sh: line 1: ` and `/usr/lib/x.rb:4:in 'mkdir': `.
_SPEAKER = re.compile(
    r"\S+:\d+:in [`'].*?': |[^:]+: (line )?\d+: |\S+: (?!permission|operation|read-only|no such)", re.I
)
_QUOTED = re.compile(r"""(?<!\w)(?:'(.+?)'|"(.+?)"|`(.+?)[`']|\u2018(.+?)\u2019)(?!\w)""")
_BEFORE_CAUSE = re.compile(
    r"(?:^|: )([^:]+?)(?:: | \()(?=permission denied|operation not|read-only|device or|no such file)", re.I
)
_AFTER_CAUSE = re.compile(r"(?:@ \w+ - |permission denied: |AccessDeniedException: )(.+?)(?: \(Errno|$)", re.I)
_PATH_START = re.compile(r"(?:(?<=unix://)|(?<=unix:)(?!//)|(?<![^\s=(\[<]))(?:~|\.\.)?/(?=\S)")
_MAKES_DIRECTORY = re.compile(r"mkdir|makedirs|director(y|ies)", re.I)
_MAKES_FILE = re.compile(r"\btouch\b|\bopen\b|regular file|\btee\b|: (line )?\d+: ")
_NEEDS_SIBLINGS = re.compile(r"\b(lock|temporary|database|rename|remove|unlink)\b", re.I)

_HOST = r"(?P<host>\[[0-9a-f:]+\]|::1|[a-z0-9][\w.-]*)"
_PORT = r"(?P<port>\d{1,5})\b"
_DESTINATIONS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"/dev/(?:tcp|udp)/{_HOST}/{_PORT}",
        rf"""(?:to host|connect to|server at) "?{_HOST}"?(?: \(\S+\))?,? port {_PORT}""",
        rf"""(?:host=|\()['"]{_HOST}['"], ?(?:port=)?{_PORT}""",
        rf"\b[a-z][\w+]*://(?:[^\s/@]+@)?{_HOST}(?::{_PORT})?",
        rf"(?<![\w/.:-])(?=[\w-]+\.|localhost|\[|::1){_HOST}:{_PORT}",
        rf"(?:resolve host(?:name| address)?:?|ENOTFOUND|EAI_AGAIN|: lookup|HostException:|host name) \W?{_HOST}",
        rf"(?:-h|--host)[ =]{_HOST}(?:.*?(?:-p|--port)[ =]?{_PORT})?",
        rf"\b(?:nc|ncat|telnet)(?: -\S+)* {_HOST} {_PORT}",
    )
]
_LONGEST_LINE = 2000
_MOST_LINES = 40


class Complaint(NamedTuple):
    """One line that reports a refusal or a missing file."""

    line: str
    names: list[str]  # what may be its paths, as they were printed
    nearby: list[str]  # the same from the lines around it, where some tools put the path
    is_refusal: bool

    @property
    def is_directory(self) -> bool | None:
        """Whether a directory was to be made, or None if the line does not say."""
        if _MAKES_DIRECTORY.search(self.line):
            return True
        return False if _MAKES_FILE.search(self.line) else None

    @property
    def needs_siblings(self) -> bool:
        """Whether the tool works through a lock, a journal or a temporary file beside the one that it names."""
        return not self.is_directory and bool(_NEEDS_SIBLINGS.search(self.line))


def complaints(output: str, *, with_missing: bool) -> list[Complaint]:
    words = (*_REFUSED, *_MISSING) if with_missing else _REFUSED
    if not _has_any(output, words):
        return []
    lines = [line[:_LONGEST_LINE] for line in re.sub(ESCAPE, "", output).splitlines()]
    found = []
    for number in [number for number, line in enumerate(lines) if _has_any(line, words)][-_MOST_LINES:]:
        line = lines[number]
        around = [*reversed(lines[max(number - 4, 0) : number]), *lines[number + 1 : number + 3]]
        around.sort(key=lambda other: not re.search(r"\bpath\b", other))  # npm and Node label it
        nearby = [name for other in around if not _STACK_FRAME.match(other) for name in _names(other) if "/" in name]
        is_refusal = _has_any(line, _REFUSED) and not _OTHER_CAUSE.search(line)
        found.append(Complaint(line, _names(line), nearby, is_refusal))
    return found


def is_unreachable(output: str) -> bool:
    """Whether a name could not be resolved, or there was no route."""
    return _has_any(output, _UNREACHABLE)


def failed_destinations(output: str, command: str) -> list[tuple[str, int]]:
    """The hosts that could not be reached, each with its port or 0. The command fills in what the output omits."""
    lines = [line[:_LONGEST_LINE] for line in output.splitlines() if is_unreachable(line)]
    printed = [found for line in lines[-_MOST_LINES:] for found in _destinations(line)[:1]]
    named = _destinations(command[:_LONGEST_LINE])
    ports = {host: port for host, port in (*named, *printed) if port}
    return list(dict.fromkeys((host, port or ports.get(host, 0)) for host, port in printed or named))


def _destinations(text: str) -> list[tuple[str, int]]:
    # Go names the resolver too, as in `lookup example.com on 10.0.0.2:53`.
    text = re.sub(r"(lookup \S+) on .*", r"\1", text)
    matches = (match for pattern in _DESTINATIONS for match in pattern.finditer(text))
    return [(match["host"].strip("[]"), int(match.groupdict().get("port") or 0)) for match in matches]


def _has_any(text: str, words: tuple[str, ...]) -> bool:
    lower = text.lower()
    return any(word in lower for word in words)


def _names(line: str) -> list[str]:
    line = line[speaker.end() :] if (speaker := _SPEAKER.match(line)) and "Exception" not in speaker[0] else line
    quoted = [next(filter(None, groups)) for groups in _QUOTED.findall(line)]
    rest = _QUOTED.sub("\0", line)
    whole = []
    for text in (*_BEFORE_CAUSE.findall(rest), *_AFTER_CAUSE.findall(rest)):
        # Words may come first, as in `open /a/b c: permission denied`.
        start = _PATH_START.search(text)
        whole += [text[start.start() :]] if start else [text, text.rpartition(" ")[2]]
    for name in whole:
        rest = rest.replace(name, "\0") if "/" in name else rest
    names = (re.sub(r"^(unix|file)://", "", name) for name in (*quoted, *whole, *_unquoted_paths(rest)))
    return [unquote(name) if "%2F" in name else name for name in dict.fromkeys(names) if "\0" not in name and name]


def _unquoted_paths(line: str) -> Iterator[str]:
    """A path ends at a space, unless the directories that exist show that the space is part of it."""
    for start in _PATH_START.finditer(line):
        path, *words = line[start.start() :].split(" ")
        longer = path
        for word in words[:8]:
            longer += f" {word}"
            if os.path.lexists(longer.rstrip(".,:;)")) or (
                "/" in word and os.path.isdir(longer[: -len(word)] + word.partition("/")[0])
            ):
                path = longer
        yield path.rstrip(".,:;)]>")
