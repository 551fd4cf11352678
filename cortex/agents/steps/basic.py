"""What every step receives and returns, and the two steps that need no model: `shell` and `program`.

The `llm` step builds on both: it runs programs, and its `verify` is a command.
"""

import asyncio
import hashlib
import json
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cortex.agents import shell_template
from cortex.agents.event_types import StepEvent
from cortex.agents.schema import Agent, ProgramStep, ShellStep, Variables
from cortex.agents.steps.session_pool import borrowed
from cortex.agents.templates import as_text, render_text
from cortex.result import Result
from cortex.sandbox.child import Sink
from cortex.session.headless import Headless
from cortex.session.services import TurnRequest
from cortex.types import CortexError

T = TypeVar("T")

MAX_OUTPUT = 32 << 20  # characters; the engine stores every step's value
TIMED_OUT_RETRYING = "timed out while retrying: "
_ERROR_TAIL = 1000  # characters of a failed command's output that go into the step's error
_GRACE_SECONDS = 5  # added to a program's timeout, so that the step's own deadline comes first


@dataclass
class Delay:
    """Why a step is retrying a request, for its error if the time runs out. Empty while it is not."""

    cause: str = ""


@dataclass(frozen=True)
class Context:
    """What a step knows of its run: when to stop, and where to report."""

    run_id: str
    deadline: float  # as `time.time()`
    is_cancelled: Callable[[], bool]  # called about ten times a second, from any thread
    emit: Callable[[StepEvent], None]  # adds an event to the run's log
    copies: tuple[Sink, Sink] | None = None  # get stdout and stderr, unmasked, as they are printed
    delay: Delay = field(default_factory=Delay)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    @property
    def on_print(self) -> Sink | None:
        """Takes what a program prints."""
        return self.copies[0] if self.copies else None

    def why_over(self) -> str:
        """Returns "cancelled", or "timed out" with any delay's cause, if the step must stop. Otherwise it is empty."""
        if self.is_cancelled():
            return "cancelled"
        if self.seconds_left > 0:
            return ""
        return TIMED_OUT_RETRYING + self.delay.cause if self.delay.cause else "timed out"

    def is_over(self) -> bool:
        return bool(self.why_over())

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine to its end. If the step must stop first, cancel it and raise StepError."""

        async def watched() -> T:
            task = asyncio.ensure_future(work)
            while not (await asyncio.wait([task], timeout=0.1))[0]:
                if why := self.why_over():
                    task.cancel()
                    await asyncio.gather(task, return_exceptions=True)
                    raise StepError(why)
            return task.result()

        return asyncio.run(watched())


@dataclass
class StepResult:
    """The outcome of a step. Checkpoints store it, so it holds only JSON data and its fields keep their names.

    Later steps compute with `value`, so only the agent's named secrets are masked there. In `error` and `output`,
    whatever looks like a secret is masked too.
    """

    value: Any  # kept under the step's variable
    ok: bool = True
    error: str = ""
    output: str = ""  # the run's output, if this step is its last
    tool_calls: int = 0
    refusals: list[str] = field(default_factory=list)


class StepError(CortexError):
    """The step fails, and the message says why."""


def perform_shell(agent: Agent, step: ShellStep, variables: Variables, context: Context) -> StepResult:
    with borrowed(agent, context.run_id) as session:
        return run_command(session, step.run, render_text(step.stdin, variables), variables, context)


def run_command(session: Headless, template: str, stdin: str, variables: Variables, context: Context) -> StepResult:
    """Fill a command's placeholders and run it, for a `shell` step or for an `llm` step's `verify`."""
    earlier = len(session.refusals)
    with shell_template.filled(template, variables) as command:
        ran = session.command(command.source, stdin.encode(), command.pieces, context.is_over, context.copies)
    stdout, stderr, error = ran.stdout, ran.stderr, ran.error
    if len(stdout) + len(stderr) > MAX_OUTPUT:
        stdout, stderr = "", ""
        error = f"the command printed more than {MAX_OUTPUT >> 20} MiB; send that to a file, or keep its `tail`"
    elif ran.exit_code:
        tail = session.mask((stderr.strip() or stdout.strip())[-8 * _ERROR_TAIL :])[-_ERROR_TAIL:]
        error = "\n".join(filter(None, (f"exit code {ran.exit_code}", tail, *ran.notes)))
    elif error:
        stderr = stderr or error
    for note in ran.notes:
        context.emit({"type": "note", "text": note})
    value = {"stdout": stdout, "stderr": stderr, "exitCode": ran.exit_code, "ok": not error}
    return StepResult(value, not error, error, stdout, refusals=session.refusals[earlier:])


def perform_program(agent: Agent, step: ProgramStep, variables: Variables, context: Context) -> StepResult:
    """Run a `program` step. Values reach the program as `inputs`, never as code."""
    inputs = {name: render_text(template, variables) for name, template in step.inputs.items()}
    code = step.code or f"programs.run({step.program!r}, **inputs)"
    with borrowed(agent, context.run_id) as session:
        request = TurnRequest(
            code, max(context.seconds_left, 0) + _GRACE_SECONDS, False, inputs, on_print=context.on_print
        )
        result = session.program(request, context.is_over)
        refusals = session.refusals
    context.emit({"type": "program", "turn": result.turn, "status": result.status, "text": result.text})
    value = {
        "status": result.status,
        "value": result.value,
        "output": result.output,
        "error": result.error or "",
        "changed": result.changed,
        "ok": result.ok,
    }
    return StepResult(value, result.ok, result.error or "", output_of(result), refusals=refusals)


def output_of(result: Result) -> str:
    """A program's value as text, or what it printed if it has no value."""
    return result.output if result.value is None else as_text(result.value)


def digest(*things: object) -> str:
    """A hash of JSON data. The fabric stores these as keys, so a change here discards what agents have learned."""
    return hashlib.sha256(json.dumps(things, sort_keys=True).encode()).hexdigest()
