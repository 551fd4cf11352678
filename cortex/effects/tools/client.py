"""The connection to one MCP server, through the official client.

The server is started on first use, and again after it dies or hangs. The client is asynchronous and the host process
is not, so each connection runs an event loop in its own thread, and hands out `concurrent.futures.Future`s.
"""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import mcp_types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, UrlElicitationRequiredError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from cortex.config.settings import Server
from cortex.effects.tools import content, http, listing
from cortex.effects.tools.oauth import LoginError
from cortex.effects.tools.server_session import ServerSession
from cortex.effects.tools.tool import Arguments, Caller, Elicitation, Reply, Tool
from cortex.sandbox.supervisor import Supervisor
from cortex.util import log
from cortex.util.deadline import Deadline
from cortex.util.threads import in_thread
from cortex_prompts import render

Value = TypeVar("Value")
Action = Callable[[ServerSession, Deadline], Awaitable[Value]]

_MIN_STARTUP_SECONDS = 30  # `npx` and `uvx` may have to download the server first
_PING_SECONDS = 5


class _RequestError(Exception):
    """A request failed, and the connection is as good as before."""


class _SessionExpiredError(ConnectionError):
    """An HTTP server turned a request away unread, because it no longer knows our session."""

    status = 0


class _Pending(NamedTuple):
    deadline: Deadline
    caller: Caller | None


class Connection:
    """A configured MCP server. It outlives each `ServerSession`, and starts a new one when needed."""

    def __init__(self, name: str, server: Server, supervisor: Supervisor, root: str) -> None:
        self._name, self._server, self._supervisor, self._root = name, server, supervisor, root
        self._session: ServerSession | None = None
        self._listed: list[mcp_types.Tool] | None = None
        self._wrapped: list[Tool] = []
        self._pending: list[_Pending] = []
        self._lost_state = ""  # a note for the next caller
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def tools(self, refresh: bool) -> Future[list[Tool]]:
        """The server's tools. The list is cached for a while, until it changes, or until `refresh` is true."""

        async def list_tools() -> list[Tool]:
            try:
                listed = await self._request(lambda session, _: session.tools(refresh))
            except _RequestError as error:
                raise ConnectionError(render("tools.not_listed", name=self._name, why=error)) from None
            if listed is not self._listed:
                self._listed, self._wrapped = listed, [self._wrap(given) for given in listed]
            return self._wrapped

        return self._submit(list_tools())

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
        name, marked = f"{self._name}.{given.name}", listing.marked_destructive(given.annotations)
        parameters = list(given.input_schema.get("properties") or ())

        def bind(positional: Sequence[Any], named: Arguments) -> Arguments:
            # A single dict whose keys are all parameters is taken as the keyword arguments.
            if len(positional) == 1 and isinstance(whole := positional[0], dict) and whole.keys() <= set(parameters):
                return {**whole, **named}
            if len(positional) > len(parameters) or named.keys() & parameters[: len(positional)]:
                raise TypeError(render("tools.by_keyword", name=name, parameters=", ".join(parameters) or "none"))
            return {**dict(zip(parameters, positional, strict=False)), **named}

        return Tool(
            name,
            given.description or given.title or "",
            given.input_schema,
            listing.sounds_destructive(given.name) if marked is None else marked,
            bind,
            lambda arguments, caller: self._submit(self._call(given.name, arguments, caller)),
            given.output_schema,
            is_unmarked=marked is None,
        )

    async def _call(self, tool: str, arguments: Arguments, caller: Caller) -> Reply:
        async def call(session: ServerSession, deadline: Deadline) -> Reply:
            async def on_progress(progress: float, total: float | None, message: str | None) -> None:
                deadline.start()  # it is not stuck, and the turn's own limit still holds
                amount = f"{progress:.10g}/{total:.10g}" if total else f"{progress:.10g}"
                caller.on_progress(f"{amount} {message or ''}".strip())

            client = session.client.result()
            try:
                return content.as_reply(await client.call_tool(tool, dict(arguments), progress_callback=on_progress))
            except MCPError as error:
                if error.code != mcp_types.URL_ELICITATION_REQUIRED:
                    raise
                return Reply(None, error=await self._offer_urls(error))

        try:
            return await self._request(call, caller)
        except _RequestError as error:
            return Reply(None, error=str(error))
        finally:
            if self._lost_state:
                caller.note(self._lost_state)
                self._lost_state = ""

    async def _offer_urls(self, error: MCPError) -> str:
        """A server may refuse a call until the user has been to a page. Returns the error for the program."""
        try:
            pages = UrlElicitationRequiredError.from_error(error.error).elicitations
        except (ValueError, TypeError, AttributeError):
            return error.message
        for page in pages:
            if (await self._elicit(None, page)).action != "accept":
                return render("tools.page_not_opened", why=error.message)
        return render("tools.page_opened", why=error.message)

    async def _elicit(self, context: object, asked: mcp_types.ElicitRequestParams) -> mcp_types.ElicitResult:
        """Put the server's question to the user, while the clocks stand still.

        The older protocol does not say which call asks, but all that are pending belong to the same turn.
        """
        caller = next((pending.caller for pending in reversed(self._pending) if pending.caller), None)
        if caller is None:
            return mcp_types.ElicitResult(action="decline")
        if isinstance(asked, mcp_types.ElicitRequestURLParams):
            question = Elicitation(self._name, asked.message, None, asked.url)
        else:
            question = Elicitation(self._name, asked.message, asked.requested_schema)
        with contextlib.ExitStack() as pauses:
            pauses.enter_context(caller.pause())
            for pending in self._pending:
                pauses.enter_context(pending.deadline.paused())
            action, values = await asyncio.wrap_future(in_thread(lambda: caller.ask(question)))
        return mcp_types.ElicitResult(action=action, content=values)

    async def _request(self, action: Action[Value], caller: Caller | None = None) -> Value:
        """Run `action` with a connected session, starting the server if necessary.

        Raises `TimeoutError` or `ConnectionError` after closing the session, or `_RequestError`. A request that was cut
        off may already have had its effect, so one is sent again only if it was turned away with an expired session.
        """
        try:
            return await self._attempt(await self._connect(), action, caller)
        except _SessionExpiredError as error:
            session = await self._connect()
            self._lost_state = render("tools.new_session", name=self._name, why=f"HTTP {error.status}")
            return await self._attempt(session, action, caller)

    async def _connect(self) -> ServerSession:
        if (ended := self._session) and ended.is_over:
            if self._server.url:
                self._lost_state = render("tools.new_session", name=self._name, why="the connection was closed")
            await self._discard(ended)
        if self._session is None:
            log.debug("connecting to the MCP server %s", self._name)
            self._session = ServerSession(self._name, self._server, self._supervisor, self._root, self._elicit)
        session, seconds = self._session, max(self._server.timeout, _MIN_STARTUP_SECONDS)
        await asyncio.wait([session.client], timeout=seconds)
        if session.client.done() and not session.client.exception():
            return session
        why = _describe(session.client.exception()) if session.client.done() else ""
        if why or session.http_failure:
            section = "tools.not_connected" if self._server.url else "tools.not_started"
            raise ConnectionError(await self._give_up(session, render(section, why=session.http_failure or why)))
        raise TimeoutError(await self._give_up(session, render("tools.slow", seconds=f"{seconds:g}")))

    async def _attempt(self, session: ServerSession, action: Action[Value], caller: Caller | None) -> Value:
        exchange, deadline = http.Exchange(), Deadline(self._server.timeout)
        exchange.watch()
        self._pending.append(pending := _Pending(deadline, caller))
        try:
            return await _within(deadline, action(session, deadline))
        except asyncio.CancelledError:  # the turn ended before the answer came, so the server may be stuck
            self._submit(self._discard(session))
            if self._session is session:
                self._session = None
            raise
        except TimeoutError:
            what = render("tools.slow", seconds=f"{deadline.seconds:g}")
            raise TimeoutError(await self._give_up(session, what)) from None
        except Exception as error:
            log.debug("a request to the MCP server %s failed with a %s", self._name, type(error).__name__)
            raise await self._as_error(session, error, exchange.failure) from None
        finally:
            self._pending.remove(pending)

    async def _as_error(self, session: ServerSession, error: Exception, failure: http.Failure | None) -> Exception:
        """What to raise for a failed request. The session is closed only if it is of no more use."""
        why = failure.text if failure else _describe(error)
        if isinstance(error, ConnectionClosedError) or (failure and not failure.status):
            return ConnectionError(await self._give_up(session, render("tools.died", why=why)))
        if failure and failure.status == 401 and self._server.headersHelper:  # the next connection runs it again
            return ConnectionError(await self._give_up(session, render("tools.rejected", why=why)))
        if isinstance(error, LoginError):
            return ConnectionError(render("tools.failed", name=self._name, why=why))
        if self._server.url and await _has_expired(session.client.result(), why, failure):
            message = await self._give_up(session, render("tools.expired", why=why))
            if not failure:  # it was not turned away unread
                return ConnectionError(message)
            expired = _SessionExpiredError(message)
            expired.status = failure.status
            return expired
        return _RequestError(why)

    async def _give_up(self, session: ServerSession, what: str) -> str:
        """Close a failed session, and return the error message, which ends with the server's last error output."""
        await self._discard(session)
        stderr = render("tools.stderr", text=session.stderr_tail) if session.stderr_tail else ""
        return render("tools.unreachable", name=self._name, what=what, stderr=stderr)

    async def _discard(self, session: ServerSession) -> None:
        if self._session is session:
            self._session = None
        await session.close()

    def _submit(self, job: Coroutine[Any, Any, Value]) -> Future[Value]:
        return asyncio.run_coroutine_threadsafe(job, self._loop)


