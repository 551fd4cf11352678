"""The doctor's findings about a harness's own restrictions that do not hold in `code_mode`."""

import os
import re
from collections.abc import Iterator

from cortex.config import loading
from cortex.install import commands, probes
from cortex.install.findings import Finding, warning
from cortex.install.harnesses import LAYOUTS, SCOPES, display_path, hooks_file
from cortex.permissions import service
from cortex.permissions.model import Harness
from cortex.permissions.sources import Sources, table, tables
from cortex.sandbox import backends
from cortex.types import CortexError
from cortex.util import log
from cortex.util.masking import Masker

_SEE_MANUAL = "See docs/PERMISSIONS.md for what is kept, and how to say the same in cortex.toml."
# A hook's matcher is a regular expression for the names of tools. These words are in those that programs stand in for.
_FILES_OR_SHELL = re.compile(r"^\W*$|bash|shell|read|view|edit|write|create|replace|patch|grep|glob|fetch", re.I)


def not_honoured(name: str, root: str, start: str) -> Iterator[Finding]:
    """`start` is where the harness would be started. Its command line is not known here."""
    permissions = service.read(Harness(name, start, os.environ, workspace=root), Sources())
    for item in permissions.unsupported:
        file = display_path(item.source, root)
        if item.text:
            yield warning(f"code_mode does not honour `{item.text}` in {file}: {item.why}", item.fix or _SEE_MANUAL)
        else:
            yield warning(f"code_mode honours no rule in {file}: {item.why}", "Fix that file.")
    if permissions.sandbox and (why := _why_not_strict(root)):
        message = f"code_mode does not honour the hosts of {permissions.sandbox.setting}: {why}"
        yield warning(message, "Set shell.network = false, or see docs/SANDBOX.md.")
    yield from _other_hooks(name, root)


def _why_not_strict(root: str) -> str:
    with log.log_errors("the settings cannot be read", CortexError):  # another finding says so
        settings = loading.load(root, os.environ).settings
        return backends.why_not_strict(settings, backends.select(settings))
    return ""


def _other_hooks(name: str, root: str) -> Iterator[Finding]:
    """The user's own hooks see one call of `code_mode`, and nothing that its program does."""
    layout, mask = LAYOUTS[name], Masker(os.environ).mask
    if layout.servers is None:  # it has plugins, not hooks
        return
    paths = [hooks_file(name, scope, root) for scope in SCOPES]
    if name == "claude":
        paths.append(os.path.join(root, ".claude", "settings.local.json"))
    event = probes.shell_event(name)
    for path in dict.fromkeys(paths):
        for item in tables(table(Sources().json(path), "hooks").get(event)):
            for hook in tables(item.get("hooks")) if layout.is_grouped else [item]:
                command = hook.get(layout.command_key) or hook.get("type")
                if _FILES_OR_SHELL.search(str(item.get("matcher", ""))) and not commands.is_hook_command(command, name):
                    what = f"the {event} hook `{mask(str(command))[:100]}` in {display_path(path, root)}"
                    fix = "If it guards something, say the same in a project rule; see docs/PROJECT_REFLEXES.md."
                    yield warning(f"{what} does not see what a program in code_mode does", fix)
