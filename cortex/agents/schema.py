"""The keys of `agent.json` and their types, as pydantic models. `validation` checks what the types cannot express.

Fields are camelCase in the file. The editor's completion and help are made from this module, so users read each
field's `description`, and the first line of each docstring.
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
SECRET_PATTERN = r"[A-Za-z0-9_.~+=-]+"
PLACEHOLDER_SECRET = "<generated>"

AgentId = Annotated[str, Field(pattern=f"^{ID_PATTERN}$")]
Name = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$", max_length=64)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Text = Annotated[str, Field(pattern=r"\S")]
Minutes = Annotated[float, Field(gt=0, le=7 * 24 * 60)]
Count = Annotated[int, Field(gt=0)]
Tool = Literal["read", "grep", "find", "ls", "write", "edit", "bash", "mcp"]

_STEP_TYPE = "What the step does: `shell`, `program`, `decide`, `llm`, `call` or `end`. Each has keys of its own."
_TRIGGER_TYPE = "What starts the run: `manual`, `cron`, `webhook` or `file`. Each has keys of its own."


class Part(BaseModel):
    """The base of every object in a definition. It is immutable, and refuses unknown keys and coerced types."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, alias_generator=to_camel, allow_inf_nan=False)


class Route(Part):
    """Goes to the step `next` if the condition `when` holds."""

    when: Text = Field(
        description="The condition: `default`, a value such as `tests.ok`, or a value compared by `==`, `!=`, `>=`, "
        "`<=`, `>`, `<`, `contains` or `matches`, such as `tests.stdout contains FAIL`. To route on a failure, the "
        "step needs `allowFailure`."
    )
    next: str = Field(description="The id of the step to go to, or `end` to finish the run.")


class _Step(Part):
    """The keys of every step."""

    id: Name = Field(description="The step's name, for `next` and for its result, as in `{{tests.stdout}}`.")
    description: str = Field(default="", description="What the step is for. The diagram shows it.")
    alias: Name | None = Field(default=None, alias="as", description="A name for the result, in place of the id.")

    @property
    def variable(self) -> str:
        """The name under which the step's result is kept."""
        return self.alias or self.id


class _Work(_Step):
    """The keys of every step but `end`."""

    route: list[Route] = Field(
        default=[], description="Branches. After the step, the run follows the first route whose `when` holds."
    )
    next: str | None = Field(
        default=None,
        description="The id of the step to go to if no route is taken, or `end`. Without it, the step below follows.",
    )
    allow_failure: bool = Field(
        default=False,
        description="Go on if the step fails, so that a route can handle that. Otherwise a failure ends the run.",
    )
    timeout_minutes: Minutes | None = Field(default=None, description="The time limit of this step, in minutes.")


class ShellStep(_Work):
    """Runs a command."""

    type: Literal["shell"] = Field(description=_STEP_TYPE)
    run: Text = Field(description="The shell command. A value such as `{{input}}` is quoted for you.")
    stdin: str = Field(default="", description="The command's standard input. It may hold `{{values}}`.")


class ProgramStep(_Work):
    """Runs a Python program, which is either `code` or a saved `program`."""

    type: Literal["program"] = Field(description=_STEP_TYPE)
    code: Text | None = Field(
        default=None, description="Python source. Its last expression is the step's `value`. Pass values by `inputs`."
    )
    program: Text | None = Field(default=None, description="The name of a saved program, to run in place of `code`.")
    inputs: dict[str, str] = Field(
        default={}, description='Data for the program: give `{"name": "{{input}}"}`, and read `inputs["name"]`.'
    )


class Question(Part):
    """One question of a `decide` step."""

    type: Literal["noul", "choice", "score"] = Field(
        description="The kind of answer: `noul` is the probability of yes, `choice` is one of the `criteria`, and "
        "`score` is a level among them, counted from 0."
    )
    instructions: Text = Field(description="The question, in words. It may hold `{{values}}`.")
    criteria: JsonValue = Field(
        default=None,
        description="For a `choice`, a list of choices, or an object that describes each. For a `score`, a list of "
        'levels, lowest first. For a `noul`, nothing, or descriptions of `"true"` and `"false"`.',
    )

    @property
    def labels(self) -> list[str]:
        """The answers that a `choice` or a `score` can have."""
        given = self.criteria if isinstance(self.criteria, (dict, list)) else []
        return list(map(str, range(len(given)) if self.type == "score" else given))


