"""Turn one server's entry, in any MCP client's spelling, into a `Server`.

Most keys belong to one client, and are understood wherever they stand. Three things depend on who wrote the entry:

    Dialect   `timeout`      `$NAME` is a variable               `{env:NAME}` and `{file:PATH}`
    cortex    seconds        nowhere                             text
    common    seconds        as a whole value in env or headers  text
    claude    milliseconds   nowhere                             text
    gemini    milliseconds   everywhere (also Copilot CLI's)     text
    opencode  milliseconds   nowhere                             variables

Variables are only respelled here. They are filled in at the start, so no secret reaches a record of trust.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec

from cortex.config.servers import Entry, restricted_as
from cortex.config.settings import Server

Dialect = Literal["cortex", "common", "claude", "gemini", "opencode"]
Raw = Mapping[str, Any]

_URL_KEYS = ("httpUrl", "url", "serverUrl")
_INCLUDE_KEYS = ("includeTools", "include_tools", "enabled_tools", "enabledTools", "tools")
_EXCLUDE_KEYS = ("excludeTools", "exclude_tools", "disabled_tools", "disabledTools")
_RESTRICTING_KEYS = ("disabled", "enabled", *_INCLUDE_KEYS[:-1], *_EXCLUDE_KEYS)
_LITERAL_KEYS = ("command", "args", "env", "cwd", "url", "headers", "timeout", "disabled")
_USUAL_KEYS = frozenset((*_LITERAL_KEYS, *_RESTRICTING_KEYS, *_URL_KEYS, "type", "transport", "oauth", "tools"))
_STARTS_CORTEX = r"""(?:^|[\s/"'])cortex(?:[-_]mode\S*)?["']? (?:-C .+ )?mcp(?:$|[\s;"'])"""
_BARE_VARIABLE = r"\$\{[^}]*\}|\$([A-Za-z_]\w*)"
_SHORTEST_MILLISECONDS = 1000  # nobody means less than a second, so a smaller number is seconds


def read_entry(source: str, raw: object, dialect: Dialect, directory: str = "") -> Entry | None:
    """The entry, or None if it starts Cortex itself. OpenCode's `{file:PATH}` is relative to `directory`."""
    if not isinstance(raw, dict):
        return Entry(source, problem="it must be a table with a command or a url")
    raw = {key: value for key, value in raw.items() if value is not None}
    try:
        server = _server(raw, _dialect_of(raw, dialect), directory)
    except (ValueError, OverflowError) as error:  # msgspec's errors name the key and the types, and not the value
        is_off = raw.get("disabled") is True or raw.get("enabled") is False
        return Entry(source, problem="" if is_off else str(error).replace("`", "").replace("$.", ""))
    if re.search(_STARTS_CORTEX, " ".join((server.command, *server.args))):
        return None
    try:
        literal = msgspec.convert({key: raw[key] for key in _LITERAL_KEYS if key in raw}, Server)
    except ValueError:
        return Entry(source, server)
    literal = msgspec.structs.replace(literal, timeout=server.timeout, transport=server.transport)
    return Entry(source, server, literal=restricted_as(literal, server))


def has_address(raw: Raw) -> bool:
    """Whether an entry says how to reach a server. One that does not may still change another of its name."""
    return any(raw.get(key) for key in ("command", *_URL_KEYS))


def _dialect_of(raw: Raw, of_file: Dialect) -> Dialect:
    """An entry that was pasted from another client's file is known by what only that client writes."""
    if isinstance(raw.get("command"), list) or raw.get("type") == "remote":
        return "opencode"
    return "gemini" if "httpUrl" in raw or (raw.get("type") == "local" and of_file != "cortex") else of_file


