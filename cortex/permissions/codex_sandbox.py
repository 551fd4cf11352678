"""Codex's sandbox: what its commands may read, write and reach.

Codex resolves its settings into a permission profile: paths with `read`, `write` or `deny`, of which the deepest
decides, and a switch for the network. It sends that with each call to a server that asks for it, so a change in the
middle of a session counts. The settings then only say which file to name. Without it, the same profile is worked out
from the settings, and from the mode if the call names that.
"""

import glob
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cortex.config.file_limits import FileLimits
from cortex.config.zones import inside, inside_any
from cortex.permissions.codex_config import Config, Found
from cortex.permissions.harness import home, option_values
from cortex.permissions.model import Permissions, Rule, Setting, Subject, SubjectKind, Unsupported
from cortex.permissions.sources import strings, table

_SESSION = "this Codex session"
_LEGACY = "sandbox_workspace_write"
_BUILT_IN = {":read-only": "read-only", ":workspace": "workspace-write", ":danger-full-access": "danger-full-access"}
_PROTECTED = (".git", ".codex", ".agents", ".aws")  # read-only in each writable root
_MINIMAL = ("/bin", "/sbin", "/usr", "/etc", "/lib", "/lib64", "/nix/store", "/dev", "/proc", "/System", "/Library")
_ACCESS = ("deny", "write", "read")  # of two entries for one path, the earlier wins
_FILES: tuple[SubjectKind, ...] = ("read", "search", "edit")


class _Entry(NamedTuple):
    path: str  # a real path, or a glob
    access: str
    setting: Setting | None = None  # if it is the user's own
    is_glob: bool = False


