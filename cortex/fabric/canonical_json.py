"""Spell equal JSON values in one way, and hash them. The spelling is part of the stored format."""

import json
import math
import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec

TYPES = {
    "R": "routing",
    "I": "infrastructure recovery",
    "E": "error recovery",
    "C": "stored program",
    "M": "memory archiving",
    "P": "prewarming",
}
_DEEPEST = 100
_SIMPLE = frozenset((str, int, bool, type(None)))
_HASHERS = {name: blake2b(name.encode(), digest_size=16) for name in TYPES}
_encode = msgspec.json.Encoder(order="sorted").encode
# A whole or tiny number as a float, an exponent, or what may have been NaN.
_may_differ = re.compile(rb"\.0(?:[,\]}]|000)|e[-+]?\d+[,\]}]|null").search
_decode = msgspec.json.Decoder().decode


def trigger_of(kind: str, features: Mapping[str, Any]) -> bytes:
    """What rival responses share. Every lookup pays for this, so msgspec spells all that it spells as we do."""
    try:
        hasher, spelled = _HASHERS[kind].copy(), _encode(features)
        if type(features) is not dict or (_may_differ(spelled) and not _is_simple(features)):
            raise TypeError
    except (KeyError, TypeError, UnicodeError, RecursionError):
        check(kind, features)
        hasher, spelled = _HASHERS[kind].copy(), canonical(features)
    hasher.update(spelled)
    return hasher.digest()


def key_of(trigger: bytes, response: object) -> str:
    return blake2b(trigger + canonical(response), digest_size=16).hexdigest()


def check_type(kind: object) -> None:
    if not (isinstance(kind, str) and kind in TYPES):
        raise ValueError(f"a reflex's type is one of {', '.join(TYPES)}, not {kind!r}")


def check(kind: object, features: object) -> None:
    check_type(kind)
    if not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict, not a {type(features).__name__}")


def canonical(value: object) -> bytes:
    """Keys are sorted, a tuple is a list, and 1.0 is 1; True is not."""
    return dump(_plain(value), sort_keys=True).encode()


def dump(value: object, *, sort_keys: bool = False) -> str:
    """Half a surrogate pair, as in an odd file name, becomes its JSON escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys, default=dict)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def load(text: str) -> Any:
    try:
        return _decode(text)
    except msgspec.DecodeError:
        return json.loads(text)  # it takes half a surrogate pair


def _is_simple(features: Mapping[str, Any]) -> bool:
    return _SIMPLE.issuperset(map(type, features.values()))


def _plain(value: Any, depth: int = 0) -> Any:
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"JSON has no {value}")
        return int(value) if value.is_integer() else value
    if depth > _DEEPEST:
        raise ValueError(f"the value is nested more than {_DEEPEST} deep, or holds itself")
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _SIMPLE else _plain(item, depth + 1) for item in value]
    if isinstance(value, (dict, Mapping)):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"keys must be strings, and {key!r} is not")
        return {key: item if type(item) in _SIMPLE else _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (str, int)):
        return value
    raise TypeError(f"features and responses must be JSON data, and a {type(value).__name__} is not")
