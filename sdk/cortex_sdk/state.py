"""`state`: a mapping that outlives the turn. A value is loaded on first use, and saved again if it has changed."""

import contextlib
from collections.abc import Iterator, MutableMapping
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, pickling, wire

_values: dict[str, Any] = {}  # those in use
_loaded: dict[str, bytes] = {}  # as they were saved
_stored_keys: list[str] = []
_keys: dict[str, None] | None = None


class State(MutableMapping[str, Any]):
    """Keeps values between turns: `state["name"]` or `state.name`. Changes in place count."""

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


def snapshot() -> Any:
    """For `restore`. Values are copied as they would be saved; one that cannot be saved is kept as it is."""
    copies: dict[str, tuple[bytes | None, Any]] = {}
    for key, value in list(_values.items()):
        try:
            copies[key] = pickling.dumps(value), value
        except Exception:
            copies[key] = None, value
    return None if _keys is None else dict(_keys), copies


def restore(taken: Any) -> None:
    global _keys
    keys, copies = taken
    _keys = None if keys is None else dict(keys)
    _values.clear()
    for key, (data, value) in copies.items():
        with contextlib.suppress(Exception):
            if data is not None and pickling.dumps(value) == data:
                data = None  # unchanged, so the program's own references to it still count
        _values[key] = value if data is None else pickling.loads(data)


def _current_keys() -> dict[str, None]:
    global _keys
    if _keys is None:
        stored = channel.request(wire.StateKeys())
        if _keys is None:  # another thread may have been quicker
            _stored_keys[:], _keys = stored, dict.fromkeys(stored)
    return _keys


def _describe(error: Exception) -> str:
    return str(error)[:300] or type(error).__name__
