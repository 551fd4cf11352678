"""Read a project rule's files from a path, a URL or GitHub, for `cortex reflex add`. Nothing is written or run."""

import http.client
import os
import re
import stat
import time
import urllib.error
import urllib.parse
import urllib.request

from cortex.config.trust.files import DIRECTORY, MAX_BYTES, MAX_FILES, File, Files, is_policy
from cortex.reflexes.project.discovery import MANIFEST, Manifest, is_relative, parse
from cortex.types import CortexError

_GITHUB = "https://raw.githubusercontent.com"
_ON_GITHUB = re.compile(r"github:([\w.-]+)/([\w.-]+)(?:/([^@#]*))?(?:[@#]([\w./-]+))?")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
_RESERVED = ("config.json", "abide.yaml", "programs", "node_modules")
_TIMEOUT_SECONDS = 20  # for each file


def fetch(source: str, start: str) -> tuple[str, Files]:
    """The path that a rule would have in a project, and its files by their paths there. Raises CortexError.

    A relative `source` is resolved against the directory `start`.
    """
    if source.startswith("github:"):
        name, files = _download(_github_url(source))
    elif source.startswith(("http://", "https://")):
        name, files = _download(source)
    elif "://" in source:
        raise CortexError(f"{source}: a URL must start with https:// or http://")
    else:
        name, files = _read_local(os.path.abspath(os.path.join(start, os.path.expanduser(source))))
    path = f"{DIRECTORY}/{checked_name(name)}"
    return path, {f"{path}/{inner}" if inner else path: file for inner, file in files.items()}


def checked_name(name: str) -> str:
    """The name, if it is safe as a file name in `.reflex/`. Raises CortexError otherwise."""
    if not _NAME.fullmatch(name) or name in _RESERVED:
        raise CortexError(f"{name!r} cannot name a rule; use letters, digits, `-`, `_` and `.`, and no reserved name")
    return name


def _read_local(path: str) -> tuple[str, Files]:
    """The rule's name, and its files relative to its directory. A single file has the empty path."""
    if os.path.basename(path) == MANIFEST:
        path = os.path.dirname(path)
    if not os.path.isdir(path):
        return os.path.basename(path), {"": _local_file(path, MAX_BYTES)}
    if not os.path.isfile(os.path.join(path, MANIFEST)):
        raise CortexError(f"{path} holds no {MANIFEST}")
    files: Files = {}
    bytes_left = MAX_BYTES
    for directory, directories, names in os.walk(path):
        directories[:] = sorted(filter(is_policy, directories))
        for name in sorted(filter(is_policy, names)):
            if len(files) >= MAX_FILES:
                raise CortexError(f"{path} holds more than {MAX_FILES:,} files")
            file = files[os.path.relpath(f"{directory}/{name}", path)] = _local_file(f"{directory}/{name}", bytes_left)
            bytes_left -= len(file.content)
    return os.path.basename(path), files


def _local_file(path: str, max_bytes: int) -> File:
    if not os.path.isfile(path):
        raise CortexError(f"{path} is not a file or a directory")
    with open(path, "rb") as file:
        return File(_check_size(file.read(max_bytes + 1), max_bytes, path), bool(os.stat(path).st_mode & stat.S_IXUSR))


def _github_url(source: str) -> str:
    if not (found := _ON_GITHUB.fullmatch(source)) or ".." in re.split("[:/@#]", source):
        raise CortexError(f"{source}: expected github:owner/repo/path, with @branch at the end if needed")
    owner, repository, path, ref = found.groups("")
    return f"{_GITHUB}/{owner}/{repository}/{ref or 'HEAD'}/{urllib.parse.quote(path)}"


def _download(url: str) -> tuple[str, Files]:
    """Like `_read_local`. A URL without a file extension names a directory, whose `reflex.json` lists the files."""
    try:
        parts = urllib.parse.urlsplit(url)
    except ValueError as error:
        raise CortexError(f"{url}: {error}") from None
    name = urllib.parse.unquote(os.path.basename(parts.path))
    if name != MANIFEST:
        if "." in name:
            return name, {"": File(_get(url, MAX_BYTES))}
        url = parts._replace(path=f"{parts.path.rstrip('/')}/{MANIFEST}").geturl()
    files = {MANIFEST: File(_get(url, MAX_BYTES))}
    try:
        manifest = parse(files[MANIFEST].content, Manifest)
    except ValueError as error:
        raise CortexError(f"{url}: {error}") from None
    for inner in dict.fromkeys(map(os.path.normpath, (manifest.entry, *manifest.files[:MAX_FILES]))):
        if not is_relative(inner) or not all(map(is_policy, inner.split("/"))):
            raise CortexError(f"{url}: {inner!r} is not a plain file in the rule's directory")
        if inner not in files:
            bytes_left = MAX_BYTES - sum(len(file.content) for file in files.values())
            content = _get(urllib.parse.urljoin(url, urllib.parse.quote(inner)), bytes_left)
            files[inner] = File(content, inner == os.path.normpath(manifest.entry))
    return manifest.name or os.path.basename(os.path.dirname(urllib.parse.urlsplit(url).path)), files


def _get(url: str, max_bytes: int) -> bytes:
    """Download one file. The deadline covers the whole transfer, so that a slow server cannot hold it open."""
    content, deadline = bytearray(), time.monotonic() + _TIMEOUT_SECONDS
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            if url.startswith("https:") and not response.url.startswith("https:"):
                raise CortexError(f"{url} redirects to an address without https")
            while len(content) <= max_bytes and (more := response.read1(1 << 16)):
                content += more
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if len(content) <= max_bytes and response.length:
                raise CortexError(f"{url} was cut short")
    except urllib.error.HTTPError as error:
        error.close()
        raise CortexError(f"{url}: HTTP {error.code} {error.reason}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CortexError(f"{url} cannot be fetched: {getattr(error, 'reason', error)}") from None
    if content[:200].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise CortexError(f"{url} is a web page; give the address of the raw file")
    return _check_size(bytes(content), max_bytes, url)


def _check_size(content: bytes, max_bytes: int, source: str) -> bytes:
    if len(content) > max_bytes:
        raise CortexError(f"{source}: a rule can be at most {MAX_BYTES >> 20} MiB in all")
    return content
