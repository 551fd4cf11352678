"""Commands that need an optional install."""

import contextlib
from collections.abc import Iterator

from cortex.types import CortexError


@contextlib.contextmanager
def needs_agents() -> Iterator[None]:
    """Goes around the imports, inside the command: `cortex --help` must work without the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("cortex"):
            raise
        from cortex.config.installation import install_command

        command = install_command(extra="agents")
        raise CortexError(f"this needs the agents extra ({error.name} is missing). Add it with: {command}") from None
