"""A coding agent on Pydantic AI: python with_pydantic_ai.py PROVIDER:MODEL "TASK", in the project's directory."""

import sys

from pydantic_ai import Agent, ModelRetry, Tool

from cortex import CortexError, Session, tool_schema


def code_mode(session: Session) -> Tool:
    async def run(code=None, timeout=None, atomic=False, inputs=None, **_) -> str:
        try:
            return (await session.arun(code, timeout=timeout, atomic=atomic, inputs=inputs)).text
        except CortexError as error:  # the model sent bad arguments, and can correct them
            raise ModelRetry(str(error)) from None

    schema = tool_schema("anthropic")
    return Tool.from_schema(run, schema["name"], schema["description"], schema["input_schema"], sequential=True)


def solve(session: Session, model: str, task: str) -> str:
    return Agent(model, tools=[code_mode(session)], retries=3).run_sync(task).output


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Session(".") as session:
        print(solve(session, *sys.argv[1:]))
