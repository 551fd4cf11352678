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
from cortex.reflexes.project import scripts
from cortex.reflexes.project.discovery import Capabilities, Found, ProjectReflex
from cortex.sandbox.backends import Backend, Profile, select
from cortex_prompts import render

_HERE = os.path.dirname(__file__)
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
    is_node: bool = False


def command(path: str, file: File) -> Command:
    """Choose how to run a rule's entry, from its name and content. Raises ValueError if nothing here can run it."""
    ending = os.path.splitext(path)[1]
    if ending == ".py":
        return Command([sys.executable, "-I", "-B", "-X", "utf8", os.path.join(_HERE, "python_host.py"), path], True)
    # The `#!` line is read here and not by the kernel, since a downloaded file has no execute bit.
    words = os.fsdecode(file.content[2:300].partition(b"\n")[0]).split() if file.content.startswith(b"#!") else []
    if ending in scripts.MODULE_ENDINGS:
        exports = _EXPORTS.search(file.content)
        if not exports and (b"stdin" in file.content or (scripts.reads_input(file.content) and not words)):
            return Command([_installed("node"), path], False, is_node=True)
        if exports or not words:
            return Command([_installed("node"), os.path.join(_HERE, "node_host.mjs"), path], True, is_node=True)
    if words:
        if os.path.basename(words[0]) == "env":
            _installed(next((word for word in words[1:] if word[0] != "-" and "=" not in word), words[0]))
        return Command([_installed(words[0]), *words[1:], path], False)
    if ending in scripts.INTERPRETERS:
        return Command([_installed(scripts.INTERPRETERS[ending]), path], False)
    if not file.executable:
        raise ValueError(render("project.no_interpreter", name=os.path.basename(path)))
    return Command([path], False)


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
