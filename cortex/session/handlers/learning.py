"""`fabric` and `programs`: the project's learned responses and saved programs."""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from cortex.config.settings import MIB
from cortex.fabric import Fabric, FabricError, Hit
from cortex.fabric.saved_programs import SavedPrograms
from cortex.feedback.details import APPROVAL_FEATURE, COMMAND_FEATURES
from cortex.session.handlers.context import Turn, handles
from cortex.types import Operation
from cortex.util import log
from cortex_prompts import render
from cortex_sdk import wire


@contextlib.contextmanager
def _open_fabric(turn: Turn) -> Iterator[Fabric]:
    try:
        yield turn.fabric.open()
    except FabricError as error:
        raise RuntimeError(render("fabric.unusable", why=error)) from None


def _require_write_tool(turn: Turn) -> None:
    """What is learned or saved is later trusted by steps with other tools, so adding to it counts as a write."""
    if turn.allowed_tools is not None and "write" not in turn.allowed_tools:
        turn.gate.authorize(Operation("write", (turn.zones.root,)))


def _is_users_answer(kind: str, features: str) -> bool:
    """A program must not take the user's earlier answers for permission, nor make some up."""
    return kind == "M" and isinstance(given := json.loads(features), dict) and list(given) == [APPROVAL_FEATURE]


@handles(wire.LookUp, slow=True)
def look_up(turn: Turn, call: wire.LookUp, blob: bytes) -> dict[str, Any] | None:
    if _is_users_answer(call.kind, call.features):
        return None
    features = json.loads(call.features)
    with _open_fabric(turn) as fabric:
        hit = fabric.lookup(call.kind, features)
        if hit and list(features) == [COMMAND_FEATURES.get(call.kind)]:
            hit = _harmless_hit(turn, fabric, call.kind, features)
    return asdict(hit) if hit else None


def _harmless_hit(turn: Turn, fabric: Fabric, kind: str, features: dict[str, Any]) -> Hit | None:
    """What Cortex would not suggest by itself, it does not give when asked either."""
    from cortex.feedback.knowledge import Knowledge

    knowledge = Knowledge(fabric, turn.fabric.root, turn.gate.suggestion_rules, turn.mask)
    best = knowledge.served(kind, features)
    return Hit(best.response, best.strength, best.hardened) if best else None


@handles(wire.Observe, slow=True)
def observe(turn: Turn, call: wire.Observe, blob: bytes) -> dict[str, Any]:
    _require_write_tool(turn)
    if _is_users_answer(call.kind, call.features):
        raise ValueError(render("fabric.reserved", feature=repr(APPROVAL_FEATURE)))
    with _open_fabric(turn) as fabric:
        return asdict(fabric.observe(call.kind, json.loads(call.features), json.loads(call.response), call.success))


_NAMES_SHOWN = 20
_runs = itertools.count(1)


@handles(wire.SaveProgram, slow=True)
def save(turn: Turn, call: wire.SaveProgram, blob: bytes) -> None:
    _require_write_tool(turn)
    if len(blob) > (limit := turn.settings.limits.program_mb) * MIB:
        raise ValueError(render("fabric.too_large", limit=f"{limit:g}"))
    with _open_fabric(turn) as fabric:
        SavedPrograms(fabric, turn.fabric.root).save(call.name, blob.decode(), turn.mask(call.description))


@handles(wire.ListPrograms, slow=True)
def summaries(turn: Turn, call: wire.ListPrograms, blob: bytes) -> list[dict[str, Any]]:
    with _open_fabric(turn) as fabric:
        return [program.summary() for program in SavedPrograms(fabric, turn.fabric.root).all()]


@handles(wire.BeginProgram, slow=True)
def begin(turn: Turn, call: wire.BeginProgram, blob: bytes) -> tuple[int, str, list[str]]:
    with _open_fabric(turn) as fabric:
        saved = SavedPrograms(fabric, turn.fabric.root)
        if not (program := saved.find(call.name)):
            names = ", ".join(other.name for other in saved.all()[:_NAMES_SHOWN])
            known = render("fabric.known", names=names) if names else render("fabric.none_known")
            raise LookupError(render("fabric.unknown", name=repr(call.name), known=known))
    turn.running_programs[run := next(_runs)] = program
    return run, program.code, program.inputs


@handles(wire.EndProgram, slow=True)
def end(turn: Turn, call: wire.EndProgram, blob: bytes) -> None:
    if (program := turn.running_programs.pop(call.run, None)) and call.success is not None:
        with log.log_errors("a saved program's outcome was not counted", FabricError):
            SavedPrograms(turn.fabric.open(), turn.fabric.root).count(program, call.success)


def fail_unfinished_programs(turn: Turn) -> None:
    """A program that was running when its turn was killed has failed."""
    for program in {program.name: program for program in list(turn.running_programs.values())}.values():
        with log.log_errors("a saved program's outcome was not counted", FabricError):
            SavedPrograms(turn.fabric.open(), turn.fabric.root).count(program, False)
