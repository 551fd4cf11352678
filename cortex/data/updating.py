"""Set keys in a `Document`: find what a key path means, make the fewest edits, and check what they gave."""

import json
import re
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from functools import partial
from typing import Any

from cortex.data.document import Document
from cortex.data.limits import MAX_DEPTH, Malformed, check_depth, too_deep
from cortex_prompts import render

Path = tuple[Any, ...]
Key = str | list[str | int]

_STEP = re.compile(r"""\[(-?\d{1,18})]|\["([^"]*)"]|\['([^']*)']|(?:\A|\.)(?:"([^"]*)"|([^.[\]]+))""")
_MISSING: Any = object()
_MAX_PARSED = 10_000_000  # characters for one key, since each edit parses the text again


class Unverified(Malformed):
    """The edited text does not hold the data that was asked for."""


def set_key(document: Document, key: Key, value: Any, *, has_typed_keys: bool) -> None:
    """Raises `Malformed`. `has_typed_keys` is for YAML, where a key may be a number."""
    steps = _steps(key) if isinstance(key, str) else key
    if len(steps) > MAX_DEPTH:
        raise too_deep()
    if not steps:
        raise Malformed(render("data.bad_key", key=repr(key)))
    path, old, value = _resolve(document.data, steps, value, may_join=isinstance(key, str))
    if isinstance(key, str) or not has_typed_keys:
        _check_new_key(document.data, path, old)
    if not has_typed_keys:
        value = _text_keys(value)
    expected = _with(document.data, path, value)
    check_depth(expected)
    edits = list(_edits(document, path, old, value))
    for length in range(len(path)) if edits else ():
        if not document.is_written_out(path[:length]):
            raise Malformed(render("data.through_alias", key=spelled(path), alias=spelled(path[:length])))
    if path and len(edits) > 1 and len(edits) * len(document.text) > _MAX_PARSED:
        edits = [partial(document.put, path, value)]
    try:
        for edit in edits:
            edit()
    except (LookupError, ValueError) as error:
        if isinstance(error, Malformed) and not error.line:
            raise
        raise Unverified(render("data.unverified", key=spelled(path))) from None
    if (other := _difference(document.data, expected)) is not None:
        section = "data.unverified" if path[: len(other)] == other[: len(path)] else "data.shared_value"
        raise Unverified(render(section, key=spelled(path), other=spelled(other)))


def spelled(path: Path) -> str:
    parts = (f"[{key}]" if isinstance(key, int) else f'["{key}"]' if "." in str(key) else f".{key}" for key in path)
    return "".join(parts).removeprefix(".") or "the top level"


def _steps(key: str) -> list[str | int]:
    steps: list[str | int] = []
    position = 0
    while position < len(key):
        if not (step := _STEP.match(key, position)):
            raise Malformed(render("data.bad_key", key=repr(key)))
        steps.append(int(step[1]) if step[1] else step[step.lastindex or 0])
        position = step.end()
    return steps


def _resolve(data: Any, steps: list[str | int], value: Any, *, may_join: bool) -> tuple[Path, Any, Any]:
    """The path as far as the data has it and one step more, what is there now, and the value inside any new parents."""
    path: Path = ()
    while steps and data is not _MISSING and data is not None:
        if isinstance(data, dict):
            key, used = _member(data, steps, may_join)
            data = data.get(key, _MISSING)
        elif isinstance(data, list):
            key, used = _index(len(data), steps[0], path), 1
            data = data[key] if key < len(data) else _MISSING
        else:
            raise Malformed(
                render("data.through_scalar", key=spelled(path), value=f"{data!r:.60}", step=repr(steps[0]))
            )
        path, steps = (*path, key), steps[used:]
    for count, step in reversed(list(enumerate(steps))):
        if isinstance(step, int):
            _index(0, step, (*path, *steps[:count]))
        value = [value] if isinstance(step, int) else {step: value}
    return path, data, value


