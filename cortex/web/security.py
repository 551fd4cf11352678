"""Who may call the server, and how much they may send.

`SecurityMiddleware` checks every request before a route sees it. The Host must be loopback, which stops DNS rebinding.
An Origin must be the server's own, which stops other sites. And all but static files and webhooks need a token.

The token travels in a header and never in a cookie: a browser sends the cookies of 127.0.0.1 to every port there, and
so to any server that an agent starts. A browser's first request therefore gets an empty page, whose script asks again
with the token.
"""

import hashlib
import hmac
import math
import os
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, MutableMapping

from fastapi import HTTPException, Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cortex.web.rendering import page

VARIABLES = ("CORTEX_WEB_TOKEN", "REFLEX_WEB_TOKEN")
_MAX_BROWSERS = 100
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
_WITHOUT_TOKEN = ("/static/", "/hooks/")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Keys:
    """The tokens that open the pages and the API. They stay in memory, since a sandboxed command can read files."""

    def __init__(self, environ: MutableMapping[str, str]) -> None:
        """Takes the tokens out of `environ`, so that no setting and no agent can pass them on to a command."""
        self._tokens = [token for name in VARIABLES if (token := environ.pop(name, "").strip())]
        self.link = secrets.token_urlsafe(32)  # for the sign-in link; it ends with the process
        # Each browser stores a key of its own instead of a token, so that it can sign out. The oldest are dropped.
        self._browsers: deque[str] = deque(maxlen=_MAX_BROWSERS)

    @property
    def has_token(self) -> bool:
        return bool(self._tokens)

    def accept(self, offered: bytes) -> bool:
        return is_among(offered, [self.link, *self._tokens, *self._browsers])

    def sign_in(self, headers: Headers) -> str:
        """A new key for a browser. A key cannot be traded for another, which would outlive signing out."""
        if not any(is_among(offered, [self.link, *self._tokens]) for offered in _offered(headers)):
            raise HTTPException(401, "signing in takes a token, not a browser's key")
        self._browsers.append(key := secrets.token_urlsafe(32))
        return key

    def sign_out(self, headers: Headers) -> None:
        for key in [key for key in self._browsers if any(is_among(offered, [key]) for offered in _offered(headers))]:
            self._browsers.remove(key)


def is_among(offered: bytes, known: Iterable[str]) -> bool:
    """Whether a secret is one of the known ones. It compares digests in constant time, so not even lengths leak."""
    digest = hashlib.sha256(offered).digest()
    return sum(hmac.compare_digest(digest, hashlib.sha256(os.fsencode(one)).digest()) for one in known) > 0


class SecurityMiddleware:
    """Refuses requests that fail the checks above, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, keys: Keys, hook_hosts: Iterable[str]) -> None:
        self._app, self._keys = app, keys
        self._hook_hosts = {*_LOOPBACK, *map(_name_of, hook_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._refusal(scope["method"], scope["path"], Headers(scope=scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _refusal(self, method: str, path: str, headers: Headers) -> Response | None:
        """The response to send instead of calling the route, or None if the request may pass."""
        host = headers.get("host", "").lower()
        if _name_of(host) not in (self._hook_hosts if path.startswith("/hooks/") else _LOOPBACK):
            why = "the Host header must be 127.0.0.1 or localhost; --hook-host admits another name for webhooks"
            return JSONResponse({"error": why}, 403)
        if any(origin.lower() != f"http://{host}" for origin in headers.getlist("origin")):
            return JSONResponse({"error": "requests from another origin are refused"}, 403)
        if path.startswith(_WITHOUT_TOKEN) or any(map(self._keys.accept, _offered(headers))):
            return None
        if method == "GET" and headers.get("sec-fetch-dest") == "document" and not path.startswith("/api/"):
            return page("locked.html")
        why = "a token is needed: send the value of CORTEX_WEB_TOKEN in x-reflex-token, or as a Bearer token"
        if _offered(headers):
            why += ". This one is wrong, or from an earlier start: each start of `cortex web` prints a new link"
        return JSONResponse({"error": why}, 401, {"WWW-Authenticate": "Bearer"})


def _name_of(host: str) -> str:
    """A Host header without its port."""
    return re.sub(r":\d+\Z", "", host.lower())


def _offered(headers: Headers) -> list[bytes]:
    """The tokens in a request's headers."""
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    found = [headers.get("x-reflex-token", ""), bearer.strip() if scheme.lower() == "bearer" else ""]
    return [token.encode("latin-1") for token in found if token]


class RateLimit:
    """A token bucket for each name, which holds a minute's calls. Use it only from the event loop's thread."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute = per_minute
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def wait(self, name: str) -> int:
        """Count a call and return 0 if it is allowed. Otherwise return the seconds until one would be."""
        if not self.per_minute:
            return 0
        now = self._clock()
        left, then = self._buckets.get(name, (self.per_minute, now))
        left = min(self.per_minute, left + (now - then) * self.per_minute / 60)
        if left < 1:
            return math.ceil((1 - left) * 60 / self.per_minute)
        self._buckets[name] = (left - 1, now)
        return 0


async def read_body(request: Request, largest: int) -> bytes:
    """A request's body, or HTTP 413 if it is too large. A chunked body declares no length, so it is counted."""
    too_large = HTTPException(413, f"the body is larger than {largest >> 10:,} KiB")
    if int(request.headers.get("content-length", 0)) > largest:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > largest:
            raise too_large
    return bytes(body)
