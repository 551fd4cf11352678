"""Load, save and delete definitions. Each is `agents/<id>/agent.json` in Cortex's data directory.

The files are the only copy: users may edit them, and a running server reads them again twice a second.
"""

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
from cortex.config.directories import data_directory
from cortex.types import CortexError
from cortex.util.files import write_atomic
from cortex.util.terminal import storable

FILE = "agent.json"
MISNAMED = Problem("id", f"rename the directory, whose name must be {ID_RULE}")


class UnknownAgentError(CortexError):
    """An id is malformed, or no agent has it."""


def root() -> Path:
    return Path(data_directory(), "agents")


def directory(id: str) -> Path:
    """An agent's directory, which may not exist yet. The id is checked, so it can never be a path."""
    if not re.fullmatch(ID_PATTERN, id):
        raise UnknownAgentError(f"an agent's id is {ID_RULE}; not {id[:80]!r}")
    return root() / id


def ids() -> list[str]:
    """The ids of the saved agents, valid or not, sorted."""
    return [name for name in _names() if re.fullmatch(ID_PATTERN, name)]


def misnamed() -> list[str]:
    """The directories that hold a definition but whose names are not valid ids. Hidden ones are ignored."""
    names = (name for name in _names() if not (re.fullmatch(ID_PATTERN, name) or name.startswith(".")))
    return [without_surrogates(name) for name in names]


def has(id: str) -> bool:
    return os.path.isfile(directory(id) / FILE)


def source(id: str) -> bytes:
    """The bytes of a definition, unchecked. Raises UnknownAgentError, so it also serves to require an agent."""
    path = directory(id) / FILE
    try:
        if not path.is_file():
            raise UnknownAgentError(f"there is no agent {id}; `cortex agent list` shows those that are saved")
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CortexError(f"cannot read {path}: {error.strerror}") from None


def load(id: str) -> Agent:
    """A saved agent. Raises UnknownAgentError or DefinitionError."""
    return parse(source(id), id)


def save(id: str, data: bytes) -> Agent:
    """Write a definition if it is valid, or raise DefinitionError. A webhook without a secret gets one."""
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
    """Set `enabled`. Only a valid definition can be enabled, but one with errors can still be disabled."""
    present = source(id)
    data = encoded({**document(present, id), "enabled": on})
    if on:
        parse(present, id)
        save(id, data)
    else:
        _write(id, data)


def delete(id: str) -> None:
    """Delete an agent and the records of its runs. If its directory is a symlink, only the link goes."""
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
    """A definition as the bytes of its file."""
    return storable(json.dumps(found, indent=2, ensure_ascii=False) + "\n").encode()


def _write(id: str, data: bytes) -> None:
    """Write atomically, since a server may be reading, and for the owner alone, since it holds webhook secrets."""
    path = (directory(id) / FILE).resolve()
    try:
        write_atomic(str(path), data, durable=True)
    except OSError as error:
        raise CortexError(f"cannot write {path}: {error.strerror}") from None
