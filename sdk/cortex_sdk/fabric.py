"""`fabric`: the project's learned reflexes. A type is one of R, I, E, C, M and P; the rest is JSON data."""

import json
from typing import Any

from cortex_sdk import channel, wire

__all__ = ["lookup", "observe"]


class Record(dict[str, Any]):
    """A dict whose keys are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def lookup(type: str, features: dict[str, Any]) -> Record | None:
    """None, or the served reflex: its `response`, `strength`, and whether it is `hardened`."""
    hit = channel.request(wire.LookUp(str(type), _as_json(features)))
    return Record(hit) if hit else None


def observe(type: str, features: dict[str, Any], response: Any, success: bool = True) -> Record:
    """Count one outcome of a response. Returns its record, with `strength`, `hits` and `misses`."""
    if success not in (True, False):
        raise TypeError(f"success must be True or False, not {success!r}")
    return Record(channel.request(wire.Observe(str(type), _as_json(features), _as_json(response), bool(success))))


def _as_json(value: Any) -> str:
    text = json.dumps(value, allow_nan=False)
    waiting = [value]
    while waiting:  # `dumps` would quietly make the key 1 into "1"
        if isinstance(item := waiting.pop(), dict):
            if odd := [key for key in item if not isinstance(key, str)]:
                raise TypeError(f"keys must be strings, and {odd[0]!r} is not")
            waiting += item.values()
        elif isinstance(item, (list, tuple)):
            waiting += item
    return text
