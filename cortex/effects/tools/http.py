"""The transports to an MCP server at a URL: streamable HTTP and the older SSE. Each yields the pair of message streams.

The SDK turns an HTTP failure into a JSON-RPC error without its status. So the HTTP client here describes each failure,
in the `Exchange` of the task that made the request. The SDK sends a message in its sender's context, which keeps
concurrent requests apart.
"""

import contextlib
import json
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import anyio
import httpx2
import mcp_types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.message import SessionMessage

from cortex.config.logins import SECRETS
from cortex.config.settings import Server
from cortex.effects.tools import oauth
from cortex.effects.tools.transport import MAX_MESSAGE_BYTES
from cortex.util.terminal import one_line
from cortex_prompts import render

_EVENTS, _JSON = "text/event-stream", "application/json"
_MAX_DETAIL = 500  # characters
_MIN_SECRET = 6  # shorter parts of a URL or a header, such as `mcp` and `v1`, are not worth hiding

# Without a handler, Python prints the SDK's warnings to standard error, and they hold whole URLs.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class Failure(NamedTuple):
    status: int  # 0 if no response came
    text: str  # free of credentials
    had_session: bool = False  # the request named a session of streamable HTTP

    @property
    def suggests_sse(self) -> bool:
        """Whether an SSE server might answer `initialize` like this. The others would also refuse the next try."""
        return 400 <= self.status < 500 and self.status not in (401, 403, 407, 408, 429)


@dataclass
class Exchange:
    """How the latest HTTP request of one task failed, if it did."""

    failure: Failure | None = None

    def watch(self) -> None:
        """Take the failures of the current task's requests from now on."""
        _exchange.set(self)


_exchange: ContextVar[Exchange] = ContextVar("exchange")


@contextlib.asynccontextmanager
async def over_http(name: str, server: Server) -> AsyncIterator[Any]:
    client = _Client(name, server)
    opened = streamable_http_client(
        client.url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
    )
    async with client, opened as (incoming, outgoing):
        yield oauth.WithoutTokens(incoming), outgoing


