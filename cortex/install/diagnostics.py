"""Find the settings that make a harness skip hooks or a server that are installed. Most harnesses do so silently.

Each harness has its own switches and its own trust step, so each has a check here. The checks only read files.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cortex.config.zones import inside
from cortex.data.jsonc import extensions_in
from cortex.hooks import adapter_for
from cortex.install import entries
from cortex.install.findings import Finding, problem, warning
from cortex.install.harnesses import HOOK_SECONDS, LAYOUTS, Scope, display_path, hooks_file, servers_file
from cortex.install.plan import Plan
from cortex.types import CortexError
from cortex.util import log

# What each harness accepts beyond plain JSON, as seen with the real client. The others have not been tried.
_TOLERATES = {"claude": {"a byte order mark"}, "codex": set(), "gemini": {"comments"}, "copilot": set()}
_LEAST_SAFE_TIMEOUT = 5  # seconds; a hook may wait 4 for a busy store


class _Setting(NamedTuple):
    value: Any  # None if no file has it
    file: str


class HarnessSettings:
    """Read access to one harness's settings files, for one scope and project."""

    def __init__(self, name: str, scope: Scope, root: str) -> None:
        self.name, self.scope, self.root = name, scope, root
        self.hooks, self.servers = hooks_file(name, scope, root), servers_file(name, scope, root)
        self._plan = Plan(root)

    def data(self, path: str) -> Any:
        """A file's parsed content, which is empty if there is no file. Raises CortexError if it is malformed."""
        with self._plan.editing(path) as document:
            return document.data

    def get(self, path: str, *keys: str) -> Any:
        """The value at these keys, or None if it is missing or the file cannot be read."""
        try:
            value = self.data(path)
        except CortexError:
            log.exception("cannot read %s", path)
            return None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def last(self, paths: list[str], *keys: str) -> _Setting:
        """A setting from the last of these files that has it, since later files override earlier ones."""
        for path in reversed(paths):
            if (value := self.get(path, *keys)) is not None:
                return _Setting(value, display_path(path, self.root))
        return _Setting(None, "")

    def user_file(self, name: str) -> str:
        return os.path.join(LAYOUTS[self.name].directory(), name)

    def project_file(self, name: str) -> str:
        return os.path.join(self.root, name)

    def unreadable(self) -> Iterator[Finding]:
        """Problems for the files that use syntax which this harness rejects, such as comments."""
        for path in dict.fromkeys([self.hooks, self.servers or ""]) if self.name in _TOLERATES else ():
            if path.endswith(".json") and (text := self._plan.read(path)):
                used = extensions_in(text) | ({"a byte order mark"} if self._plan.has_byte_order_mark(path) else set())
                if bad := " and ".join(sorted(used - _TOLERATES[self.name])):
                    message = (
                        f"{adapter_for(self.name).title} does not read {display_path(path, self.root)}, which has {bad}"
                    )
                    yield problem(message, "Make it plain JSON.")


def find(settings: HarnessSettings) -> Iterator[Finding]:
    """Everything in these settings that would keep the harness from using Cortex."""
    yield from settings.unreadable()
    if settings.servers:
        yield from _check_hooks_file(settings)
    if check := _CHECKS.get(settings.name):
        yield from check(settings)


def _check_hooks_file(settings: HarnessSettings) -> Iterator[Finding]:
    """Check the keys that the file must have, and each hook's time limit."""
    layout, data, file = (
        LAYOUTS[settings.name],
        settings.data(settings.hooks),
        display_path(settings.hooks, settings.root),
    )
    for key, value in layout.header.items():
        if type(data.get(key)) is not type(value):
            yield problem(f'{file} has no valid "{key}", without which it may be skipped', f'Set "{key}": {value}.')
    limits = {key: usual for key, usual in layout.hook_options.items() if key.startswith("timeout")}
    for _, hook in entries.find_hooks(data, settings.name):
        for key, usual in limits.items():
            # Harnesses count in seconds or in milliseconds. `second` is one second in this one's unit.
            limit, second = hook.get(key, usual), usual / HOOK_SECONDS
            fix = f"Set {key} to {usual}; it is in {'seconds' if second == 1 else 'milliseconds'}."
            if type(limit) not in (int, float):
                yield problem(f"a hook's {key} in {file} is not a number", fix)
            elif limit < _LEAST_SAFE_TIMEOUT * second:
                level = problem if limit < second else warning
                yield level(
                    f"a hook's {key} in {file} is only {limit / second:g} s, and a late hook stops nothing", fix
                )


def _switched_off(what: str, setting: str, file: str) -> Finding:
    return problem(f"{what} turned off by {setting} in {file}", "Remove that setting.")


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _check_claude(settings: HarnessSettings) -> Iterator[Finding]:
    system = "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
    managed = f"{system}/managed-settings.json"
    files = [
        settings.user_file("settings.json"),
        *map(settings.project_file, (".claude/settings.json", ".claude/settings.local.json")),
    ]
    for key, paths in (("disableAllHooks", [*files, managed]), ("allowManagedHooksOnly", [managed])):
        if (setting := settings.last(paths, key)).value is True:
            yield _switched_off("the hooks are", key, setting.file)
    for path in files if settings.scope == "project" else ():
        if entries.SERVER in _as_list(settings.get(path, "disabledMcpjsonServers")):
            yield _switched_off("the server is", "disabledMcpjsonServers", display_path(path, settings.root))


