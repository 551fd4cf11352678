"""`fabric`: the project's learned responses. Count how a response fares in a situation, and look it up once it is
reliable.

A situation is a type and a JSON object of features. The types are R (routing), I (infrastructure recovery), E (error
recovery), C (stored programs), M (memory archiving) and P (prewarming).

Saved `state` can hold a `Record`, so the module path, class names and attributes must not change.
"""

import json
from typing import Any

from cortex_sdk import channel, wire

__all__ = ["lookup", "observe"]


class Record(dict[str, Any]):
    """A dict whose keys are also attributes: `record["strength"]` or `record.strength`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def lookup(type: str, features: dict[str, Any]) -> Record | None:
    """The best learned response for this type and these features, or None if none is reliable yet.

    The result has `response`, `strength` (0 to 1) and `hardened` (it no longer fades with time). Raises TypeError or
    ValueError for an unknown type or features that are not JSON.

    Example:
        hit = fabric.lookup("R", {"task": "lint"})
        command = hit.response if hit else "make lint"
    """
    hit = channel.request(wire.LookUp(str(type), _as_json(features)))
    return Record(hit) if hit else None


def observe(type: str, features: dict[str, Any], response: Any, success: bool = True) -> Record:
    """Count one success or failure of `response`, which is any JSON value, for this type and these features.

    Returns its record, with `strength`, `hits`, `misses`, `hardened`, and `served` (whether `lookup` may give it).
    Raises as `lookup` does.

    Example:
        fabric.observe("R", {"task": "lint"}, "ruff check", success=True).strength
    """
    if success not in (True, False):
        raise TypeError(f"success must be True or False, not {success!r}")
    return Record(channel.request(wire.Observe(str(type), _as_json(features), _as_json(response), bool(success))))


def _as_json(value: Any) -> str:
    """Raises TypeError or ValueError for a value that JSON would not give back as it is."""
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
