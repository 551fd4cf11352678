"""Find the servers' entries in the `mcpServers` setting, or in the file of another MCP client that it names."""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from cortex.config.servers import KEY, WHOLE_FILE, Entry
from cortex.config.servers.dialects import Dialect, has_address, read_entry
from cortex.config.settings import MIB
from cortex.config.sources import decoded

Document = Mapping[str, Any]

_MAX_BYTES = 64 * MIB  # `.claude.json` also holds every project's history
_STRING = r'("(?:[^"\\\n]|\\.)*+")'
_DIALECTS: dict[str, Dialect] = {
    "/.claude.json": "claude",
    "/.gemini/settings.json": "gemini",
    "/gemini-extension.json": "gemini",
    "/mcp-config.json": "gemini",
    "/.github/mcp.json": "gemini",
    ".toml": "cortex",
}


def from_setting(source: str, given: object, root: str) -> dict[str, Entry]:
    """The entries of `mcpServers`, which is a table, JSON text, or a path relative to `source`."""
    if isinstance(given, dict):
        return entries(source, given, "cortex", root)
    if not isinstance(given, str):
        return {WHOLE_FILE: Entry(source, problem=f"{KEY} must be a table of servers, or the path of a file of them")}
    try:
        if re.match(r"\ufeff?\s*(?:\{|//|/\*)", given) and "{" in given:
            document = _parse(given.removeprefix("\ufeff"), is_toml=False)
        else:
            source = os.path.join(os.path.dirname(source), os.path.expanduser(given))
            document = read(source)
        dialect: Dialect = next((kind for ending, kind in _DIALECTS.items() if source.endswith(ending)), "common")
        found = entries(source, listed(document, root), dialect_of(document, dialect), root, document)
    except ValueError as error:
        return {WHOLE_FILE: Entry(source, problem=str(error))}
    is_off = turned_off(document, root)
    return {WHOLE_FILE: Entry(source)} | {name: off(entry) if is_off(name) else entry for name, entry in found.items()}


def read(path: str) -> Document:
    """A client's file: TOML, or JSON that may have comments and trailing commas. Raises ValueError."""
    if not os.path.isfile(path):
        raise ValueError("it is not a file" if os.path.exists(path) else "there is no such file")
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(content) > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES // MIB} MiB")
    return _parse(decoded(content), is_toml=path.endswith(".toml"))


def listed(document: Document, root: str) -> Document:
    """A document's entries by name, wherever its client keeps them. Raises ValueError."""
    local = section(claude_project(document, root), KEY)
    for key in (KEY, "mcp_servers", "servers"):
        if key in document and not _is_entry(document[key]):
            if not isinstance(found := document[key] or {}, dict):
                raise ValueError(f"{key} must be a table of servers")
            return {**found, **local}
    if (mcp := section(document, "mcp")) and not _is_entry(mcp):
        if "servers" in mcp and not _is_entry(mcp["servers"]):  # VS Code's settings.json
            return section(mcp, "servers")
        return {name: raw for name, raw in mcp.items() if isinstance(raw, dict)}
    # A file may be nothing but entries. One that has none is a client's settings without servers.
    is_bare = any(map(_is_entry, document.values())) and "projects" not in document
    return {name: raw for name, raw in document.items() if isinstance(raw, dict)} if is_bare else local


def dialect_of(document: Document, usual: Dialect) -> Dialect:
    """Gemini CLI's settings are known by their lists of servers, whatever the file is called."""
    return "gemini" if section(document, "mcp").keys() & {"allowed", "excluded"} else usual


def entries(
    source: str, given: Document, dialect: Dialect, root: str, document: Document | None = None
) -> dict[str, Entry]:
    """Read each entry, and leave out Cortex's own. `document` is the whole file, for the defaults of its inputs."""
    directory = os.path.dirname(source)
    directory = directory[len(root) + 1 :] if root and f"{directory}/".startswith(f"{root}/") else directory
    found = {}
    for name, raw in given.items():
        if name == "cortex" or (name.startswith(("//", "_", "$")) and isinstance(raw, str)):  # the latter is a comment
            continue
        if not (name.strip() and name.isprintable()):
            found[ascii(name)] = Entry(source, problem="its name is empty or not printable")
        elif entry := read_entry(source, _with_defaults(raw, document or {}), dialect, directory):
            found[name] = entry
    return found


def turned_off(document: Document, root: str) -> Callable[[str], bool]:
    """A test for the servers that a client's settings turn off by name, outside their entries."""
    gemini, project = section(document, "mcp"), claude_project(document, root)
    allowed, blocked = _names(gemini.get("allowed")), _names(gemini.get("excluded"))
    for settings in (document, project):
        for key in ("disabledMcpServers", "disabledMcpjsonServers", "deniedMcpServers"):
            blocked |= _names(settings.get(key))
    return lambda name: name in blocked or bool(allowed and name not in allowed)


def off(entry: Entry) -> Entry:
    """The entry with its server disabled."""
    server, literal = (one and replace(one, disabled=True) for one in (entry.server, entry.literal))
    return Entry(entry.source, server, literal=literal)


def claude_project(document: Document, root: str) -> Document:
    """The part of Claude Code's `.claude.json` that is about one project."""
    return section(section(document, "projects"), root)


def section(document: Document, key: str) -> Document:
    """The table under a key, or an empty one."""
    return found if isinstance(found := document.get(key), dict) else {}


def _is_entry(raw: object) -> bool:
    """Whether a table is a server's entry, and not a table of servers of which one is called `command` or `url`."""
    return isinstance(raw, dict) and has_address({key: item for key, item in raw.items() if not isinstance(item, dict)})


def _names(given: object) -> set[str]:
    items = given if isinstance(given, list) else [given]
    names = [item.get("serverName") if isinstance(item, dict) else item for item in items]
    return {name for name in names if isinstance(name, str)}


def _with_defaults(raw: Any, document: Document) -> Any:
    """An entry in which each of VS Code's `${input:ID}` carries the default that the file gives it."""
    if not isinstance(inputs := document.get("inputs"), list):
        return raw
    from cortex.util.masking import map_strings

    defaults = {
        f"${{input:{one.get('id')}}}": f"${{input:{one.get('id')}:-{one['default']}}}"
        for one in inputs
        if isinstance(one, dict) and "}" not in str(one.get("default", "}"))
    }
    return map_strings(raw, lambda text: re.sub(r"\$\{input:[^}]*\}", lambda use: defaults.get(use[0], use[0]), text))


def _parse(text: str, *, is_toml: bool) -> Document:
    try:
        if is_toml:
            import tomllib

            return tomllib.loads(text)
        try:
            document = json.loads(text)
        except ValueError:
            document = json.loads(_plain_json(text).rstrip() or "{}")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it must be an object of servers")
    return document


def _plain_json(text: str) -> str:
    """Comments and trailing commas become spaces, so that an error still has the right line and column."""
    for extension in (r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)", r",(?=\s*+[]}])"):
        text = re.sub(f"{_STRING}|{extension}", lambda found: found[1] or re.sub(".", " ", found[0]), text)
    return text
