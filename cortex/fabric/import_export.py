"""The JSON file that `cortex fabric export` writes and `cortex fabric import` reads.

An export has its secrets masked. An import is not trusted: its responses start with no hits, so none is served or
offered before it has worked in this project.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from cortex.fabric import canonical_json, captions
from cortex.fabric.fabric import Fabric, table_of
from cortex.fabric.saved_programs import SavedPrograms, check_name
from cortex.types import CortexError
from cortex.util.masking import MASK, mask_settings
from cortex.util.secrets import is_secret_name
from cortex_sdk import text

FORMAT = 1


class Entry(msgspec.Struct):
    """One learned response in the file."""

    type: str
    features: dict[str, Any]
    response: Any
    description: str | None = None  # of a saved program
    caption: captions.Caption = {}


class Imported(NamedTuple):
    """The result of an import. The field names are keys of `--json` output."""

    added: int
    known: int  # entries that were there already


def exported(fabric: Fabric, root: str, mask: Callable[[str], str]) -> dict[str, Any]:
    """The document to write. Its hits and misses are only for people to read; an import ignores them."""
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
        if is_program:
            entry["description"] = redacted(described[reflex.id], mask)
        if caption := captions.find(table_of(fabric), reflex.type, reflex.features):
            entry["caption"] = redacted(caption, mask)
        entries.append(entry)
    return {"format": FORMAT, "reflexes": entries}


def redacted(value: Any, mask: Callable[[str], str], *, is_secret: bool = False) -> Any:
    """A copy of a JSON value without secrets: strings that look like one, and those under a key such as "token"."""
    if isinstance(value, dict):
        return {
            mask(key): redacted(item, mask, is_secret=is_secret or is_secret_name(key)) for key, item in value.items()
        }
    if isinstance(value, list):
        return [redacted(item, mask, is_secret=is_secret) for item in value]
    if isinstance(value, str) and value:
        return MASK if is_secret else mask_settings(mask(value))
    return value


def parse(data: bytes, name: str) -> list[Entry]:
    """Read and validate a whole export. Raises CortexError, which names the file as `name`."""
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


def add_entries(fabric: Fabric, root: str, entries: list[Entry]) -> Imported:
    """Add the new entries in one transaction. Nothing that exists changes, and no program is replaced."""
    table, programs = table_of(fabric), SavedPrograms(fabric, root)

    def work(_: object) -> Imported:
        before = table.rows("SELECT count(*) FROM reflexes")[0][0]
        for entry in entries:
            if entry.description is None:
                table.add(entry.type, entry.features, entry.response, imported=True)
                captions.add(table, entry.type, entry.features, entry.caption)
            elif not (programs.find(name := entry.features["program"]) or table.rivals("C", entry.features)):
                programs.save(name, entry.response, entry.description, imported=True)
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
