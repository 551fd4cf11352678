"""One session's proxy and forwarded ports. Nothing starts before the first command that may use them.

The kernel announces no new listener, so a thread looks for them ten times a second, while a turn or a job runs.
"""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from cortex.config.hosts import AllowList, Destination
from cortex.effects.network import dialing, ports, sockets
from cortex.effects.network.ports import Forwards
from cortex.effects.network.relay import relay
from cortex.effects.network.server import Connection, Server
from cortex.effects.network.sockets import PortTable, by_localhost
from cortex.sandbox.supervisor import Supervisor
from cortex.util import log
from cortex_prompts import abbreviate_list, render

Variables = Mapping[bytes, bytes]

_POLL_SECONDS = 0.1
_PROXY_VARIABLES = (
    *(b"http_proxy", b"https_proxy", b"all_proxy", b"HTTP_PROXY", b"HTTPS_PROXY", b"ALL_PROXY"),
    # Yarn 2 reads only its own. Those of npm and cargo outrank a proxy in the user's files, which is out of reach.
    *(b"YARN_HTTP_PROXY", b"YARN_HTTPS_PROXY", b"npm_config_proxy", b"npm_config_https_proxy", b"CARGO_HTTP_PROXY"),
)
_DIRECT = b"localhost,127.0.0.1,::1,0.0.0.0,.localhost"
_JAVA_OPTIONS = (
    b"-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%d -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=%d "
    b"-Daether.connector.http.useSystemProperties=true"  # Maven 3.9 ignores the others without it
)


class Gatekeeper(Protocol):
    """Judges and records connections. `cortex.gate.connections` has the implementation, and says more."""

    allowed: AllowList

    def connection(self, destination: Destination) -> contextlib.AbstractContextManager[None]: ...
    def unreachable(self, destination: Destination, why: str) -> ConnectionError: ...
    def record_blocked(self, destination: Destination) -> None: ...
    def flush(self) -> None: ...


class SandboxNetwork:
    """Safe to share between threads. It outlives changes to the settings, since running jobs know the proxy's port."""

    def __init__(self, supervisor: Supervisor, gate: Gatekeeper, is_busy: Callable[[], bool]) -> None:
        """`is_busy` tells whether a turn or a job is running."""
        self.gate = gate
        self.environ = dict(os.environ)  # it names the user's own proxy
        self._supervisor, self._is_busy = supervisor, is_busy
        self._lock = threading.RLock()
        self._namespace: _Namespace | None = None
        self._watcher: threading.Thread | None = None
        self._closed = threading.Event()
        self._noted: set[Destination] = set()

    @property
    def allowed(self) -> AllowList:
        return self.gate.allowed

    def variables(self, env: Variables) -> Variables:
        """Prepare for a command whose variables are `env`, and return those to lay over them. Raises OSError."""
        with self._lock:
            if self._closed.is_set():
                raise InterruptedError("the session has ended")
            if not self._namespace or self._namespace.id != self._supervisor.network_id:
                self._drop_namespace()
                self._namespace = _Namespace(self, self._supervisor)
            if self.allowed.loopback:
                self._namespace.update()
            if not self._watcher:
                watcher = threading.Thread(target=self._watch, name="cortex-ports", daemon=True)
                watcher.start()
                self._watcher = watcher
            return self._namespace.variables(env)

    def settings_changed(self) -> None:
        """End the connections, and stop forwarding the ports, that the list no longer covers."""
        with self._lock:
            if self._namespace:
                self._namespace.update()
                covers = self.allowed.covers
                self._namespace.server.end_connections(
                    lambda one: bool(one.destination and not covers(one.destination))
                )

    def settle(self) -> None:
        """Catch up with all that commands have done until now."""
        with self._lock:
            if self._namespace and self._watcher:
                if self._is_busy() or self._namespace.has_servers:
                    self._namespace.update()
                self._namespace.record_refusals()

    def notes(self) -> list[str]:
        """Lines about servers in the sandbox that the user cannot open. Each is given once."""
        with self._lock:
            if not self._namespace:
                return []
            failed, problem = self._namespace.inward.failed, self._namespace.problem
            fresh, self._noted = sorted(failed.keys() - self._noted), set(failed)
            self._namespace.problem = ""
        notes = [render("network.no-port-table", why=problem)] if problem else []
        for why in dict.fromkeys(failed[port] for port in fresh):
            listed = abbreviate_list([str(port) for port in fresh if failed[port] == why], 5)
            notes.append(render("network.port-taken", ports=listed, why=why))
        return notes

    def release(self) -> None:
        """Close the proxy and the forwarded ports, until the next command."""
        self.settle()
        with self._lock:
            namespace, self._namespace = self._namespace, None
        if namespace:
            namespace.close()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            watcher, namespace, self._namespace = self._watcher, self._namespace, None
        if watcher:
            watcher.join()
        if namespace:
            namespace.close()

    @contextlib.contextmanager
    def leaving(self, connection: Connection, destination: Destination) -> Iterator[None]:
        """Pass the gate, for a block that connects to the outside. Raises Denied or ConnectionError."""
        connection.destination = destination
        with self.gate.connection(destination):
            yield

    def dial_inside(self, connection: Connection, destination: Destination) -> socket.socket | None:
        """Connect to a command's own server, for a client that ignores NO_PROXY. None if it is no such server."""
        if not destination.is_loopback:
            return None
        with self._lock:
            if not (self._namespace and self._namespace.is_server(by_localhost(destination))):
                return None
        connection.destination = None
        return dialing.dial_loopback(connection, destination, self._supervisor.network_socket)

    def _watch(self) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            with self._lock:
                is_last_round = not self._is_busy()
                with log.log_errors("the forwarded ports were not updated", OSError):
                    self.settle()
                if is_last_round:
                    self._watcher = None
            self.gate.flush()
            if is_last_round:
                return

    def _drop_namespace(self) -> None:
        if self._namespace:
            namespace, self._namespace = self._namespace, None
            namespace.close()


