"""What is sound in a definition whose types are wrong, so that one mistake does not hide the others."""

import copy
import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cortex.agents.schema import NAME_PATTERN, Agent, UnreadStep

# They keep the places of the items after them.
_STAND_INS = {"triggers": {"type": "manual"}, "chain": {"agentId": "unread"}}


def path_of(error: ErrorDetails) -> list[Any]:
    path = list(error["loc"])
    if len(path) > 2 and path[0] in ("steps", "triggers"):
        del path[2]  # pydantic puts the `type` there
    return path


def sound_part(found: dict[str, Any], errors: list[ErrorDetails]) -> Agent | None:
    kept = copy.deepcopy(found)
    for error in sorted(errors, key=lambda error: error["type"] != "extra_forbidden"):
        if not (path := path_of(error)):
            return None
        if error["type"] == "extra_forbidden":
            holder: Any = kept
            for part in path[:-1]:
                holder = holder[part]
            holder.pop(path[-1], None)
        elif len(path) > 1 and path[0] == "steps":
            kept["steps"][path[1]] = _unread(found["steps"][path[1]], path[1])
        elif len(path) > 1 and path[0] in _STAND_INS:
            kept[path[0]][path[1]] = _STAND_INS[path[0]]
        else:
            kept.pop(path[0], None)
    try:
        return Agent.model_validate(kept)
    except ValidationError:
        return None


def _unread(step: object, index: int) -> UnreadStep:
    given = step.items() if isinstance(step, dict) else ()
    names = {key: name for key, name in given if key in ("id", "as") and _is_name(name)}
    return UnreadStep.model_validate({"id": f"_unread{index}", "type": "shell", "run": ":", **names})


def _is_name(name: object) -> bool:
    return isinstance(name, str) and len(name) <= 64 and bool(re.fullmatch(NAME_PATTERN, name))
