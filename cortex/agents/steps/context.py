"""What a step is given by its run, and what it gives back."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cortex.types import CortexError

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    run_id: str
    deadline: float  # as `time.time()`
    is_cancelled: Callable[[], bool]  # asked some ten times a second, from any thread
    emit: Callable[[dict[str, Any]], None]  # an event has a `type` and the `step`; secrets are masked

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    def why_over(self) -> str:
        return "cancelled" if self.is_cancelled() else "timed out" if self.seconds_left <= 0 else ""

    def is_over(self) -> bool:
        return bool(self.why_over())

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine, and give it up when the step is over."""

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
    """JSON data throughout. Later steps work on `value`, so only the agent's named secrets are masked there."""

    value: Any  # kept under the step's variable
    ok: bool = True
    error: str = ""
    output: str = ""  # the run's output, if this step is its last
    tool_calls: int = 0
    refusals: list[str] = field(default_factory=list)


class StepError(CortexError):
    """The step fails, and the message says why."""
