"""Save and delete definitions for the API and the editor, with the checks that a remote client needs."""

import hashlib
import re
import threading
from collections.abc import Collection
from typing import Any

from cortex.agents import repository
from cortex.agents.engine import records
from cortex.agents.engine.engine import Engine
from cortex.agents.schema import SECRET_PATTERN, Agent, WebhookTrigger
from cortex.agents.validation import DefinitionError, Problem, document, parse
from cortex.types import CortexError
from cortex.util import log

LOCK = threading.Lock()  # held from reading what is saved until the write that depends on it
_GET_KEYS = {"id", "name", "enabled", "webhooks", "problems", "warnings", "definition"}  # of the API's answer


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
    """A short hash, by which a page notices that a file has changed since it was opened."""
    return hashlib.sha256(data).hexdigest()[:12]


def save(id: str, data: bytes, outdated: Collection[int] = ()) -> Agent:
    """Save a definition. A webhook that is sent again without its secret keeps the old one, and so its URL.

    `outdated` has the indexes of triggers whose secrets have been replaced since the sender read them. They count as
    sent without a secret, so that a forced save does not bring a revoked address back.
    """
    if kept := kept_secrets(id, parse(data, id), outdated):
        found = document(data, id)
        for at, secret in kept.items():
            found["triggers"][at]["secret"] = secret
        data = repository.encoded(found)
    return repository.save(id, data)


def kept_secrets(id: str, agent: Agent, outdated: Collection[int] = ()) -> dict[int, str]:
    """The saved secrets that go to the agent's webhooks without one, by the index in `triggers`.

    Webhooks differ only in their secrets, so those that the agent does not name are handed out in their order.
    """
    hooks = webhooks(agent)
    bare = [at for at, hook in hooks.items() if not hook.has_secret or at in outdated]
    given = {hook.secret for at, hook in hooks.items() if at not in bare}
    return dict(zip(bare, (secret for secret in secrets_in(current(id)) if secret not in given), strict=False))


def secrets_in(data: bytes) -> list[str]:
    """The webhook secrets in a definition, even in one that is broken: fixing it must not change an address."""
    try:
        written = [one.get("secret") for one in objects(document(data, ""), "triggers")]
    except DefinitionError:
        written = re.findall(r'"secret"\s*:\s*"([^"]*)"', data.decode("utf-8", "replace"))
    return [secret for secret in written if isinstance(secret, str) and re.fullmatch(SECRET_PATTERN, secret)]


def current(id: str) -> bytes:
    """The bytes of a saved definition, or none if there is no such agent."""
    try:
        return repository.source(id)
    except repository.UnknownAgentError:
        return b""


def readable(data: bytes) -> dict[str, Any]:
    """A definition as unchecked JSON, or an empty object if it is not JSON."""
    try:
        return document(data, "")
    except DefinitionError:
        return {}


def objects(found: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """The objects in one of an unchecked definition's lists."""
    return [one for one in found[key] if isinstance(one, dict)] if isinstance(found.get(key), list) else []


def delete(engine: Engine, id: str) -> None:
    """Cancel an agent's unfinished runs, and then delete it."""
    repository.source(id)
    for run in records.each(records.ids(id)):
        if not run.finished:
            engine.cancel(run.id)
    repository.delete(id)


def webhooks(agent: Agent) -> dict[int, WebhookTrigger]:
    """An agent's webhooks, by their index in `triggers`."""
    return {at: one for at, one in enumerate(agent.triggers) if isinstance(one, WebhookTrigger)}
