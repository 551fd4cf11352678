"""A definition as the pages show it. The list of agents, the editor and the page of a run share it."""

from dataclasses import dataclass, field
from functools import cached_property

from cortex.agents import diagram, lint, steps
from cortex.agents.schema import Agent, FileTrigger
from cortex.agents.validation import DefinitionError, Problem, parse
from cortex.types import CortexError
from cortex.util import log
from cortex.web import naming, redaction, saving
from cortex.web.drawing import Drawing, draw
from cortex.web.state import key_of


@dataclass
class ParsedDefinition:
    """The agent if a definition is valid, and otherwise its problems.

    `agent` is exact, for code. Pages take their text from the properties, in which secrets are masked.
    """

    id: str
    agent: Agent | None = None
    errors: list[Problem] = field(default_factory=list, repr=False)
    data: bytes = field(default=b"", repr=False)

    @cached_property
    def mask(self) -> redaction.Mask:
        return redaction.mask_of(self.data)

    @property
    def version(self) -> str:
        """Of the file. A button sends it, so that it acts only on what the page showed."""
        return saving.version_of(self.data)

    @cached_property
    def shown(self) -> Agent | None:
        """The agent with its name, description, directory and file patterns masked. `drawing` shows its steps."""
        if not (agent := self.agent):
            return None
        texts = {key: self.mask(getattr(agent, key)) for key in ("name", "description", "cwd")}
        triggers = [
            one.model_copy(update={"paths": list(map(self.mask, one.paths))}) if isinstance(one, FileTrigger) else one
            for one in agent.triggers
        ]
        return agent.model_copy(update={**texts, "triggers": triggers})

    @property
    def name(self) -> str:
        return self.shown.name if self.shown else self.id

    @cached_property
    def problems(self) -> list[Problem]:
        return redaction.masked_problems(self.errors, self.mask) if self.errors else []

    @cached_property
    def warnings(self) -> list[Problem]:
        return redaction.masked_problems(lint.warnings(self.agent), self.mask) if self.agent else []

    @property
    def drawing(self) -> Drawing | None:
        return draw(diagram.graph(self.agent, self.mask)) if self.agent else None

    @property
    def project(self) -> str:
        """The key of the project that the agent works in, or an empty string if there is none."""
        with log.log_errors("the agent's directory is missing", CortexError):
            return key_of(steps.workspace(self.agent)) if self.agent else ""
        return ""


def parsed(id: str, data: bytes) -> ParsedDefinition:
    """Parse a definition for display. An empty `id` means a new agent, whose id comes from the definition."""
    try:
        id = id or naming.id_for(data)
        return ParsedDefinition(id, parse(data, id), data=data)
    except DefinitionError as error:
        return ParsedDefinition(id, errors=error.problems, data=data)
