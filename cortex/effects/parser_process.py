"""The main loop of a parser process; `parsers` is the host's side. It is apart so that the process imports little."""

import contextlib
import pkgutil
import resource
import socket
import sys

from cortex.sandbox import ipc
from cortex.util import log
from cortex_sdk import errors

_MAX_BYTES = 2 << 30
_MAX_KEPT_BYTES = 384 << 20


def main() -> None:
    """Answer calls on the socket that is standard input, until the host closes it.

    A reply says whether the call succeeded, gives its result or error, and says whether the process should be replaced.
    That is the only way to give back the memory that a large file took.
    """
    with contextlib.suppress(ValueError, OSError):  # a lower limit is in force, or the system has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    connection = socket.socket(fileno=0)
    while True:
        try:
            (function, arguments), _ = ipc.receive(connection)
        except EOFError:
            return
        try:
            ipc.send(connection, (True, pkgutil.resolve_name(function)(*arguments), _has_grown()))
        except Exception as error:
            log.exception("%s failed", function)
            ipc.send(connection, (False, errors.flatten(error), _has_grown()))


def _has_grown() -> bool:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) > _MAX_KEPT_BYTES
