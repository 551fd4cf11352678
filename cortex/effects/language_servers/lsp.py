"""The client's side of the Language Server Protocol, as far as finding references needs it."""

import json
import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from cortex.effects.language_servers.connection import Connection, Message, ServerError
from cortex.effects.language_servers.server import Change, Location, Place, Question, Server

_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    # A server that is offered these leaves the watching of files to us, and works out no diagnostics unasked.
    "workspace": {"configuration": True, "didChangeWatchedFiles": {"dynamicRegistration": True}},
    "textDocument": {"diagnostic": {}, "typeHierarchy": {}},
    "experimental": {"serverStatusNotification": True},
}
_LANGUAGE_IDS = {
    **dict.fromkeys((".py", ".pyi", ".pyw"), "python"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    ".jsx": "javascriptreact",
    ".tsx": "typescriptreact",
    ".go": "go",
    ".rs": "rust",
}
_CHANGE_TYPES = {"created": 1, "changed": 2, "deleted": 3}
_TRY_AGAIN = (-32800, -32801, -32802)  # cancelled, or the content was modified meanwhile
_AT_ONCE = 64


class LspServer(Server):
    def __init__(self, connection: Connection, root: str, options: dict[str, Any]) -> None:
        super().__init__(connection, root, options)
        self._numbers = count(1)
        self._replies: dict[int, Message] = {}
        self._is_initialized = self._is_busy = False
        self._problem = ""
        folder = {"uri": _uri(root), "name": os.path.basename(root)}
        self._initializing = self._request(
            "initialize",
            {
                "processId": None,
                "rootUri": folder["uri"],
                "workspaceFolders": [folder],
                "capabilities": _CAPABILITIES,
                "initializationOptions": options,
            },
        )

    def load(self) -> None:
        if not self._is_initialized:
            if "error" in (reply := self._reply(self._initializing)):
                raise ServerError(f"did not start ({_cause(reply)})")
            # The others hold a request back until they can answer it in full.
            self._is_busy = reply["result"].get("serverInfo", {}).get("name") == "rust-analyzer"
            self._is_initialized = True
            self._send({"method": "initialized", "params": {}})
        while self._is_busy:
            self._take_message()
        if self._problem:
            raise ServerError(f"could not load the project ({self._problem})")
        self.is_loaded = True

    def open(self, path: str, text: str) -> None:
        if self.documents.get(path) == text:
            return
        document = {"uri": _uri(path), "version": next(self._numbers)}
        if path in self.documents:
            change = {"textDocument": document, "contentChanges": [{"text": text}]}
            self._send({"method": "textDocument/didChange", "params": change})
        else:
            document |= {"languageId": _LANGUAGE_IDS[os.path.splitext(path)[1].lower()], "text": text}
            self._send({"method": "textDocument/didOpen", "params": {"textDocument": document}})
        self.documents[path] = text

    def notify(self, changes: dict[str, Change]) -> None:
        for path in changes.keys() & self.documents.keys():
            self._send({"method": "textDocument/didClose", "params": {"textDocument": {"uri": _uri(path)}}})
            del self.documents[path]
        events = [{"uri": _uri(path), "type": _CHANGE_TYPES[change]} for path, change in changes.items()]
        self._send({"method": "workspace/didChangeWatchedFiles", "params": {"changes": events}})

    def ask(self, question: Question, places: Sequence[Place]) -> list[list[Location]]:
        context = {"context": {"includeDeclaration": True}} if question == "references" else {}
        results = self._call_all(f"textDocument/{question}", [_position(place) | context for place in places])
        return [list(map(_location, [result] if isinstance(result, dict) else result or [])) for result in results]

    def bases(self, place: Place) -> list[Place]:
        [items] = self._call_all("textDocument/prepareTypeHierarchy", [_position(place)])
        results = self._call_all("typeHierarchy/supertypes", [{"item": item} for item in items or []])
        return [_place(item["uri"], item["selectionRange"]["start"]) for result in results for item in result or []]

    def _call_all(self, method: str, calls: Sequence[Message]) -> list[Any]:
        """An error counts as no answer, since servers report one for a place that holds nothing they know."""
        results = []
        for start in range(0, len(calls), _AT_ONCE):
            batch = calls[start : start + _AT_ONCE]
            for number, params in [(self._request(method, params), params) for params in batch]:
                while (reply := self._reply(number)).get("error", {}).get("code") in _TRY_AGAIN:
                    number = self._request(method, params)
                results.append(reply.get("result"))
        return results

    def _request(self, method: str, params: Message) -> int:
        self._send({"id": (number := next(self._numbers)), "method": method, "params": params})
        return number

    def _reply(self, number: int) -> Message:
        while number not in self._replies:
            self._take_message()
        return self._replies.pop(number)

    def _take_message(self) -> None:
        message = self.connection.receive()
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            self._replies[message["id"]] = message
        elif "id" in message:
            result = [self._options] * len(params["items"]) if method == "workspace/configuration" else None
            self._send({"id": message["id"], "result": result})
        elif method == "experimental/serverStatus":
            self._is_busy = not params["quiescent"]
            self._problem = " ".join(params.get("message", "").split())[:160] if params["health"] == "error" else ""

    def _send(self, message: Message) -> None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.connection.send(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


def _uri(path: str) -> str:
    return Path(path).as_uri()


def _position(place: Place) -> Message:
    return {"textDocument": {"uri": _uri(place.path)}, "position": {"line": place.line, "character": place.column}}


def _place(uri: str, position: Message) -> Place:
    return Place(unquote(urlsplit(uri).path, errors="surrogateescape"), position["line"], position["character"])


def _location(found: Message) -> Location:
    uri, extent = found.get("uri") or found["targetUri"], found.get("range") or found["targetSelectionRange"]
    return Location(_place(uri, extent["start"]), _place(uri, extent["end"]))


def _cause(reply: Message) -> str:
    return " ".join(str(reply["error"].get("message")).split())[:160]
