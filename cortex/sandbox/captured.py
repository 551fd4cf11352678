"""The result of a helper program. It is apart from `supervisor`, which a hook has no time to import."""

from typing import NamedTuple


class Captured(NamedTuple):
    """The output and exit code of a helper. `overflowed` says that stdout was longer than the limit, and is cut."""

    stdout: bytes
    stderr: bytes
    exit_code: int
    overflowed: bool
