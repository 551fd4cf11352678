"""`tools`: the application's Python callables and the user's MCP servers, as functions. The host makes each call.

Saved `state` can hold a `Tool`, so the module path, class names and attributes must not change.
"""

import os
from typing import Any

import msgspec

from cortex_prompts import render
from cortex_sdk import channel, wire


class Tool:
    """A tool to call, or a server whose tools are its attributes. `tools.describe(name)` gives a tool's parameters.

    It only collects the parts of a name, so an unknown name raises when it is called.
    """

    def __init__(self, *path: str) -> None:
        self.__path = path

    def __getattr__(self, name: str) -> "Tool":
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, name: str) -> "Tool":
        if not isinstance(name, str):
            raise TypeError(render("tools.by_name"))
        return Tool(*self.__path, name)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if self.__path == ("search",):
            return search(*arguments, **options)
        if self.__path == ("describe",):
            return describe(*arguments, **options)
        given = msgspec.msgpack.encode((arguments, options), enc_hook=_as_data)
        return channel.request(wire.CallTool(".".join(self.__path)), channel.check_size(given, "The call"))

    def __repr__(self) -> str:
        return ".".join(("tools", *self.__path))


class Tools(Tool):
    """The outside tools: the application's functions, and those of the user's MCP servers.

    Calls:
        tools.search(words, limit=10)   The best matches, each with `name` and one line of `description`.
        tools.describe(name)            Its `name`, `description`, `parameters` (JSON Schema) and `destructive`.
        tools.name(...)                 Call a function. Arguments and results are plain data.
        tools.server.name(...)          Call an MCP tool; also tools["a-server"]["a-tool"](...).

    A call raises AttributeError for an unknown tool, TypeError for arguments that are not data, and Denied if it is
    refused. An MCP tool's own error is a RuntimeError.

    Example:
        [tools.describe(tool["name"]) for tool in tools.search("issue")]
    """


def search(words: str = "", *, limit: int = 10) -> list[dict[str, str]]:
    """The best matches, each with its `name` and the first line of its `description`."""
    found: list[dict[str, str]] = channel.request(wire.SearchTools(str(words), int(limit)))
    return found


def describe(name: str | Tool) -> dict[str, Any]:
    """A tool's `name`, `description`, `parameters` as JSON Schema, and whether it is `destructive`."""
    described: dict[str, Any] = channel.request(wire.DescribeTool(str(name).removeprefix("tools.")))
    return described


def _as_data(value: Any) -> Any:
    """Convert an argument that MessagePack does not know: a path, or one of the SDK's results."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    raise TypeError(render("tools.not_data", type=type(value).__name__))
