"""The connection to one MCP server, through the official client.

The server is started on first use, and again after it dies or hangs. The client is asynchronous and the host process
is not, so each connection runs an event loop in its own thread, and hands out `concurrent.futures.Future`s.
"""

import asyncio
import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, BinaryIO, TypeVar

import mcp_types
from mcp import Client
from mcp.shared.exceptions import MCPError

from cortex.config.settings import Server
from cortex.effects.tools import transport
from cortex.effects.tools.registry import Arguments, Tool
from cortex.sandbox.supervisor import Supervisor
from cortex.util import log
from cortex_prompts import render

Value = TypeVar("Value")

_MAX_PAGES = 1000
_MIN_STARTUP_SECONDS = 30  # `npx` and `uvx` may have to download the server first
_STDERR_TAIL_BYTES = 600


class _ServerSession:
    """One run of the server, from connecting until it is closed or dies.

    A dedicated task keeps the client open, because its context manager must be entered and exited in the same task.
    """

    def __init__(self, open_transport: Callable[[BinaryIO], Any]) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.tools: list[Tool] | None = None
        self.stderr_tail = ""
        self._closing = asyncio.Event()
        self.task = asyncio.create_task(self._keep_open(open_transport))

    async def close(self) -> None:
        """Disconnect. The task is cancelled if it is still connecting, or has not finished after two seconds."""
        self._closing.set()
        if not self.client.done() or not (await asyncio.wait([self.task], timeout=2))[0]:
            self.task.cancel()
        await asyncio.wait([self.task], timeout=5)

    async def _keep_open(self, open_transport: Callable[[BinaryIO], Any]) -> None:
        with tempfile.TemporaryFile() as stderr:
            failure: BaseException = ConnectionError("it was stopped")
            try:
                async with Client(open_transport(stderr), cache=None, validate_tool_results=False) as client:
                    self.client.set_result(client)
                    await self._closing.wait()
            except Exception as error:
                log.exception("the connection to an MCP server failed")
                failure = error
            finally:
                size = os.fstat(stderr.fileno()).st_size
                tail = os.pread(stderr.fileno(), _STDERR_TAIL_BYTES, max(0, size - _STDERR_TAIL_BYTES))
                self.stderr_tail = tail.decode("utf-8", "replace").strip()
                if not self.client.done():
                    self.client.set_exception(failure)
                    self.client.exception()  # marks it as retrieved, or asyncio would warn if nobody waits for it


