"""Reflexes as a file that can be shared."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from cortex.fabric import canonical_json
from cortex.fabric.fabric import Fabric, table_of
from cortex.fabric.saved_programs import SavedPrograms, check_name
from cortex.types import CortexError
from cortex.util.masking import MASK, mask_settings
from cortex.util.secrets import is_secret_name
from cortex_sdk import text

FORMAT = 1


class Entry(msgspec.Struct):
    type: str
    features: dict[str, Any]
    response: Any
    description: str | None = None  # of a saved program


class Imported(NamedTuple):
    added: int
    known: int


def exported(fabric: Fabric, root: str, mask: Callable[[str], str]) -> dict[str, Any]:
    """The counts are for a reader: an import ignores them."""
    described = {one.record.id: one.description for one in SavedPrograms(fabric, root).saved() if one.record}
    entries = []
    for reflex in fabric.reflexes():
        is_program = reflex.id in described
        entry = {
            "type": reflex.type,
            "features": redacted(reflex.features, mask),
            "response": mask(reflex.response) if is_program else redacted(reflex.response, mask),
            "hits": reflex.hits,
            "misses": reflex.misses,
        }
        entries.append(entry | ({"description": redacted(described[reflex.id], mask)} if is_program else {}))
    return {"format": FORMAT, "reflexes": entries}


def redacted(value: Any, mask: Callable[[str], str], *, is_secret: bool = False) -> Any:
    """Secrets are told by their shape, or by the name that they are kept under."""
    if isinstance(value, dict):
        return {
            mask(key): redacted(item, mask, is_secret=is_secret or is_secret_name(key)) for key, item in value.items()
        }
    if isinstance(value, list):
        return [redacted(item, mask, is_secret=is_secret) for item in value]
    if isinstance(value, str) and value:
        return MASK if is_secret else mask_settings(mask(value))
    return value


def entries_in(data: bytes, name: str) -> list[Entry]:
    try:
        document = json.loads(text.decode(data, name))
    except json.JSONDecodeError as error:
        raise CortexError(f"{name}, line {error.lineno}: it is not JSON ({error.msg})") from None
    except (ValueError, RecursionError) as error:
        raise CortexError(f"{name}: {str(error).removeprefix(name).lstrip(': ')}") from None
    if not (isinstance(document, dict) and isinstance(document.get("reflexes"), list) and "format" in document):
        raise CortexError(f"{name}: it is not from `cortex fabric export`, which writes `format` and `reflexes`")
    if document["format"] != FORMAT:
        raise CortexError(f"{name}: its format is {document['format']!r}, and this Cortex reads format {FORMAT}")
    return list(_checked(document["reflexes"], name))


def take_in(fabric: Fabric, root: str, entries: list[Entry]) -> Imported:
    """Each starts with no record. Nothing that is here already changes, and no program loses its name."""
    table, shelf = table_of(fabric), SavedPrograms(fabric, root)

    def work(_: object) -> Imported:
        before = table.rows("SELECT count(*) FROM reflexes")[0][0]
        for entry in entries:
            if entry.description is None:
                table.add(entry.type, entry.features, entry.response, imported=True)
            elif not (shelf.find(name := entry.features["program"]) or table.rivals("C", entry.features)):
                shelf.save(name, entry.response, entry.description, imported=True)
        added = table.rows("SELECT count(*) FROM reflexes")[0][0] - before
        return Imported(added, len(entries) - added)

    return table.database.run(work, write=True)


def _checked(items: list[object], name: str) -> Iterator[Entry]:
    for number, item in enumerate(items, 1):
        try:
            entry = msgspec.convert(item, Entry)
            canonical_json.key_of(canonical_json.trigger_of(entry.type, entry.features), entry.response)
            if entry.description is not None:
                program = entry.features.get("program")
                if not (entry.type == "C" and isinstance(program, str) and isinstance(entry.response, str)):
                    raise ValueError("only a saved program has a description")
                check_name(program)
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            raise CortexError(f"{name}, reflex {number}: {error}") from None
        yield entry
