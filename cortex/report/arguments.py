"""Check the arguments of a `code_mode` call, and accept mistakes whose meaning is clear, such as "30" for 30."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from cortex.types import CortexError
from cortex_prompts import render

_Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e300)]


class Arguments(msgspec.Struct, frozen=True):
    code: str
    timeout: float | None = None
    atomic: bool = False
    inputs: dict[str, str] | None = None


def parse(given: Mapping[str, Any]) -> Arguments:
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
