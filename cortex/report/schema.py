"""The `code_mode` tool: its definition for a model, and the check of a call's arguments."""

import ast
import importlib.util
import json
from collections.abc import Mapping
from functools import cache
from string import Template
from typing import Annotated, Any, Literal

import msgspec

from cortex.types import CortexError
from cortex_prompts import page, render

NAME = "code_mode"
# The guide is sent with every request, so it leaves these parameters to `help`.
_RARE = {
    "ignore",
    "include_ignored",
    "limit",
    "literal",
    "multiline",
    "max_bytes",
    "encoding",
    "env",
    "input",
    "check",
    "unconfined",
}


def tool_schema(provider: Literal["openai", "anthropic"]) -> dict[str, Any]:
    """The definition of the `code_mode` tool, to send to a model. A call's arguments are those of `Session.run`.

    Args:
        provider: `openai` for the chat completions API, or `anthropic` for the messages API.

    Raises:
        ValueError: The provider is neither of those.

    Example:
        >>> tool = tool_schema("anthropic")
        >>> tool["name"], list(tool["input_schema"]["properties"])
        ('code_mode', ['code', 'timeout', 'atomic', 'inputs'])
    """
    parameters = {
        "type": "object",
        "properties": {
            "code": {"type": "string", "description": render("tool.code")},
            "timeout": {"type": "number", "description": render("tool.timeout")},
            "atomic": {"type": "boolean", "description": render("tool.atomic")},
            "inputs": {
                "type": "object",
                "additionalProperties": {"type": "string"},
                "description": render("tool.inputs"),
            },
        },
        "required": ["code"],
    }
    if provider == "anthropic":
        return {"name": NAME, "description": guide(), "input_schema": parameters}
    if provider == "openai":
        return {"type": "function", "function": {"name": NAME, "description": guide(), "parameters": parameters}}
    raise ValueError(f"unknown provider {provider!r}; it must be 'openai' or 'anthropic'")


class _Guide(Template):
    braceidpattern = r"[a-z_.]+"


class _Signatures(dict[str, str]):
    """`module.function` gives that function's everyday parameters, from the SDK's source."""

    def __missing__(self, key: str) -> str:
        module, _, name = key.partition(".")
        function = next(
            node for node in ast.walk(_source(module)) if getattr(node, "name", "") == name and _is_def(node)
        )
        assert isinstance(function, ast.FunctionDef)
        given = function.args
        defaults = [None] * (len(given.args) - len(given.defaults)) + list(given.defaults)
        positional = [
            argument.arg + (f"={ast.unparse(default)}" if default else "")
            for argument, default in zip(given.args, defaults, strict=True)
            if argument.arg != "self"
        ]
        rest = [f"*{given.vararg.arg}"] if given.vararg else []
        named = [f"{argument.arg}=" for argument in given.kwonlyargs if argument.arg not in _RARE]
        return f"({', '.join([*positional, *rest, *named])})"


def _is_def(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef)


@cache
def _source(module: str) -> ast.Module:
    spec = importlib.util.find_spec(f"cortex_sdk.{module}")
    assert spec and spec.origin
    with open(spec.origin, encoding="utf-8") as file:
        return ast.parse(file.read())


@cache
def guide() -> str:
    """The tool's description: `guide.md`, with the SDK's real signatures filled in."""
    return _Guide(page("guide")).substitute(_Signatures()).strip()


_Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e300)]


class Arguments(msgspec.Struct, frozen=True):
    code: str
    timeout: float | None = None
    atomic: bool = False
    inputs: dict[str, str] | None = None


def parse_arguments(given: Mapping[str, Any]) -> Arguments:
    """Raises CortexError, worded for the model. A mistake whose meaning is clear, such as "30" for 30, is accepted."""
    if given.get("code") is None:
        raise CortexError(render("server.no-code"))
    kinds = {"code": str, "timeout": _Seconds, "atomic": bool, "inputs": dict[str, str]}
    checked: dict[str, Any] = {}
    for name, kind in kinds.items():
        if (value := given.get(name)) is not None:
            try:
                checked[name] = msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError:
                raise CortexError(render(f"server.bad-{name}", value=_short(_wrong_part(name, value)))) from None
    return Arguments(**checked)


def _wrong_part(name: str, value: object) -> object:
    if name == "inputs" and isinstance(value, dict):
        return {key: item for key, item in value.items() if not isinstance(item, str)}
    return value


def _short(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else text[:77] + "..."
