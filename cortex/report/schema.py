"""The `code_mode` tool: its definition for a model, and the check of a call's arguments."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

import msgspec

from cortex.types import CortexError
from cortex_prompts import page, render

NAME = "code_mode"


def tool_schema(provider: Literal["openai", "openai-responses", "anthropic"]) -> dict[str, Any]:
    """The definition of the `code_mode` tool, to send to a model. A call's arguments are those of `Session.run`.

    Args:
        provider: `openai` for the Chat Completions API, `openai-responses` for the Responses API, or `anthropic` for
            the Messages API. The tool for the Responses API is strict: the model sends every argument, with null for
            those it does not need, and `inputs` as a list of `{"name": ..., "value": ...}`. `Session.run` takes both.

    Raises:
        ValueError: The provider is none of those.

    Example:
        >>> tool = tool_schema("anthropic")
        >>> tool["name"], list(tool["input_schema"]["properties"])
        ('code_mode', ['code', 'timeout', 'atomic', 'inputs'])
    """
    parameters: dict[str, Any] = {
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
    if provider == "openai-responses":
        strict = _strict_parameters(parameters["properties"])
        return {"type": "function", "name": NAME, "description": guide(), "parameters": strict, "strict": True}
    raise ValueError(f"unknown provider {provider!r}; it must be 'openai', 'openai-responses' or 'anthropic'")


def _strict_parameters(properties: dict[str, Any]) -> dict[str, Any]:
    """The arguments for OpenAI's strict mode, which has no optional properties and no objects with free keys."""

    def closed(members: dict[str, Any]) -> dict[str, Any]:
        return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}

    pair = closed({"name": {"type": "string"}, "value": {"type": "string"}})
    inputs = {"type": "array", "items": pair, "minItems": 1, "description": properties["inputs"]["description"]}
    return closed(
        {
            name: schema if name == "code" else {**schema, "type": [schema["type"], "null"]}
            for name, schema in {**properties, "inputs": inputs}.items()
        }
    )


@cache
def guide() -> str:
    """The tool's description. It is sent with every request, so it leaves all but the everyday calls to `help`."""
    return page("guide").strip()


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
    given = {**given, "inputs": inputs_by_name(given.get("inputs"))}
    for name, kind in kinds.items():
        if (value := given.get(name)) is not None:
            try:
                checked[name] = msgspec.convert(value, kind, strict=False)
            except msgspec.ValidationError:
                raise CortexError(render(f"server.bad-{name}", value=_short(_wrong_part(name, value)))) from None
    return Arguments(**checked)


def inputs_by_name(inputs: object) -> object:
    """Turn the strict tool's list of names and values into a dictionary. Anything else is left for the caller to check.

    Raises CortexError if a name has two values, since one would be lost.
    """
    if not (isinstance(inputs, list) and inputs and all(map(_is_named_value, inputs))):
        return inputs
    named: dict[str, object] = {}
    for pair in inputs:
        if named.setdefault(pair["name"], pair["value"]) != pair["value"]:
            raise CortexError(render("tool.repeated-input", name=_short(pair["name"])))
    return named


def _is_named_value(item: object) -> bool:
    return isinstance(item, Mapping) and item.keys() == {"name", "value"} and isinstance(item["name"], str)


def _wrong_part(name: str, value: object) -> object:
    if name == "inputs" and isinstance(value, dict):
        return {key: item for key, item in value.items() if not isinstance(item, str)}
    return value


def _short(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 80 else text[:77] + "..."