class _Namespace:
    """The sockets that serve one network namespace. Its methods need the lock of the `SandboxNetwork`."""

    def __init__(self, network: SandboxNetwork, supervisor: Supervisor) -> None:
        self._network, self._new_socket = network, supervisor.network_socket
        self.problem = ""  # why the ports cannot be listed, until that has been noted
        self._tables: list[PortTable] = []
        self._monitors: list[socket.socket] = []
        with contextlib.ExitStack() as undo:
            listener = undo.enter_context(ports.listen(self._new_socket, "127.0.0.1", 0))
            self.id, self.server = supervisor.network_id, Server()
            undo.pop_all()
        self._proxy = Destination("localhost", listener.getsockname()[1])
        self._url = b"http://127.0.0.1:%d" % self._proxy.port
        self.server.listen(listener, self._serve_proxy)
        self.inward = Forwards(self.server, socket.socket, self._serve_inward)
        self._outward = Forwards(self.server, self._new_socket, self._serve_outward)
        try:
            for new_socket in (self._new_socket, socket.socket):
                self._tables.append(PortTable(new_socket))
                self._tables[-1].listening()
        except OSError as error:
            self._close_tables()
            self.problem = dialing.cause(error)
        for family in (socket.AF_INET, socket.AF_INET6):
            with log.log_errors("refused local connections will not be recorded", OSError):
                self._monitors.append(sockets.refusal_monitor(self._new_socket, family))

    def variables(self, env: Variables) -> Variables:
        others = [name for name, value in env.items() if name[-6:].lower() == b"_proxy" and b"://" in value]
        java = _JAVA_OPTIONS % (self._proxy.port, self._proxy.port)
        return {
            **dict.fromkeys((*_PROXY_VARIABLES, *others), self._url),
            **dict.fromkeys((b"no_proxy", b"NO_PROXY", b"npm_config_noproxy"), _DIRECT),
            b"NODE_USE_ENV_PROXY": b"1",
            b"JAVA_TOOL_OPTIONS": (env.get(b"JAVA_TOOL_OPTIONS", b"") + b" " + java).lstrip(),
        }

    @property
    def has_servers(self) -> bool:
        """As of the last `update`."""
        return bool(self.inward.open or self.inward.failed)

    def is_server(self, port: Destination) -> bool:
        return port not in self._outward.open and port in self.servers()

    def servers(self) -> set[Destination]:
        """The ports on which commands listen."""
        return self._tables[0].listening() - self._outward.open.keys() - {self._proxy} if self._tables else set()

    def update(self) -> None:
        """Forward the ports that are in use now."""
        allowed, inside = self._network.allowed, self.servers()
        listed = set(filter(allowed.covers, self._host_servers())) if allowed.loopback else set()
        self.inward.update(inside)
        self._outward.update(listed - inside)

    def record_refusals(self) -> None:
        """A command that found a port closed on which the host has a server was stopped by the sandbox."""
        if attempts := [one for monitor in self._monitors for one in sockets.refused(monitor)]:
            hidden = {one for one in self._host_servers() - self.servers() if not self._network.allowed.covers(one)}
            for attempt in attempts:
                # A client tries both addresses of `localhost` for one connection.
                is_repeat = attempt.host == "::1" and Destination("127.0.0.1", attempt.port) in attempts
                if by_localhost(attempt) in hidden and not is_repeat:
                    self._network.gate.record_blocked(attempt)

    def close(self) -> None:
        self.server.close()
        self._close_tables()
        for monitor in self._monitors:
            monitor.close()

    def _close_tables(self) -> None:
        while self._tables:
            self._tables.pop().close()

    def _host_servers(self) -> set[Destination]:
        return self._tables[1].listening() - self.inward.open.keys() if self._tables else set()

    def _serve_proxy(self, connection: Connection) -> None:
        from cortex.effects.network.proxy import ProxyConnection  # most commands never connect

        ProxyConnection(self._network, connection).serve()

    def _serve_inward(self, port: Destination, connection: Connection) -> None:
        """The user's own connection to a server in the sandbox is no operation of the agent's."""
        relay(connection.client, dialing.dial_loopback(connection, _as_dialled(port, connection), self._new_socket))

    def _serve_outward(self, port: Destination, connection: Connection) -> None:
        listed = (one for one in self._network.allowed.loopback if by_localhost(one) == port)
        with self._network.leaving(connection, next(listed, port)):
            server = dialing.dial_loopback(connection, _as_dialled(port, connection), socket.socket)
        relay(connection.client, server)


def _as_dialled(port: Destination, connection: Connection) -> Destination:
    return Destination(connection.client.getsockname()[0], port.port)
