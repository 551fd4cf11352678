"""Read the parts of a payload that come in several shapes."""

import json
import re

import msgspec

from cortex.hooks.adapter import Payload

_TEXT_KEYS = ("text", "content", "llmContent", "textResultForLlm", "text_result_for_llm", "output", "file")


def decoded(text: str) -> object:
    """Raises ValueError. Only the slower reader takes half of a surrogate pair, which JavaScript lets through."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):
        return json.loads(text)


def encoded(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except ValueError:
        return json.dumps(value).encode()


def field(payload: Payload, *names: str) -> str:
    """The first of these that holds a text or a number."""
    values = (payload.get(name) for name in names)
    return next((str(value) for value in values if isinstance(value, str | int | float) and value != ""), "")


def table(value: object) -> Payload:
    return value if isinstance(value, dict) else {}


def arguments(value: object) -> Payload:
    """An object, the same as JSON text, or the bare text of a patch."""
    if not isinstance(value, str):
        return table(value)
    try:
        return table(decoded(value))
    except ValueError:
        return {"input": value}


def text_of(result: object) -> str:
    """What the model reads of a tool's result."""
    if isinstance(result, list):
        return "\n".join(filter(None, map(text_of, result)))
    if not isinstance(result, dict):
        return result if isinstance(result, str) else ""
    if "stdout" in result:
        return text_of([result["stdout"], result.get("stderr")])
    return next((text_of(result[key]) for key in _TEXT_KEYS if key in result), "")


def number(value: object) -> int | None:
    return value if type(value) is int and abs(value) < 1 << 32 else None


def cut_exit_code(pattern: str, text: str) -> tuple[str, int | None]:
    """The output without the harness's words on how the command ended, and the code that the pattern's group holds."""
    found = re.search(pattern, text) if text else None
    return (text[: found.start()] + text[found.end() :], int(found[1])) if found else (text, None)


def server_and_tool(name: str) -> tuple[str, str]:
    """For a name such as `mcp__server__tool`."""
    server, _, tool = name.removeprefix("mcp__").partition("__")
    return (server, tool) if name.startswith("mcp__") and tool else ("", name)
