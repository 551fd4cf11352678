"""The files that hold the user's logins to MCP servers, and the secrets in them, which are masked everywhere.

A login belongs to a server's exact URL and not to its name, so a project that reuses a name gets no token. Each has a
file of its own, so a damaged file costs one login. The tokens that `cortex tools import` takes out of entries are kept
in the same way. Hooks import this module, and so it does without the `mcp` package.
"""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec

from cortex.config.directories import data_directory
from cortex.types import CortexError
from cortex.util.files import read_versioned, remove, stamp, write_atomic
from cortex.util.locks import FileLock
from cortex.util.masking import Span, register_project, with_masks

if TYPE_CHECKING:
    from cortex.util.value_search import ValueSearch

FORMAT = 1
DIRECTORY = ".secrets"  # in the data directory; the `no-secrets` rules know this name
_MIN_SECRET_LENGTH = 8  # a shorter value would be found in ordinary text


class Login(msgspec.Struct, frozen=True):
    """The content of a login's file."""

    format: int
    record: str  # tokens, expiry and endpoints in the SDK's own versioned format, or a JSON object of imported tokens
    secrets: tuple[str, ...]  # the values in `record` that must be masked
    missing_scopes: tuple[str, ...] = ()  # what the server has demanded since, which the next login asks for


class DamagedLoginError(CortexError):
    """A login's file cannot be decoded."""


def directory() -> str:
    return os.path.join(data_directory(), DIRECTORY)


def paths(place: str) -> list[str]:
    """The files of all logins in a `directory()`."""
    try:
        return sorted(os.path.join(place, name) for name in os.listdir(place) if name.endswith(".json"))
    except OSError:
        return []


def any_in(place: str) -> bool:
    """Whether a `directory()` holds a login. Each operation asks, so this usually costs only a system call."""
    return (version := stamp(place)) is not None and _any_in(place, version)


@lru_cache(4)
def _any_in(place: str, version: object) -> bool:
    return bool(paths(place))


class LoginFile:
    """The file of the login to one URL, which need not exist."""

    def __init__(self, url: str) -> None:
        name = hashlib.sha256(url.encode("utf-8", "surrogatepass")).hexdigest()[:32]
        self.path = os.path.join(directory(), f"{name}.json")

    def read(self) -> Login | None:
        """Raises DamagedLoginError, NewerFormatError or OSError."""
        try:
            login = read_versioned(self.path, Login, FORMAT)
        except (msgspec.DecodeError, UnicodeError):
            raise DamagedLoginError(f"{self.path} is damaged") from None
        if login:
            SECRETS.learn(login)
        return login

    def write(self, login: Login | None) -> None:
        """Replace the login, or delete it. Hold `locked` from reading until then."""
        if login is None:
            remove(self.path)
            return
        SECRETS.learn(login)
        # A refresh token may work only once, so its successor must survive a crash.
        write_atomic(self.path, msgspec.json.encode(login), durable=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        place, name = os.path.split(self.path)
        os.makedirs(os.path.dirname(place), mode=0o700, exist_ok=True)
        os.makedirs(place, mode=0o700, exist_ok=True)
        with FileLock(place, name).held():
            yield


class LoginSecrets:
    """The secrets of every login that this process has seen, also of those that were refreshed or deleted since.

    Safe to share between threads. Nothing here may log, since the logger's filter calls it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stamps: dict[str, object] = {}
        self._values: set[str] = set()
        self._search: ValueSearch | None = None

    @property
    def is_empty(self) -> bool:
        return self._search is None

    def update(self, place: str) -> None:
        """Read the logins in a `directory()` if it has changed, which it does whenever a file in it is replaced."""
        with self._lock:
            if (now := stamp(place)) == self._stamps.get(place):
                return
            self._stamps[place] = now
            for path in paths(place):
                with contextlib.suppress(CortexError, OSError, ValueError, msgspec.DecodeError):
                    if login := read_versioned(path, Login, FORMAT):
                        self.learn(login)

    def learn(self, login: Login) -> None:
        from cortex.util.value_search import ValueSearch

        with self._lock:
            for value in set(login.secrets) - self._values:
                if len(value) >= _MIN_SECRET_LENGTH:
                    # If pieces were masked, a program could guess a token letter by letter, and see when it is right.
                    self._search = self._search or ValueSearch(finds_pieces=False)
                    self._search.add(value)
                    self._values.add(value)

    def spans(self, text: str) -> list[Span]:
        return self._search.spans(text) if self._search else []

    def mask(self, text: str) -> str:
        return with_masks(text, self.spans(text))


SECRETS = LoginSecrets()
register_project(SECRETS)
