"""The events in a run's log, as a union that is tagged by `type`.

An event is a plain dictionary, and its keys are those of the stored line and of the API's answer, so they cannot
change. Steps and the engine both make events; `engine.events` stores them. A reader must allow for two things:

- A log may hold a `type` that this release does not know. Such an event is passed on as it is.
- An event that was too large has `cut` set, and has lost its lists and objects. Those keys are `NotRequired` below.
"""

from typing import Any, Literal, NotRequired, TypedDict


class _Logged(TypedDict, total=False):
    """The keys that the log adds. An event that was read back always has `time` and `seq`."""

    time: float  # seconds since 1970
    format: int
    cut: bool
    seq: int  # the offset in the file at which the event ends; not stored


class RunStarted(_Logged):
    type: Literal["run_started"]
    trigger: str
    worker: str | None  # the executor's id


class StepStarted(_Logged):
    """A step that is resumed after a crash starts a second time, with no `step_finished` in between."""

    type: Literal["step_started"]
    step: str
    kind: str  # the step's `type`
    worker: str | None


class StepFinished(_Logged):
    type: Literal["step_finished"]
    step: str
    kind: str
    ok: bool
    error: str
    refusals: NotRequired[list[str]]
    value: NotRequired[Any]
    seconds: float


class RunLinked(_Logged):
    """This run called or chained another one."""

    type: Literal["run_linked"]
    step: NotRequired[str]  # only for a call
    run: str
    agent: str
    trigger: Literal["call", "chain"]


class RunFinished(_Logged):
    type: Literal["run_finished"]
    status: str
    error: str


class LogFull(_Logged):
    """After this event, the log only gets the starts and ends of steps and of the run, and `run_linked`."""

    type: Literal["log_full"]


class _InStep(_Logged, total=False):
    step: str  # added by `steps.perform`


class Text(_InStep):
    """A note about a command, an operation that was refused, or what a model said between tool calls."""

    type: Literal["note", "refusal", "message"]
    text: str


class TurnResult(_InStep):
    """The result of a `program` step, or of a program that a model wrote."""

    type: Literal["program", "tool_result"]
    turn: int
    status: str
    text: str


class Decided(_InStep):
    type: Literal["decision"]
    answers: NotRequired[dict[str, dict[str, Any]]]
    source: str


class Prompt(_InStep):
    type: Literal["prompt"]
    model: str
    text: str


class ToolCall(_InStep):
    type: Literal["tool_call"]
    code: str


class Usage(_InStep):
    type: Literal["usage"]
    turns: int  # requests to the model
    tokens: int  # sent and received, including the cached ones
    cacheReadTokens: NotRequired[int]  # older logs lack these two
    cacheWriteTokens: NotRequired[int]


class Retry(_InStep):
    """A request to a model or to TypeSafe failed, and the step waits before it sends the request again."""

    type: Literal["retry"]
    attempt: int  # the one that failed, from 1
    seconds: float
    text: str


class Verified(_InStep):
    """An `llm` step's `verify` command ran."""

    type: Literal["verify"]
    ok: bool
    error: str


class Replay(_InStep):
    """An `llm` step tries programs that worked before, instead of asking the model."""

    type: Literal["replay"]
    programs: int


class ReplayFailed(_InStep):
    type: Literal["replay_failed"]
    error: str
    notRolledBack: NotRequired[list[str]]


StepEvent = Text | TurnResult | Decided | Prompt | ToolCall | Usage | Retry | Verified | Replay | ReplayFailed
Event = RunStarted | StepStarted | StepFinished | RunLinked | RunFinished | LogFull | StepEvent
