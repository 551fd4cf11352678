"""The saved definitions: `agents/<id>/agent.json` in Cortex's data directory."""

import json
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Any

from cortex.agents.schema import ID_PATTERN, ID_RULE, Agent, WebhookTrigger
from cortex.agents.templates import without_surrogates
from cortex.agents.validation import MAX_BYTES, Problem, document, parse
from cortex.config.paths import data_directory
from cortex.store.database import storable
from cortex.types import CortexError
from cortex.util.files import write_atomic

FILE = "agent.json"
MISNAMED = Problem("id", f"rename the directory, whose name must be {ID_RULE}")


class UnknownAgentError(CortexError):
    pass


def root() -> Path:
    return Path(data_directory(), "agents")


def directory(id: str) -> Path:
    """It may not exist yet."""
    if not re.fullmatch(ID_PATTERN, id):
        raise UnknownAgentError(f"an agent's id is {ID_RULE}; not {id[:80]!r}")
    return root() / id


def ids() -> list[str]:
    return [name for name in _names() if re.fullmatch(ID_PATTERN, name)]


def misnamed() -> list[str]:
    """The directories that hold a definition, and are no agents because of their names. Hidden ones are left alone."""
    names = (name for name in _names() if not (re.fullmatch(ID_PATTERN, name) or name.startswith(".")))
    return [without_surrogates(name) for name in names]


def has(id: str) -> bool:
    return os.path.isfile(directory(id) / FILE)


def source(id: str) -> bytes:
    path = directory(id) / FILE
    try:
        if not path.is_file():
            raise UnknownAgentError(f"there is no agent {id}; `cortex agent list` shows those that are saved")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CortexError(f"cannot read {path}: {error.strerror}") from None


def load(id: str) -> Agent:
    return parse(source(id), id)


def save(id: str, data: bytes) -> Agent:
    """Nothing is written unless the definition is valid. A webhook without a secret gets one."""
    directory(id)
    agent = parse(data, id)
    if bare := [at for at, one in enumerate(agent.triggers) if isinstance(one, WebhookTrigger) and not one.has_secret]:
        found = document(data, id)
        for at in bare:
            found["triggers"][at]["secret"] = secrets.token_urlsafe(24)
        data = encoded(found)
        agent = parse(data, id)
    _write(id, data)
    return agent


def set_enabled(id: str, on: bool) -> None:
    """A definition with mistakes can still be turned off."""
    present = source(id)
    data = encoded({**document(present, id), "enabled": on})
    if on:
        parse(present, id)
        save(id, data)
    else:
        _write(id, data)


def delete(id: str) -> None:
    """With the records of its runs."""
    source(id)
    path = directory(id)
    try:
        if path.is_symlink():
            path.unlink()
        else:
            shutil.rmtree(path)
    except OSError as error:
        raise CortexError(f"cannot delete {path}: {error.strerror}") from None


def _names() -> list[str]:
    return sorted(path.parent.name for path in root().glob(f"*/{FILE}"))


def encoded(found: dict[str, Any]) -> bytes:
    return storable(json.dumps(found, indent=2, ensure_ascii=False) + "\n").encode()


def _write(id: str, data: bytes) -> None:
    """In one step, since a server reads it live; and for the owner alone, since it holds the webhooks' secrets."""
    path = (directory(id) / FILE).resolve()
    try:
        write_atomic(str(path), data, durable=True)
    except OSError as error:
        raise CortexError(f"cannot write {path}: {error.strerror}") from None
