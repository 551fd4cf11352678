"""The projects whose history the pages show: the server's own, and those that saved agents work in."""

import contextlib
import os
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from fastapi import Depends, HTTPException

from cortex.agents import repository, steps
from cortex.config.paths import project_directory
from cortex.store.database import Database
from cortex.types import CortexError
from cortex.web.state import Here


class Project(NamedTuple):
    key: str
    root: str
    choices: dict[str, str]  # the root of each project, by its key

    def database(self) -> contextlib.closing[Database]:
        return contextlib.closing(Database(self.root))


def key_of(root: str) -> str:
    return os.path.basename(project_directory(root))


def _agents_roots() -> Iterator[str]:
    for id in repository.ids():
        with contextlib.suppress(CortexError):
            yield steps.workspace(repository.load(id))


def _chosen(site: Here, project: str = "") -> Project:
    """An address holds a key and never a path, so it reaches no other directory."""
    choices = {key_of(root): root for root in (site.root, *sorted(_agents_roots()))}
    if (key := project or key_of(site.root)) not in choices:
        raise HTTPException(404, "that is neither this server's project nor the directory of a saved agent")
    return Project(key, choices[key], choices)


Chosen = Annotated[Project, Depends(_chosen)]