def _server(raw: Raw, dialect: Dialect, directory: str) -> Server:
    _check_spelling(raw)
    command, args = raw.get("command", ""), _texts("args", raw.get("args", []))
    if isinstance(command, list):
        command, *args = (_texts("command", command) or [""]) + args
    url = next((raw[key] for key in _URL_KEYS if raw.get(key)), "")
    is_script = "-c" in args  # a shell is to expand these variables itself

    def respell(value: Any, is_whole: bool = False) -> Any:
        return _respelled(value, dialect, directory, is_whole, is_script) if isinstance(value, str) else value

    fields = {
        "command": respell(command),
        "args": [respell(arg) for arg in args],
        "env": _environment(raw, dialect, respell),
        "cwd": respell(raw.get("cwd", "")),
        "envFile": raw.get("envFile", ""),
        "url": respell(url),
        "headers": _headers(raw, respell),
        "headersHelper": raw.get("headersHelper", raw.get("http_headers_helper", "")),
        "transport": _transport(raw) if url else "",
        "oauth": _oauth(raw, respell),
        "disabled": _flag(raw, "disabled", False) or not _flag(raw, "enabled", True),
        **_timeout(raw, dialect),
        **_tool_lists(raw),
    }
    server = msgspec.convert(fields, Server)
    try:
        if re.search(rb"(?<!\\)(?:\\\\)*\\u0000", msgspec.json.encode(server)):
            raise ValueError("it holds a NUL character")
    except UnicodeError:
        raise ValueError("it holds text that is not valid Unicode") from None
    return server


def _check_spelling(raw: Raw) -> None:
    """Unknown keys are ignored, but a misspelled restriction would leave the server with all its tools."""
    for key in raw.keys() - _USUAL_KEYS:
        if key.lower().startswith(("dis", "ena", "inc", "ex")):
            from difflib import get_close_matches

            if near := get_close_matches(key, _RESTRICTING_KEYS, n=1, cutoff=0.85):
                raise ValueError(f"unknown key {key!r}; the nearest is {near[0]!r}")


def _environment(raw: Raw, dialect: Dialect, respell: Callable[[Any, bool], Any]) -> dict[str, str]:
    if not isinstance(passed := raw.get("env_vars", []), list):
        raise ValueError("env_vars must be a list of names")
    names = _texts("env_vars", [item.get("name") if isinstance(item, dict) else item for item in passed])
    given = _table(raw, "environment") | _table(raw, "env")
    if dialect == "opencode":  # it starts the server although a variable is not set
        given = {name: re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1:-}", value) for name, value in given.items()}
    return {name: f"${{{name}:-}}" for name in names} | {name: respell(value, True) for name, value in given.items()}


def _headers(raw: Raw, respell: Callable[[Any, bool], Any]) -> dict[str, str]:
    headers = _table(raw, "http_headers") | {name: respell(text, True) for name, text in _table(raw, "headers").items()}
    for name, variable in _table(raw, "env_http_headers").items():
        headers[name] = f"${{{variable}:-{headers.get(name, '')}}}"
    if variable := raw.get("bearer_token_env_var", ""):
        headers = {name: text for name, text in headers.items() if name.lower() != "authorization"}
        headers["Authorization"] = f"Bearer ${{{_text('bearer_token_env_var', variable)}}}"
    return headers


def _transport(raw: Raw) -> str:
    """A plain `url` is left open, since it may be either kind: Gemini CLI, for one, falls back to SSE."""
    if raw.get("httpUrl"):
        return "http"
    named = raw.get("transport") or raw.get("type") or raw.get("transportType")
    kind = re.sub("[-_]", "", named.lower()) if isinstance(named, str) else ""
    if kind in ("ws", "websocket"):
        raise ValueError("Cortex has no WebSocket transport; it has stdio, streamable HTTP and SSE")
    return {"sse": "sse", "http": "http", "streamablehttp": "http"}.get(kind, "")


def _oauth(raw: Raw, respell: Callable[[Any, bool], Any]) -> dict[str, Any]:
    given: Raw = next((raw[key] for key in ("oauth", "auth") if isinstance(raw.get(key), dict)), {})
    given = {key.lower().replace("_", ""): value for key, value in given.items() if value is not None}
    scopes = given.get("scopes", given.get("scope", raw.get("scopes", [])))
    redirect = re.search(r":(\d+)(?:/|$)", str(given.get("redirecturi", given.get("callbackurl", ""))))
    return {
        "clientId": respell(_text("oauth.clientId", given.get("clientid", raw.get("oauthClientId", ""))), True),
        "clientSecret": respell(given.get("clientsecret", ""), True),
        "scopes": scopes.split() if isinstance(scopes, str) else scopes,
        "callbackPort": given.get("callbackport", int(redirect[1]) if redirect else 0),
    }


