"""What Cortex asks of a language server, whatever its protocol."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from cortex.effects.language_servers.connection import Connection

Question = Literal["definition", "references", "implementation", "declaration"]
Change = Literal["created", "changed", "deleted"]


class Place(NamedTuple):
    """The line and the column count from 0, and the column in UTF-16 code units."""

    path: str
    line: int
    column: int


class Location(NamedTuple):
    start: Place
    end: Place


class Server(ABC):
    """A running server. Its methods raise ServerError, and whatever the connection's `check` raises."""

    def __init__(self, connection: Connection, root: str, options: dict[str, Any]) -> None:
        self.connection = connection
        self.documents: dict[str, str] = {}  # the texts that it has been given, which it prefers to the disk's
        self.is_loaded = False
        self._root, self._options = root, options

    @abstractmethod
    def load(self) -> None:
        """Wait until its answers cover the whole project. After an interruption, another call goes on waiting."""

    @abstractmethod
    def open(self, path: str, text: str) -> None:
        """Give it a file's present text."""

    @abstractmethod
    def notify(self, changes: dict[str, Change]) -> None:
        """Tell it of changes on disk, and have it drop the texts that it was given for those files."""

    @abstractmethod
    def ask(self, question: Question, places: Sequence[Place]) -> list[list[Location]]:
        """One answer for each place. It is empty where the server does not know."""

    def bases(self, place: Place) -> list[Place]:
        """The names of the direct bases of the class that is named at a place."""
        return []