async def _within(deadline: Deadline, job: Awaitable[Value]) -> Value:
    """Like `asyncio.wait_for`, for a deadline that may be paused or put off meanwhile."""
    task = asyncio.ensure_future(job)
    try:
        while not task.done():
            if (left := deadline.left()) <= 0:
                raise TimeoutError
            await asyncio.wait([task], timeout=max(left, 0.05))
        return task.result()
    finally:
        task.cancel()


async def _has_expired(client: Client, why: str, failure: http.Failure | None) -> bool:
    """Whether an HTTP server no longer knows our session, as after a restart.

    The protocol's answer for that is 404. Many servers give 400, or a JSON-RPC error that speaks of the session, but so
    do failing tools. A ping that fails as well tells the two apart.
    """
    if client.protocol_version in MODERN_PROTOCOL_VERSIONS:  # it has no sessions
        return False
    if not (failure.status in (400, 404, 410) if failure else "session" in why.lower()):
        return False
    if failure and failure.status == 404 and failure.had_session:
        return True
    (exchange := http.Exchange()).watch()
    try:
        await asyncio.wait_for(client.session.send_ping(), _PING_SECONDS)
    except MCPError as error:
        if exchange.failure:
            return exchange.failure.status in (400, 404, 410)
        return "session" in error.message.lower()
    except (TimeoutError, LoginError):
        log.exception("an MCP server did not answer a ping")
    return False


def _describe(error: BaseException | None) -> str:
    """An error's message. For an exception group, it is that of the first error inside."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
