"""Merge the sources of settings. A project can tighten its guard at once, and loosen it only once trusted."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from cortex.config import sources
from cortex.config.paths import settings_directory
from cortex.config.settings import ONLY_TIGHTEN, SCALES, Settings
from cortex.config.sources import Values
from cortex.config.trust.files import SETTINGS, Files
from cortex.config.trust.policy import AcceptedPolicy
from cortex.config.trust.settings import Record, read, write
from cortex.types import CortexError


class Withheld(msgspec.Struct, frozen=True):
    file: str
    key: str
    value: Any


class Loaded(msgspec.Struct, frozen=True):
    settings: Settings
    origins: dict[str, str]  # for each key that was set, the last source that set it
    withheld: list[Withheld]


def files(root: str) -> list[tuple[str, bool]]:
    """The settings files, later ones winning, each with whether it is the user's own."""
    return [
        (os.path.join(settings_directory(), "cortex.toml"), True),
        (os.path.join(root, "reflexkit.json"), False),
        (os.path.join(root, ".opencode", "reflexkit.json"), False),
        (os.path.expanduser("~/.config/opencode/reflexkit.json"), True),
        (os.path.join(root, "cortex.toml"), False),
    ]


def in_force(ledger: AcceptedPolicy) -> Files:
    """The project's accepted settings files."""
    accepted = ledger.record.accepted
    for name in SETTINGS:
        if name in ledger.scan.left_out and name not in accepted:
            read_small(os.path.join(ledger.root, name))  # raises, with the cause
    return {name: accepted[name] for name in SETTINGS if name in accepted}


def load(root: str, environ: Mapping[str, str], project: Files | None = None) -> Loaded:
    """`project` stands in for the project's accepted settings files."""
    values: Values = {key: _default(key) for key in sources.TYPES}
    origins: dict[str, str] = {}
    withheld: list[Withheld] = []
    record = Record() if project == {} else read(root)  # the user's own settings need no trust

    def apply(source: str, given: Values, trusted: bool) -> None:
        for key, value in _pieces(given):
            if trusted or not _loosens(key, values[key], value) or record.covers(key, value):
                values[key], origins[key] = _merged(values[key], value), source
            else:
                withheld.append(Withheld(source, key, value))

    for path, given, is_users in _parsed(root, project):
        apply(path, given, is_users)
    for name, given in sources.from_environment(environ):
        apply(name, given, True)
    return Loaded(_build(values), origins, withheld)


def accept(root: str, agreed: Iterable[Withheld]) -> None:
    """Trust exactly the values that the user was shown. Trust in values that have since left the files ends."""
    record = read(root)
    kept = [
        (key, value)
        for _, given, is_users in _parsed(root, None)
        if not is_users
        for key, value in _pieces(given)
        if value != () and record.covers(key, value)
    ]
    record.settings = kept + [(item.key, item.value) for item in agreed]
    write(root, record)


def read_small(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            content = file.read((1 << 20) + 1)
    except OSError as error:
        raise CortexError(f"{path}: {error.strerror}") from None
    return _small(path, content)


def _small(path: str, content: bytes) -> bytes:
    if len(content) > 1 << 20:
        raise CortexError(f"{path}: larger than 1 MiB")
    return content


def _parsed(root: str, project: Files | None) -> Iterator[tuple[str, Values, bool]]:
    project = in_force(AcceptedPolicy(root)) if project is None else project
    accepted = {os.path.join(root, name): file.content for name, file in project.items()}
    for path, is_users in files(root):
        if (content := read_small(path) if is_users else accepted.get(path)) is not None:
            yield path, sources.from_file(path, _small(path, content)), is_users


def _pieces(given: Values) -> Iterator[tuple[str, Any]]:
    """Each entry of a table, such as one server, is trusted by itself."""
    for key, value in given.items():
        for piece in [{name: entry} for name, entry in value.items()] if isinstance(value, dict) else [value]:
            yield key, piece


def _default(key: str) -> object:
    value: object = Settings()
    for part in key.split("."):
        value = getattr(value, part)
    return value


def _merged(current: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return current | value
    return tuple(dict.fromkeys((*current, *value))) if isinstance(value, tuple) else value


def _loosens(key: str, current: Any, value: Any) -> bool:
    if key in SCALES:
        return SCALES[key].index(value) < SCALES[key].index(current)
    if key.startswith("limits."):
        return bool(value > current)
    if key == "monitor.folder":
        return bool(value != current and (value.startswith(("/", "~")) or {"..", ".git"} & set(value.split("/"))))
    if key.startswith(("monitor.", "fabric.")):  # advice, not a guard
        return False
    if key in ONLY_TIGHTEN or (key == "reflexes.scope" and not current):
        return False
    return bool(_merged(current, value) != current)


def _build(values: Values) -> Settings:
    nested: Values = {}
    for key, value in values.items():
        table, _, name = key.rpartition(".")
        (nested.setdefault(table, {}) if table else nested)[name] = value
    return msgspec.convert(nested, Settings)
