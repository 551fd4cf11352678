"""A coding agent on the Responses API: python with_openai_responses.py MODEL "TASK", in the project's directory."""

import json
import sys

from openai import OpenAI

from cortex import CortexError, Session, tool_schema


def run(session: Session, sent: str) -> str:
    try:
        return session.run(**json.loads(sent)).text  # the tool is strict, so the model sends exactly these arguments
    except (CortexError, TypeError, ValueError) as error:  # a bad value, or a server that ignores strict mode
        return f"The arguments are wrong: {error}"


def solve(session: Session, model: str, task: str, max_steps: int = 50) -> str:
    client = OpenAI()
    items = [{"role": "user", "content": task}]
    for _ in range(max_steps):
        reply = client.responses.create(model=model, tools=[tool_schema("openai-responses")], input=items)
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            return reply.output_text
        items += reply.output  # a reasoning item must go back with the call that it led to
        for call in calls:
            output = run(session, call.arguments)
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
    raise RuntimeError(f"no answer after {max_steps} steps")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Session(".") as session:
        print(solve(session, *sys.argv[1:]))
