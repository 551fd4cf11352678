"""The main loop of a parser process; `parsers` is the host's side. It is apart so that the process imports little."""

import pkgutil
import socket

from cortex.sandbox import ipc
from cortex.util import log
from cortex_sdk import errors


def main() -> None:
    """Answer calls on the socket that is standard input, until the host closes it."""
    connection = socket.socket(fileno=0)
    while True:
        try:
            (function, arguments), _ = ipc.receive(connection)
        except EOFError:
            return
        try:
            reply = True, pkgutil.resolve_name(function)(*arguments)
        except Exception as error:
            log.exception("%s failed", function)
            reply = False, errors.flatten(error)
        ipc.send(connection, reply)
