"""`fabric`: the project's learned reflexes."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from cortex.fabric import Fabric, FabricError
from cortex.session.handlers.context import Turn, handles
from cortex_prompts import say
from cortex_sdk import wire


@contextlib.contextmanager
def opened(turn: Turn) -> Iterator[Fabric]:
    try:
        yield turn.fabric.open()
    except FabricError as error:
        raise RuntimeError(say("fabric.unusable", why=error)) from None


@handles(wire.LookUp, slow=True)
def look_up(turn: Turn, call: wire.LookUp, blob: bytes) -> dict[str, Any] | None:
    with opened(turn) as fabric:
        hit = fabric.lookup(call.kind, json.loads(call.features))
    return asdict(hit) if hit else None


@handles(wire.Observe, slow=True)
def observe(turn: Turn, call: wire.Observe, blob: bytes) -> dict[str, Any]:
    with opened(turn) as fabric:
        return asdict(fabric.observe(call.kind, json.loads(call.features), json.loads(call.response), call.success))
