"""The doctor's checks of Cortex itself in one project."""

import os
import shlex
import time
from collections.abc import Iterator
from functools import reduce
from typing import Any

import msgspec

from cortex.config import installation, loading, sources
from cortex.config.paths import data_directory
from cortex.config.settings import Settings
from cortex.config.trust.policy import AcceptedPolicy
from cortex.config.zones import inside, own_install
from cortex.effects.search import ripgrep
from cortex.hooks import error_log
from cortex.install.findings import Finding, problem, warning
from cortex.policy.engine import PolicyEngine
from cortex.reflexes.project import launch
from cortex.reflexes.project.discovery import Found
from cortex.sandbox import backends
from cortex.types import CortexError
from cortex.util.masking import Masker

_RECENT = 24 * 3600


class Setting(msgspec.Struct, frozen=True):
    value: Any
    source: str


class Runtime(msgspec.Struct, frozen=True):
    confinement: str
    search: str
    settings: dict[str, Setting]
    findings: list[Finding]


def examine(root: str) -> Runtime:
    try:
        loaded = loading.load(root, os.environ)
        with PolicyEngine(root) as guard:
            notices = [warning(notice, "") for notice in guard.notices()]
    except CortexError as error:
        broken = problem(f"the settings cannot be read: {error}", "Mend that; `code_mode` runs nothing until then.")
        return Runtime(_confinement(Settings()), _search(), {}, [broken, *_of_data()])
    settings = {key: Setting(_value(loaded.settings, key), loaded.origins.get(key, "default")) for key in sources.TYPES}
    findings = [*_of_guard(root, loaded), *notices, *_of_data()]
    return Runtime(_confinement(loaded.settings), _search(), settings, findings)


def awaits_trust(root: str) -> bool:
    try:
        ledger = AcceptedPolicy(root)
        loaded = loading.load(root, os.environ, loading.in_force(ledger))
    except CortexError:
        return False
    found = Found(ledger.record.accepted)
    untrusted = (own for own in found.reflexes if not launch.is_trusted(own, found, ledger.record.trusted))
    return bool(loaded.withheld or ledger.proposed()) or any(launch.needs(own, loaded.settings) for own in untrusted)


def _confinement(settings: Settings) -> str:
    backend = backends.select(settings)
    return backend.description if backend.guarantees.writes else f"none: {backends.why_unconfined(settings)}"


def _search() -> str:
    return f"ripgrep ({program})" if (program := ripgrep.locate()) else "Python (no ripgrep was found)"


def _value(settings: Settings, key: str) -> object:
    if key == "mcpServers":
        return list(settings.mcpServers)  # their entries hold tokens
    value = msgspec.to_builtins(reduce(getattr, key.split("."), settings))
    if isinstance(value, (list, tuple)):
        return [Masker(os.environ).mask(item) if isinstance(item, str) else item for item in value]
    return value


def _of_guard(root: str, loaded: loading.Loaded) -> Iterator[Finding]:
    settings = loaded.settings
    if settings.mode != "enforce":
        yield warning(
            f"the mode is {settings.mode}, so reflexes stop nothing", f"See mode in {loaded.origins['mode']}."
        )
    if not backends.select(settings).guarantees.writes:
        is_chosen = settings.confinement == "off"
        fix = f"See confinement in {loaded.origins['confinement']}." if is_chosen else "Use Linux 5.13 or later."
        if settings.require_confinement:
            yield problem("require_confinement is set and there is no confinement, so no program runs", fix)
        else:
            yield warning("the kernel does not confine programs and their commands; only the reflexes guard them", fix)
    if any(inside(directory, root) for directory in own_install()):
        fix = f"Install it elsewhere, as `uv tool install {shlex.quote(installation.source())}` does."
        yield warning("Cortex is installed inside the workspace, where commands can change it", fix)


def _of_data() -> Iterator[Finding]:
    directory = data_directory()
    while not os.path.lexists(directory):
        directory = os.path.dirname(directory)
    if not (os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)):
        yield problem(
            f"Cortex cannot keep its data in {data_directory()}", "Make it a writable directory, or set CORTEX_HOME."
        )
    if os.path.isfile(log := error_log.log_path()) and time.time() - os.path.getmtime(log) < _RECENT:
        with open(log, encoding="utf-8", errors="replace") as file:
            last = file.read().strip().rpartition("\n")[2]
        if last:
            yield warning(f"a hook met a fault lately: {last[:300]}", f"See {log}; delete it once that is put right.")
