"""Merge the defaults, the settings files and the environment into one `Settings`.

A value in a project's file applies at once if it tightens the policy. One that loosens it is withheld until the user
has trusted that value.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

import msgspec

from cortex.config import servers, sources
from cortex.config.directories import settings_directory
from cortex.config.servers import WHOLE_FILE, Entry
from cortex.config.settings import MIB, ONLY_TIGHTEN, SCALES, Settings
from cortex.config.sources import Values
from cortex.config.trust.files import SETTINGS, Files
from cortex.config.trust.policy import AcceptedPolicy, TrustedSettings
from cortex.types import CortexError
from cortex.util.files import peek
from cortex_prompts import render

_PATH_LISTS = ("shell.writable", "shell.hide", "shell.allow_sockets")  # these may name variables, such as $HOME


class Withheld(msgspec.Struct, frozen=True):
    """A project's setting that loosens the policy, and is ignored until the user trusts it."""

    file: str
    key: str
    value: Any


class Loaded(msgspec.Struct, frozen=True):
    """The settings in force, where each came from, and what was ignored."""

    settings: Settings
    origins: dict[str, str]  # for each key that was set, the last source that set it
    withheld: list[Withheld]
    servers: dict[str, Entry] = {}  # the entries in force, also those that are unusable or only turn a server off
    untrusted_servers: dict[str, Entry] = {}
    server_files: list[Entry] = []  # one for each file of servers, with its problem if it cannot be read

    def server_problems(self) -> list[str]:
        """A sentence for each file of servers, and each entry, that cannot be used."""
        files = [one for one in self.server_files if one.problem]
        found = [render("servers.unusable_file", file=one.source, why=one.problem) for one in files]
        return found + [why for name, why in self.unavailable().items() if self.servers.get(name, Entry("")).problem]

    def unavailable(self) -> dict[str, str]:
        """For each server that is configured but cannot be called, a sentence that says why."""
        found = {}
        for name, entry in (self.untrusted_servers | self.servers).items():
            if name not in self.servers:
                found[name] = render("servers.untrusted", name=name, file=entry.source)
            elif entry.problem:
                found[name] = render("servers.unusable", name=name, file=entry.source, why=entry.problem)
            elif not entry.server or entry.server.disabled:
                found[name] = render("servers.disabled", name=name, file=entry.source)
        return found


class Merger:
    """Lays sources over the defaults, or over `earlier` settings, one after the other."""

    def __init__(self, record: TrustedSettings, earlier: Loaded | None = None) -> None:
        self._record = record
        self._values = {key: value_of(earlier.settings, key) if earlier else _default(key) for key in sources.TYPES}
        earlier = earlier or Loaded(Settings(), {}, [])
        self._origins, self._withheld = dict(earlier.origins), list(earlier.withheld)
        self._servers, self._untrusted = dict(earlier.servers), dict(earlier.untrusted_servers)
        self._server_files = list(earlier.server_files)

    def apply(self, source: str, given: Values, *, trusted: bool) -> None:
        """Apply a sound source. Unless it is `trusted`, what loosens the policy needs the user's trust."""
        for key, value in given.items():
            if key == servers.KEY:
                for name, entry in value.items():
                    self._apply_server(source, name, entry, trusted)
            elif trusted or not _loosens(key, self._values[key], value) or self._record.covers(key, value):
                self._values[key], self._origins[key] = _merged(self._values[key], value), source
            else:
                self._withheld.append(Withheld(source, key, value))

    def tighten(self, source: str, given: Values) -> None:
        """Apply only what does not loosen the policy."""
        for key, value in given.items():
            if key == servers.KEY:
                known = {name: entry for name, entry in value.items() if name in self._servers}
                self._servers |= {name: entry for name, entry in known.items() if self._only_restricts(name, entry)}
            elif not _loosens(key, self._values[key], value):
                self._values[key], self._origins[key] = _merged(self._values[key], value), source

    def result(self, environ: Mapping[str, str]) -> Loaded:
        values = self._values | {servers.KEY: {name: one.server for name, one in self._servers.items() if one.server}}
        for key in _PATH_LISTS:
            if any("$" in path for path in values[key]):
                from string import Template

                values[key] = tuple(Template(path).safe_substitute(environ) for path in values[key])
        return Loaded(_build(values), self._origins, self._withheld, self._servers, self._untrusted, self._server_files)

    def _apply_server(self, source: str, name: str, entry: Entry, trusted: bool) -> None:
        """Each server is trusted separately. An unusable entry still replaces an earlier one, which it may restrict."""
        if name == WHOLE_FILE:
            self._server_files.append(entry)
            return
        if not (trusted or self._only_restricts(name, entry) or self._record.covers(servers.KEY, {name: entry.server})):
            self._withheld.append(Withheld(source, servers.KEY, {name: entry.server}))
            self._untrusted[name] = entry
            if not (entry.literal and self._record.covers(servers.KEY, {name: entry.literal})):
                return
            entry = Entry(entry.source, entry.literal)  # it goes on as it was trusted, and only the rest waits
        self._servers[name], self._origins[servers.KEY] = entry, source

    def _only_restricts(self, name: str, entry: Entry) -> bool:
        earlier = self._servers[name].server if name in self._servers else None
        return not entry.server or entry.server.disabled or bool(earlier and servers.is_within(entry.server, earlier))


class SettingsFile(msgspec.Struct, frozen=True):
    path: str
    is_users: bool  # the user's own files need no trust; the project's do


