"""Cortex's entries in one settings document: find them, add them, and remove them.

Hooks are listed at `hooks.EVENT[i]`, or at `hooks.EVENT[i].hooks[j]` for a harness that groups them. The server is the
entry `cortex` in the harness's table of servers. A document of another shape raises ValueError when it is added to.
"""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from cortex.data.jsonc import Keys
from cortex.hooks import adapter_for
from cortex.install import commands
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope
from cortex.install.manifest import FileRecord
from cortex.install.plan import Document
from cortex.install.toml import TomlDocument

SERVER = "cortex"
# Codex starts a turn without a server that takes a second to come up, unless this setting is 0. `required = true`
# also makes it wait, but then Codex refuses to start for a collaborator who has no Cortex.
STARTUP_GRACE = "mcp_optional_startup_grace_ms"


def find_hooks(data: Mapping[str, Any], name: str) -> Iterator[tuple[Keys, dict[str, Any]]]:
    """Cortex's hooks for a harness, each with the keys that lead to it. The second of those keys is the event."""
    layout, events = LAYOUTS[name], data.get("hooks")
    for event, listed in events.items() if isinstance(events, dict) else ():
        for index, item in _tables(listed):
            place = ("hooks", event, index)
            inner = [((*place, "hooks", at), hook) for at, hook in _tables(item.get("hooks"))]
            for keys, hook in inner if layout.is_grouped else [(place, item)]:
                if commands.is_hook_command(hook.get(layout.command_key), name):
                    yield keys, hook


def record_empty(document: Document, name: str, record: FileRecord) -> None:
    """Record the user's empty lists and tables before Cortex's entries fill them, so that an uninstall keeps them."""
    for key in ("hooks", LAYOUTS[name].servers_key):
        if (table := document.data.get(key)) == {}:
            record.keep(key)
        for inner, value in table.items() if isinstance(table, dict) else ():
            if value == []:
                record.keep(key, inner)
    if document.data == LAYOUTS[name].header:
        for key in document.data:
            record.keep(key)


def add_hooks(document: Document, name: str, scope: Scope) -> None:
    """Give each event exactly one hook. One that is there already keeps its place and its other options."""
    layout, wanted = LAYOUTS[name], adapter_for(name).hooks
    for key, value in layout.header.items():
        if key not in document.data:
            document.put((key,), value)
    if document.data.get("hooks") is None:
        document.put(("hooks",), {})
    if not isinstance(document.data["hooks"], dict):
        raise ValueError("hooks must be an object")
    for hook in wanted:
        command = commands.hook_command(name, hook.event, scope)
        while len(found := [item for item in find_hooks(document.data, name) if item[0][1] == hook.event]) > 1:
            _remove(document, found[-1][0])
        if found:
            _update(document, found[0][0], found[0][1], {layout.command_key: command})
            continue
        entry: dict[str, Any] = {**layout.hook_options, layout.command_key: command}
        entry = {"hooks": [entry]} if layout.is_grouped else entry
        if (listed := document.data["hooks"].get(hook.event)) is None:
            document.put(("hooks", hook.event), [entry])
        elif isinstance(listed, list):
            document.put(("hooks", hook.event, len(listed)), entry)
        else:
            raise ValueError(f"hooks.{hook.event} must be a list")


def remove_hooks(document: Document, name: str, record: FileRecord) -> None:
    had_any = False
    while found := next(find_hooks(document.data, name), None):
        _remove(document, found[0], record.kept)
        had_any = True
    if had_any and document.data == LAYOUTS[name].header:
        for key in LAYOUTS[name].header:
            if (key,) not in record.kept:
                document.remove((key,))