def _check_codex(settings: HarnessSettings) -> Iterator[Finding]:
    own = settings.user_file("config.toml")
    files = [own, settings.project_file(".codex/config.toml")]
    for key in ("hooks", "codex_hooks"):
        if (setting := settings.last(files, "features", key)).value is False:
            yield _switched_off("the hooks are", f"features.{key}", setting.file)
    if settings.scope == "project" and not any(
        settings.get(own, "projects", directory, "trust_level") == "trusted" for directory in _checkouts(settings.root)
    ):
        yield problem(
            "the project is not trusted, so its hooks and server are skipped", "Start `codex` here, and agree."
        )
    waiting = []
    for keys, hook in entries.find_hooks(settings.data(settings.hooks), "codex"):
        event = re.sub(r"(?<=.)(?=[A-Z])", "_", str(keys[1])).lower()
        state = ("hooks", "state", f"{settings.hooks}:{event}:{keys[2]}:{keys[4]}")
        trusted, expected = settings.get(own, *state, "trusted_hash"), _codex_hash(event, hook)
        if not trusted or (expected and trusted != expected) or settings.get(own, *state, "enabled") is False:
            waiting.append(str(keys[1]))
    if waiting:
        message = f"hooks that are not approved in their present form are skipped: {', '.join(waiting)}"
        yield problem(message, "Approve them with /hooks in `codex`.")
    if (
        settings.last(files, entries.STARTUP_GRACE).value != 0
        and not settings.last(files, "mcp_servers", entries.SERVER, "required").value
    ):
        yield warning(
            "a turn can start before the server is up", f"Set {entries.STARTUP_GRACE} = 0 in its config.toml."
        )


def _codex_hash(event: str, hook: dict[str, Any]) -> str:
    """The hash that Codex stores when a hook is approved. Empty if the hook has keys whose effect on it is unknown."""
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
    """The project's root and, if it is a linked worktree, that of the main checkout. Codex accepts trust in either."""
    yield root
    if os.path.isfile(pointer := os.path.join(root, ".git")):
        with open(pointer, errors="replace") as file:
            yield file.read(4096).removeprefix("gitdir: ").partition("/.git/worktrees/")[0]


def _check_gemini(settings: HarnessSettings) -> Iterator[Finding]:
    files = [settings.user_file("settings.json"), settings.project_file(".gemini/settings.json")]
    if (setting := settings.last(files, "hooksConfig", "enabled")).value is False:
        yield _switched_off("the hooks are", "hooksConfig.enabled", setting.file)
    hooks = [hook for _, hook in entries.find_hooks(settings.data(settings.hooks), "gemini")]
    for path in files:
        if any(
            hook.get("name", hook["command"]) in _as_list(settings.get(path, "hooksConfig", "disabled"))
            for hook in hooks
        ):
            yield _switched_off("a hook is", "hooksConfig.disabled", display_path(path, settings.root))
        allowed = settings.get(path, "mcp", "allowed")
        if entries.SERVER in _as_list(settings.get(path, "mcp", "excluded")):
            yield _switched_off("the server is", "mcp.excluded", display_path(path, settings.root))
        elif allowed and entries.SERVER not in _as_list(allowed):
            yield problem(
                f"mcp.allowed in {display_path(path, settings.root)} leaves the server out", 'Add "cortex" to it.'
            )
    if not _gemini_trusts(settings):
        yield problem(
            "the directory is not trusted, so hooks or the server are skipped", "Start `gemini` here, and agree."
        )


def _gemini_trusts(settings: HarnessSettings) -> bool:
    """Whether Gemini CLI trusts the project. Of the rules that cover it, the one with the longest path counts."""
    if os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return True
    if settings.get(settings.user_file("settings.json"), "security", "folderTrust", "enabled") is False:
        return True
    rules = settings.get(settings.user_file("trustedFolders.json")) or {}
    covering = [
        (len(directory), rule != "DO_NOT_TRUST")
        for directory, rule in rules.items()
        if inside(settings.root, os.path.realpath(os.path.dirname(directory) if rule == "TRUST_PARENT" else directory))
    ]
    return bool(covering) and max(covering)[1]


def _check_copilot(settings: HarnessSettings) -> Iterator[Finding]:
    own = [settings.user_file("config.json"), settings.user_file("settings.json")]
    files = [*own, *(settings.project_file(f".github/copilot/{name}.json") for name in ("settings", "settings.local"))]
    borrowed = [
        settings.project_file(f".claude/{name}.json") for name in ("settings", "settings.local")
    ]  # Copilot obeys these too
    for paths in ([*files, settings.hooks], borrowed):
        if (setting := settings.last(paths, "disableAllHooks")).value is True:
            yield _switched_off("the hooks are", "disableAllHooks", setting.file)
    trusted = [
        item
        for path in own
        for key in ("trustedFolders", "trusted_folders")
        for item in _as_list(settings.get(path, key))
    ]
    if settings.scope == "project" and not any(
        inside(settings.root, os.path.realpath(str(directory))) for directory in trusted
    ):
        yield problem(
            "the directory is not trusted, so its hooks are skipped", "Start `copilot` here, and trust it permanently."
        )


_CHECKS: dict[str, Callable[[HarnessSettings], Iterator[Finding]]] = {
    "claude": _check_claude,
    "codex": _check_codex,
    "gemini": _check_gemini,
    "copilot": _check_copilot,
}
