"""Find a program that was installed with Cortex, such as ripgrep. PATH is not used, since it may lead to another."""

import contextlib
import os
import sysconfig
from collections.abc import Iterator


def bundled_program(distribution: str, name: str) -> str | None:
    """The path of a program that a Python distribution has installed, or None."""
    paths = _candidates(distribution, name)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def _candidates(distribution: str, name: str) -> Iterator[str]:
    yield os.path.join(sysconfig.get_path("scripts"), name)
    from importlib import metadata  # slow to import, and the usual place is enough as a rule

    with contextlib.suppress(metadata.PackageNotFoundError):
        yield from (str(file.locate()) for file in metadata.files(distribution) or [] if file.name == name)