def find_server(data: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    """The entry named `cortex`, if it starts Cortex's server."""
    servers = data.get(LAYOUTS[name].servers_key)
    entry = servers.get(SERVER) if isinstance(servers, dict) else None
    return entry if isinstance(entry, dict) and commands.starts_server(argv_of(entry)) else None


def argv_of(entry: Mapping[str, Any]) -> list[str]:
    """A server entry's command and arguments."""
    arguments = entry.get("args")
    return [str(word) for word in (entry.get("command"), *(arguments if isinstance(arguments, list) else ()))]


def add_server(document: Document, name: str, scope: Scope, record: FileRecord) -> None:
    """Add the server, or complete an existing entry. What this changes in a user's entry goes into `record`."""
    layout = LAYOUTS[name]
    keys, servers = (layout.servers_key, SERVER), document.data.get(layout.servers_key)
    command, *arguments = commands.server_command(scope)
    start = {"command": command, "args": arguments}
    if isinstance(document, TomlDocument) and STARTUP_GRACE not in document.data:
        document.put_marked(STARTUP_GRACE, 0)
    if entry := find_server(document.data, name):
        wanted = {key: value for key, value in layout.server_options.items() if key not in entry}
        wanted = start | wanted if commands.is_server_command(argv_of(entry)) else wanted
        if argv_of(entry) != commands.server_command("project"):  # nobody would write that one by hand
            record.server = record.server or "theirs"
        if record.server == "theirs":
            record.replaced = {key: entry.get(key) for key in wanted if entry.get(key) != wanted[key]} | record.replaced
        _update(document, keys, entry, wanted)
        return
    record.server, record.replaced = "ours", {}
    if servers is None:
        document.put(keys[:1], {SERVER: {**start, **layout.server_options}})
    elif not isinstance(servers, dict):
        raise ValueError(f"{keys[0]} must be a table of servers")
    elif SERVER in servers:
        raise ValueError(f"{keys[0]}.{SERVER} is another program's server; give it another name")
    else:
        document.put(keys, {**start, **layout.server_options})


def remove_server(document: Document, name: str, record: FileRecord) -> None:
    """Remove the server. An entry that the user wrote or changed stays, without what `install` did to it."""
    keys, entry = (LAYOUTS[name].servers_key, SERVER), find_server(document.data, name) or {}
    if entry and _is_ours(entry, record):
        _remove(document, keys, record.kept)
    elif entry:
        for key, old in record.replaced.items():
            if old is None and key in entry and _is_our_option(key, entry[key]):
                document.remove((*keys, key))
            elif old is not None and commands.is_server_command(argv_of(entry)):
                document.put((*keys, key), old)
    if isinstance(document, TomlDocument):
        document.remove_marked(STARTUP_GRACE)


def _is_ours(entry: Mapping[str, Any], record: FileRecord) -> bool:
    """Whether Cortex wrote this server entry, and the user has not changed it."""
    argv = argv_of(entry)
    is_ours = argv in map(commands.server_command, SCOPES) or (
        record.server == "ours" and commands.is_server_command(argv)
    )
    # Some harnesses spell out the defaults when they save the file.
    own = [key for key, value in entry.items() if value not in ({}, [], "stdio") and not _is_our_option(key, value)]
    return is_ours and record.server != "theirs" and set(own) == {"command", "args"}


def _is_our_option(key: str, value: object) -> bool:
    """Whether Cortex writes this option for any harness. Some harnesses share a file."""
    return any((key, value) in layout.server_options.items() for layout in LAYOUTS.values())


def _tables(listed: object) -> list[tuple[int, dict[str, Any]]]:
    """The items of a list that are tables, each with its index."""
    return [(at, item) for at, item in enumerate(listed) if isinstance(item, dict)] if isinstance(listed, list) else []


def _update(document: Document, keys: Keys, entry: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    for key, value in wanted.items():
        if entry.get(key) != value:
            document.put((*keys, key), value)


def _remove(document: Document, keys: Keys, kept: Container[Keys] = ()) -> None:
    """Remove an entry, and each list or table around it that is left empty and is not in `kept`."""
    document.remove(keys)
    while (keys := keys[:-1]) and keys not in kept and document.is_empty(keys):
        if len(keys) == 4:  # a group's list of hooks: the group is invalid without it, so the whole group goes
            keys = keys[:-1]
        document.remove(keys)