class Connection:
    """A configured MCP server. It outlives each `_ServerSession`, and starts a new one when needed."""

    def __init__(self, name: str, server: Server, supervisor: Supervisor, root: str) -> None:
        self._name, self._timeout = name, server.timeout
        self._open_transport: Callable[[BinaryIO], Any] = partial(transport.over_stdio, server, supervisor, root)
        if server.url:
            self._open_transport = lambda _: transport.over_http(server)
        self._session: _ServerSession | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def tools(self, refresh: bool) -> Future[list[Tool]]:
        """The server's tools. The list is cached until the server restarts or `refresh` is true."""

        async def list_tools(session: _ServerSession, client: Client) -> list[Tool]:
            if session.tools is None or refresh:
                session.tools = [self._wrap(given) for given in await _all_pages(client)]
            return session.tools

        return self._submit(self._request(list_tools))

    def close(self) -> None:
        if self._session:
            with contextlib.suppress(TimeoutError):
                self._submit(self._discard(self._session)).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(5)
        if not self._loop.is_running():
            self._loop.close()

    def _wrap(self, given: mcp_types.Tool) -> Tool:
        """Present an MCP tool as a `Tool`. Positional arguments follow the order of its schema's properties."""
        name, hints = f"{self._name}.{given.name}", given.annotations
        destructive = bool(hints and hints.destructive_hint and not hints.read_only_hint)
        parameters = list(given.input_schema.get("properties") or ())

        def bind(positional: Sequence[Any], named: Arguments) -> Arguments:
            # A single dict whose keys are all parameters is taken as the keyword arguments.
            if len(positional) == 1 and isinstance(whole := positional[0], dict) and whole.keys() <= set(parameters):
                return {**whole, **named}
            if len(positional) > len(parameters) or named.keys() & parameters[: len(positional)]:
                raise TypeError(render("tools.by_keyword", name=name, parameters=", ".join(parameters) or "none"))
            return {**dict(zip(parameters, positional, strict=False)), **named}

        async def call(arguments: Arguments) -> Any:
            try:
                result = await self._request(lambda _, client: client.call_tool(given.name, dict(arguments)))
            except MCPError as error:
                raise RuntimeError(render("tools.failed", name=name, why=error)) from None
            if result.is_error:
                why = "\n".join(getattr(block, "text", "") for block in result.content)
                raise RuntimeError(render("tools.failed", name=name, why=why))
            return _as_data(result)

        description = given.description or given.title or ""
        return Tool(name, description, given.input_schema, destructive, bind, lambda named: self._submit(call(named)))

    async def _request(self, action: Callable[[_ServerSession, Client], Awaitable[Value]]) -> Value:
        """Run `action` with a connected client, starting the server if necessary.

        Raises `TimeoutError` or `ConnectionError` after closing the session, or the server's own `MCPError`. A
        request is never retried, because one that was cut off may already have had its effect.
        """
        if self._session is None or self._session.task.done():
            log.debug("connecting to the MCP server %s", self._name)
            self._session = _ServerSession(self._open_transport)
        session, connected, seconds = self._session, False, max(self._timeout, _MIN_STARTUP_SECONDS)
        try:
            client = await asyncio.wait_for(asyncio.shield(session.client), seconds)
            connected, seconds = True, self._timeout
            return await asyncio.wait_for(action(session, client), seconds)
        except asyncio.CancelledError:
            if connected:  # the turn ended before the answer came, so the server may be stuck
                self._session = None
                self._submit(session.close())
            raise
        except TimeoutError:
            raise TimeoutError(await self._give_up(session, render("tools.slow", seconds=f"{seconds:g}"))) from None
        except Exception as error:
            if connected and isinstance(error, MCPError) and not _is_disconnect(error):
                raise
            log.exception("a request to the MCP server %s failed", self._name)
            what = render("tools.died" if connected else "tools.not_started", why=_describe(error))
            raise ConnectionError(await self._give_up(session, what)) from None

    async def _give_up(self, session: _ServerSession, what: str) -> str:
        """Close a failed session, and return the error message, which ends with the server's last error output."""
        await self._discard(session)
        stderr = render("tools.stderr", text=session.stderr_tail) if session.stderr_tail else ""
        return render("tools.unreachable", name=self._name, what=what, stderr=stderr)

    async def _discard(self, session: _ServerSession) -> None:
        if self._session is session:
            self._session = None
        await session.close()

    def _submit(self, job: Coroutine[Any, Any, Value]) -> Future[Value]:
        return asyncio.run_coroutine_threadsafe(job, self._loop)


async def _all_pages(client: Client) -> list[mcp_types.Tool]:
    """Every page of the tool list. Paging stops at the last page, or if the server repeats a cursor."""
    tools: dict[str, mcp_types.Tool] = {}
    cursors: list[str | None] = [None]
    while len(cursors) <= _MAX_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        tools.update((tool.name, tool) for tool in page.tools)
        if page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return list(tools.values())


def _is_disconnect(error: MCPError) -> bool:
    """Whether the connection closed, or an HTTP server no longer knows our session, as after a restart."""
    return error.code == mcp_types.CONNECTION_CLOSED or "session" in error.message.lower()


def _describe(error: BaseException) -> str:
    """An error's message. For an exception group, it is that of the first error inside."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


def _as_data(result: mcp_types.CallToolResult) -> Any:
    """A tool's result as plain data. Servers wrap a value that is not an object in `{"result": ...}`; undo that."""
    if (data := result.structured_content) is not None:
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    blocks = [_block_as_data(block) for block in result.content]
    return blocks[0] if len(blocks) == 1 else blocks or None


def _block_as_data(block: Any) -> Any:
    """A content block as a dict, or as its text, which is parsed if it is a JSON object or array."""
    if not isinstance(block, mcp_types.TextContent):
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if block.text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(block.text)
    return block.text
