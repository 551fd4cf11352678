"""One tool, whatever provides it."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

Arguments = Mapping[str, Any]


class Tool(NamedTuple):
    name: str  # as a program spells it after `tools.`
    description: str
    parameters: Mapping[str, Any]  # JSON Schema
    destructive: bool
    bind: Callable[[Sequence[Any], Arguments], Arguments]  # every argument under its name, for the reflexes
    start: Callable[[Arguments], Future[Any]]
