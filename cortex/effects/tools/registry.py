"""A session's outside tools, by name and by search."""

import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING

from cortex.config.settings import Server
from cortex.effects.tools.callables import from_callables
from cortex.effects.tools.tool import Tool
from cortex.sandbox.supervisor import Supervisor
from cortex.util.threads import unless_over
from cortex_prompts import say

if TYPE_CHECKING:
    from cortex.effects.tools.client import Connection

IsOver = Callable[[], bool]


class Toolbox:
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
                raise TypeError(say("tools.is_server", name=name))
            if spelled(name).startswith(spelled(server) + "."):
                known += unless_over(self._listing(server), is_over)
                if not _named(name, known):  # it may have been added since
                    known += unless_over(self._listing(server, afresh=True), is_over)
        if tool := _named(name, known):
            return tool
        from difflib import get_close_matches

        near = get_close_matches(name, [*(tool.name for tool in known), *self._servers], n=1, cutoff=0.5)
        raise AttributeError(
            say("tools.unknown", name=name, near=say("tools.near", name=_callable_as(near[0])) if near else "")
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
