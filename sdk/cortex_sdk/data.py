"""`fs.load`, `fs.update` and `fs.query`: data files. The host's helper processes do the parsing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cortex_prompts import render
from cortex_sdk import wire
from cortex_sdk.channel import absolute, check_size, request_for_path

Path = str | os.PathLike[str]


def load(path: Path) -> Any:
    """A JSON, JSONC, JSON Lines, YAML or TOML file as plain data, or a CSV or TSV file as a list of dicts of strings.

    Dates are strings. YAML is read as version 1.2, so `on` and `no` are strings too; `!Ref x` gives {"!Ref": "x"}, and
    several documents give a list. Raises ValueError, with the line, for a malformed file.

    Example:
        fs.load("package.json")["version"]
    """
    return request_for_path(wire.LoadData(absolute(path)), path)


def update(path: Path, changes: Mapping[Any, Any]) -> None:
    """Set keys in a JSON, JSONC, YAML or TOML file. Comments, order and every other line stay as they are.

    A key is a path such as "a.b[0].c", or a tuple such as ("dependencies", "lodash.merge"). Missing parents are made,
    and the index after a list's last appends. To remove a key, set its parent to a dict without it. Raises ValueError,
    and changes nothing, if any key cannot be set.

    Example:
        fs.update("package.json", {"version": "1.1.0", "scripts.test": "node --test"})
    """
    import json

    if not isinstance(changes, Mapping):
        raise TypeError(render("data.changes_type", type=type(changes).__name__))
    pairs = json.dumps([[_key_path(key), _plain(value)] for key, value in changes.items()]).encode()
    request_for_path(wire.UpdateData(absolute(path)), path, blob=check_size(pairs, "The update"))


def query(path: Path, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[dict[str, Any]]:
    """Run SQL on a SQLite file, and return the rows as dicts. `params` fills `?`, or as a dict `:name`.

    A statement that writes is committed, and can be undone. Several statements take effect together or not at all, and
    give the rows of the last that has any. Raises ValueError for bad SQL, and TimeoutError if the file stays locked.

    Example:
        fs.query("shop.db", "SELECT id, total FROM orders WHERE total > ?", [10])
    """
    if not isinstance(sql, str):
        raise TypeError(render("data.sql_type", type=type(sql).__name__))
    if path == ":memory:":
        raise ValueError(render("data.memory_database"))
    values: list[Any] | dict[str, Any]
    if isinstance(params, Mapping):
        values = {str(name).lstrip(":@$"): _sql_value(value) for name, value in params.items()}
    elif isinstance(params, Sequence) and not isinstance(params, (str, bytes, bytearray)):
        values = [_sql_value(value) for value in params]
    elif params is None:
        values = []
    else:
        raise TypeError(render("data.parameters_type", type=type(params).__name__))
    rows: list[dict[str, Any]] = request_for_path(wire.QueryDatabase(absolute(path), str(sql), values), path)
    return rows


def _key_path(key: object) -> object:
    if isinstance(key, str):
        return key
    parts = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(part, (str, int)) and not isinstance(part, bool) for part in parts):
        raise TypeError(render("data.key_type", key=repr(key)))
    return parts


def _plain(value: Any) -> Any:
    """The value in a form that JSON carries without loss. A dict becomes pairs, since a key may be a number."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        if odd := [key for key in value if not (key is None or isinstance(key, (str, int, float)))]:
            raise TypeError(render("data.value_type", type=type(odd[0]).__name__))
        return {"pairs": [[key, _plain(item)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "isoformat"):
        return {"date": value.isoformat()}
    raise TypeError(render("data.value_type", type=type(value).__name__))


def _sql_value(value: Any) -> object:
    if isinstance(value, int) and not -(1 << 63) <= value < 1 << 63:
        raise ValueError(render("data.large_parameter"))
    if value is None or isinstance(value, (bytes, bytearray, memoryview)):
        return value
    for kind, exact in ((int, int), (float, float), (str, str.__str__)):
        if isinstance(value, kind):
            return exact(value)
    if hasattr(value, "isoformat"):
        return str(value)  # with a space before the time, as SQLite's own functions write it
    raise TypeError(render("data.parameter_type", type=type(value).__name__))
