"""`state`: a mapping that outlives the turn. A value is loaded on first use, and saved at the end if it has changed.

A worker runs one turn, so this module's variables hold that turn's view. `pickling` turns values into bytes.
"""

import contextlib
from collections.abc import Iterator, MutableMapping
from typing import Any, NamedTuple

from cortex_prompts import render
from cortex_sdk import channel, pickling, wire

_values: dict[str, Any] = {}  # the values that this turn has read or set
_loaded: dict[str, bytes] = {}  # the pickles that were read, to tell whether a value has changed
_stored_keys: list[str] = []  # the keys at the start of the turn
_keys: dict[str, None] | None = None  # the keys now, as an ordered set; None until the host has been asked


class Snapshot(NamedTuple):
    """`state` at the start of a transaction."""

    keys: dict[str, None] | None
    copies: dict[str, tuple[bytes | None, Any]]  # each value's pickle, or None if it has none, and the value itself


class State(MutableMapping[str, Any]):
    """A dict that outlives the turn: `state["name"]` or `state.name`. Keys are strings, and changes in place count.

    It takes data: containers, dates, paths, SDK results, and the program's dataclasses, named tuples and enums. A value
    that cannot be saved, such as a function, is named in the result, and the rest is saved. A missing key raises
    KeyError or AttributeError.

    Example:
        state.setdefault("seen", []).append("app.py")
    """

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        if key not in _values:
            if key not in _current_keys():
                raise KeyError(key)
            _loaded[key] = channel.request(wire.StateGet(key))
            try:
                _values.setdefault(key, pickling.loads(_loaded[key]))
            except MemoryError:
                raise
            except Exception as error:
                raise RuntimeError(render("sdk.state_unreadable", key=repr(key), why=_describe(error))) from None
        return _values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(render("sdk.state_key", key=repr(key)))
        key.encode()  # a key that cannot be sent fails here, on the program's own line
        _current_keys()[key] = None
        _values[key] = value

    def __delitem__(self, key: str) -> None:
        del _current_keys()[key]
        _values.pop(key, None)

    def __contains__(self, key: object) -> bool:
        return key in _current_keys()

    def __iter__(self) -> Iterator[str]:
        return iter(list(_current_keys()))

    def __len__(self) -> int:
        return len(_current_keys())

    def clear(self) -> None:
        _current_keys().clear()
        _values.clear()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name not in self:
            raise AttributeError(render("sdk.state_missing", key=repr(name), keys=list(self)[:30]))
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(State, name):
            raise AttributeError(render("sdk.state_method", key=name))
        self[name] = value

    def __delattr__(self, name: str) -> None:
        if name not in self:
            raise AttributeError(name)
        del self[name]

    def _asdict(self) -> dict[str, Any]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def save() -> list[str]:
    """Hand the changes to the host, which stores them together. Returns a note on each that cannot be saved."""
    notes = []
    for key in _stored_keys:
        if key not in _current_keys():
            channel.request(wire.StatePut(key))
    for key, value in list(_values.items()):
        try:
            data = pickling.dumps(value)
            if len(data) > channel.limits["state_mb"] * (1 << 20):
                raise ValueError(render("sdk.state_full", limit=f"{channel.limits['state_mb']:g}"))
            if data != _loaded.get(key):
                channel.request(wire.StatePut(key), data)
        except Exception as error:
            section = "sdk.state_not_updated" if key in _stored_keys else "sdk.state_not_saved"
            notes.append(render(section, key=repr(key)[:100], why=_describe(error)))
    return notes


def snapshot() -> Snapshot:
    """Copy `state` for `restore`. A value that cannot be pickled is not copied, so its changes in place stay."""
    copies: dict[str, tuple[bytes | None, Any]] = {}
    for key, value in list(_values.items()):
        try:
            copies[key] = pickling.dumps(value), value
        except Exception:  # `save` tells the program why, if the value is still there then
            copies[key] = None, value
    return Snapshot(None if _keys is None else dict(_keys), copies)


def restore(taken: Snapshot) -> None:
    """Put `state` back as it was at the snapshot."""
    global _keys
    keys, copies = taken
    _keys = None if keys is None else dict(keys)
    _values.clear()
    for key, (data, value) in copies.items():
        with contextlib.suppress(Exception):  # a value that no longer pickles has changed
            if data is not None and pickling.dumps(value) == data:
                data = None  # unchanged, so keep the object that the program's variables refer to
        _values[key] = value if data is None else pickling.loads(data)


def _current_keys() -> dict[str, None]:
    """The keys, which are fetched from the host on first use."""
    global _keys
    if _keys is None:
        stored = channel.request(wire.StateKeys())
        if _keys is None:  # another thread may have been quicker
            _stored_keys[:], _keys = stored, dict.fromkeys(stored)
    return _keys


def _describe(error: Exception) -> str:
    return str(error)[:300] or type(error).__name__
