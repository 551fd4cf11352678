"""Turn an `ask` into a yes or a no.

There are two ways to approve. A person can answer while the program waits, through the session's `approve` function.
Or the operation is refused with the id of a permit, the user grants that with `cortex allow`, and the agent retries.
Programs use both ways. A hook leaves the question to its harness, and uses the permits.
"""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple

from cortex.gate import messages
from cortex.policy.engine import PolicyEngine
from cortex.result import Request
from cortex.store.database import Database, DiskFullError
from cortex.store.journal import Journal
from cortex.store.permits import Permits
from cortex.types import NobodyToAsk, Operation, Verdict
from cortex.util import log
from cortex.util.terminal import storable
from cortex.util.threads import in_thread, unless_over
from cortex_prompts import render

Approve = Callable[[Request], bool]
Answer = Literal["yes", "no", "nobody"]


class GateRequest(Request):
    """A request with what the OpenCode bridge needs, and with the fabric's proposal. Slots keep them from `vars()`."""

    __slots__ = ("operations", "proposal", "rules")
    operations: Sequence[Operation]
    rules: tuple[str, ...]  # all that ask
    proposal: str  # how the user could stop being asked, if the answer has always been yes

    def __str__(self) -> str:
        return "\n".join(filter(None, (super().__str__(), getattr(self, "proposal", ""))))


class Requester(NamedTuple):
    """Who asks for approval. A permit works only for the requester that it was offered to."""

    session: str
    agent: str = ""  # the saved agent whose run this session is

    def __str__(self) -> str:
        """A saved agent tries again in a new run, so its permits belong to the agent and not to the session."""
        return f"agent {self.agent}" if self.agent else f"session {self.session}"


class PendingApproval:
    """Operations that need one approval together: a program's one, or all that a harness's tool call asks about.

    `base_env` holds the variables that every command gets, which the description leaves out.
    """

    def __init__(
        self,
        database: Database,
        engine: PolicyEngine,
        requester: Requester,
        operations: Sequence[Operation],
        base_env: Mapping[str, str],
    ) -> None:
        self._database, self._engine, self._requester, self._operations = database, engine, requester, operations
        self._base_env = base_env
        self._texts = [messages.describe(op, engine.zones) + messages.inputs(op, base_env) for op in operations]
        self._fingerprint = "".join(map(self._fingerprint_of, operations, self._texts))

    @cached_property
    def approved_in(self) -> int | None:
        """The newest recent turn in which the requester did the same with approval."""
        journal, (session, agent), engine = Journal(self._database), self._requester, self._engine
        targets = [(op.kind, engine.mask(messages.journal_target(op, engine.zones))) for op in self._operations]
        return max(journal.approved_before(kind, target, session, agent) or 0 for kind, target in targets) or None

    @property
    def repeat_warning(self) -> str:
        """To append to a question, so that the user does not approve the same thing twice by accident."""
        return f" {render('gate.again', turn=self.approved_in)}" if self.approved_in else ""

    @property
    def description(self) -> str:
        return self._engine.mask("; ".join(dict.fromkeys(self._texts))) + self.repeat_warning

    def use_permit(self) -> bool:
        """Spend the permit for exactly these operations, if the user has granted one."""
        return Permits(self._database).use(self._fingerprint)

    def details(self, verdicts: Sequence[Verdict], *, unconfined: bool = False) -> str:
        """An encoded `Preview`, for `offer_permit`. It is empty after a failure, which must not cost the permit."""
        with log.log_errors("the operation could not be previewed"):
            from cortex.gate import previews

            preview = previews.preview(self._operations, verdicts, self._engine, self._base_env, unconfined)
            preview.session, preview.agent = map(storable, self._requester)
            preview.repeat_warning = self.repeat_warning.strip()
            return previews.encode(preview)
        return ""

    def offer_permit(self, details: str, turn: int | None = None, *, unconfined: bool = False) -> str:
        """Returns the id for `cortex allow`."""
        place = ", outside the confinement" if unconfined else ""
        permits, description = Permits(self._database), f"{self.description}{place} (for {self._requester})"
        try:
            return permits.offer(self._fingerprint, description, turn, details)
        except DiskFullError:  # the operation may be the one that makes room
            return permits.offer(self._fingerprint, description, turn)

    def set_turn(self, turn: int) -> None:
        """For a hook, whose turn is recorded with the permit's id in it, and so after the offer."""
        Permits(self._database).set_turn(self._fingerprint, turn)

    def _fingerprint_of(self, op: Operation, text: str) -> str:
        """Equal only when the same requester retries the same operation. It covers all that `text` may shorten."""
        exact = [op.paths, op.content, op.replaced, op.detail, op.stdin or b"", op.unconfined]
        if op.is_streamed:  # its approval may cover what follows, which that of a plain write must not
            exact.append("streamed")
        return hashlib.sha256(ascii((str(self._requester), op.kind, text, *exact)).encode()).hexdigest()


class Approver:
    """Puts a session's questions to its `approve` function, one at a time, and keeps the answers to be remembered."""

    def __init__(self, approve: Approve | None) -> None:
        self._approve = approve
        self._remembered: set[tuple[str, ...]] = set()
        self._one_at_a_time = threading.Lock()

    def answer(
        self, request: Request, rules: tuple[str, ...], pending: PendingApproval, is_over: Callable[[], bool]
    ) -> Answer:
        """Blocks until there is an answer, or the turn is over. An exception from `approve` is passed on."""
        with self._one_at_a_time:
            if (rules in self._remembered and not request.unconfined) or pending.use_permit():
                return "yes"
            if self._approve is None or is_over():
                return "nobody"
            try:
                approved = unless_over(in_thread(partial(self._approve, request)), is_over) and not is_over()
            except (NobodyToAsk, InterruptedError):
                return "nobody"
            if approved and request.remembered:
                self._remembered.add(rules)
            return "yes" if approved else "no"

    def relay(self, request: Request, is_over: Callable[[], bool]) -> bool:
        """Put an outside server's question, which no permit or remembered answer settles. Raises NobodyToAsk."""
        with self._one_at_a_time:
            if self._approve is None or is_over():
                raise NobodyToAsk
            return bool(unless_over(in_thread(partial(self._approve, request)), is_over))