class DecideStep(_Work):
    """Asks typed questions about `state`, and keeps the answers for routes."""

    type: Literal["decide"] = Field(description=_STEP_TYPE)
    state: JsonValue = Field(description="What the questions are about: text or JSON, such as `{{tests.stdout}}`.")
    questions: dict[Name, Question] = Field(
        min_length=1, description="The questions, by name. A route reads an answer as in `verdict.flaky.noul >= 0.7`."
    )
    model: Text | None = Field(default=None, description="The model that answers, in place of the agent's.")


class LlmStep(_Work):
    """Gives a task to a model.

    A field that is None takes the agent's value.
    """

    type: Literal["llm"] = Field(description=_STEP_TYPE)
    prompt: Text = Field(description="The task for the model. It may hold `{{values}}`.")
    instructions: str = Field(default="", description="Standing instructions, which are added to the agent's.")
    model: Text | None = Field(default=None, description="The model for this step, in place of the agent's.")
    tools: list[Tool] | None = Field(default=None, description="What the model may do, in place of the agent's list.")
    max_turns: Count | None = Field(default=None, description="The most requests to the model that this step makes.")
    max_tokens: Count | None = Field(default=None, description="The most tokens that this step uses in total.")
    verify: Text | None = Field(default=None, description="A command that must succeed after the model has finished.")


class CallStep(_Work):
    """Runs another saved agent, and waits for its output."""

    type: Literal["call"] = Field(description=_STEP_TYPE)
    agent_id: AgentId = Field(description="The id of the saved agent to run.")
    input: str = Field(default="{{input}}", description="The other agent's input. It may hold `{{values}}`.")


class EndStep(_Step):
    """Finishes the run."""

    type: Literal["end"] = Field(description=_STEP_TYPE)
    output: str | None = Field(
        default=None, description="The run's output. It may hold `{{values}}`. Without it, the last step's is kept."
    )
    status: Literal["succeeded", "failed"] = Field(
        default="succeeded", description="How the run ends. Only a run that has succeeded starts the `chain`."
    )


WorkStep = ShellStep | ProgramStep | DecideStep | LlmStep
Step = WorkStep | CallStep | EndStep


class ManualTrigger(Part):
    """Starts a run by hand. Any enabled agent can be run that way."""

    type: Literal["manual"] = Field(description=_TRIGGER_TYPE)


class CronTrigger(Part):
    """Starts a run on a schedule in local time.

    Its JSON is hashed into the schedule's stored name.
    """

    type: Literal["cron"] = Field(description=_TRIGGER_TYPE)
    schedule: Text = Field(
        description="Five fields (minute, hour, day, month, weekday) such as `0 2 * * 1-5`, or `@hourly`, `@daily`, "
        "`@weekdays` or `@weekly`."
    )
    input: str = Field(default="", description="The run's `{{input}}`. It may hold `{{now}}`.")


class WebhookTrigger(Part):
    """Starts a run on `POST /hooks/<id>/<secret>`, with the request's body as `{{input}}`."""

    type: Literal["webhook"] = Field(description=_TRIGGER_TYPE)
    secret: str = Field(
        default=PLACEHOLDER_SECRET,
        description="The last part of the webhook's address. Leave it out, and saving keeps the present one or makes "
        "one. The agent's page shows the address.",
    )

    @property
    def has_secret(self) -> bool:
        return self.secret not in ("", PLACEHOLDER_SECRET)


class FileTrigger(Part):
    """Starts a run when matching files in the agent's directory change."""

    type: Literal["file"] = Field(description=_TRIGGER_TYPE)
    paths: list[Text] = Field(
        min_length=1,
        description="Patterns as in .gitignore, such as `docs/**/*.md`. One that starts with `!` excludes.",
    )
    debounce_seconds: float = Field(
        default=1, ge=0, le=3600, description="How many seconds the files must stay unchanged before the run starts."
    )
    input: str | None = Field(
        default=None, description="The run's `{{input}}`. Without it, the changed paths, one on each line."
    )


Trigger = ManualTrigger | CronTrigger | WebhookTrigger | FileTrigger


class Link(Part):
    """Starts another saved agent after a successful run."""

    agent_id: AgentId = Field(description="The id of the saved agent to start.")
    input: str = Field(default="{{output}}", description="That agent's input. `{{output}}` is this run's output.")


