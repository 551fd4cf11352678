"""Plan the wiring of agents, or its removal."""

import json
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from cortex.hooks import NAMES
from cortex.install import commands, entries
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope, all_hooks_files, hooks_file, servers_file
from cortex.install.manifest import Origin, as_path, as_text
from cortex.install.plan import Plan
from cortex.types import CortexError

PLUGIN_MARK = "// Cortex's plugin for OpenCode."


def plugin(scope: Scope) -> str:
    source = resources.files(__package__).joinpath("opencode.js").read_text("utf-8")
    return source.replace(json.dumps(commands.LINK), json.dumps(commands.first_choice(scope)))


def install(plan: Plan, names: Sequence[str], scope: Scope, root: str) -> None:
    for name in names:
        path = hooks_file(name, scope, root)
        if (servers := servers_file(name, scope, root)) is None:
            if (old := plan.read(path) or "").strip() and PLUGIN_MARK not in old:
                raise CortexError(f"{path}: this is not Cortex's plugin; give it another name")
            _noted(plan, path)
            if old.replace("\r\n", "\n") != plugin(scope):
                plan.write(path, plugin(scope))
            continue
        with plan.editing(path) as document:
            entries.note_empty(document, name, _noted(plan, path))
            entries.add_hooks(document, name, scope)
        is_users = servers == servers_file(name, "user", root)
        with plan.editing(servers) as document:
            entries.note_empty(document, name, origin := _noted(plan, servers))
            entries.add_server(document, name, "user" if is_users else scope, origin)
        if is_users and scope == "project":
            origin.projects = sorted({*origin.projects, as_text(root)})


def uninstall(plan: Plan, names: Sequence[str], scope: Scope, root: str) -> None:
    """A file that never mentions Cortex is not even parsed, so a fault in it stands in nobody's way."""
    for name in names:
        for path in all_hooks_files(name, scope, root):
            if LAYOUTS[name].servers is None:
                if PLUGIN_MARK in (plan.read(path) or ""):
                    plan.write(path, None)
            elif _mentions_cortex(plan, path):
                with plan.editing(path) as document:
                    entries.remove_hooks(document, name, plan.origins.get(path) or Origin())
            plan.origins.forget(path)
    for name in names:
        servers = servers_file(name, scope, root)
        if servers and _mentions_cortex(plan, servers) and not _is_still_used(plan, servers, root):
            origin = plan.origins.get(servers) or Origin()
            is_elsewhere = scope == "project" and servers == servers_file(name, "user", root)
            if is_elsewhere and as_text(root) not in origin.projects:
                continue  # another project put it there
            with plan.editing(servers) as document:
                entries.remove_server(document, name, origin)
                if entries.find_server(document.data, name) and servers not in plan.left:
                    plan.left.append(servers)
            plan.origins.forget(servers)


def _noted(plan: Plan, path: str) -> Origin:
    """A file that came wired, as in a clone, may have been made for Cortex, and so may its directories."""
    old = plan.was(path)
    if old is not None and "cortex" in old and plan.origins.get(path) is None:
        origin = plan.origins.note(path, is_new=False)
        origin.directories = [
            as_text(str(directory)) for directory in Path(path).parents if Path(plan.root) in directory.parents
        ]
        return origin
    origin = plan.origins.note(path, is_new=old is None)
    if old is not None and "cortex" not in old:
        origin.keep()
    return origin


def has_hooks(plan: Plan, name: str, scope: Scope, root: str) -> bool:
    if not _mentions_cortex(plan, path := hooks_file(name, scope, root)):
        return False
    if LAYOUTS[name].servers is None:
        return PLUGIN_MARK in (plan.read(path) or "")
    with plan.editing(path) as document:
        return any(entries.find_hooks(document.data, name))


def _is_still_used(plan: Plan, servers: str, root: str) -> bool:
    """Some agents, some scopes and some projects share a file of servers."""
    users = [(name, scope) for name in NAMES for scope in SCOPES if servers_file(name, scope, root) == servers]
    others = {*map(as_path, (plan.origins.get(servers) or Origin()).projects)} - {root}
    return any(has_hooks(plan, name, scope, root) for name, scope in users) or any(
        _mentions_cortex(plan, hooks_file(name, "project", other)) for name, _ in users for other in others
    )


def _mentions_cortex(plan: Plan, path: str) -> bool:
    return "cortex" in (plan.read(path) or "")
