"""Warnings about a definition that is valid, but probably does not do what its author meant.

This is apart from `validation` because it looks at the file system and at other saved agents, and imports `steps`.
Loading a definition needs none of that.
"""

import functools
from collections.abc import Iterator

from cortex.agents import flow, patterns, repository, steps, templates
from cortex.agents.schema import (
    Agent,
    CallStep,
    DecideStep,
    FileTrigger,
    LlmStep,
    ProgramStep,
    ShellStep,
    WebhookTrigger,
)
from cortex.agents.steps import models
from cortex.agents.validation import Problem, Problems, prompt_step
from cortex.bash import lexer
from cortex.bash.nodes import UnreadableError
from cortex.types import CortexError
from cortex.util import log
from cortex_sdk.worker import compiler


def warnings(agent: Agent) -> list[Problem]:
    """Every warning about an agent, each once."""
    checks = (_unused_prompt, _trigger_warnings, _model_warnings, _syntax_warnings, _missing_agents, flow.find)
    return list(dict.fromkeys(Problem(*found) for check in checks for found in check(agent)))


def log_lines(agent: Agent) -> list[str]:
    """The warnings as lines for a server's log."""
    return [f"{agent.id}: warning: {warning}" for warning in warnings(agent)]


def _unused_prompt(agent: Agent) -> Problems:
    if agent.prompt.strip() and agent.steps != [prompt_step(agent)]:
        yield "prompt", "is not used, since the agent has steps; move it into an llm step, or remove it"


def _trigger_warnings(agent: Agent) -> Problems:
    for index, trigger in enumerate(agent.triggers):
        if isinstance(trigger, WebhookTrigger) and not trigger.has_secret:
            advice = f"`cortex agent enable {agent.id}` makes one, and so does saving it on the web page"
            yield f"triggers[{index}].secret", f"the webhook is off until it has a secret; {advice}"
        for at, pattern in enumerate(trigger.paths if isinstance(trigger, FileTrigger) else ()):
            with log.log_errors("cannot find the directory that a file trigger watches", CortexError):
                if not pattern.startswith("!") and patterns.is_outside(pattern, directory := steps.workspace(agent)):
                    yield (
                        f"triggers[{index}].paths[{at}]",
                        f"seems to lie outside {directory}, and only that is watched",
                    )


def _model_warnings(agent: Agent) -> Problems:
    """Check the models' names. API keys are not checked, since the server has its own environment."""
    for index, step in enumerate(agent.steps):
        if not (isinstance(step, LlmStep) or (isinstance(step, DecideStep) and step.model)):
            continue
        if not (name := step.model or agent.model):
            yield "model", models.NO_MODEL
        elif not agent.base_url:
            try:
                models.split(name)
            except models.UnknownProviderError as error:
                yield f"steps[{index}].model" if step.model else "model", str(error)


def _syntax_warnings(agent: Agent) -> Problems:
    """Find commands and programs that do not parse."""
    for place, command in _commands(agent):
        if error := _command_error(command):
            yield place, f"the command cannot be read: {error}"
    for index, step in enumerate(agent.steps):
        if isinstance(step, ProgramStep) and step.code and (error := _code_error(step.code)):
            yield f"steps[{index}].code", error


def _commands(agent: Agent) -> Iterator[tuple[str, str]]:
    """The place and the text of every shell command in a definition."""
    if agent.verify:
        yield "verify", agent.verify
    for index, step in enumerate(agent.steps):
        if isinstance(step, ShellStep):
            yield f"steps[{index}].run", step.run
        elif isinstance(step, LlmStep) and step.verify:
            yield f"steps[{index}].verify", step.verify


@functools.lru_cache(1024)  # a server checks every agent twice a second
def _command_error(command: str) -> str:
    try:
        if not templates.paths(command):  # validation has already parsed a command that has placeholders
            lexer.parse(templates.render_text(command, {}))
    except (UnreadableError, RecursionError) as error:
        return str(error)
    return ""


@functools.lru_cache(1024)
def _code_error(code: str) -> str:
    try:
        compiler.build(compiler.parse(source := compiler.unfenced(code)), source)
    except SyntaxError as error:
        return f"syntax error{f' in line {error.lineno}' if error.lineno else ''}: {error.msg}"
    except (RecursionError, MemoryError):
        return "is nested too deeply"
    return ""


def _missing_agents(agent: Agent) -> Problems:
    named = {f"steps[{at}]": step.agent_id for at, step in enumerate(agent.steps) if isinstance(step, CallStep)}
    named |= {f"chain[{at}]": link.agent_id for at, link in enumerate(agent.chain)}
    for place, id in named.items():
        if id != agent.id and not repository.has(id):
            yield f"{place}.agentId", f"there is no agent {id}"
