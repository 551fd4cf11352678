"""Commands that need an optional install."""

import contextlib
from collections.abc import Iterator

from cortex.model import CortexError


@contextlib.contextmanager
def needs_agents() -> Iterator[None]:
    """Goes around the imports, inside the command: `cortex --help` must work without the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("cortex"):
            raise
        raise CortexError(
            f"this needs the agents extra ({error.name} is missing): pip install 'cortex-mode[agents]', "
            "or install Cortex again in your way with [agents] after its name or path"
        ) from None
