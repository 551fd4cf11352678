"""The steps of a script, and the record of a request. A plain string is a step too: the model says it."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Call:
    """A tool call. In the responses API, arguments that are a string make it a call of a custom tool."""

    name: str
    arguments: dict | str
    namespace: str = ""  # only the responses API has these

    @property
    def as_json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass(frozen=True)
class Status:
    """An HTTP error, such as 429 or 503."""

    code: int
    headers: dict = field(default_factory=lambda: {"retry-after": "0", "retry-after-ms": "1"})
    error: dict | None = None  # the body's `error`, in place of a general one


@dataclass(frozen=True)
class Dropped:
    """The server closes the connection without an answer."""


@dataclass(frozen=True)
class Rubbish:
    """A success whose body is not what the API promises."""

    body: bytes = b"<html>Bad gateway</html>"
    content_type: str = "application/json"


@dataclass(frozen=True)
class Request:
    """One request that the model received, for a test to inspect."""

    api: str  # anthropic, chat, responses or gemini
    path: str
    headers: dict  # with names in lower case
    body: dict
    tools: dict  # the offered tools' names to their descriptions
    results: dict  # the ids of earlier calls to what the model is told of them


def text_of(content):
    """The text of a message's content, which is a string or nested parts that hold strings."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if isinstance(content, dict):
        return "\n".join(text_of(value) for key, value in content.items() if key not in ("type", "cache_control"))
    return str(content)
