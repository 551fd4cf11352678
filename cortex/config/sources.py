"""Parse one source of settings into checked values: a `cortex.toml`, a `reflexkit.json` or the environment.

Every error is a CortexError that names the source and the key. `loading` merges the results. A server that cannot
be used is no error: its entry carries the problem.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

import msgspec

from cortex.config import servers
from cortex.config.settings import SCALES, Settings
from cortex.types import CortexError

SERVER_KEYS = (servers.KEY, "mcp_servers")  # the second is how Codex spells it
Values = dict[str, Any]  # by dotted key, such as `limits.timeout`


def _fields(struct: type[msgspec.Struct], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, kind in struct.__annotations__.items():
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            yield from _fields(kind, f"{name}.")
        else:
            yield prefix + name, kind


TYPES = dict(_fields(Settings))  # the type of every setting, by dotted key
# The setting that each variable gives. Later ones win.
VARIABLES = {"REFLEXKIT_MODE": "mode"} | {"CORTEX_" + key.upper().replace(".", "_"): key for key in TYPES}

_PATTERN_KEYS = ("reflexes.allow", "reflexes.ask", "reflexes.deny")
# The keys of `reflexkit.json` that are simply another name for a setting.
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


def from_file(path: str, content: bytes, root: str = "") -> Values:
    """The settings in a file's content, for the project at `root`. `path` decides the format, and is in errors."""
    try:
        text = decoded(content)
        is_json = path.endswith(".json")
        document = json.loads(text if text.strip() else "{}") if is_json else _from_toml(text)
        if not isinstance(document, dict):
            raise ValueError("expected an object of settings")
        given = _from_reflexkit(path, document) if is_json else dict(flatten(document))
        values = {key: checked(path, key, value) for key, value in given.items() if key not in SERVER_KEYS}
    except (ValueError, RecursionError) as error:
        raise CortexError(f"{path}: {error}") from None
    for name, key, _ in misplaced(document):
        raise CortexError(f"{path}: {key} is inside the table of the server {name!r}; move it above the first table")
    return values | ({servers.KEY: found} if (found := servers_of(path, document, root)) else {})


def from_environment(environ: Mapping[str, str], root: str = "") -> Iterator[tuple[str, Values]]:
    """The name of each variable that is set, with the setting that it gives. Later ones win."""
    for name in VARIABLES:
        if text := environ.get(name, "").strip():
            yield name, from_variable(name, text, root)


def from_variable(name: str, text: str, root: str) -> Values:
    if (key := VARIABLES[name]) == servers.KEY:
        return {key: servers_of(name, {key: text}, root)}
    return {key: checked(name, key, _from_text(name, key, text), strict=False)}


def servers_of(source: str, document: Mapping[str, Any], root: str) -> dict[str, servers.Entry]:
    """The servers that a source lists, or that are in the file which it names."""
    found: dict[str, servers.Entry] = {}
    for key in SERVER_KEYS:
        if key in document:
            from cortex.config.servers import files  # a hook in a project without servers need not import it

            found |= files.from_setting(source, document[key], root)
    return found


def misplaced(document: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The restrictions that were added to a file below a server's table, and so belong to it: server, key and value."""
    for table in (document.get(key) for key in SERVER_KEYS):
        for name, entry in table.items() if isinstance(table, dict) else ():
            for key, value in entry.items() if isinstance(entry, dict) else ():
                is_table = key in ("reflexes", "shell", "limits") and isinstance(value, dict)
                if is_table or (key in ("deny", "ask") and isinstance(value, list)) or value in SCALES.get(key, ()):
                    yield name, key, value


def _from_toml(text: str) -> Values:
    import tomllib  # a hook in a project without settings need not import it

    return tomllib.loads(text)


def decoded(content: bytes) -> str:
    """A settings file's text, with LF as its line end. Raises ValueError if it is not text."""
    if content.isascii() and b"\0" not in content:
        text = content.decode()
    else:
        from cortex_sdk.text import decode  # a hook need not import it for plain ASCII

        try:
            text = decode(content, "")
        except ValueError:
            raise ValueError("not a text file") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _from_text(name: str, key: str, text: str) -> object:
    """Turn a variable's text into something that `checked` can convert to the setting's type."""
    if TYPES[key] is str:
        return text
    if TYPES[key] is bool:
        return {"yes": True, "on": True, "no": False, "off": False}.get(text.lower(), text)
    if get_origin(TYPES[key]) is not tuple:
        return text.lower()
    if not text.startswith("["):
        return [item.strip() for item in text.split(os.pathsep if key == "shell.writable" else ",") if item.strip()]
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise CortexError(f"{name}: {error}") from None


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested tables as dotted keys. A setting whose value is a table stays whole."""
    for key, value in table.items():
        if isinstance(value, dict) and prefix + key not in TYPES and prefix + key not in SERVER_KEYS:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def checked(source: str, key: str, value: object, *, strict: bool = True) -> object:
    """The value as its setting's type. Without `strict`, text may stand for a number or a boolean."""
    if key not in TYPES:
        raise _unknown_key_error(source, key, list(TYPES))
    try:
        result: object = msgspec.convert(value, TYPES[key], strict=strict)
    except msgspec.ValidationError as error:
        choices = [choice for choice in get_args(TYPES[key]) if isinstance(choice, str)]
        problem = f"it must be one of {', '.join(choices)}" if choices else str(error).replace("`", "")
        raise CortexError(f"{source}: {key} = {value!r}: {problem}") from None
    if result == "":  # an empty string is a valid value, but not a valid item of a list
        return result
    for item in result if isinstance(result, tuple) else [result]:
        if isinstance(item, str) and (problem := _problem_with_text(key, item)):
            raise CortexError(f"{source}: {key}: {item!r} {problem}")
    return result


def _unknown_key_error(source: str, key: str, known: list[str]) -> CortexError:
    if inner := [name for name in known if name.startswith(f"{key}.")]:
        return CortexError(f"{source}: {key} must be a table of settings, such as {inner[0]!r}")
    from difflib import get_close_matches

    same_ending = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = same_ending or get_close_matches(key, known, n=1, cutoff=0)
    return CortexError(f"{source}: unknown setting {key!r}; the nearest is {nearest[0]!r}")


def _problem_with_text(key: str, item: str) -> str:
    """Why a string cannot be used in a setting, or an empty string if it can."""
    if not item.removeprefix("re:").strip():
        return "is empty"
    if "\0" in item:
        return "holds a NUL character"
    if key in _PATTERN_KEYS and item.startswith("re:"):
        try:
            re.compile(item.removeprefix("re:"))
        except (re.error, RecursionError, OverflowError) as error:
            return f"is not a regular expression: {error}"
    if key == "reflexes.scope" and re.search(r"[\[\\!{]", item):  # other globs cannot be wrong
        import bracex
        from pathspec import GitIgnoreSpec

        try:
            GitIgnoreSpec.from_lines(bracex.expand(item, keep_escapes=True, limit=10_000))
        except (ValueError, re.error, bracex.ExpansionLimitException) as error:
            return f"is not a glob: {error}"
    if key == "shell.allow_hosts":
        from cortex.config import hosts  # a hook in a project without the setting need not import it

        try:
            hosts.expand(item)
        except ValueError as error:
            return f"is neither a host nor a preset: {error}"
    return ""


def _from_reflexkit(path: str, document: Mapping[str, Any]) -> Values:
    """Translate ReflexKit's settings into Cortex's."""
    given = dict(flatten(document))
    for key, value in given.items():
        if key not in _REFLEXKIT_KEYS:
            raise _unknown_key_error(path, key, list(_REFLEXKIT_KEYS))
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
