"""The `mcpServers` setting: a table of servers, the JSON that other clients take, or the path of such a file."""

import json
import os

import msgspec

from cortex.config.settings import MIB, Server
from cortex.types import CortexError

KEY = "mcpServers"


def servers(source: str, given: object) -> dict[str, Server]:
    """Errors name a server and never show it, since its `env` and `headers` hold tokens."""
    if isinstance(given, str):
        source, given = _from_json(source, given)
    if not isinstance(given, dict):
        raise CortexError(f"{source}: {KEY} must be a table of servers, or the path of a JSON file of them")
    found = {}
    for name, entry in given.items():
        try:
            server = msgspec.convert(entry, Server)
        except msgspec.ValidationError as error:
            raise CortexError(f"{source}: {KEY}.{name}: {str(error).replace('`', '')}") from None
        if name != "cortex":  # a file that is shared with a coding agent lists Cortex itself
            found[name] = server
    return found


def _from_json(source: str, text: str) -> tuple[str, object]:
    content = text.encode("utf-8", "replace")
    if not text.lstrip().startswith("{"):
        path = os.path.join(os.path.dirname(source), os.path.expanduser(text))
        if not os.path.isfile(path):
            raise CortexError(f"{source}: {KEY} names {path}, which is not a file")
        source = path
        try:
            with open(path, "rb") as file:
                content = file.read(16 * MIB)
        except OSError as error:
            raise CortexError(f"{path}: {error.strerror}") from None
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise CortexError(f"{source}: {error}") from None
    return source, document.get(KEY, document.get("servers", document)) if isinstance(document, dict) else document
