"""Three workflows, three ways

Each task is really run, and its outcome checked, with an agent's usual tools, with one shell tool that runs a script,
and with `code_mode`. The calls are scripted, not a model's: every call is right the first time, and native calls are
batched wherever a model could batch them. The native way reads a file before it edits it, as harnesses demand, and
uses its shell only to run checks; a model that writes a script there is the second way.

Tokens are those sent and generated over all requests, with the tool definitions and the history sent again each time,
no system prompt and no caching. The tokenizer is that of HuggingFaceTB/SmolLM2-135M-Instruct. The baselines' tool
definitions are a few lines each, far shorter than real harnesses'. Time is the measured time of the tools plus an
**assumed** 8 s for each request. A bare shell has no guide to send, and so costs the least; it also has no
confinement, rules or undo. The native audit reads more than most models' context would hold.

With `BENCH_MODEL=provider:model` and that provider's key set, a live model gets the same tasks and tools, and further
rows give the tokens that the provider counted.
"""

import json
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.harness import Row, scratch_session
from benchmarks.workflows.tasks import TASKS, Task
from benchmarks.workflows.ways import WAYS, Tools

PACKAGES = ("tokenizers",)
_REQUEST_SECONDS = 8


class Cost(NamedTuple):
    tokens: int
    seconds: float
    trips: int  # the requests that call tools


def token_counter() -> Callable[[str], int]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")).compile()
    return lambda text: len(tokenizer.encode(text).ids)


def measure() -> list[Row]:
    rows, count = [], token_counter()
    for task in TASKS:
        native, shell, ours = (play(task, way, count) for way in WAYS)
        rows.append(Row(f"{task.name}: tokens", ours.tokens, native.tokens, "tokens", "native calls", 0.1))
        rows.append(Row(f"{task.name}: tokens", ours.tokens, shell.tokens, "tokens", "one shell tool", None))
        rows.append(Row(f"{task.name}: time", ours.seconds, native.seconds, "s", "native calls", None))
        if model := os.environ.get("BENCH_MODEL"):
            *others, used = (live(task, way, model) for way in WAYS)
            pairs = zip(others, WAYS, strict=False)
            rows += [Row(f"{task.name}: {model}", used, theirs, "tokens", way, None) for theirs, way in pairs]
    return rows


def play(task: Task, way: str, count: Callable[[str], int], *, has_options: bool = False) -> Cost:
    """Makes a task's scripted or recorded calls, and checks the outcome."""
    with scratch_session() as (session, root):
        task.prepare(root)
        tools = Tools(way, session, has_options=has_options)
        context, tokens, seconds = count(json.dumps(tools.definitions())) + count(task.prompt), 0, 0.0
        model, results, trips = task.script(way), None, 0
        while True:
            try:
                calls = model.send(results)
            except StopIteration as end:
                _check(task, way, task.is_done(root, end.value))
                return Cost(tokens + context + count(end.value), seconds + _REQUEST_SECONDS, trips)
            context += sum(count(name + json.dumps(arguments)) for name, arguments in calls)
            tokens, trips, started = tokens + context, trips + 1, time.perf_counter()
            results = [tools.call(name, arguments) for name, arguments in calls]
            seconds += time.perf_counter() - started + _REQUEST_SECONDS
            context += sum(map(count, results))


def live(task: Task, way: str, model: str) -> int:
    """Gives the task to a real model, and returns the tokens that its provider counted."""
    from pydantic_ai import Agent, Tool

    with scratch_session() as (session, root):
        task.prepare(root)
        tools = Tools(way, session)

        def offered(name: str, description: str, input_schema: dict) -> Tool:
            return Tool.from_schema(lambda **given: tools.call(name, given), name, description, input_schema)

        result = Agent(model, tools=[offered(**tool) for tool in tools.definitions()]).run_sync(task.prompt)
        _check(task, way, task.is_done(root, result.output))
        return result.usage.total_tokens


def _check(task: Task, way: str, is_done: bool) -> None:
    if not is_done:
        raise RuntimeError(f"{task.name}, by {way}: the outcome is wrong")
