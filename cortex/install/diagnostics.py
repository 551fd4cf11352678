"""Why an agent would pass over hooks or a server that are registered. Most of them do so without a word."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from cortex.config.zones import inside
from cortex.hooks import adapter_for
from cortex.install import entries
from cortex.install.findings import Finding, problem, warning
from cortex.install.harnesses import HOOK_SECONDS, LAYOUTS, Scope, hooks_file, servers_file, shown
from cortex.install.jsonc import extras
from cortex.install.plan import Plan
from cortex.types import CortexError

# What each takes beyond plain JSON, as seen with the real client. The others have not been tried.
_TOLERATES = {"claude": {"a byte order mark"}, "codex": set(), "gemini": {"comments"}, "copilot": set()}
_SAFE_SECONDS = 5  # a hook may wait 4 for a busy store


class Site:
    """One agent's wiring at one scope."""

    def __init__(self, name: str, scope: Scope, root: str) -> None:
        self.name, self.scope, self.root = name, scope, root
        self.hooks, self.servers = hooks_file(name, scope, root), servers_file(name, scope, root)
        self._plan = Plan(root)

    def data(self, path: str) -> Any:
        """Raises CortexError."""
        with self._plan.editing(path) as document:
            return document.data

    def get(self, path: str, *keys: str) -> Any:
        try:
            value = self.data(path)
        except CortexError:
            return None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def last(self, paths: list[str], *keys: str) -> tuple[Any, str]:
        """A setting, from the last of these files that has it, and that file."""
        found = [(value, path) for path in paths if (value := self.get(path, *keys)) is not None]
        return (found[-1][0], shown(found[-1][1], self.root)) if found else (None, "")

    def own(self, name: str) -> str:
        return os.path.join(LAYOUTS[self.name].directory(), name)

    def projects(self, name: str) -> str:
        return os.path.join(self.root, name)

    def unreadable(self) -> Iterator[Finding]:
        for path in dict.fromkeys([self.hooks, self.servers or ""]) if self.name in _TOLERATES else ():
            if path.endswith(".json") and (text := self._plan.read(path)):
                used = extras(text) | ({"a byte order mark"} if self._plan.has_mark(path) else set())
                if bad := " and ".join(sorted(used - _TOLERATES[self.name])):
                    message = f"{adapter_for(self.name).title} does not read {shown(path, self.root)}, which has {bad}"
                    yield problem(message, "Make it plain JSON.")


def find(site: Site) -> Iterator[Finding]:
    yield from site.unreadable()
    if site.servers:
        yield from _of_hooks_file(site)
    if check := _CHECKS.get(site.name):
        yield from check(site)


def _of_hooks_file(site: Site) -> Iterator[Finding]:
    layout, data, file = LAYOUTS[site.name], site.data(site.hooks), shown(site.hooks, site.root)
    for key, value in layout.header.items():
        if type(data.get(key)) is not type(value):
            yield problem(f'{file} has no valid "{key}", without which it may be skipped', f'Set "{key}": {value}.')
    limits = {key: usual for key, usual in layout.hook_options.items() if key.startswith("timeout")}
    for _, hook in entries.find_hooks(data, site.name):
        for key, usual in limits.items():
            limit, second = hook.get(key, usual), usual / HOOK_SECONDS
            fix = f"Set {key} to {usual}; it is in {'seconds' if second == 1 else 'milliseconds'}."
            if type(limit) not in (int, float):
                yield problem(f"a hook's {key} in {file} is not a number", fix)
            elif limit < _SAFE_SECONDS * second:
                level = problem if limit < second else warning
                yield level(
                    f"a hook's {key} in {file} is only {limit / second:g} s, and a late hook stops nothing", fix
                )


def _switched_off(what: str, setting: str, file: str) -> Finding:
    return problem(f"{what} turned off by {setting} in {file}", "Remove that setting.")


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _claude(site: Site) -> Iterator[Finding]:
    system = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
    managed = f"{system}/managed-settings.json"
    files = [site.own("settings.json"), *map(site.projects, (".claude/settings.json", ".claude/settings.local.json"))]
    for key, paths in (("disableAllHooks", [*files, managed]), ("allowManagedHooksOnly", [managed])):
        if (setting := site.last(paths, key))[0] is True:
            yield _switched_off("the hooks are", key, setting[1])
    for path in files if site.scope == "project" else ():
        if entries.SERVER in _listed(site.get(path, "disabledMcpjsonServers")):
            yield _switched_off("the server is", "disabledMcpjsonServers", shown(path, site.root))


