"""How to start a project rule: whether it needs trust, and its command, variables and sandbox profile."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple

from cortex.config.settings import Settings
from cortex.config.trust.files import File
from cortex.config.zones import Zones, inside
from cortex.reflexes.project.discovery import MODULE_ENDINGS, Capabilities, Found, ProjectReflex
from cortex.sandbox.backends import Backend, Profile, select
from cortex_prompts import render

_HERE = os.path.dirname(__file__)
_INTERPRETERS = {".sh": "bash", ".bash": "bash", ".rb": "ruby", ".pl": "perl", ".php": "php", ".lua": "lua"}
# Tells a JavaScript module that exports its handlers from a script that reads its standard input.
_EXPORTS = re.compile(rb"(?:^|[;}\s])export\s*(?:\{|\*|(?:default|const|function|async)\b)|\bmodule\.exports\b")
# The only variables that a rule gets. No list of secret variables to leave out would be complete.
_VARIABLES = (b"PATH", b"HOME", b"USER", b"LANG", b"LC_ALL", b"LC_CTYPE", b"TZ", b"LD_LIBRARY_PATH")


def can_confine(backend: Backend) -> bool:
    """Whether the sandbox can hold a rule to the capabilities that it declares."""
    return backend.guarantees.writes and backend.guarantees.network


def is_trusted(reflex: ProjectReflex, found: Found, trusted: Mapping[str, str]) -> bool:
    """Whether the user has trusted the rule as it is now. `trusted` maps paths to fingerprints."""
    return reflex.path in trusted and trusted[reflex.path] == found.fingerprint(reflex)


def needs(reflex: ProjectReflex, settings: Settings) -> list[str]:
    """What a rule needs trust for, in words. It is empty if the rule needs none."""
    return reflex.capabilities.needing_trust if can_confine(select(settings)) else ["runs unconfined"]


class Command(NamedTuple):
    """The command line that starts a rule's process."""

    argv: list[str]
    hosted: bool  # whether `python_host` or `node_host` loads the rule, and stays running between events


def command(path: str, file: File) -> Command:
    """Choose how to run a rule's entry, from its name and content. Raises ValueError if the interpreter is missing."""
    ending = os.path.splitext(path)[1]
    if ending == ".py":
        return Command([sys.executable, "-I", "-B", "-X", "utf8", os.path.join(_HERE, "python_host.py"), path], True)
    if ending in MODULE_ENDINGS:
        if b"stdin" in file.content and not _EXPORTS.search(file.content):
            return Command([_installed("node"), path], False)
        if _EXPORTS.search(file.content) or not file.content.startswith(b"#!"):
            return Command([_installed("node"), os.path.join(_HERE, "node_host.mjs"), path], True)
    # The `#!` line is read here and not by the kernel, since a downloaded file has no execute bit.
    if file.content.startswith(b"#!") and (words := os.fsdecode(file.content[2:300].partition(b"\n")[0]).split()):
        return Command([_installed(words[0]), *words[1:], path], False)
    return Command([_installed(_INTERPRETERS[ending]), path] if ending in _INTERPRETERS else [path], False)


def variables() -> dict[bytes, bytes]:
    return {name: os.environb[name] for name in _VARIABLES if name in os.environb}


def profile(granted: Capabilities, zones: Zones, backend: Backend) -> Profile:
    """The sandbox profile for these capabilities. It creates their directories, and raises ValueError or OSError."""
    directories = tuple(os.path.realpath(os.path.join(zones.root, directory)) for directory in granted.writes)
    for directory in directories:
        if not inside(directory, zones.root):
            raise ValueError(render("project.writes_outside"))
        if not os.path.exists(directory):
            os.makedirs(directory, exist_ok=True)
    return Profile(backend.name, directories, (*zones.data, *zones.install) if directories else (), granted.network)


def _installed(program: str) -> str:
    """The path of a program. Raises ValueError if it is not on PATH."""
    if found := shutil.which(program):
        return found
    raise ValueError(render("project.not_installed", program=program))