class Agent(Part):
    """A saved agent: `triggers` start it, `steps` do its work, and `chain` starts others after it.

    After `validation.parse`, `name` and `steps` are never empty: an agent with only a `prompt` has one `llm` step.
    """

    format: Count = Field(default=1, description="The version of the file format.")
    id: AgentId = Field(
        description="The agent's name in addresses and commands. Without it, one is made from `name` when the agent is "
        "first saved. It cannot be changed later."
    )
    name: str = Field(default="", description="The name that people see.")
    description: str = Field(default="", description="What the agent is for. The list of agents shows it.")
    cwd: str = Field(
        default="",
        description="The directory that it works in: an absolute path, or one that starts with `~`. Without it, the "
        "project in which Cortex was started.",
    )
    instructions: str = Field(default="", description="Standing instructions for every `llm` step.")
    prompt: str = Field(default="", description="In place of `steps`: the task of a single `llm` step.")
    model: Text | None = Field(
        default=None,
        description="The model for `llm` and `decide` steps: `anthropic/NAME`, `openai/NAME`, "
        "`openrouter/VENDOR/NAME`, or any name with a `baseUrl`.",
    )
    base_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = Field(
        default=None, description="The address of a server with OpenAI's API, such as `http://localhost:11434/v1`."
    )
    reflex: Appetite | None = Field(default=None, description="The risk level, in place of the project's `appetite`.")
    tools: list[Tool] | None = Field(
        default=None, description="What a model may do in `llm` steps. Without the list, everything is allowed."
    )
    computer: bool = Field(default=False, description="Must be `false`: Cortex does not operate a screen.")
    secrets: list[VariableName] = Field(
        default=[], description="The names of the secret environment variables that its commands receive."
    )
    timeout_minutes: Minutes = Field(default=30, description="The time limit of a whole run, in minutes.")
    max_turns: Count = Field(default=30, description="The most requests to the model that an `llm` step makes.")
    max_tokens: Count = Field(default=1_000_000, description="The most tokens that an `llm` step uses in total.")
    verify: Text | None = Field(default=None, description="A command that must succeed after each `llm` step.")
    triggers: list[Annotated[Trigger, Field(discriminator="type")]] = Field(
        default=[], description="What starts a run: a schedule (`cron`), a `webhook`, a changed `file`, or a person."
    )
    steps: list[Annotated[Step, Field(discriminator="type")]] = Field(
        default=[], description="The workflow. Steps run from the top down, unless a `route` or `next` leads elsewhere."
    )
    chain: list[Link] = Field(default=[], description="Saved agents to start after a successful run.")
    enabled: bool = Field(default=True, description="Whether its triggers fire, and other agents can start it.")

    def step(self, id: str) -> Step:
        return next(step for step in self.steps if step.id == id)


Variables = dict[str, Any]  # what templates and routes can read: `GIVEN`, and the steps' results

# The variables that exist before any step has run.
GIVEN = {
    "input": "What the run was started with. If that is JSON, a path reaches into it, as in `input.ref`.",
    "now": "The time at which the run started.",
    "agent": "This agent's id.",
    "run": "This run's id.",
}
_OK = {"ok": "Whether the step succeeded. It can be false only with `allowFailure`."}
_ERROR = {"error": "Why it failed. Empty after a success."}
_SPREAD = {"confidence": "How sure the answer is, from 0 to 1.", "probabilities": "The probability of each answer."}
# The keys of each type of step's result, and of the answer to each type of question.
RESULTS = {
    "shell": {
        "stdout": "What the command printed, with its final newline.",
        "stderr": "What the command printed as errors.",
        "exitCode": "The command's exit code, or null if it was refused or stopped.",
        **_OK,
    },
    "program": {
        "status": "`ok`, or how it failed, such as `error`, `denied` or `timeout`.",
        "value": "The value of the program's last expression.",
        "output": "What the program printed.",
        **_ERROR,
        "changed": "The files that it changed.",
        **_OK,
    },
    "llm": {
        "status": "`succeeded` or `failed`.",
        "output": "The model's last answer.",
        "toolCalls": "How many programs the model ran.",
        "reflexBlocks": "How many operations the rules refused.",
        "replayed": "Whether earlier programs were replayed without the model.",
        **_OK,
    },
    "call": {
        "status": "`succeeded`, `failed`, `timeout` or `cancelled`.",
        "output": "The other agent's output.",
        **_ERROR,
        "runId": "The id of the other agent's run.",
        **_OK,
    },
}
ANSWERS = {
    "noul": {"type": "The question's type.", "noul": "The probability of yes, from 0 to 1."},
    "choice": {"type": "The question's type.", "choice": "The likeliest choice.", **_SPREAD},
    "score": {
        "type": "The question's type.",
        "score": "The expected level, counted from 0.",
        **_SPREAD,
        "legend": "The description of each level.",
    },
}
