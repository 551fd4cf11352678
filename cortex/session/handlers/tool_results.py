"""What becomes of an outside tool's reply: images go to the model, and base64 text is kept out of its sight."""

import base64
import binascii
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from cortex.effects.tools.tool import Binary, Reply
from cortex.session.handlers.context import Turn
from cortex_prompts import render

Place = tuple[Any, ...]  # the keys and indexes that lead to a part of a value

_MAX_NOTES = 5  # in a turn, so that a loop of calls does not crowd out the other notes
_MAX_BESIDE = 2000  # characters


def show(turn: Turn, name: str, reply: Reply) -> None:
    """Attach the reply's images, and note what came beside its structured content."""
    for one in reply.binaries:
        if one.is_image:
            try:
                _attach(turn, name, one)
            except ValueError as why:
                _note(turn, str(why))
    if reply.beside:
        blocks = _without(list(reply.beside), _encoded(reply))
        text = turn.mask("\n".join(map(str, blocks)))
        cut = render("tools.beside_cut") if len(text) > _MAX_BESIDE else ""
        _note(turn, render("tools.beside", name=name, text=text[:_MAX_BESIDE], cut=cut))


def for_program(reply: Reply) -> tuple[list[Any], list[Place]]:
    """The answer to `wire.CallTool`."""
    both, encoded = [reply.value, list(reply.beside)], _encoded(reply)
    return both, list(_places(both, encoded, ())) if encoded else []


def for_journal(reply: Reply) -> str:
    value = [reply.value, *reply.beside] if reply.beside else reply.value
    return str(_without(value, _encoded(reply)) if reply.binaries else value)


def _attach(turn: Turn, tool: str, image: Binary) -> None:
    """The bytes decide the format, since an API refuses an image whose stated type is wrong."""
    from cortex.report.views import binary
    from cortex.session.handlers import images

    name = render("tools.image", name=tool)
    try:
        content = base64.b64decode(image.base64)
    except (binascii.Error, ValueError):
        content = b""
    if not (kind := binary.image_kind(content[:1024])):
        raise ValueError(render("tools.image_format", name=name, type=image.media_type[:50]))
    images.attach(turn, name, kind, content)


def _note(turn: Turn, text: str) -> None:
    if text in turn.tool_notes or len(turn.tool_notes) < _MAX_NOTES:
        turn.tool_notes.add(text)
        turn.note(text)
    else:
        turn.note(render("tools.more_notes"))


def _encoded(reply: Reply) -> set[str]:
    return {one.base64 for one in reply.binaries if one.base64}


def _places(value: Any, texts: Collection[str], place: Place) -> Iterator[Place]:
    """Where the texts are. Structured content may hold a block's data a second time, under any key."""
    if isinstance(value, str) and value in texts:
        yield place
    elif isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(item, texts, (*place, key))


def _without(value: Any, texts: Collection[str]) -> Any:
    """A copy with a label for each of the texts. Its checksum lets the monitor tell two screenshots apart."""
    if isinstance(value, dict):
        return {key: _without(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, texts) for item in value]
    if isinstance(value, str) and value in texts:
        return f"<{len(value):,} characters of base64, CRC {zlib.crc32(value.encode(errors='replace')):08x}>"
    return value