def _codex(site: Site) -> Iterator[Finding]:
    own = site.own("config.toml")
    files = [own, site.projects(".codex/config.toml")]
    for key in ("hooks", "codex_hooks"):
        if (setting := site.last(files, "features", key))[0] is False:
            yield _switched_off("the hooks are", f"features.{key}", setting[1])
    if site.scope == "project" and not any(
        site.get(own, "projects", directory, "trust_level") == "trusted" for directory in _checkouts(site.root)
    ):
        yield problem(
            "the project is not trusted, so its hooks and server are skipped", "Start `codex` here, and agree."
        )
    waiting = []
    for keys, hook in entries.find_hooks(site.data(site.hooks), "codex"):
        event = re.sub(r"(?<=.)(?=[A-Z])", "_", str(keys[1])).lower()
        state = ("hooks", "state", f"{site.hooks}:{event}:{keys[2]}:{keys[4]}")
        trusted, expected = site.get(own, *state, "trusted_hash"), _codex_hash(event, hook)
        if not trusted or (expected and trusted != expected) or site.get(own, *state, "enabled") is False:
            waiting.append(str(keys[1]))
    if waiting:
        message = f"hooks that are not approved as they stand are skipped: {', '.join(waiting)}"
        yield problem(message, "Approve them with /hooks in `codex`.")
    if site.last(files, entries.GRACE)[0] != 0 and not site.last(files, "mcp_servers", entries.SERVER, "required")[0]:
        yield warning("a turn can start before the server is up", f"Set {entries.GRACE} = 0 in its config.toml.")


def _codex_hash(event: str, hook: dict[str, Any]) -> str:
    """What Codex stores on approval. Empty for an entry with keys whose part in it is unknown."""
    if hook.keys() != {"type", "command", "timeout"}:
        return ""
    identity = json.dumps(
        {"event_name": event, "hooks": [{**hook, "async": False}]},
        sort_keys=True,
        separators=(",", ":"),
        ensure_ascii=False,
    )
    return "sha256:" + hashlib.sha256(os.fsencode(identity)).hexdigest()


def _checkouts(root: str) -> Iterator[str]:
    """The project, and the main checkout of which it is a linked worktree."""
    yield root
    if os.path.isfile(pointer := os.path.join(root, ".git")):
        with open(pointer, errors="replace") as file:
            yield file.read(4096).removeprefix("gitdir: ").partition("/.git/worktrees/")[0]


def _gemini(site: Site) -> Iterator[Finding]:
    files = [site.own("settings.json"), site.projects(".gemini/settings.json")]
    if (setting := site.last(files, "hooksConfig", "enabled"))[0] is False:
        yield _switched_off("the hooks are", "hooksConfig.enabled", setting[1])
    hooks = [hook for _, hook in entries.find_hooks(site.data(site.hooks), "gemini")]
    for path in files:
        if any(
            hook.get("name", hook["command"]) in _listed(site.get(path, "hooksConfig", "disabled")) for hook in hooks
        ):
            yield _switched_off("a hook is", "hooksConfig.disabled", shown(path, site.root))
        allowed = site.get(path, "mcp", "allowed")
        if entries.SERVER in _listed(site.get(path, "mcp", "excluded")):
            yield _switched_off("the server is", "mcp.excluded", shown(path, site.root))
        elif allowed and entries.SERVER not in _listed(allowed):
            yield problem(f"mcp.allowed in {shown(path, site.root)} leaves the server out", 'Add "cortex" to it.')
    if not _gemini_trusts(site):
        yield problem(
            "the directory is not trusted, so hooks or the server are skipped", "Start `gemini` here, and agree."
        )


def _gemini_trusts(site: Site) -> bool:
    if os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return True
    if site.get(site.own("settings.json"), "security", "folderTrust", "enabled") is False:
        return True
    rules = site.get(site.own("trustedFolders.json")) or {}
    covering = [
        (len(directory), rule != "DO_NOT_TRUST")
        for directory, rule in rules.items()
        if inside(site.root, os.path.realpath(os.path.dirname(directory) if rule == "TRUST_PARENT" else directory))
    ]
    return bool(covering) and max(covering)[1]


def _copilot(site: Site) -> Iterator[Finding]:
    own = [site.own("config.json"), site.own("settings.json")]
    files = [*own, *(site.projects(f".github/copilot/{name}.json") for name in ("settings", "settings.local"))]
    borrowed = [site.projects(f".claude/{name}.json") for name in ("settings", "settings.local")]  # it obeys these too
    for paths in ([*files, site.hooks], borrowed):
        if (setting := site.last(paths, "disableAllHooks"))[0] is True:
            yield _switched_off("the hooks are", "disableAllHooks", setting[1])
    trusted = [
        item for path in own for key in ("trustedFolders", "trusted_folders") for item in _listed(site.get(path, key))
    ]
    if site.scope == "project" and not any(
        inside(site.root, os.path.realpath(str(directory))) for directory in trusted
    ):
        yield problem(
            "the directory is not trusted, so its hooks are skipped", "Start `copilot` here, and trust it for good."
        )


_CHECKS: dict[str, Callable[[Site], Iterator[Finding]]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "copilot": _copilot,
}
