"""What a session hands to its caller: a turn's result, an undo's, and a request for approval."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "error", "denied", "timeout", "memory", "cancelled", "crashed"]


@dataclass(frozen=True)
class Result:
    status: Status
    text: str  # all that the model reads
    output: str  # what was printed, within the budget
    value: Any  # the last expression or a top-level `return`: JSON data where it is that, else its repr
    error: str | None
    changed: list[str]  # sorted, relative to the workspace
    turn: int  # unique in the project
    duration: float  # seconds

    @property
    def ok(self) -> bool:
        return self.status == "ok"


@dataclass(frozen=True)
class Undone:
    ok: bool  # False if putting a file back failed; `text` names it, and all else that stays
    turn: int  # the undo's own number, by which it can be undone
    undone: int
    changed: list[str]  # sorted, relative to the workspace
    text: str


@dataclass
class Request:
    """An operation that waits for a person's answer. `str(request)` is the question to show."""

    kind: str  # read, write, delete, shell, tool, ...
    description: str  # the operation in one line
    rule: str
    reason: str
    safer: str = ""
    command: str = ""
    paths: list[str] = field(default_factory=list)
    unconfined: bool = False  # approving lets the command out of the confinement
    turn: int = 0
    remembered: bool = field(default=False, init=False)

    def remember(self) -> None:
        """If this request is approved, approve its rule for the rest of the session. Not for `unconfined` ones."""
        self.remembered = not self.unconfined

    def __str__(self) -> str:
        lines = [self.description, f"{self.rule}: {self.reason}"]
        if self.unconfined:
            lines.append("It will run outside the confinement, with all of your rights.")
        return "\n".join(lines)
