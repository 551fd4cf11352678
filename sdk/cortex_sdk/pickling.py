"""Pickle for `state`, whose values may belong to classes that a finished program defined.

No code is saved, since it would not survive an upgrade of Python. A program's dataclass, named tuple or enum is saved
as its name and fields, and is made again when the value is loaded.

Saved `state` refers to `Factory`, `record_class` and `record` by this module's path and their names, and to the SDK's
result classes likewise. None of them may be moved or renamed.
"""

import collections
import copy
import dataclasses
import enum
import io
import pickle
import sys
import types
from typing import Any

from cortex_prompts import render

loads = pickle.loads

_PROTOCOL = 5
# Views that pickle refuses, and the type in which a copy of each is saved.
_SNAPSHOTS: dict[type, type] = {
    type({}.keys()): list,
    type({}.values()): list,
    type({}.items()): list,
    types.MappingProxyType: dict,
}
_remade: dict[tuple[str, str], type] = {}


class Factory:
    """Replaces the lambda of a saved defaultdict. It returns copies of one value that the lambda made."""

    sample: Any

    def __call__(self) -> Any:
        return copy.deepcopy(self.sample)

    def __deepcopy__(self, memo: object) -> "Factory":
        return self


def record_class(kind: str, name: str, fields: Any, options: dict[str, Any]) -> type:
    """Load a program's class: the running program's own if its name and fields match, else one without methods."""
    own = getattr(sys.modules["__main__"], name, None)
    if isinstance(own, type) and (shape := _shape(own)) and (shape[0], shape[2]) == (kind, fields):
        return own
    key = name, repr((kind, fields, options))
    if key not in _remade:
        makers: dict[str, Any] = {
            "namedtuple": collections.namedtuple,
            "dataclass": dataclasses.make_dataclass,
            "enum": enum.Enum,
        }
        _remade[key] = makers[kind](name, fields, **options)
        _remade[key].__module__ = "__main__"
    return _remade[key]


def record(kind: type, values: dict[str, Any]) -> Any:
    """Load an instance of a dataclass that has slots, without calling its `__init__`."""
    made: Any = object.__new__(kind)
    for name, value in values.items():
        object.__setattr__(made, name, value)
    return made


def dumps(value: Any) -> bytes:
    """Pickle a value. Raises TypeError if it holds a function or an ordinary class that the program defined."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _shape(kind: Any) -> tuple[str, str, Any, dict[str, Any]] | None:
    """The arguments with which `record_class` makes this class again; None if it is not a plain data class."""
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return "namedtuple", kind.__name__, list(kind._fields), {"rename": True}
    if dataclasses.is_dataclass(kind):
        given = kind.__dataclass_params__  # type: ignore[union-attr]
        options = {name: getattr(given, name) for name in ("eq", "order", "frozen", "unsafe_hash")}
        return "dataclass", kind.__name__, [field.name for field in dataclasses.fields(kind)], options  # type: ignore[union-attr]
    if issubclass(kind, enum.Enum) and not issubclass(kind, enum.Flag):
        mixed = {"type": int if issubclass(kind, int) else str} if issubclass(kind, (int, str)) else {}
        return "enum", kind.__name__, [(member.name, member.value) for member in kind], mixed
    return None


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, _PROTOCOL)
        self._factories: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SNAPSHOTS:
            return _SNAPSHOTS[kind], (_SNAPSHOTS[kind](value),)
        if isinstance(value, collections.defaultdict):
            self._factories.add(id(value.default_factory))
        elif isinstance(value, (type, types.FunctionType)) and value.__module__ == "__main__":
            if isinstance(value, type) and (shape := _shape(value)):
                return record_class, shape
            if id(value) in self._factories:
                return Factory, (), {"sample": value()}
            raise TypeError(render("sdk.own_code", name=value.__name__))
        elif kind.__module__ == "__main__" and dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
            return record, (kind, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        return NotImplemented
