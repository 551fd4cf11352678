"""`tools`: the application's Python callables and the user's MCP servers, as functions. The host makes each call.

Saved `state` can hold objects of these classes, so the module path, class names and attributes must not change.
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
        return _result(*channel.request(wire.CallTool(".".join(self.__path)), channel.check_size(given, "The call")))

    def __repr__(self) -> str:
        return ".".join(("tools", *self.__path))


class Tools(Tool):
    """The outside tools: the application's functions, and those of the user's MCP servers.

    Calls:
        tools.search(words, limit=10)   The best matches, each with `name` and one line of `description`.
        tools.describe(name)            Its `name`, `description`, `parameters`, any `outputSchema`, and `destructive`.
        tools.name(...)                 Call a function. Arguments and results are plain data.
        tools.server.name(...)          Call an MCP tool; also tools["a-server"]["a-tool"](...).

    A call raises AttributeError for an unknown tool, TypeError for arguments that are not data, and Denied if it is
    refused. An MCP tool's own error is a RuntimeError.

    An image in a result is shown to you. Its bytes, like those of audio, are base64.b64decode(block["data"]). Blocks
    that come beside a structured result are in its `.content`.

    Example:
        [tools.describe(tool["name"]) for tool in tools.search("issue")]
    """


class Base64(str):
    """The data of an image, audio or blob block. It is short when printed as part of a result."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{len(self):,} characters of base64>"


class DictResult(dict[str, Any]):
    """Structured content that came with other blocks."""

    content: list[Any]


class ListResult(list[Any]):
    """Structured content that came with other blocks."""

    content: list[Any]


class TextResult(str):
    """Structured content that came with other blocks."""

    content: list[Any]


_WITH_CONTENT: dict[type, type] = {dict: DictResult, list: ListResult, str: TextResult}


def _result(both: list[Any], encoded: list[tuple[Any, ...]]) -> Any:
    for *path, last in encoded:
        holder = both
        for key in path:
            holder = holder[key]
        holder[last] = Base64(holder[last])
    value, beside = both
    if beside and type(value) in _WITH_CONTENT:
        value = _WITH_CONTENT[type(value)](value)
        value.content = beside
    return value


def search(words: str = "", *, limit: int = 10) -> list[dict[str, str]]:
    """The best matches, each with its `name` and the first line of its `description`."""
    found: list[dict[str, str]] = channel.request(wire.SearchTools(str(words), int(limit)))
    return found


def describe(name: str | Tool) -> dict[str, Any]:
    """A tool's `name`, `description`, `destructive`, and the JSON Schemas `parameters` and, if any, `outputSchema`."""
    described: dict[str, Any] = channel.request(wire.DescribeTool(str(name).removeprefix("tools.")))
    return described


def _as_data(value: Any) -> Any:
    """Convert an argument that MessagePack does not know: a path, or one of the SDK's results."""
    if isinstance(value, (Base64, TextResult)):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    raise TypeError(render("tools.not_data", type=type(value).__name__))
