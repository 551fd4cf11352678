"""The protocol of `tsserver`, the server in the `typescript` package before version 7."""

import json
from collections.abc import Sequence
from itertools import count
from typing import Any

from cortex.effects.language_servers.connection import Connection, Message
from cortex.effects.language_servers.server import Change, Location, Place, Question, Server

# For files that no tsconfig.json covers.
_LOOSE_FILES = {
    "allowJs": True,
    "allowNonTsExtensions": True,
    "allowImportingTsExtensions": True,
    "jsx": "preserve",
    "module": "esnext",
    "moduleResolution": "node",
    "esModuleInterop": True,
    "target": "esnext",
}


class TsServer(Server):
    """It answers in order, and loads a file's project before it goes on. Its lines and columns count from 1."""

    def __init__(self, connection: Connection, root: str, options: dict[str, Any]) -> None:
        super().__init__(connection, root, options)
        self._numbers = count(1)
        self._unsent: dict[str, str] = {}
        self._configuring = self._request("compilerOptionsForInferredProjects", {"options": _LOOSE_FILES})

    def load(self) -> None:
        if not self.is_loaded:
            self._reply(self._configuring)
            self.is_loaded = True

    def open(self, path: str, text: str) -> None:
        if self.documents.get(path) != text:
            self.documents[path] = self._unsent[path] = text

    def notify(self, changes: dict[str, Change]) -> None:
        """It has no message for this, so the pool gives it the changed texts, or starts it anew."""

    def ask(self, question: Question, places: Sequence[Place]) -> list[list[Location]]:
        if self._unsent:  # one message for all, since each makes it build its projects again
            files = [
                {"file": path, "fileContent": text, "projectRootPath": self._root}
                for path, text in self._unsent.items()
            ]
            self._request("updateOpen", {"openFiles": files})
            self._unsent = {}
        numbers = [
            self._request(question, {"file": path, "line": line + 1, "offset": column + 1})
            for path, line, column in places
        ]
        bodies = [self._reply(number).get("body") or [] for number in numbers]
        return [list(map(_location, body["refs"] if isinstance(body, dict) else body)) for body in bodies]

    def _request(self, command: str, arguments: Message) -> int:
        message = {"seq": (number := next(self._numbers)), "type": "request", "command": command}
        self.connection.send(json.dumps({**message, "arguments": arguments}).encode() + b"\n")
        return number

    def _reply(self, number: int) -> Message:
        while True:
            message = self.connection.receive()
            if message.get("type") == "response" and message["request_seq"] == number:
                return message


def _location(found: Message) -> Location:
    return Location(
        *(Place(found["file"], found[end]["line"] - 1, found[end]["offset"] - 1) for end in ("start", "end"))
    )
