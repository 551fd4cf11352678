"""The sessions in which steps run, and the masking of an agent's secrets.

Starting a session costs far more than a small step. So a session goes back to a pool after each step, and any later
step with the same directory, overrides and environment can take it.
"""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator

from cortex.agents.schema import Agent
from cortex.agents.steps.stream_masking import MaskedStream
from cortex.config.paths import find_project, real_directory
from cortex.policy.project_secrets import project_mask, project_values
from cortex.session.headless import Headless, SessionOverrides
from cortex.types import CortexError
from cortex.util.birth_time import birth_time
from cortex.util.masking import MASK, environment_secrets, mask_for_any_project

MAX_IDLE = 8

_lock = threading.Lock()
_idle: list[tuple[object, Headless]] = []  # the least recently used first


def workspace(agent: Agent) -> str:
    """The directory that an agent works in: its `cwd`, or else the current project. Raises CortexError."""
    return real_directory(agent.cwd) if agent.cwd else find_project(".")


def overrides_of(agent: Agent) -> SessionOverrides:
    """What an agent changes in its sessions' settings: the risk level, and the secrets that commands get."""
    return SessionOverrides(agent.reflex, tuple(agent.secrets))


def mask_for(agent: Agent) -> Callable[[str], str]:
    """A function that hides the agent's named secrets, its project's, and whatever else looks like a secret."""
    own = overrides_of(agent).hide
    usual: Callable[[str], str] = mask_for_any_project
    with contextlib.suppress(CortexError, OSError):  # the step that needs a missing directory reports it
        usual = project_mask(workspace(agent))
    return lambda text: usual(own(text))


def masked_stream(agent: Agent) -> MaskedStream:
    """Masks as `mask_for` does, in output that comes in pieces. It costs nothing until there is some."""
    masker = functools.cache(functools.partial(mask_for, agent))

    @functools.cache
    def prepared() -> tuple[set[str], str]:
        return {*overrides_of(agent).secret_forms(), *environment_secrets()}, workspace(agent)

    def known() -> set[str]:
        values, root = prepared()
        masker()(MASK)  # reads the secret files that have changed
        return values | project_values(root)

    return MaskedStream(lambda text: text and masker()(text), known)


@contextlib.contextmanager
def borrowed(agent: Agent, run_id: str) -> Iterator[Headless]:
    """Lend a session for one step. It is named after the run, so the run's steps share a `state`."""
    if unset := [name for name in agent.secrets if name not in os.environ]:
        raise CortexError(f"the agent needs {', '.join(unset)}: set it where Cortex runs")
    root, overrides = workspace(agent), overrides_of(agent)
    # A session keeps the directory and the environment that it was made with, so it is reused only if they are equal.
    key = (root, os.stat(root).st_ino, birth_time(root), overrides, _environment_key())
    with _lock:
        at = next((at for at in reversed(range(len(_idle))) if _idle[at][0] == key), None)
        session = None if at is None else _idle.pop(at)[1]
    session = session or Headless(root, overrides)
    try:
        session.begin(run_id, agent.id)
        yield session
        session.end()
    except BaseException:
        session.close()
        raise
    with _lock:
        _idle.append((key, session))
        surplus = _idle.pop(0)[1] if len(_idle) > MAX_IDLE else None
    if surplus:
        surplus.close()


@atexit.register
def close() -> None:
    """End the sessions that are idle."""
    with _lock:
        sessions, _idle[:] = [session for _, session in _idle], []
    for session in sessions:
        session.close()


def _environment_key() -> tuple[object, ...]:
    """A value that changes when the environment does. Reading `_data` avoids decoding each variable."""
    return tuple(getattr(os.environ, "_data", os.environ).items())
