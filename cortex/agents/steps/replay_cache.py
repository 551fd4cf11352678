"""What the fabric keeps for an `llm` step: the programs that have passed its `verify` for the same input."""

import contextlib
import hashlib
import json
from typing import Any

from cortex.fabric import FabricError, project_fabric

Programs = list[dict[str, Any]]  # each with its `code`, `inputs`, `timeout` and `atomic`


def digest(*things: object) -> str:
    return hashlib.sha256(json.dumps(things, sort_keys=True).encode()).hexdigest()


class ReplayCache:
    """A fabric that cannot be used only means that the model is asked."""

    def __init__(self, root: str, agent: str, step: str, task: object) -> None:
        self._root, self._features = root, {"agent": agent, "step": step, "task": digest(task)}

    def served(self) -> Programs:
        with contextlib.suppress(FabricError), project_fabric(self._root) as fabric:
            hit = fabric.lookup("C", self._features)
            if hit and isinstance(hit.response, list) and all(isinstance(one, dict) for one in hit.response):
                return hit.response
        return []

    def count(self, programs: Programs, passed: bool) -> None:
        with contextlib.suppress(FabricError, ValueError), project_fabric(self._root) as fabric:
            fabric.observe("C", self._features, programs, passed)
