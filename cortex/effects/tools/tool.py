"""What the two kinds of outside tool have in common: a `Tool`, the `Caller` that it may turn to, and its `Reply`."""

import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple

Arguments = Mapping[str, Any]


class Binary(NamedTuple):
    """The content of an image, audio or blob block."""

    media_type: str
    base64: str
    is_image: bool


class Reply(NamedTuple):
    value: Any
    beside: Sequence[Any] = ()  # the blocks that came with structured content, and do not repeat it
    binaries: Sequence[Binary] = ()
    error: str | None = None  # the tool's own report that it failed


class Elicitation(NamedTuple):
    """What a server asks of the user: to fill in a form, or to open a URL."""

    server: str
    message: str
    form: dict[str, Any] | None  # JSON Schema
    url: str = ""


class Response(NamedTuple):
    action: Literal["accept", "decline", "cancel"]
    values: dict[str, Any] | None = None


class Caller(NamedTuple):
    """How a running tool reaches the turn that called it."""

    on_progress: Callable[[str], None]
    ask: Callable[[Elicitation], Response]  # blocks until the user has answered
    note: Callable[[str], None]
    pause: Callable[[], Any]  # a context manager, in which the turn's time limit stands still


class Tool(NamedTuple):
    """One outside tool. A call has two steps, `bind` and `start`, so that the gate can judge it in between."""

    name: str  # `name` for a callable, and `server.name` for an MCP tool
    description: str
    parameters: Mapping[str, Any]  # JSON Schema
    destructive: bool
    bind: Callable[[Sequence[Any], Arguments], Arguments]  # names every argument, so that rules can inspect them
    start: Callable[[Arguments, Caller], Future[Reply]]  # begins a call with the arguments that `bind` returned
    output_schema: Mapping[str, Any] | None = None
    is_unmarked: bool = False  # an MCP tool that says neither whether it only reads nor whether it destroys

    def is_destructive(self, appetite: str) -> bool:
        return self.destructive or (self.is_unmarked and appetite == "cautious")


def as_identifier(name: str) -> str:
    """The name with `_` for each character, other than a dot, that a Python identifier cannot hold."""
    return re.sub(r"[^\w.]", "_", name)
