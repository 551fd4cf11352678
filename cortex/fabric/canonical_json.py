"""One encoding for JSON values that are equal, and the hashes by which the fabric finds its rows.

The hashes are stored, so the encoding must never change.
"""

import json
import math
import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec

from cortex.util.terminal import storable

TYPES = {
    "R": "routing",
    "I": "infrastructure recovery",
    "E": "error recovery",
    "C": "stored program",
    "M": "memory archiving",
    "P": "prewarming",
}
_MAX_DEPTH = 100
_SIMPLE = frozenset((str, int, bool, type(None)))
_HASHERS = {name: blake2b(name.encode(), digest_size=16) for name in TYPES}
_encode = msgspec.json.Encoder(order="sorted").encode
# Where msgspec's output may not be canonical: a whole or tiny float, an exponent, or a null that may have been NaN.
_may_differ = re.compile(rb"\.0(?:[,\]}]|000)|e[-+]?\d+[,\]}]|null").search
_decode = msgspec.json.Decoder().decode


def trigger_of(kind: str, features: Mapping[str, Any]) -> bytes:
    """The hash of a type and its features. Raises TypeError or ValueError if either is not valid.

    Every lookup calls this, so it uses msgspec's fast encoder wherever the output is the same as that of `canonical`.
    """
    try:
        hasher, encoded = _HASHERS[kind].copy(), _encode(features)
        if type(features) is not dict or (not _is_simple(features) and _may_differ(encoded)):
            raise TypeError
    except (KeyError, TypeError, UnicodeError, RecursionError):
        _check(kind, features)
        hasher, encoded = _HASHERS[kind].copy(), canonical(features)
    hasher.update(encoded)
    return hasher.digest()


def key_of(trigger: bytes, response: object) -> str:
    """The hash that identifies one response to a trigger."""
    return blake2b(trigger + canonical(response), digest_size=16).hexdigest()


def check_type(kind: object) -> None:
    if not (isinstance(kind, str) and kind in TYPES):
        raise ValueError(f"a learned response's type is one of {', '.join(TYPES)}, not {kind!r}")


def _check(kind: object, features: object) -> None:
    check_type(kind)
    if not isinstance(features, Mapping):
        raise TypeError(f"features must be a dict, not a {type(features).__name__}")


def canonical(value: object) -> bytes:
    """Encode with sorted keys, tuples as lists, and whole floats as integers. True stays distinct from 1."""
    return dump(_normalized(value), sort_keys=True).encode()


def dump(value: object, *, sort_keys: bool = False) -> str:
    """Compact JSON. A lone surrogate, as in a file name that is not UTF-8, becomes its JSON escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys, default=dict)
    return storable(text)


def load(text: str) -> Any:
    try:
        return _decode(text)
    except msgspec.DecodeError:
        return json.loads(text)  # unlike msgspec, it accepts a lone surrogate


def _is_simple(features: Mapping[str, Any]) -> bool:
    return _SIMPLE.issuperset(map(type, features.values()))


def _normalized(value: Any, depth: int = 0) -> Any:
    """A copy in canonical types. Raises TypeError or ValueError for what JSON cannot hold."""
    if type(value) in _SIMPLE:
        return value
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"JSON has no {value}")
        return int(value) if value.is_integer() else value
    if depth > _MAX_DEPTH:
        raise ValueError(f"the value is nested more than {_MAX_DEPTH} deep, or holds itself")
    if isinstance(value, (list, tuple)):
        return [item if type(item) in _SIMPLE else _normalized(item, depth + 1) for item in value]
    if isinstance(value, (dict, Mapping)):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"keys must be strings, and {key!r} is not")
        return {key: item if type(item) in _SIMPLE else _normalized(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (str, int)):
        return value
    raise TypeError(f"features and responses must be JSON data, and a {type(value).__name__} is not")
