"""Plan an install or an uninstall: which files of each harness change. `entries` makes the edits within a file."""

import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from cortex.hooks import NAMES
from cortex.install import commands, entries
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope, all_hooks_files, hooks_file, servers_file
from cortex.install.manifest import FileRecord, decode_path, encode_path
from cortex.install.plan import Plan
from cortex.types import CortexError

PLUGIN_MARK = "// Cortex's plugin for OpenCode."  # how opencode.js begins, in every release


def plugin(scope: Scope) -> str:
    """The text of the OpenCode plugin for this scope."""
    source = resources.files(__package__).joinpath("opencode.js").read_text("utf-8")
    return source.replace(json.dumps(commands.LINK), json.dumps(commands.preferred_program(scope)))


def install(plan: Plan, names: Sequence[str], scope: Scope, root: str) -> None:
    """Add to the plan what these harnesses still lack. Raises CortexError for a file that cannot be edited."""
    for name in names:
        path = hooks_file(name, scope, root)
        if (servers := servers_file(name, scope, root)) is None:
            if (old := plan.read(path) or "").strip() and PLUGIN_MARK not in old:
                raise CortexError(f"{path}: this is not Cortex's plugin; give it another name")
            _file_record(plan, path)
            if old.replace("\r\n", "\n") != plugin(scope):
                plan.write(path, plugin(scope))
            continue
        with plan.editing(path) as document:
            entries.record_empty(document, name, _file_record(plan, path))
            entries.add_hooks(document, name, scope)
        is_users = servers == servers_file(name, "user", root)
        with plan.editing(servers) as document:
            entries.record_empty(document, name, record := _file_record(plan, servers))
            entries.add_server(document, name, "user" if is_users else scope, record)
        if is_users and scope == "project":
            record.projects = sorted({*record.projects, encode_path(root)})


def uninstall(plan: Plan, names: Sequence[str], scope: Scope, root: str) -> None:
    """Add the removal of Cortex's entries to the plan. A server stays for as long as any harness's hooks rely on it.

    A file that never mentions Cortex is not parsed, so an error in it does not stop the uninstall.
    """
    for name in names:
        for path in all_hooks_files(name, scope, root):
            if LAYOUTS[name].servers is None:
                if PLUGIN_MARK in (plan.read(path) or ""):
                    plan.write(path, None)
            elif _mentions_cortex(plan, path):
                with plan.editing(path) as document:
                    entries.remove_hooks(document, name, plan.manifest.get(path) or FileRecord())
            plan.manifest.forget(path)
    for name in names:
        servers = servers_file(name, scope, root)
        if servers and _mentions_cortex(plan, servers) and not _is_still_used(plan, servers, root):
            record = plan.manifest.get(servers) or FileRecord()
            is_elsewhere = scope == "project" and servers == servers_file(name, "user", root)
            if is_elsewhere and encode_path(root) not in record.projects:
                continue  # another project put it there
            with plan.editing(servers) as document:
                entries.remove_server(document, name, record)
                if entries.find_server(document.data, name) and servers not in plan.kept_servers:
                    plan.kept_servers.append(servers)
            plan.manifest.forget(servers)


def _file_record(plan: Plan, path: str) -> FileRecord:
    """The manifest's record of a file that is about to be edited.

    A file that already mentions Cortex and has no record, as in a clone, is taken to have been made for Cortex, and so
    are its directories. Any other existing file is the user's.
    """
    old = plan.original(path)
    if old is not None and "cortex" in old and plan.manifest.get(path) is None:
        record = plan.manifest.open_record(path, is_new=False)
        record.directories = [
            encode_path(str(directory)) for directory in Path(path).parents if Path(plan.root) in directory.parents
        ]
        return record
    record = plan.manifest.open_record(path, is_new=old is None)
    if old is not None and "cortex" not in old:
        record.keep()
    return record


def has_hooks(plan: Plan, name: str, scope: Scope, root: str) -> bool:
    """Whether Cortex is installed for this harness at this scope."""
    if not _mentions_cortex(plan, path := hooks_file(name, scope, root)):
        return False
    if LAYOUTS[name].servers is None:
        return PLUGIN_MARK in (plan.read(path) or "")
    with plan.editing(path) as document:
        return any(entries.find_hooks(document.data, name))


def _is_still_used(plan: Plan, servers: str, root: str) -> bool:
    """Whether any remaining hooks rely on this file of servers, which harnesses, scopes and projects may share."""
    users = [(name, scope) for name in NAMES for scope in SCOPES if servers_file(name, scope, root) == servers]
    others = {*map(decode_path, (plan.manifest.get(servers) or FileRecord()).projects)} - {root}
    return any(has_hooks(plan, name, scope, root) for name, scope in users) or any(
        _mentions_cortex(plan, hooks_file(name, "project", other)) for name, _ in users for other in others
    )


def _mentions_cortex(plan: Plan, path: str) -> bool:
    return "cortex" in (plan.read(path) or "")
