"""An MCP tool's result as plain data: its structured content, and its blocks of text, images, audio and resources."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import mcp_types

from cortex.effects.tools.tool import Binary, Reply


def as_reply(result: mcp_types.CallToolResult) -> Reply:
    """Servers wrap a value that is not an object in `{"result": ...}`; undo that."""
    binaries = [binary for block in result.content if (binary := _binary(block))]
    if result.is_error:
        return Reply(None, binaries=binaries, error=_error_text(result))
    if (whole := result.structured_content) is None:
        blocks = [_as_data(block) for block in result.content]
        return Reply(blocks[0] if len(blocks) == 1 else blocks or None, binaries=binaries)
    value = whole["result"] if isinstance(whole, dict) and list(whole) == ["result"] else whole
    repeats = {_canonical(part) for part in _parts(whole, depth=2)} if result.content else set()
    return Reply(value, [_as_data(block) for block in result.content if not _repeats(block, repeats)], binaries)


def _error_text(result: mcp_types.CallToolResult) -> str:
    sources = (getattr(block, "resource", block) for block in result.content)
    text = "\n".join(source.text for source in sources if hasattr(source, "text"))
    return text or ("" if result.structured_content is None else json.dumps(result.structured_content))


def _as_data(block: Any) -> Any:
    """A content block as a dict, or as its text, which is parsed if it is a JSON object or array."""
    if not isinstance(block, mcp_types.TextContent):
        return block.model_dump(mode="json", by_alias=True, exclude_none=True)
    if block.text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(block.text)
    return block.text


def _binary(block: Any) -> Binary | None:
    if isinstance(block, (mcp_types.ImageContent, mcp_types.AudioContent)):
        return Binary(block.mime_type, block.data, is_image=block.type == "image")
    if isinstance(resource := getattr(block, "resource", None), mcp_types.BlobResourceContents):
        media_type = resource.mime_type or ""
        return Binary(media_type, resource.blob, is_image=media_type.startswith("image/"))
    return None


def _repeats(block: Any, parts: set[str]) -> bool:
    """Whether a block says only what the structured content says.

    For older clients, servers send that again as text: all of it, one of its fields, or each item of a list.
    """
    if not isinstance(block, mcp_types.TextContent):
        return _canonical(_as_data(block)) in parts
    if not block.text.strip() or _canonical(block.text) in parts:
        return True
    try:
        return _canonical(json.loads(block.text)) in parts
    except (ValueError, RecursionError):
        return False


def _parts(value: Any, depth: int) -> Iterator[Any]:
    yield value
    if depth and isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item, depth - 1)


def _canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True)
