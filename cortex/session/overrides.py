"""What one headless session is given beyond its project's settings, and what one of its turns is held to."""

import json
import os
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from msgspec.structs import replace

from cortex.config.settings import Appetite, Settings
from cortex.gate.gate import Gate
from cortex.sandbox.framing import Frame
from cortex.session.handlers.context import Turn
from cortex.types import Operation, Verdict
from cortex.util.masking import MASK
from cortex_prompts import render
from cortex_sdk import wire

_SHORTEST_SECRET = 4  # masking a shorter one would garble all text
# Any one of these tools allows the operation. Changes to files that are not listed need `write`.
_NEEDS = {
    "read": ("read", "grep", "edit"),
    "search": ("find", "ls", "grep", "read"),
    "shell": ("bash",),
    "tool": ("mcp",),
}


class SessionOverrides(NamedTuple):
    appetite: Appetite | None = None
    secrets: tuple[str, ...] = ()  # variables that commands get, and that records never show

    def applied(self, settings: Settings) -> Settings:
        shell = replace(settings.shell, pass_env=(*settings.shell.pass_env, *self.secrets))
        return replace(settings, appetite=self.appetite or settings.appetite, shell=shell)

    def hide(self, text: str) -> str:
        """Whatever a secret's name or shape, and also as a string literal spells it."""
        values = [value for name in self.secrets if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET]
        forms = {form for value in values for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1])}
        if found := sorted((form for form in forms if form in text), key=len, reverse=True):
            return re.sub("|".join(map(re.escape, (MASK, *found))), MASK, text)
        return text


class HeldGate(Gate):
    """The gate of a turn with a list of tools. No mode, setting or approval loosens it."""

    tools: Collection[str] = ()

    def verdict(self, op: Operation) -> tuple[Verdict, Verdict]:
        is_edit = op.kind == "write" and op.replaced is not None
        needed = ("edit", "write") if is_edit else _NEEDS.get(op.kind, ("write",))
        if any(tool in self.tools for tool in needed):
            return super().verdict(op)
        safer = render("agents.held_safer", tools=", ".join(self.tools) or "none")
        limit = Verdict("deny", ("agent-tools",), render("agents.held", tool=needed[0]), safer)
        return limit, limit


class HeldTurn(Turn):
    """What the fabric keeps is run or trusted later, with other tools. So adding to it counts as a write."""

    def serve(self, frame: Frame) -> Any:
        is_learning = isinstance(frame.call, (wire.SaveProgram, wire.Observe))
        if is_learning and isinstance(self.gate, HeldGate) and "write" not in self.gate.tools:
            self.gate.authorize(Operation("write", (self.zones.root,)))
        return super().serve(frame)
