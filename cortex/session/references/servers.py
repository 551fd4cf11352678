"""Choose a language server for a turn, pass it through the gate, and put questions to it within a time limit."""

import os
import shlex
import time
from collections.abc import Callable
from typing import TypeVar

from cortex.effects.language_servers import catalogue
from cortex.effects.language_servers.connection import ServerEnded, ServerError
from cortex.effects.language_servers.pool import is_settings_file
from cortex.effects.language_servers.server import Server
from cortex.session.handlers.context import Turn
from cortex.session.references.sources import Sources
from cortex.types import Operation
from cortex.util import log
from cortex_prompts import render

Answer = TypeVar("Answer")

_SHARE_OF_TURN = 0.75  # of the time that is left; the rest is for doing without the server
_WOULD_HELP = {"python": "ty", "go": "gopls", "rust": "rust-analyzer"}


class NoServer(Exception):
    """The message says why no server could answer."""


class ServerTooSlow(NoServer):
    """A later call may do better."""


def with_server(turn: Turn, sources: Sources, file: str, work: Callable[[Server], Answer]) -> Answer:
    """What `work` returns, given the server for a file. Raises NoServer."""
    recipe = _permitted(turn, sources.language, file)
    files = [*sources.paths, *(path for path in sources.listed if is_settings_file(recipe, path))]
    seconds = turn.deadline.left() * _SHARE_OF_TURN
    give_up_at = time.monotonic() + seconds

    def check() -> None:
        turn.raise_if_over()
        if time.monotonic() > give_up_at:
            raise TimeoutError

    def attempt() -> Answer:
        with turn.language_servers.use(recipe, turn.shell, files, sources.text_for_server, check) as server:
            return work(server)

    try:
        try:
            return attempt()
        except ServerEnded:
            return attempt()
    except InterruptedError:
        raise
    except TimeoutError:
        raise ServerTooSlow(render("references.slow", server=recipe.name, seconds=f"{seconds:.0f}")) from None
    except ServerError as error:
        raise NoServer(turn.mask(f"{recipe.name} {error}")) from None
    except OSError as error:
        raise NoServer(render("references.not-started", server=recipe.name, why=error.strerror or error)) from None
    except (LookupError, TypeError, AttributeError):
        log.exception("%s sent a message of the wrong shape", recipe.name)
        raise NoServer(render("references.bad-answer", server=recipe.name)) from None


def _permitted(turn: Turn, language: str, file: str) -> catalogue.Recipe:
    """A server other than our own is the project's code, or runs some, so each use of it is judged as a command."""
    if language in ("java", "c", "cpp"):
        raise NoServer(render("references.unsupported"))
    search_path = os.fsdecode(turn.shell.environment.variables.get(b"PATH", b""))
    if (recipe := catalogue.find(language, file, turn.zones.root, search_path)) is None:
        server = _WOULD_HELP.get(language, "the npm package typescript")
        raise NoServer(render("references.not-installed", server=server))
    if recipe.is_ours:
        return recipe
    if turn.shell.is_read_only and recipe.needs_scratch:
        raise NoServer(render("references.read-only", server=recipe.name))
    op = Operation("shell", command=shlex.join(recipe.argv), cwd=recipe.root)
    decision = turn.gate.decide(op)
    if decision.enforced.action in ("deny", "modify"):
        raise NoServer(render("references.refused", server=recipe.name, rule=decision.enforced.rules[0]))
    with turn.gate.operation(decision):
        return recipe
