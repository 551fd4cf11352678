"""The hook server: a process that answers hooks one after another, with their modules loaded and their stores open.

`cortex mcp` starts it, and gives it the listening socket. It is a process of its own because it takes on the directory
and the variables of each hook, and so runs the very code that the hook would run. Where a hook's process would have
ended with work undone, this one ends too, and the history is recovered in the same way. `client` has the protocol.
"""

import gc
import marshal
import os
import select
import signal
import socket
import struct
import sys
from importlib import import_module

from cortex.config import paths
from cortex.history.native import command_processes
from cortex.hooks import client
from cortex.hooks.loaded_code import LoadedCode
from cortex.hooks.replying import reply_to
from cortex.hooks.resources import Resources
from cortex.util import log, mappings

_FAILED = 3  # the exit code after work in the store has failed, or taken too long
_PAUSE_SECONDS = 0.05  # by then no hook is on its way, and the times of changed files have settled
_IDLE_SECONDS = 15 * 60
_LARGEST_PAYLOAD = 4 << 20  # after a larger one, only an exit gives the memory back
_HEARTBEAT_SECONDS = client.SILENCE_SECONDS / 6
_CREDENTIALS = struct.Struct("iII")  # of SO_PEERCRED: process, user and group
# What most sessions come to need, but a hook imports late.
_PRELOADED = (
    *("hooks.dispatch", "hooks.checkpoints", "hooks.monitoring", "hooks.shell_calls", "reflexes.commands"),
    *("history.native.commands", "history.scanner", "history.pruning"),
)


class HookServer:
    def __init__(self) -> None:
        for name in _PRELOADED:
            import_module(f"cortex.{name}")
        self._identity = client.identity()
        self._code = LoadedCode()
        self._resources = Resources(is_kept=True)
        self._environ: dict[bytes, bytes] = {}
        self._has_grown = False

    def serve(self, listener: socket.socket) -> int:
        """Returns the exit code: once `cortex mcp` has ended, no hook has come for long, or Cortex was upgraded."""
        while not self._has_grown and select.select([listener, sys.stdin], [], [], _IDLE_SECONDS)[0] == [listener]:
            with listener.accept()[0] as connection:
                if not self._code.is_installed():
                    break
                with log.log_errors("the hook has given up, or is left to judge the call"):
                    self._answer(connection)
            os.chdir("/")
            if self._resources.is_in_store:
                return _FAILED
            if not select.select([listener, sys.stdin], [], [], _PAUSE_SECONDS)[0]:
                self._resources.between_calls()
        self._resources.close()
        return 0

    def _answer(self, connection: socket.socket) -> None:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        pid, user, _ = _CREDENTIALS.unpack(credentials)
        if user != os.geteuid():
            return
        connection.settimeout(client.SILENCE_SECONDS)
        connection.sendall(client.READY)
        identity, directory, environ, umask, agent, event, payload = marshal.loads(client.receive_all(connection))
        if identity != self._identity:
            return
        connection.send(b"")  # raises if the hook has stopped waiting
        self._has_grown = len(payload) > _LARGEST_PAYLOAD
        self._use_environment(environ)
        os.chdir(directory)
        os.umask(umask)
        command_processes.caller, mappings.skipped = pid, (pid, os.getpid())
        signal.signal(signal.SIGALRM, lambda *_: _send_heartbeat(connection))
        signal.setitimer(signal.ITIMER_REAL, _HEARTBEAT_SECONDS, _HEARTBEAT_SECONDS)
        try:
            output = reply_to(agent, event, payload, kept=self._resources)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        connection.sendall(client.REPLY + marshal.dumps(output))

    def _use_environment(self, environ: dict[bytes, bytes]) -> None:
        if environ != self._environ:
            os.environb.clear()
            os.environb.update(environ)
            self._environ = environ


def _send_heartbeat(connection: socket.socket) -> None:
    try:
        connection.sendall(client.WORKING)
    except OSError:
        os._exit(0)  # the hook was killed or has gone on alone, so its tool may be running by now


def main() -> None:
    paths.postpones_record = True
    server = HookServer()
    gc.freeze()
    os._exit(server.serve(socket.socket(fileno=int(sys.argv[1]))))
