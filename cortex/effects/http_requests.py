"""An HTTP request, and the `curl` command that stands for it before the rules and in the journal. No I/O."""

import math
import re
import shlex
from typing import NamedTuple
from urllib.parse import urlsplit

from cortex_prompts import render

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_MAX_INLINE_BODY = 128 << 10
# Words with nothing for a shell to expand, redirect or run.
_PLAIN_WORDS = re.compile(r"""(?:'[^']*'|"[^"$`\\]*"|[\w@%+=:,./? -])*+""")
_IGNORED_FLAGS = re.compile(r"-[sSLg]+|--(?:silent|show-error|location|globoff|compressed)")
_DATA_OPTIONS = ("-d", "--data", "--data-raw", "--data-binary")
# Any other header may be a credential, as X-Api-Key is.
_SAFE_ELSEWHERE = ("accept", "accept-encoding", "accept-language", "content-type", "range", "user-agent")


class Request(NamedTuple):
    method: str
    url: str
    headers: list[tuple[str, str]]
    body: bytes | None
    max_seconds: float = math.inf  # a rule may add this limit to the program's own

    @property
    def host(self) -> str:
        """With the port, and without a user's name or password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]


def checked(request: Request) -> Request:
    """The request as it is judged and sent. Raises ValueError for one that could be read in two ways."""
    url = request.url.strip()
    if not is_http(url):
        raise ValueError(render("fetching.bad-url", url=repr(url[:200])))
    if not _TOKEN.fullmatch(request.method):
        raise ValueError(render("fetching.bad-method", method=repr(request.method[:40])))
    for name, value in request.headers:
        if not _TOKEN.fullmatch(name) or _CONTROL.search(value):
            raise ValueError(render("fetching.bad-header", name=repr(name[:80])))
    scheme, _, rest = url.partition(":")
    headers = [(name, value.strip()) for name, value in request.headers]
    return request._replace(url=f"{scheme.lower()}:{rest.replace(' ', '%20')}", headers=headers)


def is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0 and not re.search(r"[\s\\]", parts.netloc)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and not _CONTROL.search(url) and "\t" not in url


def redirected(request: Request, status: int, url: str) -> Request:
    """The request that follows a redirect. As in a browser, some statuses turn it into a GET."""
    method, headers, body = request.method, request.headers, request.body
    if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
        method, body = "GET", None
        headers = [(name, value) for name, value in headers if not name.lower().startswith("content-")]
    if origin(url) != origin(request.url):
        headers = [(name, value) for name, value in headers if name.lower() in _SAFE_ELSEWHERE]
    return request._replace(method=method, url=url, headers=headers, body=body)


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def as_curl(request: Request) -> tuple[str, bytes | None]:
    """The command, and its standard input, which has a body that is binary or long."""
    words = ["curl", *(("-X", request.method) if request.method != "GET" or request.body is not None else ())]
    words.append(request.url)
    for name, value in request.headers:
        words += ["-H", f"{name}: {value}"]
    if request.body is None:
        return shlex.join([*words, "-L"]), None
    text = request.body[:_MAX_INLINE_BODY].decode(errors="replace")
    if "\0" in text or text.encode() != request.body:
        return shlex.join([*words, "--data-binary", "@-", "-L"]), request.body
    return shlex.join([*words, "--data-raw", text, "-L"]), None  # to the other options, `@name` means a file


def from_curl(command: str, stdin: bytes | None) -> Request | None:
    """The request of a command that a rule has modified. None if the command does anything else."""
    if not _PLAIN_WORDS.fullmatch(command.strip()):
        return None
    words = iter(shlex.split(command))
    if next(words, "") != "curl":
        return None
    method, urls, headers, bodies, seconds = "", [], [], [], math.inf
    for word in words:
        if not word.startswith("-"):
            urls.append(word)
        elif _IGNORED_FLAGS.fullmatch(word):
            continue
        elif (value := next(words, None)) is None:
            return None
        elif word in ("-X", "--request"):
            method = value
        elif word in ("-H", "--header") and ":" in value:
            name, _, content = value.partition(":")
            headers.append((name, content))
        elif word in ("-A", "--user-agent"):
            headers.append(("User-Agent", value))
        elif word in ("-m", "--max-time") and re.fullmatch(r"\d*\.?\d+", value):
            seconds = float(value) or math.inf
        elif (word, value) == ("--data-binary", "@-"):
            bodies.append(stdin or b"")
        elif word == "--data-raw" or (word in _DATA_OPTIONS and not value.startswith("@")):
            bodies.append(value.encode())
        else:
            return None
    if len(urls) != 1:
        return None
    body = b"&".join(bodies) if bodies else None
    return Request(method or ("POST" if bodies else "GET"), urls[0], headers, body, seconds)
