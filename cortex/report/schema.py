"""The `code_mode` tool: its definition for a model, and the check of a call's arguments."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

import msgspec

from cortex.types import CortexError
from cortex_prompts import page, render

NAME = "code_mode"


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
