"""`patch`: apply a diff."""

import os

from cortex_prompts import render
from cortex_sdk import channel, wire


def patch(text: str) -> list[str]:
    r"""Apply a unified diff, or the `*** Begin Patch` format, to all its files or none. Returns their paths.

    It can change, create, delete and rename files. Each hunk is found by its lines, with the tolerance of `edit`, so
    line numbers may be wrong or missing. Raises ValueError, naming the hunk, if one matches nowhere or in several
    places.

    Example:
        patch("--- app.py\n+++ app.py\n@@\n-retries = 1  # TODO\n+retries = 3\n")
    """
    if not isinstance(text, str):
        raise TypeError(render("patch.takes-text", type=type(text).__name__))
    blob = channel.check_size(text.encode("utf-8", "surrogateescape"), "The patch")
    return list(channel.request(wire.ApplyPatch(os.getcwdb()), blob))
