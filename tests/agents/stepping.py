"""Load a definition and walk its steps, without the engine."""

import json
import time
from types import SimpleNamespace

import pytest

from cortex.agents import routing, steps
from cortex.agents.templates import render_text
from cortex.agents.validation import DefinitionError, parse


def load(*given, **keys):
    return parse(json.dumps({"steps": list(given), **keys}, default=str).encode(), "job")


def problems(*given, **keys):
    """The errors of an invalid definition, as a message for each place."""
    with pytest.raises(DefinitionError) as caught:
        load(*given, **keys)
    return dict(caught.value.problems)


def shell(run, id="one", **keys):
    return {"id": id, "type": "shell", "run": run, **keys}


def walk(agent, input="", *, run="run-1", seconds=120, is_cancelled=lambda: False, events=None):
    """Perform an agent's steps. Returns the last one's result, with the `path` taken and the `events`."""
    variables, path = {"input": input, "now": "today", "agent": agent.id, "run": run}, []
    events = [] if events is None else events
    context, step = steps.Context(run, time.time() + seconds, is_cancelled, events.append), routing.first(agent)
    while step:
        path.append(step.id)
        if step.type == "end":
            result = steps.StepResult(None, step.status == "succeeded", output=render_text(step.output, variables))
            break
        result = steps.perform(agent, step, variables, context)
        variables[step.variable] = json.loads(json.dumps(result.value))
        step = None if routing.fails_run(step, result.ok) else routing.after(agent, step, variables)
    return SimpleNamespace(**vars(result), path=path, events=events)


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No service but a test's own can be reached, and no session outlives its test."""
    for provider in ("ANTHROPIC", "OPENAI", "OPENROUTER", "TYPESAFE"):
        for name in ("API_KEY", "BASE_URL", "AUTH_TOKEN"):
            monkeypatch.delenv(f"{provider}_{name}", raising=False)
    yield
    steps.close()
