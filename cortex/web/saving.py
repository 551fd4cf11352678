"""Save and delete definitions for the API and the editor, with the checks that a remote client needs."""

import hashlib
import re
import threading
import unicodedata

from fastapi import HTTPException

from cortex.agents import repository
from cortex.agents.engine import records
from cortex.agents.engine.engine import Engine
from cortex.agents.schema import ID_PATTERN, ID_RULE, Agent, WebhookTrigger
from cortex.agents.validation import DefinitionError, Problem, document, parse
from cortex.types import CortexError
from cortex.util import log

LOCK = threading.Lock()  # held from reading what is saved until the write that depends on it
_GET_KEYS = {"id", "name", "enabled", "webhooks", "problems", "warnings", "definition"}  # of the API's answer


def id_for(data: bytes) -> str:
    """The id for a definition that was sent without one in the URL: its `id`, or else its `name` as a slug."""
    found = document(data, "that was sent")
    if isinstance(id := found.get("id"), str):
        if not re.fullmatch(ID_PATTERN, id):
            raise DefinitionError("that was sent", [Problem("id", f"must be {ID_RULE}")])
        return id
    if not (isinstance(name := found.get("name"), str) and name.strip()):
        raise DefinitionError("that was sent", [Problem("name", "is missing, and there is no id either")])
    letters = "".join(char for char in unicodedata.normalize("NFKD", name.lower()) if not unicodedata.combining(char))
    return "-".join(re.findall("[a-z0-9]+", letters))[:64].rstrip("-") or f"agent-{version_of(ascii(name).encode())}"


def unwrapped(id: str, data: bytes) -> bytes:
    """The definition in a PUT's body. A client may also send back the whole answer of a GET, which contains it."""
    found = document(data, id)
    if not (isinstance(found.get("definition"), dict) and found.keys() <= _GET_KEYS):
        return data
    data = repository.encoded(found["definition"])
    sent, saved = parse(data, id), None
    with log.log_errors("no saved definition to compare with", CortexError):
        saved = repository.load(id)
    for key in ("name", "enabled"):
        # The answer repeats these keys beside `definition`. An edit of that copy must not be silently lost.
        if saved and key in found and found[key] not in (getattr(sent, key), getattr(saved, key)):
            raise DefinitionError(id, [Problem(key, f"differs from definition.{key}, which is the one that is saved")])
    return data


def version_of(data: bytes) -> str:
    """A short hash, by which the editor notices that a file has changed since it was opened."""
    return hashlib.sha256(data).hexdigest()[:12]


def refuse_slug_clash(id: str, data: bytes) -> None:
    """Raise HTTP 409 if the id was made from a name, and an agent with another name already has it."""
    found = document(data, id)
    if "id" not in found and id in repository.ids():
        with log.log_errors("cannot read the agent that has this id", CortexError):
            if document(repository.source(id), id).get("name") == found.get("name"):
                return
        raise HTTPException(409, f'another agent has the id {id}; add an "id" to replace it, or to save beside it')


def save(id: str, data: bytes) -> Agent:
    """Save a definition. A webhook that is sent again without its secret keeps the old one, and so its URL."""
    sent, kept = _webhooks(parse(data, id)), []
    with log.log_errors("no saved webhook secrets to keep", CortexError):
        given = [hook.secret for hook in sent.values()]
        kept = [
            old.secret for old in _webhooks(repository.load(id)).values() if old.has_secret and old.secret not in given
        ]
    if kept and (bare := [at for at, hook in sent.items() if not hook.has_secret]):
        found = document(data, id)
        for at, secret in zip(bare, kept, strict=False):
            found["triggers"][at]["secret"] = secret
        data = repository.encoded(found)
    return repository.save(id, data)


def delete(engine: Engine, id: str) -> None:
    """Cancel an agent's unfinished runs, and then delete it."""
    repository.source(id)
    for run in records.each(records.ids(id)):
        if not run.finished:
            engine.cancel(run.id)
    repository.delete(id)


def _webhooks(agent: Agent) -> dict[int, WebhookTrigger]:
    """An agent's webhooks, by their index in `triggers`."""
    return {at: one for at, one in enumerate(agent.triggers) if isinstance(one, WebhookTrigger)}
