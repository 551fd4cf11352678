"""Read broken settings for the restrictions in them, so that an error never loosens the policy.

A new session refuses to start on an error. A hook cannot, since a harness lets a call through if its hook fails, and a
running session should not. For those, every sound source applies as usual, and a broken one only tightens:

    The error                                  What holds
    a syntax error                             each statement that can be read alone, and the strings of a broken list
    a misspelled or misplaced key              its value, as that of the nearest setting
    a bad value for a setting with an order    the strictest value
    one bad item, or text in place of a list   the other items, or the text as one item
    a bad regular expression                   it with its bracket closed, or else its longest valid start
    a file that cannot be read at all          every command needs approval
"""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from cortex.config import loading, servers, sources
from cortex.config.settings import MIB, ONLY_TIGHTEN, SCALES
from cortex.config.sources import Values
from cortex.config.trust.policy import AcceptedPolicy, TrustedSettings
from cortex.types import CortexError
from cortex.util import log

_LISTS = (*ONLY_TIGHTEN, "reflexes.scope")
_RESTRICTING = (*SCALES, *_LISTS, *(key for key in sources.TYPES if key.startswith("limits.")))
_UNKNOWN_RULES: Values = {"reflexes.ask": ("*",)}
_STRING = r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|“[^”\n]*+”?"""
# The start of a table's header or of an assignment, with room for the usual slips.
_STATEMENT = (
    r"(?m)^[ \t]*(?:(?P<list>[^\s#=]{1,60})[^\w\n#]{0,3}=[ \t{]*(?=\[)"
    r"""|\[+[ \t]*(?P<table>[\w.-][^]\n]*)\]*|(?P<key>[\w.-]+|"[\w.-]+")[ \t]*[=:]|(?P<bare>[\w.-]+)[ \t]*(?=\[))"""
)
_LONGEST_PATTERN = 500  # of those that are shortened until they compile


def load(root: str, environ: Mapping[str, str], policy: AcceptedPolicy | None = None) -> loading.Loaded:
    """The settings, whatever errors they have. By default the project's files are read as `loading` would."""
    try:
        record = TrustedSettings.read(root)
    except CortexError:
        log.exception("no setting of the project counts as trusted")
        record = TrustedSettings()
    try:
        policy = policy or AcceptedPolicy(root)
    except CortexError:
        log.exception("the project's settings are read as they are on disk")
        policy = AcceptedPolicy(root, update=False)
    merger = loading.Merger(record)
    for file in loading.files(root):
        name = os.path.relpath(file.path, root)
        try:
            if not file.is_users and name in policy.record.accepted:
                content: bytes | None = policy.record.accepted[name].content
            else:
                content = loading.read_small(file.path) if file.is_users or name in policy.scan.left_out else None
        except CortexError:
            merger.tighten(file.path, _UNKNOWN_RULES)
            continue
        try:
            if content is not None:
                merger.apply(file.path, loading.parse(file.path, content, root), trusted=file.is_users)
        except CortexError:
            for values in _restrictions(file.path, content or b"", root):
                merger.tighten(file.path, values)
    for name, key in sources.VARIABLES.items():
        if text := environ.get(name, "").strip():
            try:
                merger.apply(name, sources.from_variable(name, text, root), trusted=True)
            except CortexError:
                merger.tighten(name, _repaired(name, key, _strings(text) or text.split(",")))
    return merger.result(environ)


def tightened(earlier: loading.Loaded, readable: loading.Loaded) -> loading.Loaded:
    """The earlier settings, with whatever is stricter in those that could be read since."""
    merger = loading.Merger(TrustedSettings(), earlier)
    for key, source in readable.origins.items():
        if key in _RESTRICTING:
            merger.tighten(source, {key: loading.value_of(readable.settings, key)})
    merger.tighten("", {servers.KEY: readable.servers})
    return merger.result({})


