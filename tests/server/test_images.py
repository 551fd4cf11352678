"""Images on their way out: over MCP, and from the command line."""

import base64
import json

import pytest

from sample_images import JPEG, png
from support import cortex, make_files


@pytest.mark.anyio
async def test_images_are_content_blocks_and_nothing_is_structured(connect, root):
    make_files(root, {"a.png": png(), "b.jpg": JPEG})
    async with connect() as client:
        reply = await client.call_tool("code_mode", {"code": "view('a.png', 'b.jpg')"})
        failed = await client.call_tool("code_mode", {"code": "view('a.png'); 1 / 0"})
    text, *images = reply.content
    assert (reply.is_error, reply.structured_content, "b.jpg: JPEG image" in text.text) == (False, None, True)
    assert [(image.mime_type, base64.b64decode(image.data)) for image in images] == [
        ("image/png", png()),
        ("image/jpeg", JPEG),
    ]
    assert (failed.is_error, [block.type for block in failed.content]) == (True, ["text", "image"])


def test_the_command_line_names_images_and_its_json_carries_them(root):
    make_files(root, {"a.png": png()})
    plain = cortex(root, "run", "-c", "view('a.png')")
    assert (plain.stdout[:21], "--json" in plain.stderr) == ("a.png: PNG image, 3x2", True)
    printed = json.loads(cortex(root, "run", "--json", "-c", "view('a.png')").stdout)
    assert printed["images"] == [{"media_type": "image/png", "data": base64.b64encode(png()).decode()}]
