"""A server's list of tools: fetch it, apply `includeTools` and `excludeTools`, and tell which tools are destructive."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

import mcp_types
from mcp import Client

from cortex.config.settings import Server

_MAX_PAGES = 1000

_DESTROYS = re.compile(
    r"(delete|remove|destroy|purge|truncate|erase|terminate|revoke)(?![dsr]$|e[dr]$|ing$|ment$|able$)\w*"
    r"|del|rm|rmdir|unlink|drop|wipe|nuke|kill|prune|reset|clear|flush(all|db)?|discard|overwrite|expunge|trash"
    r"|uninstall|unpublish|deprovision|teardown|shutdown"
)
# After one of these, a destructive word names what is looked at or taken back: `get_delete_status`, `undo_delete`.
_HARMLESS = re.compile(r"get|show|describe|explain|preview|simulate|estimate|is|can|has|undo|restore|cancel")
# These can be nouns too, so a destructive word that ends the name is still the verb: `mailing_list_delete`.
_HARMLESS_OR_NOUN = re.compile(r"list|read|search|find|query|view|fetch|check|count|lookup|validate")
_PHRASES = {"drag and drop": "drag", "drag drop": "drag", "drop down": "dropdown", "force push": "overwrite"}


async def fetch(client: Client, server: Server) -> list[mcp_types.Tool]:
    """The tools that the settings allow. Paging stops at the last page, or if the server repeats a cursor."""
    tools: dict[str, mcp_types.Tool] = {}
    cursors: list[str | None] = [None]
    while len(cursors) <= _MAX_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        tools.update((tool.name, tool) for tool in page.tools)
        if page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return [tools[name] for name in allowed(tools, server)]


def allowed(names: Collection[str], server: Server) -> list[str]:
    """As in Gemini CLI, exclusion wins, and an empty `includeTools` allows nothing."""
    included = set(names) if server.includeTools is None else _named(server.includeTools, names)
    excluded = _named(server.excludeTools, names)
    return [name for name in names if name in included and name not in excluded]


def unmatched(names: Collection[str], server: Server) -> list[str]:
    """The entries of the two lists that name no tool."""
    return [entry for entry in (*(server.includeTools or ()), *server.excludeTools) if not _named([entry], names)]


def _named(entries: Iterable[str], names: Collection[str]) -> set[str]:
    """An entry is a tool's name, that name as a program spells it, or a glob. Gemini CLI also allows `name(...)`."""
    found: set[str] = set()
    for entry in entries:
        wanted = entry if entry in names else entry.partition("(")[0].strip()
        alike = (name for name in names if fnmatchcase(_spelled(name), _spelled(wanted)))
        found.update([wanted] if wanted in names else alike)
    return found


def _spelled(name: str) -> str:
    return re.sub(r"[^\w*?]", "_", name)


def marked_destructive(hints: mcp_types.ToolAnnotations | None) -> bool | None:
    """What the annotations say, or None if they do not. For a tool that writes, the protocol's default is true."""
    if hints is None or (hints.read_only_hint is None and hints.destructive_hint is None):
        return None
    return not hints.read_only_hint and hints.destructive_hint is not False


def sounds_destructive(name: str) -> bool:
    """Whether a name, in any case style, has a destructive word as its verb, or as one of the verbs around an `and`."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    text = " ".join(re.findall(r"[a-z]+", spaced.lower()))
    for phrase, meaning in _PHRASES.items():
        text = text.replace(phrase, meaning)
    return any(_destroys(clause.split()) for clause in re.split(r"\b(?:and|or|then)\b", text))


def _destroys(words: list[str]) -> bool:
    for at, word in enumerate(words):
        if _HARMLESS.fullmatch(word):
            return False
        if _HARMLESS_OR_NOUN.fullmatch(word):
            return words[-1] != "trash" and any(map(_DESTROYS.fullmatch, words[at + 1 :][-1:]))
        if _DESTROYS.fullmatch(word):
            return True
    return False
