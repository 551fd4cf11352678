"""What routes depend on. A route asks for one by annotating a parameter, and FastAPI supplies it.

Server          the state that all requests share
Body            the request's body, within the size limit of a definition
ChosenProject   the project that `?project=` selects: the server's own, or one that a saved agent works in
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException, Request

from cortex.agents import repository, steps
from cortex.agents.engine.engine import Engine
from cortex.agents.validation import MAX_BYTES
from cortex.config.paths import project_directory
from cortex.policy.engine import PolicyEngine
from cortex.policy.project_secrets import ProjectSecrets
from cortex.store.database import Database
from cortex.types import CortexError
from cortex.util import log
from cortex.util.masking import Masker
from cortex.web.security import Keys, RateLimit, read_body


@dataclass(frozen=True)
class ServerState:
    """The engine and the settings of one `cortex web` process."""

    root: str  # the project that the server was started in
    engine: Engine
    keys: Keys
    hook_rate: RateLimit
    hook_bytes: int
    hook_hosts: tuple[str, ...]


async def _server(request: Request) -> ServerState:
    server: ServerState = request.app.state.server
    return server


async def _body(request: Request) -> bytes:
    return await read_body(request, MAX_BYTES)


Server = Annotated[ServerState, Depends(_server)]
Body = Annotated[bytes, Depends(_body)]


class Project(NamedTuple):
    """A project whose turns and rules the pages can show."""

    key: str
    root: str
    choices: dict[str, str]  # the root of each project, by its key

    def database(self) -> contextlib.closing[Database]:
        return contextlib.closing(Database(self.root))

    @contextlib.contextmanager
    def masking(self) -> Iterator[Callable[[str], str]]:
        """The function that masks its secrets. Broken settings must not hide the turn that broke them."""
        with contextlib.ExitStack() as stack:
            try:
                mask = stack.enter_context(PolicyEngine(self.root)).mask
            except CortexError:
                mask = Masker(os.environ, [stack.enter_context(contextlib.closing(ProjectSecrets(self.root)))]).mask
            yield mask


def require_current(shown: str, now: str, what: str) -> None:
    """Raise HTTP 412 if a page asks to act on a version of `what` that is no longer the current one."""
    if shown and shown != now:
        raise HTTPException(412, f"Nothing was done: {what} has changed since the page showed it. Look again.")


def key_of(root: str) -> str:
    """The name that stands for a project in URLs."""
    return os.path.basename(project_directory(root))


def _agents_roots() -> Iterator[str]:
    for id in repository.ids():
        with log.log_errors("cannot find an agent's project", CortexError):
            yield steps.workspace(repository.load(id))


def _chosen(server: Server, project: str = "") -> Project:
    """A URL holds a key and never a path, so it cannot reach any other directory."""
    choices = {key_of(root): root for root in (server.root, *sorted(_agents_roots()))}
    if (key := project or key_of(server.root)) not in choices:
        raise HTTPException(404, "that is neither this server's project nor the directory of a saved agent")
    return Project(key, choices[key], choices)


ChosenProject = Annotated[Project, Depends(_chosen)]
