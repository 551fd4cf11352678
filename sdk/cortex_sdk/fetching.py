"""`fetch`: an HTTP request, which the host judges as a `curl` command.

Saved `state` can hold a `Response` or `Headers`, so the module path, class names and attributes must not change.
"""

import contextlib
import json as json_module
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cortex_prompts import render
from cortex_sdk import channel, shell, text, wire

_SHOWN = 300  # characters of the body in a repr
_CHARSET = re.compile(r"""(?:charset|<\?xml[^>]*encoding)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)


class Headers(Mapping[str, str]):
    """A response's headers, by their names in any case. The values of a repeated one are joined by commas."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, str] = {}
        for name, value in pairs:
            self._values[name.lower()] = f"{self[name]}, {value}" if name in self else value

    def __getitem__(self, name: str) -> str:
        return self._values[str(name).lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _asdict(self) -> dict[str, str]:
        return dict(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Response:
    """What `fetch` returns.

    Fields:
        status    The HTTP status. Also called `status_code`.
        ok        The status is from 200 to 299.
        headers   A mapping whose keys may be in any case.
        content   The body as bytes, decompressed.
        text      The body in its charset, or else as UTF-8.
        url       The address that answered, after any redirects.
    """

    def __init__(self, url: str, status: int, headers: Iterable[tuple[str, str]], content: bytes) -> None:
        self.url = url
        self.status = status
        self.headers = Headers(headers)
        self.content = content

    @property
    def status_code(self) -> int:
        return self.status

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        """A byte order mark decides first, then the header, then what an HTML or XML document declares."""
        kind = self.headers.get("content-type", "")
        start = self.content[:1024].decode("latin-1") if "html" in kind or "xml" in kind else ""
        marked = text.detect(self.content[:4], cut=True, guess=lambda _: None)
        if marked and marked.mark:
            return self.content.removeprefix(marked.mark).decode(marked.codec, "replace")
        for name in _CHARSET.findall(f"{kind} {start}"):
            with contextlib.suppress(LookupError, ValueError):
                return self.content.decode(name, "replace")
        return self.content.decode("utf-8", "replace")

    def json(self) -> Any:
        """The body as data. Raises ValueError, with the status and the body's start, if it is not JSON."""
        try:
            return json_module.loads(self.text)
        except json_module.JSONDecodeError as error:
            problem = render("fetching.not-json", response=repr(self), problem=error.msg)
            raise json_module.JSONDecodeError(problem, error.doc, error.pos) from None

    def _asdict(self) -> dict[str, Any]:
        return {"url": self.url, "status": self.status, "ok": self.ok, "headers": dict(self.headers), "text": self.text}

    def __repr__(self) -> str:
        parts = [f"status={self.status}"]
        if kind := self.headers.get("content-type", "").partition(";")[0]:
            parts.append(kind[:100])
        body = self.text
        if "\0" in body[:_SHOWN] or body[:_SHOWN].count("\ufffd") * 10 > len(body[:_SHOWN]):
            parts.append(f"content={len(self.content):,} bytes")
        else:
            more = f"...(+{len(body) - _SHOWN:,} characters)" if len(body) > _SHOWN else ""
            parts.append(f"text={body[:_SHOWN]!r}{more}")
        return f"Response({', '.join(parts)})"


class _Default(str):
    """Tells the default method from a "GET" that the program passed."""


_GET = _Default("GET")


def fetch(
    url: str,
    *,
    method: str = _GET,
    headers: Mapping[str, object] | None = None,
    json: object = None,
    data: str | bytes | Mapping[str, object] | None = None,
    timeout: float | None = 30,
) -> Response:
    """Make an HTTP request, under the rules and in the sandbox that `curl -L` would have.

    Arguments:
        method    With `json` or `data`, the default is POST.
        json      Data to send as JSON.
        data      Text or bytes to send as they are, or a dict to send as a form.
        timeout   Seconds for the whole request. They do not count against the turn's time.

    The result has `status`, `ok`, `headers`, `text`, `content`, `url` and `json()`. A status such as 404 is a result.
    Raises ConnectionError or TimeoutError if there is no answer, and Denied if a rule or the user refuses.

    Example:
        server = sh.start("python3 -m http.server 0 --bind 127.0.0.1")
        port = re.search("port ([0-9]+)", server.wait(until="port [0-9]+ ").stdout)[1]
        print(fetch(f"http://127.0.0.1:{port}/package.json").json()["version"])
        server.stop()
    """
    if not isinstance(url, str) or not isinstance(method, str):
        raise TypeError(render("fetching.not-text"))
    body, kind = _body(json, data)
    pairs = _pairs(headers)
    if kind and not any(name.lower() == "content-type" for name, _ in pairs):
        pairs.append(("Content-Type", kind))
    method = "POST" if method is _GET and body is not None else method.upper()
    call = wire.Fetch(
        method, url, pairs, body is not None, shell.seconds(timeout), channel.absolute("."), dict(os.environb)
    )
    return Response(*channel.request(call, channel.check_size(body or b"", "The body")))


def _body(json: object, data: Any) -> tuple[bytes | None, str]:
    """The body, if any, and the content type that goes with it."""
    if json is not None:
        if data is not None:
            raise ValueError(render("fetching.two-bodies"))
        return json_module.dumps(json, allow_nan=False, ensure_ascii=False).encode(), "application/json"
    if data is None:
        return None, ""
    if isinstance(data, Mapping | list | tuple):
        from urllib.parse import urlencode

        data = urlencode(data, doseq=True)
    if not isinstance(data, str | bytes | bytearray):
        raise TypeError(render("fetching.bad-data", kind=type(data).__name__))
    return data.encode() if isinstance(data, str) else bytes(data), ""


def _pairs(headers: Any) -> list[tuple[str, str]]:
    try:
        given = dict(headers or {})
    except (TypeError, ValueError):
        raise TypeError(render("fetching.bad-headers")) from None
    return [(_header_text(name), _header_text(value)) for name, value in given.items() if value is not None]


def _header_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
