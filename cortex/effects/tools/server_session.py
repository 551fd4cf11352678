"""One run of an MCP server, from connecting until it is closed or dies: its transport, and what it tells or asks us."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, BinaryIO

import mcp_types
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from cortex.config import installation
from cortex.config.servers.variables import resolved
from cortex.config.settings import Server
from cortex.effects.tools import http, listing, transport
from cortex.sandbox.supervisor import Supervisor
from cortex.util import log
from cortex.util.threads import in_thread

Elicit = Callable[[Any, mcp_types.ElicitRequestParams], Awaitable[mcp_types.ElicitResult]]

_STDERR_TAIL_BYTES = 600
_SUBSCRIBE_SECONDS = 5
_LIST_SECONDS = 60  # for how long a list of tools is used, since not every server can announce a change


class ServerSession:
    """A dedicated task keeps the client open, because its context manager must be entered and exited in one task."""

    def __init__(self, name: str, server: Server, supervisor: Supervisor, root: str, elicit: Elicit) -> None:
        self._name, self._server, self._supervisor, self._root, self._elicit = name, server, supervisor, root, elicit
        self._loop = asyncio.get_running_loop()
        self.client: asyncio.Future[Client] = self._loop.create_future()
        self.stderr_tail = ""
        self._attempts: list[http.Exchange] = []  # to connect, one for each transport
        self._has_ended = self._has_roots = False
        self._closing = asyncio.Event()
        self._tools: list[mcp_types.Tool] = []
        self._stale_at = 0.0
        self._changes = 0
        self._listing = asyncio.Lock()
        self._listener: asyncio.Task[None] | None = None
        self._task = asyncio.create_task(self._keep_open())

    @property
    def is_over(self) -> bool:
        return self._has_ended or self._task.done()

    @property
    def http_failure(self) -> str:
        """What went wrong over HTTP while connecting, or nothing."""
        texts = dict.fromkeys(attempt.failure.text for attempt in self._attempts if attempt.failure)
        return "; then as SSE, ".join(texts)

    async def tools(self, refresh: bool) -> list[mcp_types.Tool]:
        """The same list object is returned until the server is asked again."""
        async with self._listing:
            if refresh or self._loop.time() >= self._stale_at:
                client = self.client.result()
                await self._subscribe(client)
                changes = self._changes
                self._tools = await listing.fetch(client, self._server)
                self._stale_at = self._loop.time() + _LIST_SECONDS if changes == self._changes else 0
            return self._tools

    async def close(self) -> None:
        """Disconnect. The task is cancelled if it is still connecting, or has not finished after two seconds."""
        self._closing.set()
        if not self.client.done() or not (await asyncio.wait([self._task], timeout=2))[0]:
            self._task.cancel()
        await asyncio.wait([self._task], timeout=5)

    async def _keep_open(self) -> None:
        with tempfile.TemporaryFile() as stderr:
            failure: BaseException = ConnectionError("it was stopped")
            try:
                await self._connect_and_serve(stderr)
            except Exception as error:
                if not self.http_failure:  # else the traceback may hold the URL
                    log.exception("the connection to an MCP server failed")
                failure = error
            finally:
                size = os.fstat(stderr.fileno()).st_size
                tail = os.pread(stderr.fileno(), _STDERR_TAIL_BYTES, max(0, size - _STDERR_TAIL_BYTES))
                self.stderr_tail = tail.decode("utf-8", "replace").strip()
                if not self.client.done():
                    self.client.set_exception(failure)
                    self.client.exception()  # marks it as retrieved, or asyncio would warn if nobody waits for it

    async def _connect_and_serve(self, stderr: BinaryIO) -> None:
        """A URL whose transport is not given is tried as SSE if it refuses `initialize`, as the protocol advises."""
        server = await asyncio.wrap_future(in_thread(lambda: resolved(self._name, self._server, self._root)))
        self._has_roots = _takes_roots(server, self._root)
        if not server.url:
            return await self._serve(transport.over_stdio(server, self._supervisor, self._root, stderr), "auto")
        if server.transport != "sse":
            try:
                return await self._serve(http.over_http(self._name, server), "auto")
            except Exception:
                failure = self._attempts[0].failure
                if server.transport or self.client.done() or not (failure and failure.suggests_sse):
                    raise
                log.debug("%s is tried as an SSE server, after %s", self._name, failure.text)
        return await self._serve(http.over_sse(self._name, server, self._end), "legacy")

    async def _serve(self, streams: Any, mode: str) -> None:
        self._attempts.append(attempt := http.Exchange())
        attempt.watch()
        client = Client(
            streams,
            mode=mode,
            client_info=mcp_types.Implementation(name="cortex", version=installation.version()),
            cache=None,
            validate_tool_results=False,
            message_handler=self._on_message,
            list_roots_callback=self._list_roots if self._has_roots else None,
            elicitation_callback=self._elicit,  # type: ignore[arg-type]
        )
        async with client:
            self.client.set_result(client)
            try:
                await self._closing.wait()
            finally:
                if self._listener:
                    self._listener.cancel()
                    await asyncio.wait([self._listener])

    def _end(self) -> None:
        self._has_ended = True

    async def _list_roots(self, context: object) -> mcp_types.ListRootsResult:
        root = mcp_types.Root.model_validate({"uri": Path(self._root).as_uri(), "name": os.path.basename(self._root)})
        return mcp_types.ListRootsResult(roots=[root])

    async def _on_message(self, message: object) -> None:
        if isinstance(message, mcp_types.ToolListChangedNotification):
            self._forget_tools()

    def _forget_tools(self) -> None:
        self._stale_at = 0
        self._changes += 1

    async def _subscribe(self, client: Client) -> None:
        """Since protocol 2026-07-28, a server announces changes only to a client that listens for them."""
        offered = client.server_capabilities.tools
        if client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not (offered and offered.list_changed):
            return
        if self._listener is None or self._listener.done():
            settled = asyncio.Event()
            self._listener = asyncio.create_task(self._listen(client, settled))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(settled.wait(), min(_SUBSCRIBE_SECONDS, self._server.timeout / 2))

    async def _listen(self, client: Client, settled: asyncio.Event) -> None:
        """When the subscription ends, the list is fetched again at its next use, which subscribes again."""
        http.Exchange().watch()
        try:
            with log.log_errors("the subscription to changes of tools ended", MCPError, SubscriptionLost, OAuthError):
                async with client.listen(tools_list_changed=True) as changes:
                    settled.set()
                    async for _ in changes:
                        self._forget_tools()
        finally:
            self._forget_tools()
            settled.set()


def _takes_roots(server: Server, root: str) -> bool:
    """Some servers replace the directories that end their command line with the roots, which may allow them more."""
    last = os.path.expanduser(server.args[-1]) if server.args else ""
    has_directories = bool(last) and os.path.isdir(os.path.join(root, server.cwd or "", last))
    return not has_directories and root not in (os.sep, os.path.realpath(os.path.expanduser("~")))
