"""Cortex's entries in one settings document: find them, add them, and take them out."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from cortex.hooks import adapter_for
from cortex.install import commands
from cortex.install.harnesses import LAYOUTS, SCOPES, Scope
from cortex.install.jsonc import Keys
from cortex.install.manifest import Origin
from cortex.install.plan import Document
from cortex.install.toml import TomlDocument

SERVER = "cortex"
# Codex starts a turn without a server that takes a second to come up; with 0 it waits. `required = true` would do
# that too, but then Codex refuses to start for a collaborator who has no Cortex.
GRACE = "mcp_optional_startup_grace_ms"


def find_hooks(data: Mapping[str, Any], name: str) -> Iterator[tuple[Keys, dict[str, Any]]]:
    """Each with its place, whose second key is the event."""
    layout, events = LAYOUTS[name], data.get("hooks")
    for event, listed in events.items() if isinstance(events, dict) else ():
        for index, item in _tables(listed):
            place = ("hooks", event, index)
            inner = [((*place, "hooks", at), hook) for at, hook in _tables(item.get("hooks"))]
            for keys, hook in inner if layout.is_grouped else [(place, item)]:
                if commands.is_hook_command(hook.get(layout.command_key), name):
                    yield keys, hook


def note_empty(document: Document, name: str, origin: Origin) -> None:
    """The user's empty lists and tables, before Cortex's entries fill them."""
    for key in ("hooks", LAYOUTS[name].servers_key):
        if (table := document.data.get(key)) == {}:
            origin.keep(key)
        for inner, value in table.items() if isinstance(table, dict) else ():
            if value == []:
                origin.keep(key, inner)
    if document.data == LAYOUTS[name].header:
        for key in document.data:
            origin.keep(key)


def add_hooks(document: Document, name: str, scope: Scope) -> None:
    """An entry that is there already keeps its place, and whatever the user has tuned in it."""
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


def remove_hooks(document: Document, name: str, origin: Origin) -> None:
    had_any = False
    while found := next(find_hooks(document.data, name), None):
        _remove(document, found[0], origin.kept)
        had_any = True
    if had_any and document.data == LAYOUTS[name].header:
        for key in LAYOUTS[name].header:
            if (key,) not in origin.kept:
                document.remove((key,))


def find_server(data: Mapping[str, Any], name: str) -> dict[str, Any] | None:
    servers = data.get(LAYOUTS[name].servers_key)
    entry = servers.get(SERVER) if isinstance(servers, dict) else None
    return entry if isinstance(entry, dict) and commands.starts_server(words_of(entry)) else None


def words_of(entry: Mapping[str, Any]) -> list[str]:
    arguments = entry.get("args")
    return [str(word) for word in (entry.get("command"), *(arguments if isinstance(arguments, list) else ()))]


def add_server(document: Document, name: str, scope: Scope, origin: Origin) -> None:
    layout = LAYOUTS[name]
    keys, servers = (layout.servers_key, SERVER), document.data.get(layout.servers_key)
    command, *arguments = commands.server_command(scope)
    start = {"command": command, "args": arguments}
    if isinstance(document, TomlDocument) and GRACE not in document.data:
        document.put_marked(GRACE, 0)
    if entry := find_server(document.data, name):
        wanted = {key: value for key, value in layout.server_options.items() if key not in entry}
        wanted = start | wanted if commands.is_server_command(words_of(entry)) else wanted
        if words_of(entry) != commands.server_command("project"):  # which nobody writes by hand
            origin.server = origin.server or "theirs"
        if origin.server == "theirs":
            origin.replaced = {key: entry.get(key) for key in wanted if entry.get(key) != wanted[key]} | origin.replaced
        _update(document, keys, entry, wanted)
        return
    origin.server, origin.replaced = "ours", {}
    if servers is None:
        document.put(keys[:1], {SERVER: {**start, **layout.server_options}})
    elif not isinstance(servers, dict):
        raise ValueError(f"{keys[0]} must be a table of servers")
    elif SERVER in servers:
        raise ValueError(f"{keys[0]}.{SERVER} is another program's server; give it another name")
    else:
        document.put(keys, {**start, **layout.server_options})


def remove_server(document: Document, name: str, origin: Origin) -> None:
    """An entry that the user wrote or has customised stays, without what `install` did to it."""
    keys, entry = (LAYOUTS[name].servers_key, SERVER), find_server(document.data, name) or {}
    if entry and _is_ours(entry, origin):
        _remove(document, keys, origin.kept)
    elif entry:
        for key, old in origin.replaced.items():
            if old is None and key in entry and _is_our_option(key, entry[key]):
                document.remove((*keys, key))
            elif old is not None and commands.is_server_command(words_of(entry)):
                document.put((*keys, key), old)
    if isinstance(document, TomlDocument):
        document.remove_marked(GRACE)


def _is_ours(entry: Mapping[str, Any], origin: Origin) -> bool:
    words = words_of(entry)
    is_ours = words in map(commands.server_command, SCOPES) or (
        origin.server == "ours" and commands.is_server_command(words)
    )
    # Some agents spell out the defaults when they save the file.
    own = [key for key, value in entry.items() if value not in ({}, [], "stdio") and not _is_our_option(key, value)]
    return is_ours and origin.server != "theirs" and set(own) == {"command", "args"}


def _is_our_option(key: str, value: object) -> bool:
    """Of any agent, since some share a file."""
    return any((key, value) in layout.server_options.items() for layout in LAYOUTS.values())


def _tables(listed: object) -> list[tuple[int, dict[str, Any]]]:
    return [(at, item) for at, item in enumerate(listed) if isinstance(item, dict)] if isinstance(listed, list) else []


def _update(document: Document, keys: Keys, entry: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    for key, value in wanted.items():
        if entry.get(key) != value:
            document.put((*keys, key), value)


def _remove(document: Document, keys: Keys, kept: Container[Keys] = ()) -> None:
    """With the lists and tables that held nothing else."""
    document.remove(keys)
    while (keys := keys[:-1]) and keys not in kept and document.is_vacant(keys):
        if len(keys) == 4:  # a group without hooks has no use for its matcher, and is invalid without its list
            keys = keys[:-1]
        document.remove(keys)
