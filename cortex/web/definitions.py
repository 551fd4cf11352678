"""A definition as the pages show it. The list of agents, the editor and the page of a run share it."""

from dataclasses import dataclass, field

from cortex.agents import diagram, lint, steps
from cortex.agents.schema import Agent
from cortex.agents.validation import DefinitionError, Problem, parse
from cortex.types import CortexError
from cortex.util import log
from cortex.web import naming, saving
from cortex.web.drawing import Drawing, draw
from cortex.web.state import key_of


@dataclass
class ParsedDefinition:
    """A definition as the pages show it: the agent if it is valid, and otherwise its problems."""

    id: str
    agent: Agent | None = None
    problems: list[Problem] = field(default_factory=list)
    version: str = ""  # of the file; a button sends it, so that it acts only on what the page showed

    @property
    def name(self) -> str:
        return self.agent.name if self.agent else self.id

    @property
    def warnings(self) -> list[Problem]:
        return lint.warnings(self.agent) if self.agent else []

    @property
    def drawing(self) -> Drawing | None:
        return draw(diagram.graph(self.agent)) if self.agent else None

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
        return ParsedDefinition(id, parse(data, id), version=saving.version_of(data))
    except DefinitionError as error:
        return ParsedDefinition(id, problems=error.problems, version=saving.version_of(data))
