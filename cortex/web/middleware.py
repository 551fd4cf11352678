"""The checks on every request, before any route sees it.

The token travels in a header and never in a cookie: a browser sends the cookies of 127.0.0.1 to every port there,
and so to any server that an agent starts. A browser's first request therefore gets an empty page, whose script asks
again with the token.
"""

import re
from collections.abc import Iterable

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cortex.web.auth import Keys
from cortex.web.rendering import page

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


class SecurityMiddleware:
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
        return JSONResponse({"error": why}, 401, {"WWW-Authenticate": "Bearer"})


def _name_of(host: str) -> str:
    return re.sub(r":\d+\Z", "", host.lower())


def _offered(headers: Headers) -> list[bytes]:
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    found = [headers.get("x-reflex-token", ""), bearer.strip() if scheme.lower() == "bearer" else ""]
    return [token.encode("latin-1") for token in found if token]
