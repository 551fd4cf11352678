"""What a session hands to its caller: a turn's result, an undo's result, and a request for approval.

These are apart from `cortex.types` because `dataclasses` is slow to import, and a hook does not need them.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "error", "denied", "timeout", "memory", "cancelled", "crashed"]


@dataclass(frozen=True)
class Image:
    """An image for the model: `data` is the file's bytes, and `media_type` is such as `image/png`."""

    media_type: str
    data: bytes = field(repr=False)

    def _as_json(self) -> dict[str, str]:
        import base64  # most turns have no image

        return {"media_type": self.media_type, "data": base64.b64encode(self.data).decode()}


@dataclass(frozen=True)
class Result:
    """How one turn ended. Send `text` to the model; the other fields are for the application.

    Attributes:
        status: `ok`; `error` for an exception; `denied` for a refusal that the program did not catch; `timeout` or
            `memory` for a limit; `cancelled`; or `crashed` if the worker process died.
        text: Output, value, error, changed files and notes, cut to the budget. Its wording may change in any release.
        output: What the program printed, cut to the budget.
        value: The last expression or a top-level `return`: JSON data where it is that, and else its repr.
            It is data for the application, so secrets are not masked in it.
        error: The traceback or the reason for the stop, or None.
        changed: The files that the turn and its commands changed, sorted and relative to the project.
        turn: The turn's number, which is unique in the project. `Session.undo` and `cortex show` take it.
        duration: In seconds.
        images: Those of `view` and of outside tools, each with `media_type` and `data`. Send them along with `text`.

    Example:
        >>> with Session(".") as session:
        ...     result = session.run("write('a.txt', 'hi'); print('done'); {'size': len(read('a.txt'))}")
        >>> result.ok, result.output, result.value, result.changed
        (True, 'done\\n', {'size': 2}, ['a.txt'])
    """

    status: Status
    text: str
    output: str
    value: Any
    error: str | None
    changed: list[str]
    turn: int
    duration: float
    images: list[Image] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether the status is `ok`."""
        return self.status == "ok"


@dataclass(frozen=True)
class Undone:
    """What `Session.undo` did.

    Attributes:
        ok: False if putting a file back failed.
        turn: The undo's own number, by which it can be undone; 0 for a dry run.
        undone: The number of the turn that was taken back, or of the first of them.
        changed: The files that were put back, sorted and relative to the project.
        text: A summary, which also names all that could not be put back.

    Example:
        >>> with Session(".") as session:
        ...     result = session.run("write('b.txt', 'hi')")
        ...     undone = session.undo()
        >>> undone.ok, undone.undone == result.turn, undone.changed
        (True, True, ['b.txt'])
    """

    ok: bool
    turn: int
    undone: int
    changed: list[str]
    text: str


@dataclass
class Request:
    """An operation that waits for a person's answer, as the session's `approve` function gets it.

    `str(request)` is the question to show. Secrets are masked in all fields. The agent wrote parts of them, so escape
    control characters before you print one to a terminal.

    Attributes:
        kind: read, search, write, mkdir, chmod, delete, move, copy, link, shell, tool or connect.
        description: The operation in words.
        rule: The id of the rule that asks.
        reason: Why it asks.
        safer: A safer way to the same end, or empty.
        command: The whole command, for the kind `shell`.
        paths: Absolute paths, for an operation on files.
        unconfined: Approving lets the command out of the sandbox.
        turn: The number of the turn that waits.
        remembered: Whether `remember` has taken effect.
        form: If an outside server asks for values, their JSON Schema. The `rule` is then `server-question`.
        url: If an outside server asks the user to open a page, its address, which is not masked.
        values: Set it to the user's entries before you approve a `form`.

    Example:
        >>> def approve(request):
        ...     print(request.kind, request.command, request.unconfined)
        ...     return False
        >>> with Session(".", approve=approve) as session:
        ...     session.run("sh('id', unconfined=True)").status
        shell id True
        'denied'
    """

    kind: str
    description: str
    rule: str
    reason: str
    safer: str = ""
    command: str = ""
    paths: list[str] = field(default_factory=list)
    unconfined: bool = False
    turn: int = 0
    remembered: bool = field(default=False, init=False)
    form: dict[str, Any] | None = None
    url: str = ""
    values: dict[str, Any] | None = field(default=None, init=False, repr=False)

    def remember(self) -> None:
        """If this request is approved, approve its rule for the rest of the session. Ignored if it is `unconfined`."""
        self.remembered = not self.unconfined

    def __str__(self) -> str:
        lines = [self.description, f"{self.rule}: {self.reason}"]
        if self.unconfined:
            lines.append("It will run outside the confinement, with all of your rights.")
        return "\n".join(lines)