def _member(data: dict[Any, Any], steps: list[str | int], may_join: bool) -> tuple[Any, int]:
    """The key that the next steps name, and how many they are: "editor.tabSize" finds a key that has the dot in it."""
    by_text = {_as_text(key): key for key in data} | {key: key for key in data if isinstance(key, str)}
    inner = data.get(steps[0])
    is_nested = len(steps) > 1 and isinstance(inner, dict) and steps[1] in inner
    for count in range(len(steps) if may_join and not is_nested else 1, 0, -1):
        if (name := ".".join(map(str, steps[:count]))) in by_text:
            return by_text[name], count
    return steps[0], 1


def _index(length: int, step: str | int, path: Path) -> int:
    if isinstance(step, str) and not re.fullmatch(r"-?[0-9]{1,18}", step):
        raise Malformed(render("data.needs_index", key=spelled(path), step=repr(step), length=length))
    if not -length <= (index := int(step)) <= length:
        raise Malformed(render("data.bad_index", key=spelled(path), index=index, length=length))
    return index + length if index < 0 else index


def _as_text(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _check_new_key(data: Any, path: Path, old: Any) -> None:
    """Refuse an index where there is a dict, since it would silently become a key."""
    for key in path[:-1]:
        data = data[key]
    if old is _MISSING and isinstance(data, dict) and not isinstance(path[-1], str):
        raise Malformed(render("data.needs_name", key=spelled(path[:-1]), index=path[-1]))


def _text_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_text(key): _text_keys(item) for key, item in value.items()}
    return [_text_keys(item) for item in value] if isinstance(value, list) else value


def _with(data: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    key, rest = path[0], path[1:]
    new = _with(data[key], rest, value) if rest else value
    return {**data, key: new} if isinstance(data, dict) else [*data[:key], new, *data[key + 1 :]]


def _difference(one: Any, other: Any) -> Path | None:
    """The first path at which two values differ. 1, 1.0 and True all differ, and the order of keys does not count."""
    if isinstance(one, dict) and isinstance(other, dict):
        pairs = ((key, one.get(key, _MISSING), other.get(key, _MISSING)) for key in one | other)
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        pairs = ((index, item, other[index]) for index, item in enumerate(one))
    elif isinstance(one, str) or isinstance(other, str):
        return None if one == other else ()
    else:
        return None if type(one) is type(other) and repr(one) == repr(other) else ()
    for key, mine, theirs in pairs:
        if (below := _difference(mine, theirs)) is not None:
            return (key, *below)
    return None


def _edits(document: Document, path: Path, old: Any, new: Any) -> Iterator[Callable[[], None]]:
    """Edits that turn one value into the other, and leave the text of the members that stay."""
    if _difference(old, new) is None:
        return
    has_members = isinstance(new, (dict, list)) and type(old) is type(new) and old and new
    if not (has_members and document.is_written_out(path)):
        yield partial(document.put, path, new)
    elif isinstance(new, list):
        yield from _list_edits(document, path, old, new)
    elif old.keys() & new.keys():
        for key, item in new.items():
            yield from _edits(document, (*path, key), old.get(key, _MISSING), item)
        yield from (partial(document.remove, (*path, key)) for key in old if key not in new)
    else:
        yield partial(document.put, path, new)


def _list_edits(document: Document, path: Path, old: list[Any], new: list[Any]) -> Iterator[Callable[[], None]]:
    """From the end backwards, so that the earlier indexes stay right."""
    runs = SequenceMatcher(None, [*map(repr, old)], [*map(repr, new)]).get_opcodes()
    for _, start, end, new_start, new_end in reversed(runs):
        items = new[new_start:new_end]
        shared = min(end - start, len(items))
        add = document.put if end == len(old) else document.insert
        yield from (partial(add, (*path, start + at), items[at]) for at in range(shared, len(items)))
        yield from (partial(document.remove, (*path, at)) for at in reversed(range(start + shared, end)))
        for at in range(shared):
            yield from _edits(document, (*path, start + at), old[start + at], items[at])
