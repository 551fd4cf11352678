"""A session's outside tools, by name and by search."""

import inspect
import os
import re
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from cortex.config.settings import Server
from cortex.sandbox.supervisor import Supervisor
from cortex.types import CortexError
from cortex.util.threads import in_thread, unless_over
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.effects.tools.client import Connection

Arguments = Mapping[str, Any]


class Tool(NamedTuple):
    name: str  # as a program spells it after `tools.`
    description: str
    parameters: Mapping[str, Any]  # JSON Schema
    destructive: bool
    bind: Callable[[Sequence[Any], Arguments], Arguments]  # every argument under its name, for the reflexes
    start: Callable[[Arguments], Future[Any]]


_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def from_callables(given: object) -> list[Tool]:
    if not isinstance(given, Mapping):
        raise CortexError(f"tools must map names to callables, not be a {type(given).__name__}")
    for name, function in given.items():
        if not (isinstance(name, str) and name and callable(function)):
            raise CortexError(f"tools must map names to callables; {name!r} has a {type(function).__name__}")
        if name in ("search", "describe"):
            raise CortexError(f"tools.{name} is taken: programs find tools with it. Give yours another name")
    return [_tool(name, function) for name, function in given.items()]


def _tool(name: str, function: Callable[..., Any]) -> Tool:
    signature = _signature(function)

    def bind(positional: Sequence[Any], named: Arguments) -> Arguments:
        try:
            return dict(signature.bind(*positional, **named).arguments)
        except TypeError as error:
            raise TypeError(f"tools.{name}{signature}: {error}") from None

    def call(arguments: Arguments) -> Any:
        bound = inspect.BoundArguments(signature, dict(arguments))
        value = function(*bound.args, **bound.kwargs)
        if inspect.isawaitable(value):
            import asyncio

            value = asyncio.run(_awaited(value))
        return _as_data(value)

    description, destructive = inspect.getdoc(function) or "", getattr(function, "destructive", False) is True
    return Tool(name, description, _schema(signature), destructive, bind, lambda given: in_thread(lambda: call(given)))


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    for evaluate in (True, False):
        try:
            return inspect.signature(function, eval_str=evaluate)
        except Exception:  # an annotation that cannot be evaluated, or a builtin
            continue
    return inspect.signature(lambda *arguments, **options: None)


def _schema(signature: inspect.Signature) -> dict[str, Any]:
    named = [parameter for parameter in signature.parameters.values() if parameter.kind not in _VARIADIC]
    return {
        "type": "object",
        "properties": {parameter.name: _property(parameter) for parameter in named},
        "required": [parameter.name for parameter in named if parameter.default is parameter.empty],
    }


def _property(parameter: inspect.Parameter) -> dict[str, Any]:
    try:
        schema = {} if parameter.annotation is parameter.empty else msgspec.json.schema(parameter.annotation)
    except (TypeError, NameError):
        schema = {}
    return schema if parameter.default is parameter.empty else {**schema, "default": _as_data(parameter.default)}


def _as_data(value: Any) -> Any:
    if value is None or type(value) in (str, bytes, int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {_as_data(key): _as_data(item) for key, item in value.items()}
    for method in ("_asdict", "model_dump"):
        if hasattr(type(value), method):
            return _as_data(getattr(value, method)())
    if isinstance(value, (list, tuple, set, frozenset)):
        return next(kind for kind in (list, tuple, set, frozenset) if isinstance(value, kind))(map(_as_data, value))
    if inspect.isgenerator(value):
        return [_as_data(item) for item in value]
    return msgspec.to_builtins(value, enc_hook=_unknown)


def _unknown(value: Any) -> Any:
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


IsOver = Callable[[], bool]


class ToolRegistry:
    def __init__(self, callables: object, supervisor: Supervisor, root: str) -> None:
        self._own = from_callables(callables)
        self._supervisor, self._root = supervisor, root
        self._servers: dict[str, Server] = {}
        self._connections: dict[str, Connection] = {}
        self._lock = threading.Lock()

    def configure(self, servers: Mapping[str, Server]) -> None:
        wanted = {name: server for name, server in servers.items() if not server.disabled}
        for name in [name for name in self._connections if wanted.get(name) != self._servers[name]]:
            self._connections.pop(name).close()
        self._servers = wanted

    def names(self) -> list[str]:
        return [*(tool.name for tool in self._own), *self._servers]

    def find(self, name: str, is_over: IsOver) -> Tool:
        """Starts only the server that the name points to."""
        known = list(self._own)
        for server in self._servers:
            if spelled(name) == spelled(server) and not _named(name, known):
                raise TypeError(render("tools.is_server", name=name))
            if spelled(name).startswith(spelled(server) + "."):
                known += unless_over(self._listing(server), is_over)
                if not _named(name, known):  # it may have been added since
                    known += unless_over(self._listing(server, afresh=True), is_over)
        if tool := _named(name, known):
            return tool
        from difflib import get_close_matches

        near = get_close_matches(name, [*(tool.name for tool in known), *self._servers], n=1, cutoff=0.5)
        raise AttributeError(
            render("tools.unknown", name=name, near=render("tools.near", name=_callable_as(near[0])) if near else "")
        )

    def search(self, words: str, is_over: IsOver, on_failure: Callable[[str], None]) -> list[Tool]:
        """The best first. A server that is down is reported, and the others are still searched."""
        known = list(self._own)
        for listing in [self._listing(server) for server in self._servers]:
            try:
                known += unless_over(listing, is_over)
            except (ConnectionError, TimeoutError) as error:
                on_failure(str(error))
        wanted = _words(words)
        scored = [(_score(tool, wanted), tool) for tool in known]
        return [
            tool for score, tool in sorted(scored, key=lambda pair: (-pair[0], pair[1].name)) if score or not wanted
        ]

    def close(self) -> None:
        self.configure({})

    def _listing(self, server: str, afresh: bool = False) -> Future[list[Tool]]:
        from cortex.effects.tools.client import Connection

        with self._lock:
            if server not in self._connections:
                self._connections[server] = Connection(server, self._servers[server], self._supervisor, self._root)
            return self._connections[server].tools(afresh)


def spelled(name: str) -> str:
    """With an underscore for whatever cannot stand in an attribute's name."""
    return re.sub(r"[^\w.]", "_", name)


def _callable_as(name: str) -> str:
    server, dot, tool = spelled(name).partition(".")
    return server + dot + tool.replace(".", "_")


def _named(name: str, tools: list[Tool]) -> Tool | None:
    exact = (tool for tool in tools if tool.name == name)
    return next(exact, None) or next((tool for tool in tools if _callable_as(tool.name) == _callable_as(name)), None)


def _words(text: str) -> set[str]:
    parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {part.removesuffix("s") if len(part) > 3 else part for part in parts}


def _score(tool: Tool, wanted: set[str]) -> float:
    name, description = _words(tool.name), _words(tool.description)
    partly = sum(len(word) > 3 and any(other.startswith(word) for other in name | description) for word in wanted)
    return 3 * len(wanted & name) + len(wanted & description) + partly / 2
