"""Use a stored login in the requests to an MCP server, and keep its tokens out of what comes back.

The SDK's `OAuthApp` does the protocol. It reads the store before each request, refreshes a token that is about to
expire or was rejected, lets only one process at a time use a refresh token, and sends a token only to its own URL.
Nothing here opens a browser or waits for a person: that is the job of `login`.
"""

import contextlib
import logging
import re
import shlex
from collections.abc import AsyncGenerator, Iterator, Mapping
from functools import partial
from typing import Any, Self

import anyio.to_thread
import httpx2
import mcp_types
import msgspec
from mcp.client.oauth import (
    AuthorizationRequiredError,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthUnavailableError,
    StoredTokens,
    StoreKey,
)
from mcp.shared.message import SessionMessage

from cortex.config.logins import FORMAT, SECRETS, DamagedLoginError, Login, LoginFile
from cortex.types import CortexError
from cortex.util.masking import map_strings
from cortex_prompts import render

CLIENT_NAME = "Cortex"
USER = "local"


class LoginError(OAuthError):
    """A request failed for want of a working login. The message is for the model, and the connection stays usable."""


def auth_for(name: str, url: str, headers: Mapping[str, str]) -> httpx2.Auth | None:
    """The auth for a server's requests, or None if the user gives credentials. Variables must be expanded already."""
    return None if has_own_credentials(url, headers) else _StoredLogin(name, url, headers)


def has_own_credentials(url: str, headers: Mapping[str, str]) -> bool:
    return bool(httpx2.URL(url).userinfo) or "authorization" in map(str.lower, headers)


def client_for(url: str, headers: Mapping[str, str]) -> httpx2.AsyncClient:
    """A client for OAuth's own requests. A gateway may want the server's headers on them, but no other origin may."""
    own = httpx2.URL(url)

    async def add_headers(request: httpx2.Request) -> None:
        if (request.url.scheme, request.url.netloc) == (own.scheme, own.netloc):
            request.headers.update({name: text for name, text in headers.items() if name not in request.headers})

    return httpx2.AsyncClient(event_hooks={"request": [add_headers]})


def login_state(url: str) -> str:
    """`logged in`, `login expired`, `login damaged`, or empty if there is no login. No server is asked."""
    try:
        login = read_login(LoginFile(url))
    except (CortexError, OSError):
        return "login damaged"
    state = StoredTokens.model_validate_json(login.record).status.state if login else ""
    return {"authorized": "logged in", "expired": "login expired"}.get(state, "")


def read_login(file: LoginFile) -> Login | None:
    """Like `file.read()`, but it also checks the SDK's part."""
    if login := file.read():
        try:
            check_record(login)
        except ValueError:
            raise DamagedLoginError(f"{file.path} is damaged") from None
    return login


def check_record(login: Login) -> None:
    """Raise ValueError if the SDK cannot read its part of a login. Pydantic's own error would quote the tokens."""
    try:
        StoredTokens.model_validate_json(login.record)
    except ValueError:
        raise ValueError("its tokens cannot be decoded") from None


def explain(error: OAuthError) -> str:
    """The SDK's message, without its advice to programmers, and with the server's own explanation."""
    sentences = [one for one in str(error).split(". ") if not re.search(r"ServerSettings|\w=", one)]
    details = [error.description[:300]] if error.description else []
    if error.reason == "network_error" and error.__cause__:
        details.append(str(error.__cause__) or type(error.__cause__).__name__)
    return SECRETS.mask(". ".join(sentences or [error.reason]) + "".join(f" ({detail})" for detail in details))


class Store:
    """The SDK's `OAuthStore` for one server. Tokens go to the login's file, and an unfinished login stays in memory."""

    def __init__(self, url: str) -> None:
        self.file = LoginFile(url)
        self._unfinished = InMemoryOAuthStore()

    async def get(self, key: StoreKey, /) -> str | None:
        if key.kind != "tokens":
            return await self._unfinished.get(key)
        with _as_oauth_error():
            login = read_login(self.file)
        return login.record if login else None

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        if key.kind != "tokens":
            return await self._unfinished.compare_and_set(key, expected, value, ttl)
        return await anyio.to_thread.run_sync(self._replace, expected, value)

    def note_missing_scopes(self, scopes: tuple[str, ...]) -> None:
        with self.file.locked():
            if login := self.file.read():
                missing = tuple(dict.fromkeys((*login.missing_scopes, *scopes)))
                self.file.write(msgspec.structs.replace(login, missing_scopes=missing))

    def _replace(self, expected: str | None, record: str | None) -> bool:
        with _as_oauth_error(), self.file.locked():
            old = self.file.read()
            if (old.record if old else None) != expected:
                return False
            self.file.write(None if record is None else _login(record, old.missing_scopes if old else ()))
            return True


