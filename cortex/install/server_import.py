"""Plan and make the changes with which Cortex takes over the MCP servers of harnesses.

A project's servers go to its `cortex.toml`, and the user's to the user's own. Either file may be committed, so tokens
are stored apart. An entry that is already there is never changed, and neither is any file of a harness.
"""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from cortex.config import loading, sources
from cortex.config.directories import settings_directory
from cortex.config.servers import KEY, WHOLE_FILE, Entry, is_within, starts_alike, variables
from cortex.config.settings import Server
from cortex.config.trust.files import File
from cortex.config.trust.policy import AcceptedPolicy, TrustedSettings
from cortex.install import harness_servers
from cortex.install.harness_servers import CLIENTS, Found
from cortex.install.harnesses import Scope, display_path, is_detected
from cortex.install.plan import Plan
from cortex.install.server_tokens import holds_token, without_tokens
from cortex.types import CortexError

_SETTINGS = "cortex.toml"


@dataclass
class Item:
    """What becomes of one server, which several harnesses may have."""

    found: Found
    agents: list[str]
    action: Literal["add", "keep", "skip"] = "add"  # `keep` is for one that Cortex has already
    notes: list[str] = field(default_factory=list)
    server: Server | None = None  # as Cortex will have it; None for an entry that only turns a user's server off
    tokens: dict[str, str] = field(default_factory=dict)  # those that are not stored yet
    is_copy: bool = False  # Cortex has an entry of its own, so the harness can do without its one


class ServerImport:
    """The plan. Nothing is written before `apply`. Raises CortexError if Cortex's own settings cannot be edited."""

    def __init__(self, root: str, agents: Sequence[str], scopes: Collection[Scope]) -> None:
        self.root, self.plan = root, Plan(root)
        self.items: list[Item] = []
        for agent in agents or CLIENTS:
            for found in harness_servers.find(agent, root):
                # `.mcp.json` alone is no sign that Copilot CLI is in use.
                if found.scope in scopes and (
                    agents or agent != "copilot" or is_detected(agent, root) or _is_own(found)
                ):
                    self._collect(found)
        for scope in scopes:
            if items := [item for item in self.items if item.found.scope == scope and item.action == "add"]:
                self._plan_scope(scope, items)
        self._require_nothing_waiting()

    @property
    def has_changes(self) -> bool:
        return bool(self.plan.changes) or any(item.tokens for item in self.items)

    def path(self, scope: Scope) -> str:
        return os.path.join(self.root if scope == "project" else settings_directory(), _SETTINGS)

    def apply(self) -> None:
        """Store the tokens, write the settings, and trust the project's new servers, but nothing else."""
        self._require_nothing_waiting()
        record = TrustedSettings.read(self.root)
        for scope, owner in (("user", ""), ("project", self.root)):
            mine = [item for item in self.items if item.found.scope == scope]
            if tokens := {name: value for item in mine for name, value in item.tokens.items()}:
                variables.store(owner, tokens)
        changes = [change for change in self.plan.changes if change.path == self.path("project")]
        self.plan.apply()
        for change in changes:
            # A command of the agent's may be running, and then the change would otherwise wait for trust.
            policy = AcceptedPolicy(self.root)
            content = change.encoding.mark + change.encoding.encode(change.new or "")
            policy.accept({_SETTINGS: File(content, os.access(change.path, os.X_OK))}, policy.record.trusted)
            added = [item for item in self.items if item.action == "add" and item.found.scope == "project"]
            record.settings += [(KEY, {item.found.name: item.server}) for item in added if item.server]
            record.write(self.root)

    def _require_nothing_waiting(self) -> None:
        """Editing a file with a waiting change would put the agent's change in force along with the user's."""
        is_edited = any(change.path == self.path("project") for change in self.plan.changes)
        if is_edited and _SETTINGS in AcceptedPolicy(self.root).record.waiting:
            raise CortexError(f"a change to {_SETTINGS} is waiting; run `cortex trust`, or undo the change, first")

    def _collect(self, found: Found) -> None:
        """Add a server, or join it to the same one of another harness."""
        entry = found.entry
        rivals = [item for item in self.items if item.found[1:3] == found[1:3]]
        if entry.problem or (entry.server and holds_token(entry.server.headersHelper)):
            why = entry.problem or "its headersHelper holds a token; move that command into a script"
            if not any(item.found.entry.source == entry.source for item in rivals):
                self.items.append(Item(found, [found.agent], "skip", [why]))
            return
        if not (first := next((item for item in rivals if item.action == "add"), None)):
            self.items.append(Item(found, [found.agent], server=entry.server))
            return
        ours, theirs = first.server, entry.server
        if ours and theirs and (starts_alike(ours, theirs) or first.found.entry.source == entry.source):
            first.agents.append(found.agent)
            first.server, first.found = (
                _strictest(ours, theirs),
                first.found._replace(asks=first.found.asks or found.asks),
            )
            if not (is_within(ours, theirs) and is_within(theirs, ours)) and starts_alike(ours, theirs):
                first.notes.append("the agents restrict it differently, so it gets the restrictions of all")
        elif ours or theirs:
            title = CLIENTS[first.found.agent].title
            why = f"{title} has a different server of this name, which comes first; rename one to import both"
            self.items.append(Item(found, [found.agent], "skip", [why]))

    def _plan_scope(self, scope: Scope, items: list[Item]) -> None:
        path = self.path(scope)
        existing, users = self._existing(scope), self._existing("user")
        try:
            stored = variables.stored(self.root if scope == "project" else "")
        except ValueError as error:
            raise CortexError(str(error)) from None
        used = {name: variables_in(entry.server) for name, entry in existing.items()}
        for item in items:
            name, given, tokens = item.found.name, item.server, dict[str, str]()
            if given:
                taken = {variable for other, names in used.items() if other != name for variable in names}
                item.server, tokens = without_tokens(f"MCP_{'USER_' if scope == 'user' else ''}{name}", given, taken)
            if name in existing:
                self._compare(item, given, existing[name])
            elif not given and name in users:  # the user may have turned the original off after an earlier import
                item.action = "skip"
                item.notes = [f"it is off there in this project; to turn Cortex's off too, set {KEY}.{name}.disabled"]
            else:
                used[name], item.is_copy = set(tokens), True
                with self.plan.editing(path) as document:
                    _put(document, name, _table(item.server))
            if item.action == "add" or (item.action == "keep" and tokens.keys() <= used[name]):
                item.tokens = {variable: value for variable, value in tokens.items() if stored.get(variable) != value}
            if item.action == "add" and item.found.asks:
                item.notes.append("Codex asks before its tools; Cortex asks only before destructive ones")

    def _existing(self, scope: Scope) -> dict[str, Entry]:
        content = loading.read_small(path := self.path(scope))
        return dict(loading.parse(path, content, self.root).get(KEY, {})) if content else {}

    def _compare(self, item: Item, given: Server | None, known: Entry) -> None:
        """Settle a server whose name Cortex has already. `given` still has its tokens."""
        where = display_path(known.source, self.root)
        forms = [form for form in (item.server, given) if form and known.server and starts_alike(known.server, form)]
        is_off = known.server.disabled if known.server else not known.problem
        if forms or (not given and is_off):
            item.action, item.is_copy = "keep", known.source != item.found.entry.source
            item.notes = []
            # The user was told to disable the original, so that alone is nothing to report.
            if known.server and forms and not is_within(known.server, replace(forms[0], disabled=False)):
                item.notes.append("that entry allows more tools; remove it and import again to take these lists")
        else:
            item.action = "skip"
            item.notes = [
                f"{where} has a different entry of this name, which stays; remove or rename it to import this"
            ]


