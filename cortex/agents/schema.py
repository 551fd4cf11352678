"""The keys of `agent.json`, and their types."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue
from pydantic.alias_generators import to_camel

from cortex.config.settings import Appetite

FORMAT = 1
END = "end"  # as a `next`, unless a step has this id
ID_PATTERN = r"[a-z0-9][a-z0-9_-]{0,63}"
ID_RULE = "a lowercase slug such as nightly-tests: up to 64 of a-z, 0-9, - and _, starting with a letter or a digit"
NAME_PATTERN = r"[A-Za-z_][A-Za-z0-9_-]*"
PLACEHOLDER_SECRET = "<generated>"

AgentId = Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$", max_length=64)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Text = Annotated[str, Field(pattern=r"\S")]
Minutes = Annotated[float, Field(gt=0, le=7 * 24 * 60)]
Count = Annotated[int, Field(gt=0)]
Tool = Literal["read", "grep", "find", "ls", "write", "edit", "bash", "mcp"]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, alias_generator=to_camel, allow_inf_nan=False)


class Route(Part):
    when: Text
    next: str


class _Step(Part):
    id: Name
    description: str = ""
    alias: Name | None = Field(default=None, alias="as")

    @property
    def variable(self) -> str:
        """The name under which the step's result is kept."""
        return self.alias or self.id


class _Work(_Step):
    route: list[Route] = []
    next: str | None = None
    allow_failure: bool = False
    timeout_minutes: Minutes | None = None


class ShellStep(_Work):
    type: Literal["shell"]
    run: Text
    stdin: str = ""


class ProgramStep(_Work):
    type: Literal["program"]
    code: Text | None = None
    program: Text | None = None  # the name of a saved one
    inputs: dict[str, str] = {}


class Question(Part):
    type: Literal["noul", "choice", "score"]
    instructions: Text
    criteria: JsonValue = None

    @property
    def labels(self) -> list[str]:
        """The answers that a `choice` or a `score` can have."""
        given = self.criteria if isinstance(self.criteria, (dict, list)) else []
        return list(map(str, range(len(given)) if self.type == "score" else given))


class DecideStep(_Work):
    type: Literal["decide"]
    state: JsonValue
    questions: Annotated[dict[Name, Question], Field(min_length=1)]
    model: Text | None = None


class LlmStep(_Work):
    """What is None here is taken from the agent."""

    type: Literal["llm"]
    prompt: Text
    instructions: str = ""
    model: Text | None = None
    tools: list[Tool] | None = None
    max_turns: Count | None = None
    max_tokens: Count | None = None
    verify: Text | None = None


class CallStep(_Work):
    type: Literal["call"]
    agent_id: AgentId
    input: str = "{{input}}"


class EndStep(_Step):
    type: Literal["end"]
    output: str | None = None  # None keeps the last step's
    status: Literal["succeeded", "failed"] = "succeeded"


WorkStep = ShellStep | ProgramStep | DecideStep | LlmStep
Step = WorkStep | CallStep | EndStep


class ManualTrigger(Part):
    type: Literal["manual"]


class CronTrigger(Part):
    type: Literal["cron"]
    schedule: Text
    input: str = ""


class WebhookTrigger(Part):
    type: Literal["webhook"]
    secret: str = PLACEHOLDER_SECRET

    @property
    def has_secret(self) -> bool:
        return self.secret not in ("", PLACEHOLDER_SECRET)


class FileTrigger(Part):
    type: Literal["file"]
    paths: Annotated[list[Text], Field(min_length=1)]  # see `patterns`
    debounce_seconds: Annotated[float, Field(ge=0, le=3600)] = 1
    input: str | None = None  # None gives the changed paths, one on each line


Trigger = ManualTrigger | CronTrigger | WebhookTrigger | FileTrigger


class Link(Part):
    agent_id: AgentId
    input: str = "{{output}}"


class Agent(Part):
    """From `parse`, `name` and `steps` are never empty: an agent with only a `prompt` has one `llm` step."""

    format: Count = 1  # a file that names none is in the first
    id: AgentId
    name: str = ""
    description: str = ""
    cwd: str = ""
    instructions: str = ""
    prompt: str = ""
    model: Text | None = None
    base_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    reflex: Appetite | None = None
    tools: list[Tool] | None = None
    computer: bool = False
    secrets: list[VariableName] = []
    timeout_minutes: Minutes = 30
    max_turns: Count = 30
    max_tokens: Count = 1_000_000
    verify: Text | None = None
    triggers: list[Annotated[Trigger, Field(discriminator="type")]] = []
    steps: list[Annotated[Step, Field(discriminator="type")]] = []
    chain: list[Link] = []
    enabled: bool = True

    def step(self, id: str) -> Step:
        return next(step for step in self.steps if step.id == id)


Variables = dict[str, Any]
