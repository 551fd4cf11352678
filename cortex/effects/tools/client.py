"""One MCP server, through the official client: started on first use, and again after it died or hung."""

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
from cortex_prompts import render

Value = TypeVar("Value")

_MAX_PAGES = 1000
_STARTUP = 30  # seconds at least, since `npx` and `uvx` may download first


class _Link:
    """One life of the server. Its task holds the client open, as the client must be left where it was entered."""

    def __init__(self, way: Callable[[BinaryIO], Any]) -> None:
        self.client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.tools: list[Tool] | None = None
        self.said = ""
        self._done = asyncio.Event()
        self.task = asyncio.create_task(self._hold(way))

    async def end(self) -> None:
        self._done.set()
        if not self.client.done() or not (await asyncio.wait([self.task], timeout=2))[0]:
            self.task.cancel()
        await asyncio.wait([self.task], timeout=5)

    async def _hold(self, way: Callable[[BinaryIO], Any]) -> None:
        with tempfile.TemporaryFile() as complaints:
            failure: BaseException = ConnectionError("it was stopped")
            try:
                async with Client(way(complaints), cache=None, validate_tool_results=False) as client:
                    self.client.set_result(client)
                    await self._done.wait()
            except Exception as error:
                failure = error
            finally:
                size = os.fstat(complaints.fileno()).st_size
                self.said = os.pread(complaints.fileno(), 600, max(0, size - 600)).decode("utf-8", "replace").strip()
                if not self.client.done():
                    self.client.set_exception(failure)
                    self.client.exception()  # nobody may be waiting any more


class Connection:
    def __init__(self, name: str, server: Server, supervisor: Supervisor, root: str) -> None:
        self._name, self._timeout = name, server.timeout
        self._way: Callable[[BinaryIO], Any] = partial(transport.over_stdio, server, supervisor, root)
        if server.url:
            self._way = lambda _: transport.over_http(server)
        self._link: _Link | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def tools(self, afresh: bool) -> Future[list[Tool]]:
        async def listed(link: _Link, client: Client) -> list[Tool]:
            if link.tools is None or afresh:
                link.tools = [self._tool(given) for given in await _all_pages(client)]
            return link.tools

        return self._submit(self._request(listed))

    def close(self) -> None:
        if self._link:
            with contextlib.suppress(TimeoutError):
                self._submit(self._drop(self._link)).result(10)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(5)
        if not self._loop.is_running():
            self._loop.close()

    def _tool(self, given: mcp_types.Tool) -> Tool:
        name, hints = f"{self._name}.{given.name}", given.annotations
        destructive = bool(hints and hints.destructive_hint and not hints.read_only_hint)
        parameters = list(given.input_schema.get("properties") or ())

        def bind(positional: Sequence[Any], named: Arguments) -> Arguments:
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

    async def _request(self, action: Callable[[_Link, Client], Awaitable[Value]]) -> Value:
        """Never sent twice: a call that was cut off may have had its effect."""
        if self._link is None or self._link.task.done():
            self._link = _Link(self._way)
        link, problem, seconds = self._link, "tools.not_started", max(self._timeout, _STARTUP)
        try:
            client = await asyncio.wait_for(asyncio.shield(link.client), seconds)
            problem, seconds = "tools.died", self._timeout
            return await asyncio.wait_for(action(link, client), seconds)
        except asyncio.CancelledError:
            if problem == "tools.died":  # the turn ended first, so the server may be stuck
                self._link = None
                self._submit(link.end())
            raise
        except TimeoutError:
            raise TimeoutError(await self._give_up(link, render("tools.slow", seconds=f"{seconds:g}"))) from None
        except Exception as error:
            if problem == "tools.died" and isinstance(error, MCPError) and not _is_closed(error):
                raise
            raise ConnectionError(await self._give_up(link, render(problem, why=_cause(error)))) from None

    async def _give_up(self, link: _Link, what: str) -> str:
        await self._drop(link)
        said = link.said and render("tools.said", text=link.said)
        return render("tools.unreachable", name=self._name, what=what, said=said)

    async def _drop(self, link: _Link) -> None:
        if self._link is link:
            self._link = None
        await link.end()

    def _submit(self, job: Coroutine[Any, Any, Value]) -> Future[Value]:
        return asyncio.run_coroutine_threadsafe(job, self._loop)


async def _all_pages(client: Client) -> list[mcp_types.Tool]:
    tools: dict[str, mcp_types.Tool] = {}
    cursors: list[str | None] = [None]
    while len(cursors) <= _MAX_PAGES:
        page = await client.list_tools(cursor=cursors[-1])
        tools.update((tool.name, tool) for tool in page.tools)
        if page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return list(tools.values())


def _is_closed(error: MCPError) -> bool:
    return error.code == mcp_types.CONNECTION_CLOSED or "session" in error.message.lower()


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


def _as_data(result: mcp_types.CallToolResult) -> Any:
    if (data := result.structured_content) is not None:
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    blocks = [_block(block) for block in result.content]
    return blocks[0] if len(blocks) == 1 else blocks or None


def _block(block: Any) -> Any:
    if not isinstance(block, mcp_types.TextContent):
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if block.text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(block.text)
    return block.text
