"""What parser processes run for `fs.load` and `fs.update`. A file's name gives its format."""

import contextlib
import json
import math
from collections.abc import Iterator
from typing import Any

from cortex.data import json_reading, limits, tables, toml, updating
from cortex.data.document import LINE_END, Date, Document
from cortex.data.jsonc import StyledJsonDocument
from cortex_prompts import render

_LONGEST_QUOTE = 120


def load(name: str, kind: str, text: str) -> tuple[Any, list[str]]:
    """The data, and notes on whatever it does not show."""
    notes: list[str] = []
    with _naming(name, text, ""):
        data = _load(_settled(kind, text), text, notes)
    return data, [f"{name}: {note}" for note in notes]


def update(name: str, kind: str, text: str, changes: bytes) -> str:
    """The new text. `changes` is the blob of an `UpdateData` call."""
    with _naming(name, text, " " + render("data.nothing_changed")):
        kind = _settled(kind, text)
        if kind not in ("JSON", "YAML", "TOML"):
            raise limits.Malformed(render("data.cannot_update", kind=kind))
        if kind == "JSON" and text.strip():
            json_reading.load(text, [])  # for its limits, which the other editors apply themselves
        pairs = [(key, _decoded(value, kind)) for key, value in json.loads(changes)]
        try:
            return _updated(_document(kind, text, block_scalars=True), kind, pairs) or text
        except updating.Unverified:
            if kind != "YAML":
                raise
        # A block scalar can take in the comments below it, or lose its last line end at the end of the file.
        return _updated(_document(kind, text, block_scalars=False), kind, pairs) or text


def _updated(document: Document, kind: str, pairs: list[tuple[updating.Key, Any]]) -> str | None:
    """The document's new text, or None if every key had its value already."""
    before = document.text
    for key, value in pairs:
        updating.set_key(document, key, value, has_typed_keys=kind == "YAML")
    return None if document.text == before else document.text


def _settled(kind: str, text: str) -> str:
    """Files such as `.prettierrc` may hold either of two formats."""
    if kind != "JSON or YAML":
        return kind
    return "JSON" if text.lstrip().startswith(("{", "[", "/")) else "YAML"


def _load(kind: str, text: str, notes: list[str]) -> Any:
    if kind == "YAML":
        from cortex.data import yaml_reading

        return yaml_reading.load(text, notes)
    if kind in ("CSV", "TSV"):
        return tables.load(text, notes, "," if kind == "CSV" else "\t")
    return {"JSON": json_reading.load, "JSON Lines": json_reading.load_lines, "TOML": toml.load}[kind](text, notes)


def _document(kind: str, text: str, *, block_scalars: bool) -> Document:
    if kind == "YAML":
        from cortex.data.yaml_editing import YamlDocument

        return YamlDocument(text, block_scalars=block_scalars)
    return StyledJsonDocument(text) if kind == "JSON" else toml.TomlDocument(text)


def _decoded(value: Any, kind: str) -> Any:
    if isinstance(value, list):
        return [_decoded(item, kind) for item in value]
    if isinstance(value, dict):
        return Date(value["date"]) if "date" in value else {key: _decoded(item, kind) for key, item in value["pairs"]}
    if kind == "JSON" and isinstance(value, float) and not math.isfinite(value):
        raise limits.Malformed(render("data.json_number", value=value))
    return value


@contextlib.contextmanager
def _naming(name: str, text: str, ending: str) -> Iterator[None]:
    """Errors get the file's name, and quote a short line, which shows a tab or a no-break space for what it is."""
    try:
        yield
    except RecursionError:
        raise ValueError(f"{name}: {limits.too_deep()}{ending}") from None
    except json.JSONDecodeError as error:  # only the editor is this strict
        raise ValueError(f"{name}:{error.lineno}: {render('data.not_a_number')}{ending}") from None
    except limits.Malformed as error:
        if not error.line:
            raise ValueError(f"{name}: {error}{ending}") from None
        line = "".join(LINE_END.split(text, error.line)[error.line - 1 : error.line])
        quoted = f" {render('data.line', text=repr(line))}" if 0 < len(line) <= _LONGEST_QUOTE else ""
        raise ValueError(f"{name}:{error.line}: {error}{quoted}{ending}") from None
