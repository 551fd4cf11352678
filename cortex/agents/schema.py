"""The keys of `agent.json` and their types, as pydantic models. `validation` checks what the types cannot express.

Fields are camelCase in the file. `docs/AGENTS.md` describes each key.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue
from pydantic.alias_generators import to_camel

from cortex.config.settings import Appetite

FORMAT = 1
END = "end"  # as a `next` it ends the run, unless a step has this id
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
    """The base of every object in a definition. It is immutable, and refuses unknown keys and coerced types."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, alias_generator=to_camel, allow_inf_nan=False)


class Route(Part):
    """Go to the step `next` if the condition `when` holds."""

    when: Text
    next: str


class _Step(Part):
    """The keys of every step."""

    id: Name
    description: str = ""
    alias: Name | None = Field(default=None, alias="as")

    @property
    def variable(self) -> str:
        """The name under which the step's result is kept."""
        return self.alias or self.id


class _Work(_Step):
    """The keys of every step but `end`."""

    route: list[Route] = []
    next: str | None = None
    allow_failure: bool = False
    timeout_minutes: Minutes | None = None


class ShellStep(_Work):
    """Runs a command."""

    type: Literal["shell"]
    run: Text
    stdin: str = ""


class ProgramStep(_Work):
    """Runs a Python program, which is either `code` or a saved `program`."""

    type: Literal["program"]
    code: Text | None = None
    program: Text | None = None  # the name of a saved program
    inputs: dict[str, str] = {}


class Question(Part):
    """One question of a `decide` step. A `noul` asks for the probability that the answer is yes."""

    type: Literal["noul", "choice", "score"]
    instructions: Text
    criteria: JsonValue = None

    @property
    def labels(self) -> list[str]:
        """The answers that a `choice` or a `score` can have."""
        given = self.criteria if isinstance(self.criteria, (dict, list)) else []
        return list(map(str, range(len(given)) if self.type == "score" else given))


class DecideStep(_Work):
    """Asks typed questions about `state`, and keeps the answers for routes."""

    type: Literal["decide"]
    state: JsonValue
    questions: Annotated[dict[Name, Question], Field(min_length=1)]
    model: Text | None = None


class LlmStep(_Work):
    """Gives a task to a model. A field that is None takes the agent's value."""

    type: Literal["llm"]
    prompt: Text
    instructions: str = ""
    model: Text | None = None
    tools: list[Tool] | None = None
    max_turns: Count | None = None
    max_tokens: Count | None = None
    verify: Text | None = None


class CallStep(_Work):
    """Runs another saved agent, and waits for its output."""

    type: Literal["call"]
    agent_id: AgentId
    input: str = "{{input}}"


class EndStep(_Step):
    """Finishes the run."""

    type: Literal["end"]
    output: str | None = None  # None keeps the previous step's output
    status: Literal["succeeded", "failed"] = "succeeded"


WorkStep = ShellStep | ProgramStep | DecideStep | LlmStep
Step = WorkStep | CallStep | EndStep


class ManualTrigger(Part):
    type: Literal["manual"]


class CronTrigger(Part):
    """Starts a run on a schedule in local time. Its JSON is hashed into the schedule's stored name."""

    type: Literal["cron"]
    schedule: Text
    input: str = ""


class WebhookTrigger(Part):
    """Starts a run on `POST /hooks/<id>/<secret>`. It is off until it has a secret."""

    type: Literal["webhook"]
    secret: str = PLACEHOLDER_SECRET

    @property
    def has_secret(self) -> bool:
        return self.secret not in ("", PLACEHOLDER_SECRET)


class FileTrigger(Part):
    """Starts a run when matching files in the agent's directory change."""

    type: Literal["file"]
    paths: Annotated[list[Text], Field(min_length=1)]  # see `patterns`
    debounce_seconds: Annotated[float, Field(ge=0, le=3600)] = 1
    input: str | None = None  # None gives the changed paths, one on each line


Trigger = ManualTrigger | CronTrigger | WebhookTrigger | FileTrigger


class Link(Part):
    """One entry of `chain`: an agent to start after a successful run."""

    agent_id: AgentId
    input: str = "{{output}}"


class Agent(Part):
    """A whole definition.

    After `validation.parse`, `name` and `steps` are never empty: an agent with only a `prompt` has one `llm` step.
    """

    format: Count = 1  # a file without this key has the first format
    id: AgentId
    name: str = ""
    description: str = ""
    cwd: str = ""
    instructions: str = ""
    prompt: str = ""
    model: Text | None = None
    base_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    reflex: Appetite | None = None  # the risk level, in place of the project's `appetite`
    tools: list[Tool] | None = None
    computer: bool = False  # must be false
    secrets: list[VariableName] = []  # the environment variables that its commands get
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


Variables = dict[str, Any]  # what templates and routes can read: `input`, `now`, `agent`, `run` and the steps' results
