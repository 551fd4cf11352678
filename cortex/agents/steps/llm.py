"""An `llm` step: a model with the one tool `code_mode`, or the programs that it has proved before."""

import asyncio
from typing import Any

import msgspec

from cortex.agents.providers import NO_MODEL
from cortex.agents.schema import Agent, LlmStep, Variables
from cortex.agents.steps import shell
from cortex.agents.steps.context import Context, StepError, StepResult
from cortex.agents.steps.program import output_of
from cortex.agents.steps.replay_cache import Programs, ReplayCache
from cortex.agents.steps.session_pool import borrowed, masked, workspace
from cortex.agents.templates import render_text
from cortex.report import arguments
from cortex.report.schema import NAME, tool_schema
from cortex.result import Result
from cortex.session.headless import Headless
from cortex.session.turn import TurnRequest
from cortex.types import CortexError
from cortex_prompts import render


def perform(agent: Agent, step: LlmStep, variables: Variables, context: Context) -> StepResult:
    with borrowed(agent, context) as session:
        job = _Job(agent, step, variables, context, session)
        try:
            output, error = job.done(), ""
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


class _Job:
    def __init__(self, agent: Agent, step: LlmStep, variables: Variables, context: Context, session: Headless) -> None:
        self._agent, self._step, self._variables, self._context, self._session = (
            agent,
            step,
            variables,
            context,
            session,
        )
        self._tools = agent.tools if step.tools is None else step.tools
        self._verify = step.verify or agent.verify
        self._prompt = session.mask(render_text(step.prompt, variables))
        self._worked: Programs = []
        self.answer, self.calls, self.was_replayed = "", 0, False

    def done(self) -> str:
        if not self._verify:
            return self._ask(self._prompt)
        task = (self._prompt, self._instructions(), self._tools)
        practice = ReplayCache(workspace(self._agent), self._agent.id, self._step.id, task)
        prompt = self._prompt
        if programs := practice.served():
            restore = self._session.savepoint()
            if not (why := self._replay(programs)):
                practice.count(programs, True)
                self.was_replayed = True
                return self.answer
            left = restore()
            self._go_on()
            practice.count(programs, False)
            self._context.emit({"type": "replay_failed", "error": why, "notRolledBack": left})
            prompt += "\n\n" + render("agents.replay_failed", why=why)
            prompt += "\n" + render("agents.not_rolled_back", what="\n".join(left)) if left else ""
        self.answer = ""
        self._ask(self._session.mask(prompt))
        why = self._verified()
        self._go_on()
        if self._worked and masked(self._worked, self._session.mask) == self._worked:
            practice.count(self._worked, not why)
        if why:
            raise StepError(why)
        return self.answer

    def _replay(self, programs: Programs) -> str:
        """Why it failed, or nothing."""
        self._context.emit({"type": "replay", "programs": len(programs)})
        for program in programs:
            try:
                result = self._run(arguments.parse(program))
            except CortexError as error:
                return str(error)
            if not result.ok:
                return result.error or result.status
            self.answer = output_of(result)
        return self._verified()

    def _verified(self) -> str:
        try:
            result = shell.run(self._session, self._verify or "", "", self._variables, self._context)
        except CortexError as error:
            result = StepResult(None, False, str(error))
        self._context.emit({"type": "verify", "ok": result.ok, "error": result.error})
        return "" if result.ok else f"verify failed: {result.error}"

    def _instructions(self) -> str:
        parts = [render("agents.role", name=self._agent.name)]
        if self._tools is not None:
            parts.append(render("agents.tools", tools=", ".join(self._tools) or "plain Python"))
        if self._verify:
            parts.append(render("agents.verify", command=render_text(self._verify, self._variables)))
        parts += (render_text(text, self._variables) for text in (self._agent.instructions, self._step.instructions))
        return self._session.mask("\n\n".join(filter(None, parts)))

    def _ask(self, prompt: str) -> str:
        if not (model := self._step.model or self._agent.model):
            raise StepError(NO_MODEL)
        if not prompt.strip():
            raise StepError("the prompt is empty")
        self._context.emit({"type": "prompt", "model": model, "text": prompt})
        self.answer = self._context.wait(self._converse(model, prompt))
        return self.answer

    async def _converse(self, name: str, prompt: str) -> str:
        import pydantic_ai

        from cortex.agents.steps.models import connected

        turns, tokens = self._step.max_turns or self._agent.max_turns, self._step.max_tokens or self._agent.max_tokens
        schema = tool_schema("anthropic")
        tool = pydantic_ai.Tool.from_schema(
            self._code_mode, NAME, schema["description"], schema["input_schema"], sequential=True
        )
        async with connected(name, self._agent.base_url) as model:
            loop = pydantic_ai.Agent(model, instructions=self._instructions(), tools=[tool], retries=2)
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
                self._context.emit({"type": "usage", "turns": usage.requests, "tokens": usage.total_tokens})
            assert run.result
            if run.result.response.finish_reason == "length":
                raise StepError(f"the answer of the model {name} was cut off at its own limit")
            return run.result.output

    async def _code_mode(self, /, **given: Any) -> str:
        self.calls += 1
        try:
            call = arguments.parse(given)
        except CortexError as error:
            return str(error)
        try:
            result = await asyncio.to_thread(self._run, call)
        except CortexError as error:  # our own fault, which must not pass for the model's
            raise StepError(str(error)) from error
        if self._session.blocker:
            raise StepError(f"the monitor stopped the run: {self._session.blocker}")
        if result.ok:
            self._worked.append(msgspec.to_builtins(call))
        return result.text

    def _run(self, call: arguments.Arguments) -> Result:
        self._go_on()
        self._context.emit({"type": "tool_call", "code": call.code})
        order = TurnRequest(call.code, call.timeout, call.atomic, call.inputs or {})
        result = self._session.program(order, self._tools, self._context.is_over)
        self._context.emit({"type": "tool_result", "turn": result.turn, "status": result.status, "text": result.text})
        return result

    def _go_on(self) -> None:
        if why := self._context.why_over():
            raise StepError(why)