class Sandbox:
    def __init__(self, config: Config) -> None:
        self._config, self._harness, self._cwd = config, config.harness, config.cwd
        self._unsupported: list[Unsupported] = []
        self._told = table(self._harness.call.get("permissionProfile"))
        self.profiles: list[str] = []  # the user's own permission profile, and those that it extends
        self.mode, self._setting = self._choose()

    def permissions(self) -> Permissions:
        if self._harness.environ.get("CODEX_THREAD_ID") and not self._harness.call:
            # Codex has started this process as a command, so it is in the sandbox already, or the user has let it out.
            is_offline = bool(self._harness.environ.get("CODEX_SANDBOX_NETWORK_DISABLED"))
            return Permissions(offline=self._network_setting() if is_offline else None)
        entries, has_network = self._state()
        offline = None if has_network else self._network_setting()
        if entries is None:
            return Permissions(unsupported=tuple(self._unsupported), offline=offline)
        entries.sort(key=lambda entry: (not entry.is_glob, -len(entry.path), _ACCESS.index(entry.access)))
        entries = [entry for at, entry in enumerate(entries) if all(entry.path != one.path for one in entries[:at])]
        limits = self._limits(entries)
        rules = (*self._rules(entries), *self._rules_for_the_rest(entries, limits))
        if not limits.writable:
            files = limits if limits.hidden else None
            return Permissions(rules, tuple(self._unsupported), read_only=self._setting, files=files)
        if not self._harness.call and any(entry.path == f"{self._cwd}/.git" for entry in entries):
            self._cannot(self._setting, "the rest is kept, but commands may write to .git, so that they can commit")
        return Permissions(rules, tuple(self._unsupported), offline=offline, files=limits)

    def _choose(self) -> tuple[str, Setting]:
        """The mode, which is empty if it is unknown or a profile has none, and the setting that selects it."""
        legacy, named = self._config.get("sandbox_mode"), self._config.get("default_permissions")
        told = self._harness.call.get("sandbox_mode")
        mode, setting = legacy.value, Setting(f'sandbox_mode = "{legacy.value}"', legacy.source)
        if named.rank > legacy.rank:
            name, setting = named.value, Setting(f'default_permissions = "{named.value}"', named.source)
            while isinstance(name, str) and name not in (*_BUILT_IN, *self.profiles):
                self.profiles.append(name)
                name = self._config.get("permissions", name, "extends").value
            mode = _BUILT_IN.get(str(name))
            if self.profiles and told != "danger-full-access":
                return mode or "", setting
            self.profiles = []
        if isinstance(told, str) and told != mode:
            return told, Setting(f'sandbox_mode = "{told}"', _SESSION)
        if setting.source and mode not in _BUILT_IN.values():
            self._cannot(setting, "Cortex does not know this mode")
            return "", setting
        return mode or "", setting if mode else Setting("the permission profile", _SESSION)

    def _state(self) -> tuple[list[_Entry] | None, bool]:
        """The entries, or None if files are not restricted, and whether commands have the network."""
        configured = list(self._configured_entries())
        if kind := self._told.get("type"):
            has_network = kind == "disabled" or self._told.get("network") == "enabled"
            if kind != "managed" or table(self._told, "file_system").get("type") == "unrestricted":
                return None, has_network
            settings = {(entry.path, entry.access): entry.setting for entry in configured}
            told = [one._replace(setting=settings.get((one.path, one.access))) for one in self._told_entries()]
            return told, has_network
        if self._harness.call.get("sandbox_mode") == "read-only":
            configured = [one._replace(access="read") if one.access == "write" else one for one in configured]
        elif not self.profiles and self.mode not in ("read-only", "workspace-write"):
            return None, True
        return configured, self._network_switch().value is True

    def _told_entries(self) -> Iterator[_Entry]:
        listed = table(self._told, "file_system").get("entries")
        for entry in map(table, listed if isinstance(listed, list) else ()):
            where, special = table(entry, "path"), table(entry, "path", "value")
            if isinstance(path := where.get("path", where.get("pattern")), str):
                yield from self._entries(path, entry.get("access"), may_be_glob="pattern" in where)
            else:
                yield from self._entries(f":{special.get('kind')}", entry.get("access"), special.get("subpath") or "")

    def _configured_entries(self) -> Iterator[_Entry]:
        config = self._config
        if self.mode:
            yield _Entry("/", "read")
        if self.mode == "workspace-write":
            for name, key in ((":slash_tmp", "exclude_slash_tmp"), (":tmpdir", "exclude_tmpdir_env_var")):
                if self.profiles or config.get(_LEGACY, key).value is not True:
                    yield from self._entries(name, "write")
            yield from self._entries(":workspace_roots", "write")
            for name in _PROTECTED:
                yield from self._entries(":workspace_roots", "read", name)
        own: dict[str, _Entry] = {}
        for profile in reversed(self.profiles):
            for key, found in config.items("permissions", profile, "filesystem").items():
                is_table = isinstance(found.value, dict)
                parts = config.items("permissions", profile, "filesystem", key) if is_table else {"": found}
                for below, part in parts.items() if key != "glob_scan_max_depth" else ():
                    setting = Setting(f'"{below or key}" = "{part.value}"', part.source)
                    own |= {entry.path: entry for entry in self._entries(key, part.value, below, setting)}
        yield from own.values()
        required = config.requirements
        for path in strings(table(required.data, "permissions", "filesystem").get("deny_read")):
            setting = Setting(f'deny_read = ["{path}"]', required.source)
            path = path if path.startswith("~") else os.path.join(os.path.dirname(required.source), path)
            yield from self._entries(path, "deny", "", setting)

    def _entries(
        self, key: str, access: Any, below: Any = "", setting: Setting | None = None, may_be_glob: bool = True
    ) -> Iterator[_Entry]:
        """One for each directory that a key stands for."""
        access = "deny" if access == "none" else access
        bases = self._directories(key)
        if bases is None or access not in _ACCESS or not isinstance(below, str) or "\0" in key + below:
            if access != "write":
                self._cannot(setting or Setting(f"{key} = {access}", _SESSION), "Cortex does not know this entry")
            return
        is_glob = (
            may_be_glob and access == "deny" and glob.has_magic(f"{key}/{below}".removesuffix("/").removesuffix("/**"))
        )
        for base in bases:
            if is_glob:
                start = glob.escape(base) if key.startswith(":") else base
                yield _Entry(os.path.normpath(os.path.join(start, below)), access, setting, is_glob=True)
            else:
                path = os.path.normpath(os.path.join(base, below)).removesuffix("/**") or "/"
                yield _Entry(os.path.realpath(path), access, setting)

    def _directories(self, key: str) -> list[str] | None:
        if key in (":workspace_roots", ":project_roots", ":cwd"):
            # Without Codex's word on its directory, the session's workspace is taken to be one of its own.
            roots = [self._cwd, *([] if self._told else [self._harness.workspace])]
            roots += option_values(self._harness, "--add-dir")
            for profile in self.profiles:
                listed = self._config.items("permissions", profile, "workspace_roots")
                roots += (path for path, found in listed.items() if found.value is True)
            if not self.profiles:
                found = self._config.get(_LEGACY, "writable_roots")
                base = os.path.dirname(found.source) or self._cwd
                roots += (self._absolute(path, base) for path in strings(found.value))
            return [self._absolute(path, self._cwd) for path in dict.fromkeys(roots) if path and "\0" not in path]
        if not key.startswith(":"):
            return [self._absolute(key, self._cwd)]
        tmpdir = [path for path in [self._harness.environ.get("TMPDIR", "")] if os.path.isabs(path)]
        return {":root": ["/"], ":minimal": list(_MINIMAL), ":slash_tmp": ["/tmp"], ":tmpdir": tmpdir}.get(key)

    def _absolute(self, path: str, base: str) -> str:
        return os.path.join(base, re.sub(r"^~(?=/|$)", lambda _: home(self._harness.environ), path))

    def _network_switch(self) -> Found:
        if not self.profiles:
            return self._config.get(_LEGACY, "network_access")
        switches = (self._config.get("permissions", name, "network", "enabled") for name in self.profiles)
        return next((found for found in switches if found.source), Found())

    def _network_setting(self) -> Setting:
        key = f"permissions.{self.profiles[0]}.network.enabled" if self.profiles else f"{_LEGACY}.network_access"
        found = self._network_switch()
        if found.value is True or (self._setting.text.startswith("default_permissions") and not self.profiles):
            return self._setting  # that key is not what decides
        if found.source:
            return Setting(f"{key} = false", found.source)
        return Setting(key, f"{self._config.user_file} (off unless it is set to true)")

    def _limits(self, entries: list[_Entry]) -> FileLimits:
        setting = str(self._setting)
        if not self.profiles and self.mode == "workspace-write":
            source = self._config.get(_LEGACY).source or self._config.user_file
            setting += f", with the directories of {Setting(_LEGACY, source)}"
        return FileLimits(
            setting,
            writable=tuple(entry.path for entry in entries if entry.access == "write"),
            read_only=tuple(entry.path for entry in entries if entry.access != "write" and not entry.is_glob),
            hidden=tuple(path for entry in entries if entry.access == "deny" for path in self._hidden(entry)),
        )

    def _hidden(self, entry: _Entry) -> list[str]:
        """What to hide from commands. A search of trees outside the workspace would hold up each of them."""
        base, any_depth, rest = entry.path.partition("/**/")
        if not (entry.is_glob and any_depth) or inside(base or "/", self._cwd) or base == glob.escape(self._cwd):
            return [entry.path] if entry.path != "/" else []
        why = "outside the workspace, only a command that names such a file is refused"
        self._cannot(self._setting_of(entry), why)
        return [f"{self._cwd}/**/{rest}"] if inside(self._cwd, base or "/") else []

    def _rules(self, entries: list[_Entry]) -> Iterator[Rule]:
        """Where Codex may only read, it asks before an edit."""
        for entry in entries:
            if entry.path == "/" and entry.access != "write":
                continue
            setting = self._setting_of(entry)
            below = os.path.dirname(re.split(r"[*?\[]", entry.path)[0]) if entry.is_glob else entry.path
            covers = _matcher(entry)
            if entry.access == "deny":
                yield Rule("deny", setting.text, setting.source, _FILES, covers, below)
                continue
            # The kernel stops a command there. Asking as well would hold up each one that is given the whole tree.
            if entry.access == "read" and any(one.access == "write" for one in entries):
                asks = _matcher(entry, by_command=entry.setting is not None and not entry.path.endswith("/.git"))
                yield Rule("ask", setting.text, setting.source, ("edit",), asks, below)
            yield Rule("allow", setting.text, setting.source, _FILES, covers, below)

    def _rules_for_the_rest(self, entries: list[_Entry], limits: FileLimits) -> Iterator[Rule]:
        """For paths that no entry holds. All in such a directory is alike, so `below` asks for no walk."""
        text, source = self._setting.text, self._setting.source
        readable = [entry.path for entry in entries if entry.access != "deny"]
        if "/" not in readable:
            self._cannot(self._setting, "it lists all that may be read, but a command is refused only what it names")

            def is_unlisted(subject: Subject) -> bool:
                return not inside_any(_located(subject.text), readable)

            yield Rule("deny", text, source, ("read", "search"), is_unlisted, os.devnull)
        if limits.writable:

            def is_outside(subject: Subject) -> bool:
                return not (subject.by_command or limits.allows_write(_located(subject.text)))

            yield Rule("ask", text, source, ("edit",), is_outside, os.devnull)

    def _setting_of(self, entry: _Entry) -> Setting:
        if entry.setting or entry.access != "deny":
            return entry.setting or self._setting
        return Setting(f'"{entry.path}" = "deny"', f"the permission profile of {_SESSION}")

    def _cannot(self, setting: Setting, why: str) -> None:
        self._unsupported.append(Unsupported(setting.text, setting.source, why))


def _matcher(entry: _Entry, by_command: bool = True) -> Callable[[Subject], bool]:
    if not entry.is_glob:
        return lambda subject: inside(subject.text, entry.path) and (by_command or not subject.by_command)
    from cortex.effects.search.wildcards import translate

    pattern = re.compile(f"(?:{translate(entry.path.lstrip('/'), lenient=True)})(?:/.*)?", re.DOTALL)
    return lambda subject: bool(pattern.fullmatch(subject.text[1:]))


def _located(path: str) -> str:
    """Where the entry itself lies. If it is a link, its target is a subject of its own."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
