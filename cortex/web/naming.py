"""The id of a definition that is saved without one: a slug of its name, with a hash where a slug is not enough.

    Nightly Café report!   nightly-cafe-report
    日報 1                  1-HASH    the slug would lose letters or symbols, or be cut short
    C++, and then C#       c, and then c-HASH
    Deploy with TOKEN      deploy-with-HASH    neither part is made from the secret

A name always leads back to the agent that has it, also at the bare slug, where earlier releases put every agent.
"""

import re
import unicodedata
from typing import Any

from fastapi import HTTPException

from cortex.agents import repository
from cortex.agents.schema import ID_PATTERN, ID_RULE
from cortex.agents.validation import DefinitionError, Problem, document
from cortex.types import CortexError
from cortex.util import log
from cortex.util.masking import MASK
from cortex.web import redaction, saving

_LONGEST = 64


def id_for(data: bytes) -> str:
    """The definition's `id`. Without one, that of the agent with its `name`, or else one that no agent has."""
    found = document(data, "that was sent")
    if isinstance(id := found.get("id"), str):
        if not re.fullmatch(ID_PATTERN, id):
            raise DefinitionError("that was sent", [Problem("id", f"must be {ID_RULE}")])
        return id
    if not (name := name_in(found)):
        raise DefinitionError("that was sent", [Problem("name", "is missing, and there is no id either")])
    slug, taken = _slug(found["name"]), repository.ids()
    public = redaction.mask_of(data)(name)
    hashed = _hashed(slug, name, len(taken))
    safe = _hashed(_words(public.replace(MASK, " ")) or "agent", public, len(taken)) if public != name else []
    for id in (*safe, *hashed, slug):
        if id in taken and name_of(id) == name:
            return id
    is_enough = _is_spelled_out(name) or not _words(name)  # without words, the slug is a hash already
    return next(id for id in safe or ([slug, *hashed] if is_enough else hashed) if id not in taken)


def id_for_post(data: bytes) -> str:
    """As `id_for`, but raises HTTP 409 for a plain name whose slug belongs to an agent with another name.

    Such names often differ only in case or punctuation, so a script may well have meant the same agent.
    """
    id, found = id_for(data), document(data, "")
    if "id" in found or repository.has(id) or id == (slug := _slug(found["name"])):
        return id
    is_public = redaction.mask_of(data)(name_in(found)) == name_in(found)
    if is_public and _is_spelled_out(found["name"]) and not re.search(r"[#$%&*+<=>@^|~]", found["name"]):
        raise HTTPException(409, f'another agent has the id {slug}; add an "id" to replace it, or to save beside it')
    return id


def name_in(found: dict[str, Any]) -> str:
    """The name in an unchecked definition, in the form in which names are compared. Empty if it has none."""
    return unicodedata.normalize("NFC", name.strip()) if isinstance(name := found.get("name"), str) else ""


def name_of(id: str) -> str:
    return name_in(_read(id))


def shown_name(id: str) -> str:
    """A saved agent's name with its secrets masked. Empty if it has none."""
    data = saving.current(id)
    return redaction.mask_of(data)(name_in(saving.readable(data)))


def likeness(name: str) -> str:
    """The same for names that a reader would not tell apart."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def saved() -> dict[str, dict[str, Any]]:
    """Every saved definition as unchecked JSON, by its id."""
    return {id: _read(id) for id in repository.ids()}


def _read(id: str) -> dict[str, Any]:
    with log.log_errors("cannot read an agent", CortexError):
        return saving.readable(repository.source(id))
    return {}


def _hashed(slug: str, name: str, spare: int) -> list[str]:
    """An agent keeps its id when it is renamed, so even the id with the hash may belong to another name."""
    stem = f"{slug[: _LONGEST - 14].rstrip('-')}-{_hash(name)[:8]}"
    return [stem, *(f"{stem}-{number}" for number in range(2, spare + 2))]


def _letters(name: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", name.lower()) if not unicodedata.combining(char))


def _words(name: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", _letters(name)))


def _slug(name: str) -> str:
    """Saved agents are found by this, so it must not change."""
    return _words(name)[:_LONGEST].rstrip("-") or f"agent-{_hash(name)}"


def _is_spelled_out(name: str) -> bool:
    """Whether the slug loses only case, accents, spaces, punctuation and ASCII symbols."""
    is_latin = all(char.isascii() or unicodedata.category(char)[0] in "PZ" for char in _letters(name))
    return is_latin and 0 < len(_words(name)) <= _LONGEST


def _hash(name: str) -> str:
    return saving.version_of(ascii(name).encode())
