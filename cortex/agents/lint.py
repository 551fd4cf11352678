"""Warnings."""

import functools
from collections.abc import Iterator

from cortex.agents import patterns, repository, routing, steps, templates
from cortex.agents.schema import (
    Agent,
    CallStep,
    DecideStep,
    EndStep,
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
    checks = (_unused_prompt, _trigger_warnings, _model_warnings, _syntax_warnings, _missing_agents, _fall_throughs)
    return list(dict.fromkeys(Problem(*found) for check in checks for found in check(agent)))


def log_lines(agent: Agent) -> list[str]:
    return [f"{agent.id}: warning: {warning}" for warning in warnings(agent)]


def _unused_prompt(agent: Agent) -> Problems:
    if agent.prompt.strip() and agent.steps != [prompt_step(agent)]:
        yield "prompt", "is not used, since the agent has steps; move it into an llm step, or remove it"


def _trigger_warnings(agent: Agent) -> Problems:
    for index, trigger in enumerate(agent.triggers):
        if isinstance(trigger, WebhookTrigger) and not trigger.has_secret:
            way = f"`cortex agent enable {agent.id}` makes one, and so does saving it on the web page"
            yield f"triggers[{index}].secret", f"the webhook is off until it has a secret; {way}"
        for at, pattern in enumerate(trigger.paths if isinstance(trigger, FileTrigger) else ()):
            with log.log_errors("cannot find the directory that a file trigger watches", CortexError):
                if not pattern.startswith("!") and patterns.is_outside(pattern, directory := steps.workspace(agent)):
                    yield (
                        f"triggers[{index}].paths[{at}]",
                        f"seems to lie outside {directory}, and only that is watched",
                    )


def _model_warnings(agent: Agent) -> Problems:
    """Keys are not looked for: the server that does the work has variables of its own."""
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
    for place, command in _commands(agent):
        if error := _command_error(command):
            yield place, f"the command cannot be read: {error}"
    for index, step in enumerate(agent.steps):
        if isinstance(step, ProgramStep) and step.code and (error := _code_error(step.code)):
            yield f"steps[{index}].code", error


def _commands(agent: Agent) -> Iterator[tuple[str, str]]:
    if agent.verify:
        yield "verify", agent.verify
    for index, step in enumerate(agent.steps):
        if isinstance(step, ShellStep):
            yield f"steps[{index}].run", step.run
        elif isinstance(step, LlmStep) and step.verify:
            yield f"steps[{index}].verify", step.verify


@functools.lru_cache(1024)  # a server asks twice a second
def _command_error(command: str) -> str:
    try:
        if not templates.paths(command):  # one with values was read as it was loaded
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


def _fall_throughs(agent: Agent) -> Problems:
    """An `end` that a route leads to is that branch's outcome, and the step above it may belong to another."""
    routed = {route.next for step in agent.steps if not isinstance(step, EndStep) for route in step.route}
    for index, (step, below) in enumerate(zip(agent.steps, agent.steps[1:], strict=False)):
        is_shared = isinstance(below, EndStep) and below.id in routed
        if is_shared and not isinstance(step, EndStep) and step.next is None and not routing.exits(agent, step)[-1][0]:
            way = f'give it a "next", which may be "{below.id}" if that is meant'
            yield f"steps[{index}]", f"{step.id} falls through into {below.id}, the end of a route; {way}"
