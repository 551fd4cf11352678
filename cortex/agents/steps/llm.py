"""The `llm` step: a model works on a prompt with one tool, `code_mode`, which runs a program.

A step that has a `verify` command can learn to do without the model:

1. The programs that the model ran successfully are recorded in the fabric, with whether `verify` then passed.
2. Once the fabric trusts them for the same prompt, instructions and tools, they are replayed instead.
3. If a replay or its `verify` fails, its changes are rolled back, and the model is asked and told what failed.

The instructions are part of that key. So rewording `role`, `tools` or `verify` in `cortex_prompts/agents.md` discards
every recorded replay.
"""

import asyncio
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import msgspec

from cortex.agents.schema import Agent, LlmStep, Variables
from cortex.agents.steps.basic import Context, StepError, StepResult, digest, output_of, run_command
from cortex.agents.steps.models import NO_MODEL, connected
from cortex.agents.steps.session_pool import borrowed, workspace
from cortex.agents.templates import PLACEHOLDER, render_text
from cortex.fabric import FabricError, captions, project_fabric
from cortex.fabric.fabric import table_of
from cortex.report.schema import NAME, Arguments, parse_arguments, tool_schema
from cortex.result import Result
from cortex.session.headless import Headless
from cortex.session.services import TurnRequest
from cortex.types import CortexError
from cortex.util import log
from cortex.util.masking import map_strings
from cortex_prompts import render

if TYPE_CHECKING:
    from pydantic_ai import ToolReturn

Programs = list[dict[str, Any]]  # each with its `code`, `inputs`, `timeout` and `atomic`


def perform(agent: Agent, step: LlmStep, variables: Variables, context: Context) -> StepResult:
    with borrowed(agent, context.run_id) as session:
        job = _LlmJob(agent, step, variables, context, session)
        try:
            output, error = job.run(), ""
        except CortexError as failure:
            output, error = job.answer, str(failure)
        value = {
            "status": "failed" if error else "succeeded",
            "output": output,
            "toolCalls": job.calls,
            "reflexBlocks": len(session.refusals),
            "replayed": job.was_replayed,
            "ok": not error,
        }
        return StepResult(value, not error, error, output, job.calls, session.refusals)


class ReplayCache:
    """The programs that the fabric holds for one task of one step, as learned responses of type `C`.

    Errors of the fabric are only logged, since the model can always be asked instead.
    """

    def __init__(self, root: str, agent: str, step: str, task: object, prompt: str) -> None:
        """`task` is all that the model is given. `prompt` is the part that people are shown, masked."""
        self._caption = {"prompt": prompt}
        self._root, self._features = root, {"agent": agent, "step": step, "task": digest(task)}

    def lookup(self) -> Programs:
        """The programs to replay, or none if the fabric does not trust any yet."""
        with log.log_errors("cannot look for programs to replay", FabricError), project_fabric(self._root) as fabric:
            hit = fabric.lookup("C", self._features)
            if hit and isinstance(hit.response, list) and all(isinstance(one, dict) for one in hit.response):
                return hit.response
        return []

    def record(self, programs: Programs, passed: bool) -> None:
        """Count a success or a failure for these programs."""
        with (
            log.log_errors("cannot record programs for replay", FabricError, ValueError),
            project_fabric(self._root) as fabric,
        ):
            fabric.observe("C", self._features, programs, passed)
            captions.add(table_of(fabric), "C", self._features, self._caption)