@contextlib.asynccontextmanager
async def over_sse(name: str, server: Server, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """`on_end` is called when the stream of events ends, and with it the server's session."""

    async def pass_on(events: Any) -> None:
        with arrived, contextlib.suppress(anyio.BrokenResourceError):
            async for message in events:
                await arrived.send(message)
            on_end()

    arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    with arrived, incoming:
        client = _SSEClient(name, server, arrived)
        opened = sse_client(client.url, httpx_client_factory=client.itself, max_sse_event_size=MAX_MESSAGE_BYTES)
        async with opened as (events, outgoing), anyio.create_task_group() as group:
            group.start_soon(pass_on, events)
            yield oauth.WithoutTokens(incoming), outgoing
            group.cancel_scope.cancel()


class _Client(httpx2.AsyncClient):
    """An HTTP client with a server's credentials, which notes the failures of JSON-RPC requests."""

    def __init__(self, name: str, server: Server) -> None:
        self.url, headers = server.url, server.headers
        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL:  # its message quotes a part of the URL
            raise ValueError(render("tools.bad_url")) from None
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError(render("tools.bad_url"))
        self._secrets = _secrets_in(url, headers)
        auth = oauth.auth_for(name, self.url, headers)
        super().__init__(headers=headers, auth=auth, timeout=httpx2.Timeout(30, read=None))

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Unlike a response hook, this sees only the answer that is left once a login has been refreshed."""
        if not self._is_awaited(request):
            return await super().send(request, **options)
        exchange = _exchange.get()
        exchange.failure = None
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as error:
            why = self._masked(_reason(error), request)
            exchange.failure = Failure(0, render("tools.no_response", host=request.url.netloc.decode(), why=why))
            raise
        if response.is_success and self._is_expected(request, response):
            return response
        exchange.failure = await self._describe(request, response)
        return response

    def _is_awaited(self, request: httpx2.Request) -> bool:
        return _request_id(request) is not None

    def _is_expected(self, request: httpx2.Request, response: httpx2.Response) -> bool:
        return _media_type(response) in (_JSON, _EVENTS)

    async def _describe(self, request: httpx2.Request, response: httpx2.Response) -> Failure:
        status = response.status_code
        text = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        if response.is_success:
            text += render("tools.wrong_type", type=self._masked(_media_type(response), request) or "no content type")
        elif moved := response.next_request:
            text += render("tools.redirect", origin=f"{moved.url.scheme}://{moved.url.netloc.decode()}")
        elif detail := await _error_message(response):
            text += f": {self._masked(detail, request)}"
        if wait := response.headers.get("retry-after"):
            text += render("tools.retry_after", when=f"{wait} s" if wait.isdigit() else self._masked(wait, request))
        return Failure(status, text, MCP_SESSION_ID in request.headers)

    def _masked(self, text: str, request: httpx2.Request) -> str:
        """A server or a library may quote the request. Its `Authorization` may have been made from the URL."""
        text = SECRETS.mask(text)
        secrets = self._secrets | _secrets_in(request.url, {"": request.headers.get("authorization", "")})
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return one_line(text[:_MAX_DETAIL])


class _SSEClient(_Client):
    """The SDK stops sending for good after one failed POST, and leaves its caller waiting. Here only that one fails."""

    def __init__(self, name: str, server: Server, arrived: Any) -> None:
        super().__init__(name, server)
        self._arrived = arrived

    def itself(self, headers: object = None, timeout: object = None, auth: object = None) -> httpx2.AsyncClient:
        return self

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            response = await super().send(request, **options)
            moved = response.next_request
            if response.is_success or (moved and moved.method == "POST" and moved.url.netloc == request.url.netloc):
                return response
            await response.aclose()
            code = mcp_types.INTERNAL_ERROR
        except httpx2.RequestError:
            code = mcp_types.CONNECTION_CLOSED
        if (request_id := _request_id(request)) is not None:
            error = mcp_types.ErrorData(code=code, message="the HTTP request failed")
            with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                reply = mcp_types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
                await self._arrived.send(SessionMessage(reply))
        return httpx2.Response(202, request=request)

    def _is_awaited(self, request: httpx2.Request) -> bool:
        return request.method == "GET" or super()._is_awaited(request)

    def _is_expected(self, request: httpx2.Request, response: httpx2.Response) -> bool:
        return request.method == "POST" or _media_type(response) == _EVENTS


def _request_id(request: httpx2.Request) -> Any:
    """The id of the JSON-RPC request that is being posted, or None for any other message."""
    message = json.loads(request.read()) if request.method == "POST" else {}
    return message.get("id") if "method" in message else None


def _media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


async def _error_message(response: httpx2.Response) -> str:
    """The explanation in a JSON body: a JSON-RPC error's, an OAuth error's or a gateway's. A page is left out."""
    if not _media_type(response).endswith("json"):
        return ""
    try:
        body = json.loads(await response.aread())
    except (ValueError, RecursionError, httpx2.RequestError):
        return ""
    if not isinstance(body, dict):
        return ""
    inner = body["error"] if isinstance(body.get("error"), dict) else body
    texts = (inner.get(key) for key in ("message", "error_description", "detail", "error"))
    return next((text for text in texts if isinstance(text, str)), "")


def _reason(error: BaseException) -> str:
    """For a refused connection, httpx says only that all attempts failed."""
    text = str(error) or type(error).__name__
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ConnectionRefusedError):
            return "connection refused"
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    return text


def _secrets_in(url: httpx2.URL, headers: dict[str, str]) -> set[str]:
    """Each part of a URL or a header's value that could be a credential. Some services put one in the path."""
    parts = re.split(r"[/?&=:]", f"{url.userinfo.decode()}/{url.raw_path.decode()}")
    parts += [word for text in headers.values() for word in re.split(r"[\s;,=]", text) if word.lower() != "bearer"]
    return {spelling for part in parts for spelling in (part, unquote(part)) if len(spelling) >= _MIN_SECRET}