def files(root: str) -> list[SettingsFile]:
    """The places of the settings files, in order: later ones win."""
    return [
        SettingsFile(os.path.join(settings_directory(), "cortex.toml"), is_users=True),
        SettingsFile(os.path.join(root, "reflexkit.json"), is_users=False),
        SettingsFile(os.path.join(root, ".opencode", "reflexkit.json"), is_users=False),
        SettingsFile(os.path.expanduser("~/.config/opencode/reflexkit.json"), is_users=True),
        SettingsFile(os.path.join(root, "cortex.toml"), is_users=False),
    ]


def in_force(policy: AcceptedPolicy) -> Files:
    """The accepted versions of the project's settings files. Raises CortexError if one exists but is unreadable."""
    accepted = policy.record.accepted
    for name in SETTINGS:
        if name in policy.scan.left_out and name not in accepted:
            read_small(os.path.join(policy.root, name))  # raises, with the cause
    return {name: accepted[name] for name in SETTINGS if name in accepted}


def load(root: str, environ: Mapping[str, str], project: Files | None = None) -> Loaded:
    """The settings of a project. Raises CortexError, which names the source, if one is invalid.

    `project` gives the content of the project's settings files. By default the accepted versions are read.
    """
    merger = Merger(TrustedSettings() if project == {} else TrustedSettings.read(root))  # only a project needs trust
    for file, given in _parsed(root, project):
        merger.apply(file.path, given, trusted=file.is_users)
    for name, given in sources.from_environment(environ, root):
        merger.apply(name, given, trusted=True)
    return merger.result(environ)


def accept(root: str, agreed: Iterable[Withheld]) -> None:
    """Trust exactly the values that the user was shown. Trust in values that have since left the files ends."""
    record = TrustedSettings.read(root)
    given = [values for file, values in _parsed(root, None) if not file.is_users]
    units = [unit for values in given for unit in _trust_units(values)]
    kept = [(key, value) for key, value in units if value != () and record.covers(key, value)]
    # A server that is broken or disabled for now keeps its trust, for when it is as it was.
    entries = [item for values in given for item in values.get(servers.KEY, {}).items()]
    idle = {name for name, entry in entries if entry.problem or (entry.server and entry.server.disabled)}
    kept += [
        (key, value)
        for key, value in record.settings
        if key == servers.KEY and isinstance(value, dict) and (WHOLE_FILE in idle or value.keys() <= idle)
    ]
    record.settings = kept + [(item.key, item.value) for item in agreed]
    record.write(root)


def parse(path: str, content: bytes, root: str) -> Values:
    """The values in a settings file. Raises CortexError."""
    return sources.from_file(path, _check_size(path, content), root)


def read_small(path: str) -> bytes | None:
    """A settings file's content, or None if there is no such file. Raises CortexError if it cannot be used."""
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            content = file.read(MIB + 1)
    except OSError as error:
        raise CortexError(f"{path}: {error.strerror}") from None
    return _check_size(path, content)


def _check_size(path: str, content: bytes) -> bytes:
    if len(content) > MIB:
        raise CortexError(f"{path}: larger than 1 MiB")
    return content


def _parsed(root: str, project: Files | None) -> Iterator[tuple[SettingsFile, Values]]:
    """Each settings file that exists, with its values."""
    project = in_force(AcceptedPolicy(root)) if project is None else project
    accepted = {os.path.join(root, name): file.content for name, file in project.items()}
    for file in files(root):
        content = read_small(file.path) if file.is_users else accepted.get(file.path)
        if content is None:
            continue
        try:
            values = parse(file.path, content, root)
        except CortexError as error:
            if file.is_users or peek(file.path) == content:
                raise
            hint = "This is an earlier version of the file. Run `cortex trust` to accept the change that waits"
            raise CortexError(f"{error}. {hint}") from None
        yield file, values


def _trust_units(given: Values) -> Iterator[tuple[str, Any]]:
    """Split settings into the values that are trusted separately. In `mcpServers`, each server is."""
    for key, value in given.items():
        if key != servers.KEY:
            yield key, value
            continue
        yield from ((key, {name: one.server}) for name, one in value.items() if one.server and not one.server.disabled)


def value_of(settings: Settings, key: str) -> Any:
    """The value of a dotted key."""
    return attrgetter(key)(settings)


def _default(key: str) -> Any:
    return value_of(Settings(), key)


def _merged(current: Any, value: Any) -> Any:
    """Lists add up. Any other value replaces the earlier one."""
    return tuple(dict.fromkeys((*current, *value))) if isinstance(value, tuple) else value


def _loosens(key: str, current: Any, value: Any) -> bool:
    """Whether a value weakens the policy. A change to a setting that is not listed here is taken to do so."""
    if key in SCALES:
        return SCALES[key].index(value) < SCALES[key].index(current)
    if key == "limits.min_free_mb":
        return bool(value < current)
    if key.startswith("limits."):
        return bool(value > current)
    if key == "monitor.folder":
        return bool(value != current and (value.startswith(("/", "~")) or {"..", ".git"} & set(value.split("/"))))
    if key.startswith(("monitor.", "fabric.")):  # these only affect advice, never a verdict
        return False
    if key in ONLY_TIGHTEN or (key == "reflexes.scope" and not current):
        return False
    return bool(_merged(current, value) != current)


def _build(values: Values) -> Settings:
    """Turn dotted keys into `Settings`."""
    nested: Values = {}
    for key, value in values.items():
        table, _, name = key.rpartition(".")
        (nested.setdefault(table, {}) if table else nested)[name] = value
    return msgspec.convert(nested, Settings)
