"""A session's outside tools. The registry finds them by name or keyword, and starts MCP servers on demand.

Python callables and MCP tools are both presented as a `Tool`. The second half of this module wraps the callables;
`client` wraps the MCP tools.
"""

import inspect
import os
import re
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import msgspec

from cortex.config.settings import Server
from cortex.effects.tools.tool import Arguments, Reply, Tool, as_identifier
from cortex.sandbox.supervisor import Supervisor
from cortex.types import CortexError
from cortex.util import log
from cortex.util.threads import in_thread, unless_over
from cortex_prompts import render

if TYPE_CHECKING:
    from cortex.effects.tools.client import Connection

IsOver = Callable[[], bool]  # whether the turn has ended, so that waiting should stop

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class ToolRegistry:
    """The callables that were given to a session, and its connections to the configured MCP servers.

    Raises `CortexError` if `callables` is not a mapping from names to callables.
    """

    def __init__(self, callables: object, supervisor: Supervisor, root: str) -> None:
        self._callables = _from_callables(callables)
        self._supervisor, self._root = supervisor, root
        self._servers: dict[str, Server] = {}
        self.unavailable: Mapping[str, str] = {}  # for each other configured server, why it cannot be called
        self._connections: dict[str, Connection] = {}
        self._lock = threading.Lock()

    def configure(self, servers: Mapping[str, Server]) -> None:
        """Apply the `mcpServers` setting, and close the connection of each server that changed or was removed."""
        wanted = {name: server for name, server in servers.items() if not server.disabled}
        for name in [name for name in self._connections if wanted.get(name) != self._servers[name]]:
            self._connections.pop(name).close()
        self._servers = wanted

    def names(self) -> list[str]:
        """The names of the callables and the servers. No server is started."""
        return [*(tool.name for tool in self._callables), *self._servers]

    def find(self, name: str, is_over: IsOver) -> Tool:
        """The tool with this name. Only the server that the name refers to is started.

        Raises `AttributeError` for an unknown name, and `TypeError` for the name of a server.
        """
        known = list(self._callables)
        for server in self._servers:
            if as_identifier(name) == as_identifier(server) and not _lookup(name, known):
                raise TypeError(render("tools.is_server", name=name))
            if as_identifier(name).startswith(as_identifier(server) + "."):
                known += unless_over(self._list_tools(server), is_over)
                if not _lookup(name, known) and _is_excluded(name[len(server) + 1 :], self._servers[server]):
                    raise AttributeError(render("tools.excluded", name=name))
                if not _lookup(name, known):  # the server may have added it since it was last listed
                    known += unless_over(self._list_tools(server, refresh=True), is_over)
        if tool := _lookup(name, known):
            return tool
        for server, why in self.unavailable.items():
            if f"{as_identifier(name)}.".startswith(as_identifier(server) + ".") and server not in self._servers:
                raise AttributeError(why)
        from difflib import get_close_matches

        near = get_close_matches(name, [*(tool.name for tool in known), *self._servers], n=1, cutoff=0.5)
        raise AttributeError(
            render("tools.unknown", name=name, near=render("tools.near", name=_attribute_path(near[0])) if near else "")
        )

    def search(self, words: str, is_over: IsOver, on_failure: Callable[[str], None]) -> list[Tool]:
        """The tools that match the words, best first, or all tools if there are no words.

        This starts every server. One that fails is reported to `on_failure`, and the others are still searched.
        """
        known = list(self._callables)
        for listing in [self._list_tools(server) for server in self._servers]:
            try:
                known += unless_over(listing, is_over)
            except (ConnectionError, TimeoutError) as error:
                on_failure(str(error))
        wanted = _keywords(words)
        scored = [(_score(tool, wanted), tool) for tool in known]
        return [
            tool for score, tool in sorted(scored, key=lambda pair: (-pair[0], pair[1].name)) if score or not wanted
        ]

    def close(self) -> None:
        self.configure({})

    def _list_tools(self, server: str, refresh: bool = False) -> Future[list[Tool]]:
        """Ask a server for its tools, connecting first if necessary."""
        from cortex.effects.tools.client import Connection

        with self._lock:
            if server not in self._connections:
                self._connections[server] = Connection(server, self._servers[server], self._supervisor, self._root)
            return self._connections[server].tools(refresh)


def _is_excluded(name: str, server: Server) -> bool:
    from cortex.effects.tools import listing

    return not listing.allowed([name], msgspec.structs.replace(server, includeTools=None))


