"""Read each source of settings into checked values under dotted keys."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

import msgspec

from cortex.config.settings import MIB, Server, Settings
from cortex.types import CortexError

KEY = "mcpServers"


def servers(source: str, given: object) -> dict[str, Server]:
    """Errors name a server and never show it, since its `env` and `headers` hold tokens."""
    if isinstance(given, str):
        source, given = _from_json(source, given)
    if not isinstance(given, dict):
        raise CortexError(f"{source}: {KEY} must be a table of servers, or the path of a JSON file of them")
    found = {}
    for name, entry in given.items():
        try:
            server = msgspec.convert(entry, Server)
        except msgspec.ValidationError as error:
            raise CortexError(f"{source}: {KEY}.{name}: {str(error).replace('`', '')}") from None
        if name != "cortex":  # a file that is shared with a coding agent lists Cortex itself
            found[name] = server
    return found


def _from_json(source: str, text: str) -> tuple[str, object]:
    content = text.encode("utf-8", "replace")
    if not text.lstrip().startswith("{"):
        path = os.path.join(os.path.dirname(source), os.path.expanduser(text))
        if not os.path.isfile(path):
            raise CortexError(f"{source}: {KEY} names {path}, which is not a file")
        source = path
        try:
            with open(path, "rb") as file:
                content = file.read(16 * MIB)
        except OSError as error:
            raise CortexError(f"{path}: {error.strerror}") from None
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CortexError(f"{source}: {error}") from None
    return source, document.get(KEY, document.get("servers", document)) if isinstance(document, dict) else document


Values = dict[str, Any]


def _fields(struct: type[msgspec.Struct], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, kind in struct.__annotations__.items():
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            yield from _fields(kind, f"{name}.")
        else:
            yield prefix + name, kind


TYPES = dict(_fields(Settings))

_PATTERN_KEYS = ("reflexes.allow", "reflexes.ask", "reflexes.deny")
_REFLEXKIT_NAMES = {
    "mode": "mode",
    "dataDir": "monitor.folder",
    "trace": "monitor.trace",
    "dataset": "monitor.dataset",
    "performance.maxEvaluationMs": "monitor.budget_ms",
    "reflexes.stuck.evaluateEvery": "monitor.evaluate_every",
    "reflexes.stuck.threshold": "monitor.threshold",
    "reflexes.stuck.cooldown": "monitor.cooldown",
    "reflexes.completion.threshold": "monitor.completion_threshold",
    "reflexes.context.keepRecent": "monitor.keep_recent",
    **{f"reflexes.{name}.enabled": f"monitor.{name}" for name in ("stuck", "progress", "completion", "context")},
}
_REFLEXKIT_KEYS = (
    *("$schema", "enabled", "performance.cache", *_REFLEXKIT_NAMES),
    *(f"reflexes.toolRisk.{key}" for key in ("enabled", "extraBlock", "extraAsk")),
)


def from_file(path: str, content: bytes) -> Values:
    try:
        text = decoded(content)
        is_json = path.endswith(".json")
        document = json.loads(text if text.strip() else "{}") if is_json else _from_toml(text)
    except (ValueError, RecursionError) as error:
        raise CortexError(f"{path}: {error}") from None
    if not isinstance(document, dict):
        raise CortexError(f"{path}: expected an object of settings")
    values = _from_reflexkit(path, document) if is_json else dict(_flatten(document))
    return {key: _checked(path, key, value) for key, value in values.items()}


def from_environment(environ: Mapping[str, str]) -> Iterator[tuple[str, Values]]:
    names = {"REFLEXKIT_MODE": "mode"} | {"CORTEX_" + key.upper().replace(".", "_"): key for key in TYPES}
    for name, key in names.items():
        if text := environ.get(name, "").strip():
            yield name, {key: _checked(name, key, _from_text(name, key, text), strict=False)}


def unknown(source: str, what: str, name: str, known: list[str]) -> CortexError:
    from difflib import get_close_matches

    same_ending = [candidate for candidate in known if candidate.rpartition(".")[2] == name.rpartition(".")[2]]
    nearest = same_ending or get_close_matches(name, known, n=1, cutoff=0)
    return CortexError(f"{source}: unknown {what} {name!r}; the nearest is {nearest[0]!r}")


def _from_toml(text: str) -> Values:
    import tomllib  # a hook in a project without settings need not pay for it

    return tomllib.loads(text)


def decoded(content: bytes) -> str:
    if content.isascii() and b"\0" not in content:
        text = content.decode()
    else:
        from cortex_sdk.text import decode

        try:
            text = decode(content, "")
        except ValueError:
            raise ValueError("not a text file") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _from_text(name: str, key: str, text: str) -> object:
    if key == KEY or TYPES[key] is str:
        return text
    if TYPES[key] is bool:
        return {"yes": True, "on": True, "no": False, "off": False}.get(text.lower(), text)
    if get_origin(TYPES[key]) is not tuple:
        return text.lower()
    if not text.startswith("["):
        return [item.strip() for item in text.split(os.pathsep if key == "shell.writable" else ",") if item.strip()]
    try:
        return json.loads(text)
    except ValueError as error:
        raise CortexError(f"{name}: {error}") from None


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and prefix + key not in TYPES:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _checked(source: str, key: str, value: object, *, strict: bool = True) -> object:
    if key not in TYPES:
        raise _misplaced(source, key, list(TYPES))
    if key == KEY:
        return servers(source, value)
    try:
        checked: object = msgspec.convert(value, TYPES[key], strict=strict)
    except msgspec.ValidationError as error:
        choices = [choice for choice in get_args(TYPES[key]) if isinstance(choice, str)]
        problem = f"it must be one of {', '.join(choices)}" if choices else str(error).replace("`", "")
        raise CortexError(f"{source}: {key} = {value!r}: {problem}") from None
    for item in checked if isinstance(checked, tuple) else [checked] * bool(checked):
        if isinstance(item, str) and (fault := _fault(key, item)):
            raise CortexError(f"{source}: {key}: {item!r} {fault}")
    return checked


def _misplaced(source: str, key: str, known: list[str]) -> CortexError:
    if inner := [name for name in known if name.startswith(f"{key}.")]:
        return CortexError(f"{source}: {key} must be a table of settings, such as {inner[0]!r}")
    return unknown(source, "setting", key, known)


def _fault(key: str, item: str) -> str:
    if not item.removeprefix("re:").strip():
        return "is empty"
    if "\0" in item:
        return "holds a NUL character"
    if key in _PATTERN_KEYS and item.startswith("re:"):
        try:
            re.compile(item.removeprefix("re:"))
        except (re.error, RecursionError, OverflowError) as error:
            return f"is not a regular expression: {error}"
    return ""


def _from_reflexkit(path: str, document: Mapping[str, Any]) -> Values:
    given = dict(_flatten(document))
    for key, value in given.items():
        if key not in _REFLEXKIT_KEYS:
            raise _misplaced(path, key, list(_REFLEXKIT_KEYS))
        if key.endswith("enabled") and not isinstance(value, bool):
            raise CortexError(f"{path}: {key} = {value!r}: it must be true or false")
    values: Values = {ours: given[theirs] for theirs, ours in _REFLEXKIT_NAMES.items() if theirs in given}
    if given.get("enabled") is False:
        values["mode"] = "off"
    for theirs, ours in (("extraBlock", "reflexes.deny"), ("extraAsk", "reflexes.ask")):
        patterns = given.get(f"reflexes.toolRisk.{theirs}", [])
        if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
            raise CortexError(f"{path}: reflexes.toolRisk.{theirs} must be a list of strings")
        if patterns:
            values[ours] = [f"re:{pattern}" for pattern in patterns]
    if given.get("reflexes.toolRisk.enabled") is False:
        values["reflexes.allow"] = ["*"]
    return values