class _LlmJob:
    """One execution of an `llm` step. `answer`, `calls` and `was_replayed` are valid even if it fails."""

    def __init__(self, agent: Agent, step: LlmStep, variables: Variables, context: Context, session: Headless) -> None:
        self._agent, self._step, self._variables, self._context, self._session = (
            agent,
            step,
            variables,
            context,
            session,
        )
        self._tools = agent.tools if step.tools is None else step.tools
        self._verify_command = step.verify or agent.verify
        self._prompt = session.mask(render_text(step.prompt, variables))
        self._succeeded: Programs = []
        self.answer, self.calls, self.was_replayed = "", 0, False

    def run(self) -> str:
        """Replay or ask the model, verify, and return the answer. Raises StepError."""
        if not self._verify_command:
            return self._ask(self._prompt)
        task = (self._prompt, self._instructions(self._variables), self._tools)
        cache = ReplayCache(workspace(self._agent), self._agent.id, self._step.id, task, self._prompt)
        prompt = self._prompt
        if programs := cache.lookup():
            restore = self._session.savepoint()
            if not (why := self._replay(programs)):
                cache.record(programs, True)
                self.was_replayed = True
                return self.answer
            left = restore()
            self._raise_if_over()
            cache.record(programs, False)
            self._context.emit({"type": "replay_failed", "error": why, "notRolledBack": left})
            prompt += "\n\n" + render("agents.replay_failed", why=why)
            prompt += "\n" + render("agents.not_rolled_back", what="\n".join(left)) if left else ""
        self.answer = ""
        self._ask(self._session.mask(prompt))
        why = self._run_verify()
        self._raise_if_over()
        # A program that contains a secret is never stored.
        if self._succeeded and map_strings(self._succeeded, self._session.mask) == self._succeeded:
            cache.record(self._succeeded, not why)
        if why:
            raise StepError(why)
        return self.answer

    def _replay(self, programs: Programs) -> str:
        """Run recorded programs and then `verify`. Returns why that failed, or an empty string."""
        self._context.emit({"type": "replay", "programs": len(programs)})
        for program in programs:
            try:
                result = self._run_program(parse_arguments(program))
            except CortexError as error:
                return str(error)
            if not result.ok:
                return result.error or result.status
            self.answer = output_of(result)
        return self._run_verify()

    def _run_verify(self) -> str:
        """Returns why `verify` failed, or an empty string."""
        try:
            result = run_command(self._session, self._verify_command or "", "", self._variables, self._context)
        except CortexError as error:
            result = StepResult(None, False, str(error))
        self._context.emit({"type": "verify", "ok": result.ok, "error": result.error})
        return "" if result.ok else f"verify failed: {result.error}"

    def _instructions(self, variables: Variables, *, verify_last: bool = False) -> str:
        general = [render("agents.role", name=self._agent.name)]
        if self._tools is not None:
            general.append(render("agents.tools", tools=", ".join(self._tools) or "plain Python"))
        command = self._verify_command
        verify = [render("agents.verify", command=render_text(command, variables))] if command else []
        own = [render_text(text, variables) for text in (self._agent.instructions, self._step.instructions)]
        parts = general + own + verify if verify_last else general + verify + own
        return self._session.mask("\n\n".join(filter(None, parts)))

    def _instructions_to_send(self) -> tuple[str, str]:
        """The instructions in two parts: the paragraphs that every run starts with, for the cache, and the rest."""
        verify_last = bool(PLACEHOLDER.search(self._verify_command or ""))
        whole, unfilled = (
            self._instructions(variables, verify_last=verify_last).split("\n\n")
            for variables in (self._variables, {"agent": self._agent.id})
        )
        shared = len(list(takewhile(bool, map(str.__eq__, whole, unfilled))))
        return "\n\n".join(whole[:shared]), "\n\n".join(whole[shared:])

    def _ask(self, prompt: str) -> str:
        if not (model := self._step.model or self._agent.model):
            raise StepError(NO_MODEL)
        if not prompt.strip():
            raise StepError("the prompt is empty")
        self._context.emit({"type": "prompt", "model": model, "text": prompt})
        self.answer = self._context.wait(self._converse(model, prompt))
        return self.answer

    async def _converse(self, name: str, prompt: str) -> str:
        """Let the model call its tool until it answers, within the limits on turns and tokens."""
        import pydantic_ai

        from cortex.agents.steps.prompt_cache import takes_breakpoints

        turns, tokens = self._step.max_turns or self._agent.max_turns, self._step.max_tokens or self._agent.max_tokens
        schema = tool_schema("anthropic")
        tool = pydantic_ai.Tool.from_schema(
            self._code_mode, NAME, schema["description"], schema["input_schema"], sequential=True
        )
        (shared, rest), key = self._instructions_to_send(), digest(self._agent.id, self._step.id)
        async with connected(name, self._agent.base_url, self._context, cache_key=key, continues=True) as model:
            instructions: Any = "\n\n".join(filter(None, (shared, rest)))
            if rest and takes_breakpoints(model):
                instructions = [shared, lambda: rest]  # pydantic-ai puts the breakpoint before what a function returns
            loop = pydantic_ai.Agent(model, instructions=instructions, tools=[tool], retries=2)
            limits = pydantic_ai.UsageLimits(request_limit=turns, total_tokens_limit=tokens)
            usage = pydantic_ai.RunUsage()
            try:
                async with loop.iter(prompt, usage_limits=limits, usage=usage) as run:
                    async for node in run:
                        if loop.is_call_tools_node(node) and (text := node.model_response.text):
                            self._context.emit({"type": "message", "text": text})
            except pydantic_ai.UsageLimitExceeded:
                limit = f"{tokens:,} tokens (maxTokens)" if usage.total_tokens > tokens else f"{turns} turns (maxTurns)"
                raise StepError(f"the model did not finish within {limit}") from None
            finally:
                self._context.emit(
                    {
                        "type": "usage",
                        "turns": usage.requests,
                        "tokens": usage.total_tokens,
                        "cacheReadTokens": usage.cache_read_tokens,
                        "cacheWriteTokens": usage.cache_write_tokens,
                    }
                )
            assert run.result
            if run.result.response.finish_reason == "length":
                raise StepError(f"the answer of the model {name} was cut off at its own limit")
            return run.result.output

    async def _code_mode(self, /, **given: Any) -> "str | ToolReturn":
        """The model's tool. What it returns, including a complaint about its arguments, goes to the model."""
        from cortex.agents.steps.images import tool_return

        self.calls += 1
        try:
            call = parse_arguments(given)
        except CortexError as error:
            return str(error)
        try:
            result = await asyncio.to_thread(self._run_program, call)
        except CortexError as error:  # Cortex failed, and `connected` would blame the model
            raise StepError(str(error)) from error
        if self._session.stop_reason:
            raise StepError(f"the monitor stopped the run: {self._session.stop_reason}")
        if result.ok:
            self._succeeded.append(msgspec.to_builtins(call))
        return tool_return(result) if result.images else result.text

    def _run_program(self, call: Arguments) -> Result:
        self._raise_if_over()
        self._context.emit({"type": "tool_call", "code": call.code})
        request = TurnRequest(
            call.code, call.timeout, call.atomic, call.inputs or {}, tools=self._tools, on_print=self._context.on_print
        )
        result = self._session.program(request, self._context.is_over)
        self._context.emit({"type": "tool_result", "turn": result.turn, "status": result.status, "text": result.text})
        return result

    def _raise_if_over(self) -> None:
        if why := self._context.why_over():
            raise StepError(why)