def _is_own(found: Found) -> bool:
    return os.path.basename(found.entry.source) != ".mcp.json" and found.name != WHOLE_FILE


def _strictest(one: Server, other: Server) -> Server:
    included = one.includeTools
    if other.includeTools is not None:
        included = tuple(name for name in other.includeTools if included is None or name in included)
    excluded = tuple(dict.fromkeys((*one.excludeTools, *other.excludeTools)))
    return replace(one, disabled=one.disabled or other.disabled, includeTools=included, excludeTools=excluded)


def variables_in(server: Server | None) -> set[str]:
    """The names of the variables that an entry uses."""
    return set(map(variables.name_of, re.finditer(variables.REFERENCE, msgspec.json.encode(server).decode())))


def _table(server: Server | None) -> dict[str, Any]:
    """A server as it is written in the settings, without the keys that have their default."""
    if not server:
        return {"disabled": True}
    usual = Server(command="unused")
    table = msgspec.json.decode(msgspec.json.encode(server))
    table = {
        key: value for key, value in table.items() if key == "command" or getattr(server, key) != getattr(usual, key)
    }
    if "oauth" in table:
        table["oauth"] = {key: value for key, value in table["oauth"].items() if value}
    return table | ({"timeout": int(server.timeout)} if "timeout" in table and server.timeout % 1 == 0 else {})


def _put(document: Any, name: str, table: dict[str, Any]) -> None:
    """If `mcpServers` names a file, it cannot be a table too. The setting's other spelling then takes the server."""
    if not (keys := [key for key in sources.SERVER_KEYS if isinstance(document.data.get(key, {}), dict)]):
        raise ValueError(f"{KEY} is not a table, so no server can be added")
    if keys[0] in document.data:
        document.put([keys[0], name], table)
    else:
        document.put([keys[0]], {name: table})