def _attribute_path(name: str) -> str:
    """What a program writes after `tools.`: `my-server.a.b` becomes `my_server.a_b`."""
    server, dot, tool = as_identifier(name).partition(".")
    return server + dot + tool.replace(".", "_")


def _lookup(name: str, tools: list[Tool]) -> Tool | None:
    """The tool with exactly this name, or else one with the same attribute path."""
    exact = (tool for tool in tools if tool.name == name)
    return next(exact, None) or next(
        (tool for tool in tools if _attribute_path(tool.name) == _attribute_path(name)), None
    )


def _keywords(text: str) -> set[str]:
    """The lower-case words of a text, with camelCase and snake_case split and a plural `s` removed."""
    parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {part.removesuffix("s") if len(part) > 3 else part for part in parts}


def _score(tool: Tool, wanted: set[str]) -> float:
    """How well a tool matches: 3 for a word in its name, 1 in its description, and 0.5 for a word's prefix."""
    name, description = _keywords(tool.name), _keywords(tool.description)
    prefix_matches = sum(
        len(word) > 3 and any(other.startswith(word) for other in name | description) for word in wanted
    )
    return 3 * len(wanted & name) + len(wanted & description) + prefix_matches / 2


def _from_callables(given: object) -> list[Tool]:
    """Validate the `tools` argument of `Session`, and wrap each callable."""
    if not isinstance(given, Mapping):
        raise CortexError(f"tools must map names to callables, not be a {type(given).__name__}")
    for name, function in given.items():
        if not (isinstance(name, str) and name and callable(function)):
            raise CortexError(f"tools must map names to callables; {name!r} has a {type(function).__name__}")
        if name in ("search", "describe"):
            raise CortexError(f"tools.{name} is taken: programs find tools with it. Give yours another name")
    return [_from_callable(name, function) for name, function in given.items()]


def _from_callable(name: str, function: Callable[..., Any]) -> Tool:
    signature = _signature(function)

    def bind(positional: Sequence[Any], named: Arguments) -> Arguments:
        try:
            return dict(signature.bind(*positional, **named).arguments)
        except TypeError as error:
            raise TypeError(f"tools.{name}{signature}: {error}") from None

    def call(arguments: Arguments) -> Reply:
        bound = inspect.BoundArguments(signature, dict(arguments))
        value = function(*bound.args, **bound.kwargs)
        if inspect.isawaitable(value):
            import asyncio

            value = asyncio.run(_await(value))
        return Reply(_as_data(value))

    description, destructive = inspect.getdoc(function) or "", getattr(function, "destructive", False) is True
    schema = _schema(signature)
    return Tool(name, description, schema, destructive, bind, lambda given, _: in_thread(lambda: call(given)))


async def _await(value: Awaitable[Any]) -> Any:
    """Wrap any awaitable in a coroutine, which `asyncio.run` requires."""
    return await value


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """The function's signature, with annotations evaluated if possible. Without one, it accepts any arguments."""
    for evaluate in (True, False):
        try:
            return inspect.signature(function, eval_str=evaluate)
        except Exception:  # an annotation that cannot be evaluated, or a builtin
            log.exception("the signature of a tool could not be read (eval_str=%s)", evaluate)
    return inspect.signature(lambda *arguments, **options: None)


def _schema(signature: inspect.Signature) -> dict[str, Any]:
    """A JSON Schema of the parameters, for `tools.describe`."""
    named = [parameter for parameter in signature.parameters.values() if parameter.kind not in _VARIADIC]
    return {
        "type": "object",
        "properties": {parameter.name: _parameter_schema(parameter) for parameter in named},
        "required": [parameter.name for parameter in named if parameter.default is parameter.empty],
    }


def _parameter_schema(parameter: inspect.Parameter) -> dict[str, Any]:
    try:
        schema = {} if parameter.annotation is parameter.empty else msgspec.json.schema(parameter.annotation)
    except (TypeError, NameError):
        schema = {}
    return schema if parameter.default is parameter.empty else {**schema, "default": _as_data(parameter.default)}


def _as_data(value: Any) -> Any:
    """Convert a callable's result to built-in types, which can be sent to the worker."""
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
    return msgspec.to_builtins(value, enc_hook=_encode_unknown)


def _encode_unknown(value: Any) -> Any:
    """Convert a value that msgspec does not support. The last resort is its `repr`."""
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)