def _restrictions(path: str, content: bytes, root: str) -> Iterator[Values]:
    """What can be made out of a broken file. The caller leaves out whatever loosens."""
    try:
        text = sources.decoded(content)
    except ValueError:
        text = ""
    if not text or len(content) > MIB:
        yield _UNKNOWN_RULES
        return
    for key, value in _reflexkit_pairs(text) if path.endswith(".json") else _toml_pairs(text):
        tables = [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
        for pair in [(key, value), *(pair for table in tables for pair in table.items())]:  # as after `[[reflexes]]`
            yield _repaired(path, *pair)
    with contextlib.suppress(ValueError, RecursionError):
        yield {servers.KEY: sources.servers_of(path, tomllib.loads(text), root)}


def _toml_pairs(text: str) -> Iterator[tuple[str, Any]]:
    try:
        yield from list(sources.flatten(_without_servers(tomllib.loads(text))))
        return
    except (ValueError, RecursionError):
        starts = list(re.finditer(_STATEMENT, text))
    table = ""
    for start, end in zip(starts, [*(one.start() for one in starts[1:]), len(text)], strict=False):
        if start["table"]:
            table = start["table"].partition("#")[0].strip() + "."
            continue
        key = table + re.sub(r"[^\w.-]", "", start["list"] or start["key"] or start["bare"])
        rest = text[start.end() : end]
        try:
            yield from list(sources.flatten({key: tomllib.loads(f"value = {rest.lstrip()}")["value"]}))
        except (ValueError, RecursionError):
            if rest.lstrip().startswith("{"):  # an inline table
                parts = re.split(r"[{,]\s*(\w+)\s*=", rest)
                for name, part in zip(parts[1::2], parts[2::2], strict=True):
                    yield f"{key}.{name}", _strings(part)
            else:
                yield key, _strings(rest) + _badly_quoted(rest)


def _without_servers(document: Mapping[str, Any]) -> Values:
    """A TOML document in which the settings that slipped into a server's table are back at the top."""
    rest = {key: value for key, value in document.items() if key not in sources.SERVER_KEYS}
    return rest | {f"{name}.{key}": value for name, key, value in sources.misplaced(document)}


def _reflexkit_pairs(text: str) -> Iterator[tuple[str, Any]]:
    """The restrictions that a `reflexkit.json` can have, found without parsing it."""
    string = r'"(?:[^"\\\n]|\\.)*+"'
    names = {"extraBlock": "reflexes.deny", "extraAsk": "reflexes.ask", "mode": "mode"}
    for found in re.finditer(rf'"(\w+)"\s*:?\s*(\[(?:{string}(?!\s*:)|[^]}}"])*+|{string})', text):
        for near in get_close_matches(found[1], names, n=1, cutoff=0.8):
            items = _strings(found[2])
            yield names[near], items if near == "mode" else [f"re:{item}" for item in items]


def _strings(text: str) -> list[str]:
    """The quoted strings outside comments, also one that is not closed or has a bad escape."""
    found = []
    for quoted in re.findall(f"#.*|({_STRING})", text):
        try:
            found.append(tomllib.loads(f"value = {quoted}")["value"])
        except ValueError:
            closer = quoted[:1].replace("“", "”")
            found.append(quoted[1:-1] if quoted[1:].endswith(closer) else quoted[1:].rstrip(" ,]"))
    return list(filter(None, found))


def _badly_quoted(text: str) -> list[str]:
    """The items on lines whose quotes do not pair up, or that have none. A regular expression may hold commas."""
    lines = [line for line in re.sub("#.*", "", text).splitlines() if "re:" not in line]
    unpaired = [line for line in lines if line.count('"') % 2 or not _strings(line)]
    return [item for line in unpaired for part in line.split(",") if (item := part.strip(" \t[]\"'"))]


def _repaired(source: str, key: str, value: Any) -> Values:
    """The restriction that a key and a value were meant to be, if any."""
    if (key := _meant_key(key)) in _LISTS:
        items = [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]
        return {key: tuple(filter(None, (_usable_item(source, key, item) for item in items)))}
    if key in _RESTRICTING:
        value = value[0] if isinstance(value, list) and value else value
        with contextlib.suppress(CortexError):
            return {key: sources.checked(source, key, value, strict=False)}
    return {key: SCALES[key][-1]} if key in SCALES else {}


def _meant_key(key: str) -> str:
    if key in sources.TYPES:
        return key
    by_ending = {name.rpartition(".")[2]: name for name in sources.TYPES}
    ending = key.rpartition(".")[2].lower()
    if key.startswith(sources.SERVER_KEYS) and not by_ending.get(ending, "").startswith(("reflexes.", *SCALES)):
        return ""  # a key of the server's own, such as its `timeout`
    return next((by_ending[near] for near in get_close_matches(ending, by_ending, n=1, cutoff=0.7)), "")


def _usable_item(source: str, key: str, item: str) -> str:
    """The item or the nearest valid one, or an empty string if there is none."""
    candidates = [item]
    if key == "reflexes.scope":  # without any glob, there would be no scope
        candidates.append(re.sub(r"[^\w./*-]", "_", item))
    elif item.startswith("re:"):
        starts = (item[:end].rstrip("|") for end in range(min(len(item), _LONGEST_PATTERN), len("re:"), -1))
        candidates += [f"{item})", f"{item}]", *starts, f"re:{re.escape(item.removeprefix('re:'))}"]
    for candidate in candidates:
        with contextlib.suppress(CortexError):
            sources.checked(source, key, [candidate])
            return candidate
    return ""
