"""The process that performs a request for `fetch`, in the sandbox of commands.

Standard input has the request and the limits, as `marshal` data. Standard output gets a `Head` as a line of JSON, and
then the body. On a failure, the last line of standard error says why, and the exit code is the one curl would give.
"""

import json
import marshal
import os
import signal
import sys
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from cortex.effects.http_requests import Request, is_http, origin, redirected

if TYPE_CHECKING:
    import ssl

    import httpx2

BAD_REQUEST, FAILED, REFUSED, TIMED_OUT, TOO_MANY_REDIRECTS, TOO_LARGE = 3, 56, 7, 28, 47, 63
MAX_REDIRECTS = 20
_REDIRECTS = (301, 302, 303, 307, 308)


class Head(NamedTuple):
    """The last request that was sent, and its response without the body."""

    method: str
    url: str
    status: int
    headers: list[tuple[str, str]]
    redirect: str  # where the response leads, if that is another origin


def main() -> None:
    import httpx2  # here, since the host imports this module for its constants

    fields, seconds, max_bytes = marshal.loads(sys.stdin.buffer.read())
    request = Request(*fields)
    try:
        with httpx2.Client(timeout=None, verify=_authorities(request)) as client:
            if seconds is not None:
                # The signal's default action ends the process wherever it waits, even in a lookup of a name.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_REAL, seconds)
            _perform(client, request, max_bytes)
    except (httpx2.InvalidURL, httpx2.LocalProtocolError, UnicodeError) as error:
        _fail(BAD_REQUEST, error)
    except (httpx2.HTTPError, OSError, ValueError, ImportError) as error:  # the last three from a proxy or CA variable
        _fail(REFUSED if "Connection refused" in str(error) else FAILED, error)


def _authorities(request: Request) -> "ssl.SSLContext | bool":
    """httpx knows SSL_CERT_FILE and SSL_CERT_DIR, but not curl's own variable."""
    import ssl

    if not (request.url.startswith("https:") and (bundle := os.environ.get("CURL_CA_BUNDLE"))):
        return True
    context = ssl.create_default_context(cafile=bundle)
    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        context.set_default_verify_paths()
    return context


def _perform(client: "httpx2.Client", request: Request, max_bytes: int) -> None:
    """Follows redirects within one origin. One that leaves it goes back to the host, to be judged."""
    for _ in range(MAX_REDIRECTS + 1):
        headers = [(name.encode(), value.encode()) for name, value in request.headers]
        if request.body is not None and not any(name.lower() == b"content-type" for name, _ in headers):
            headers.append((b"Content-Type", b"application/x-www-form-urlencoded"))  # as curl sends it
        with client.stream(request.method, request.url, headers=headers, content=request.body) as response:
            status, location = response.status_code, response.headers.get("location")
            target = str(response.url.join(location)) if location and status in _REDIRECTS else ""
            if target and is_http(target) and origin(target) == origin(request.url):
                request = redirected(request, status, target)
                continue
            head = Head(request.method, request.url, status, response.headers.multi_items(), target)
            sys.stdout.buffer.write(json.dumps(head).encode() + b"\n")
            for chunk in () if target else response.iter_bytes():
                if (max_bytes := max_bytes - len(chunk)) < 0:
                    sys.exit(TOO_LARGE)
                sys.stdout.buffer.write(chunk)
            return
    sys.exit(TOO_MANY_REDIRECTS)


def _fail(exit_code: int, error: Exception) -> NoReturn:
    print(" ".join(str(error).split()) or type(error).__name__, file=sys.stderr)
    sys.exit(exit_code)
