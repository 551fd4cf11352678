"""The places that `cortex reflex add` reads from: the disk, a web server and a repository on GitHub.

Each is a tree of files. A path in it is relative, and has no `..`. Methods raise CortexError.
"""

import http.client
import io
import os
import re
import stat
import tarfile
import time
import urllib.error
import urllib.parse
import urllib.request
import zlib
from functools import cached_property
from typing import Protocol

from cortex.config.trust.files import DIRECTORY, MAX_BYTES, MAX_FILES, File, Files, is_policy
from cortex.config.zones import inside
from cortex.types import CortexError

_TIMEOUT_SECONDS = 20  # for each download
_MAX_UNPACKED = 256 << 20
_MAX_PAGES = 50  # of a web server's directory listings


class Source(Protocol):
    def read(self, path: str) -> File | None:
        """A file, or None if there is no such file."""

    def below(self, path: str) -> list[str]:
        """The files at or below a path, as far as they can be listed. Hidden ones count only in `.reflex`."""

    def address(self, path: str) -> str:
        """What the user would type to name a path."""

    def missing(self, path: str) -> str:
        """The message for a path with nothing at it."""


class Disk:
    """This machine's files, from `/`."""

    def read(self, path: str) -> File | None:
        if not os.path.isfile(f"/{path}"):
            return None
        with open(f"/{path}", "rb") as file:
            content = check_size(file.read(MAX_BYTES + 1), f"/{path}")
        return File(content, bool(os.stat(f"/{path}").st_mode & stat.S_IXUSR))

    def below(self, path: str) -> list[str]:
        found: list[str] = []
        for directory, directories, names in os.walk(f"/{path}"):
            directories[:] = sorted(filter(_is_searched, directories))
            found += (f"{directory}/{name}".lstrip("/") for name in sorted(filter(is_policy, names)))
            if len(found) > MAX_FILES:
                raise CortexError(f"/{path} holds more than {MAX_FILES:,} files")
        return found

    def address(self, path: str) -> str:
        return f"/{path}"

    def missing(self, path: str) -> str:
        return f"/{path} is not a file or a directory"


class Server:
    """A web server. A directory can be searched only if the server lists it as a page of links."""

    def __init__(self, url: urllib.parse.SplitResult) -> None:
        self._url = url._replace(fragment="")
        self._pages: set[str] = set()

    def read(self, path: str) -> File | None:
        content = _get(self.address(path))
        if content is not None and _is_page(content):
            self._pages.add(path)
            return None
        return None if content is None else File(content)

    def below(self, path: str) -> list[str]:
        found: list[str] = []
        directories = [path]
        for count, directory in enumerate(directories):
            page = _get(url := self.address(f"{directory}/".lstrip("/"))) if count < _MAX_PAGES else None
            for link in re.findall(r"""(?i)<a [^<>]*href=["']([^"'?#:]+)["']""", (page or b"").decode("latin-1")):
                target = urllib.parse.unquote(urllib.parse.urlsplit(urllib.parse.urljoin(url, link)).path).strip("/")
                parent, name = os.path.split(target)
                if name and parent == directory and _is_searched(name) and target not in (*found, *directories):
                    (directories if link.endswith("/") else found).append(target)
            if len(found) > MAX_FILES:
                raise CortexError(f"{self.address(path)} holds more than {MAX_FILES:,} files")
        return found

    def address(self, path: str) -> str:
        return self._url._replace(path=urllib.parse.quote(f"/{path}")).geturl()

    def missing(self, path: str) -> str:
        if path in self._pages:
            return f"{self.address(path)} is a web page; give the address of the raw file"
        return f"{self.address(path)}: HTTP 404, there is no such file, nor a directory with a reflex.json"


class Repository:
    """A public repository, under its own name as the top directory. Only a search needs its whole archive."""

    def __init__(self, owner: str, name: str, ref: str, *, files_url: str, archives_url: str) -> None:
        self._owner, self._name, self._ref = owner, name, ref
        self._files_url = f"{files_url}/{owner}/{name}/{ref or 'HEAD'}"
        self._archive_url = f"{archives_url}/{owner}/{name}/tar.gz/{ref or 'HEAD'}"

    def read(self, path: str) -> File | None:
        if "_archive" in vars(self):
            return self._archive.get(path)
        if not path.startswith(f"{self._name}/"):
            return None
        inner = urllib.parse.quote(path.partition("/")[2])
        content = _get(f"{self._files_url}/{inner}")
        return None if content is None else File(content)

    def below(self, path: str) -> list[str]:
        inner = (name for name in sorted(self._archive) if inside(name, path))
        return [name for name in inner if all(map(_is_searched, name[len(path) :].split("/")[1:]))]

    def address(self, path: str) -> str:
        return f"github:{self._owner}/{path}{f'@{self._ref}' if self._ref else ''}"

    def missing(self, path: str) -> str:
        return f"{self.address(path)}: there is no such file or directory in the repository"

    @cached_property
    def _archive(self) -> Files:
        """The regular files of the repository. Nothing is unpacked to disk."""
        address = self.address(self._name)
        content = _get(self._archive_url, is_archive=True)
        if content is None:
            raise CortexError(f"{address}: HTTP 404, there is no such public repository, branch, tag or commit")
        files, size = {}, 0
        try:
            with tarfile.open(fileobj=io.BytesIO(content), mode="r|gz") as archive:
                for member in archive:
                    if (size := size + member.size + tarfile.BLOCKSIZE) > _MAX_UNPACKED:
                        raise CortexError(f"{address} is too large to search; give the path of the rule's file")
                    parts = member.name.split("/")[1:]
                    if member.isfile() and {"", ".."}.isdisjoint(parts) and (file := archive.extractfile(member)):
                        files["/".join((self._name, *parts))] = File(file.read(), bool(member.mode & stat.S_IXUSR))
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise CortexError(f"{address}: its archive cannot be read: {error}") from None
        return files


def _is_searched(name: str) -> bool:
    return name == DIRECTORY or is_policy(name)


def _is_page(content: bytes) -> bool:
    return content[:200].lstrip().lower().startswith((b"<!doctype html", b"<html"))


def _get(url: str, *, is_archive: bool = False) -> bytes | None:
    """Download one file, or give None for a 404. The deadline covers the whole transfer, however slow the server."""
    content, deadline = bytearray(), time.monotonic() + _TIMEOUT_SECONDS
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            if url.startswith("https:") and not response.url.startswith("https:"):
                raise CortexError(f"{url} redirects to an address without https")
            while len(content) <= MAX_BYTES and (more := response.read1(1 << 16)):
                content += more
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if len(content) <= MAX_BYTES and response.length:
                raise CortexError(f"{url} was cut short")
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == http.HTTPStatus.NOT_FOUND:
            return None
        raise CortexError(f"{url}: HTTP {error.code} {error.reason}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise CortexError(f"{url} cannot be fetched: {getattr(error, 'reason', error)}") from None
    if is_archive and len(content) > MAX_BYTES:
        raise CortexError(f"{url} is too large to search; give the path of the rule's file")
    return check_size(bytes(content), url)


def check_size(content: bytes, source: str, others: int = 0) -> bytes:
    """`others` is the size of the rule's other files."""
    if len(content) + others > MAX_BYTES:
        raise CortexError(f"{source}: a rule can be at most {MAX_BYTES >> 20} MiB in all")
    return content