def _login(record: str, missing_scopes: tuple[str, ...]) -> Login:
    if not (tokens := StoredTokens.model_validate_json(record).tokens):
        return Login(FORMAT, record, ())
    client_secret = tokens.client.client_secret if tokens.client else None
    values = (tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"), client_secret)
    secrets = tuple(value for value in values if isinstance(value, str))
    return Login(FORMAT, record, secrets, tuple(one for one in missing_scopes if one not in tokens.requested_scopes))


@contextlib.contextmanager
def _as_oauth_error() -> Iterator[None]:
    """The SDK would keep only the type of any other error, and try again for half a minute."""
    try:
        yield
    except (CortexError, OSError) as error:
        raise OAuthError(str(error), reason="damaged" if isinstance(error, DamagedLoginError) else "store") from None


class _StoredLogin(httpx2.Auth):
    """The SDK's auth, with errors that say what to do."""

    def __init__(self, name: str, url: str, headers: Mapping[str, str]) -> None:
        self._name, self._store = name, Store(url)
        app = OAuthApp(CLIENT_NAME, store=self._store, http_client_factory=partial(client_for, url, headers))
        self._auth = app.auth(url, user_id=USER)

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        response = None
        try:
            async with contextlib.aclosing(self._auth.async_auth_flow(request)) as flow:
                outgoing = await anext(flow)
                while True:
                    response = yield outgoing
                    outgoing = await flow.asend(response)
        except StopAsyncIteration:
            return
        except OAuthError as error:
            if isinstance(error, AuthorizationRequiredError) and error.challenge and error.challenge.insufficient_scope:
                with contextlib.suppress(CortexError, OSError):
                    self._store.note_missing_scopes(error.challenge.scopes)
            raise LoginError(self._message(error, response), reason=error.reason) from None

    def _message(self, error: OAuthError, response: httpx2.Response | None) -> str:
        if error.reason == "no_tokens":
            section = "missing"
        elif error.reason == "insufficient_scope":
            section = "scopes"
        elif isinstance(error, OAuthUnavailableError) or error.reason in ("store", "interrupted", "invalid_url"):
            section = "unavailable"
        else:
            section = "dead"
        status = f"HTTP {response.status_code} {response.reason_phrase}: " if response else ""
        why = "it has expired, and cannot be refreshed" if error.reason == "no_refresh_token" else explain(error)
        return status + render(f"login.{section}", name=self._name, argument=shlex.quote(self._name), why=why)


class WithoutTokens:
    """A transport's stream of incoming messages, in which the secrets of logins are masked.

    A server may echo a token in a result, an error, a tool's description or a notification. All of those pass here.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def receive(self) -> SessionMessage | Exception:
        return _masked(await self._stream.receive())

    async def __anext__(self) -> SessionMessage | Exception:
        return _masked(await anext(self._stream))

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _masked(item: SessionMessage | Exception) -> SessionMessage | Exception:
    if isinstance(item, Exception) or SECRETS.is_empty:
        return item
    data = item.message.model_dump(by_alias=True, exclude_unset=True)
    if not SECRETS.spans(repr(data)):
        return item
    message = mcp_types.jsonrpc_message_adapter.validate_python(map_strings(data, SECRETS.mask), by_name=False)
    return SessionMessage(message, item.metadata)


def _mask_record(record: logging.LogRecord) -> bool:
    if not SECRETS.is_empty:
        record.msg, record.args = SECRETS.mask(record.getMessage()), None
    return True


# The transports log each message before it reaches `WithoutTokens`, where an application has turned their log on.
for _transport in ("streamable_http", "sse"):
    logging.getLogger(f"mcp.client.{_transport}").addFilter(_mask_record)
