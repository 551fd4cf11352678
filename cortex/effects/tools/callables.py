"""A Python callable as a tool. It runs in the host, in a thread of its own."""

import inspect
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec

from cortex.effects.tools.tool import Arguments, Tool
from cortex.types import CortexError
from cortex.util.threads import in_thread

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
