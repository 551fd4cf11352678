"""Helpers for adapters. Payloads vary between harnesses and versions, so a value of the wrong type counts as absent."""

import json
import re

import msgspec

from cortex.hooks.adapter import Payload

_TEXT_KEYS = ("text", "content", "llmContent", "textResultForLlm", "text_result_for_llm", "output", "file")


def decoded(text: str) -> object:
    """Parse JSON. Raises ValueError.

    JavaScript can send half of a surrogate pair, which msgspec rejects and only the slower standard parser accepts.
    """
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):
        return json.loads(text)


def encoded(value: object) -> bytes:
    """Write JSON, with the same fallback as `decoded`."""
    try:
        return msgspec.json.encode(value)
    except ValueError:
        return json.dumps(value).encode()


def field(payload: Payload, *names: str) -> str:
    """The first of these fields that holds a string or a number, as a string. Empty if none does."""
    values = (payload.get(name) for name in names)
    return next((str(value) for value in values if isinstance(value, str | int | float) and value != ""), "")


def table(value: object) -> Payload:
    """The value if it is a JSON object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def arguments(value: object) -> Payload:
    """A tool's arguments, which come as an object, as JSON text, or as the bare text of a patch."""
    if not isinstance(value, str):
        return table(value)
    try:
        return table(decoded(value))
    except ValueError:
        return {"input": value}


def text_of(result: object) -> str:
    """The text that the model reads of a tool's result."""
    if isinstance(result, list):
        return "\n".join(filter(None, map(text_of, result)))
    if not isinstance(result, dict):
        return result if isinstance(result, str) else ""
    if "stdout" in result:
        return text_of([result["stdout"], result.get("stderr")])
    return next((text_of(result[key]) for key in _TEXT_KEYS if key in result), "")


def number(value: object) -> int | None:
    """The value if it is an integer that could be an exit code."""
    return value if type(value) is int and abs(value) < 1 << 32 else None


def cut_exit_code(pattern: str, text: str) -> tuple[str, int | None]:
    """Cut the harness's line about the exit code out of a command's output. The pattern's first group is the code."""
    found = re.search(pattern, text) if text else None
    return (text[: found.start()] + text[found.end() :], int(found[1])) if found else (text, None)


def server_and_tool(name: str) -> tuple[str, str]:
    """Split a name such as `mcp__server__tool`. Any other name is a tool with no server."""
    server, _, tool = name.removeprefix("mcp__").partition("__")
    return (server, tool) if name.startswith("mcp__") and tool else ("", name)