def _timeout(raw: Raw, dialect: Dialect) -> dict[str, float]:
    key = "tool_timeout_sec" if "tool_timeout_sec" in raw else "timeout"
    if isinstance(amount := raw.get(key, 0), str) and amount.isdecimal():
        amount = int(amount)
    if isinstance(amount, bool) or not isinstance(amount, (int, float)):
        raise ValueError(f"{key} must be a number")
    if key == "timeout" and dialect not in ("cortex", "common") and amount >= _SHORTEST_MILLISECONDS:
        amount /= 1000
    return {"timeout": amount} if amount else {}


def _tool_lists(raw: Raw) -> dict[str, list[str] | None]:
    """If an entry has several lists, a tool must pass them all."""
    included: list[str] | None = None
    for key in _INCLUDE_KEYS:
        if key not in raw or (key == "tools" and _describes_tools(raw[key])):
            continue
        # Gemini CLI lets arguments follow a name, and ignores them.
        if "*" not in (names := [name.partition("(")[0] for name in _names(key, raw[key])]):
            included = names if included is None else [name for name in included if name in names]
    excluded = [name for key in _EXCLUDE_KEYS for name in _names(key, raw.get(key, []))]
    if isinstance(tools := raw.get("tools"), dict):
        for name, options in tools.items():
            if options is False or (isinstance(options, dict) and options.get("enabled") is False):
                excluded.append(name)
    return {"includeTools": included, "excludeTools": list(dict.fromkeys(excluded))}


def _describes_tools(tools: object) -> bool:
    """Whether `tools` holds options for each tool, as in Codex, and is not Copilot CLI's list of allowed names."""
    return isinstance(tools, dict) or (isinstance(tools, list) and any(isinstance(tool, dict) for tool in tools))


def _names(key: str, given: object) -> list[str]:
    """Tool names. `gemini mcp add --include-tools a,b` stores both as one item."""
    items = [given] if isinstance(given, str) else _texts(key, given)
    return [name.strip() for item in items for name in re.split(r",(?![^(]*\))", item) if name.strip()]


def _respelled(text: str, dialect: Dialect, directory: str, is_whole: bool, is_script: bool) -> str:
    """The text with its variables in Cortex's spelling. `is_whole` is for a value in `env` or `headers`."""

    def braced(found: re.Match[str]) -> str:
        if not (name := found[1]):
            return found[0]
        # What may not be meant as a variable, such as the end of `pa$word`, stays as it is unless it is set.
        is_clear = name.isupper() and not is_script and not text[: found.start()][-1:].isalnum()
        return f"${{{name}}}" if is_clear and dialect == "gemini" else f"${{{name}:-${name}}}"

    def located(found: re.Match[str]) -> str:
        return f"${{file:{found[1] if found[1].startswith('~') else os.path.join(directory, found[1])}}}"

    if dialect == "opencode":
        return re.sub(r"(?<!\$)\{file:([^}]+)\}", located, re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1}", text))
    if dialect == "gemini" or (dialect == "common" and is_whole and re.fullmatch(r"(?:\w+ )?\$[A-Z_][A-Z\d_]*", text)):
        return re.sub(_BARE_VARIABLE, braced, text)
    return text


def _flag(raw: Raw, key: str, default: bool) -> bool:
    if not isinstance(value := raw.get(key, default), bool):
        raise ValueError(f"{key} must be true or false")
    return value


def _table(raw: Raw, key: str) -> dict[str, str]:
    """A table of texts. A null value leaves its name out."""
    if not isinstance(given := raw.get(key) or {}, dict):
        raise ValueError(f"{key} must be a table of names and values")
    return {name: _text(f"{key}.{name}", value) for name, value in given.items() if value is not None}


def _texts(key: str, given: object) -> list[str]:
    if not isinstance(given, list):
        raise ValueError(f"{key} must be a list")
    return [_text(f"each item of {key}", item) for item in given if item is not None]


def _text(key: str, value: object) -> str:
    if not isinstance(value, (str, int, float)):
        raise ValueError(f"{key} must be text, a number or a boolean")
    return value if isinstance(value, str) else json.dumps(value)
