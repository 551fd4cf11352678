"""A coding agent on the OpenAI SDK: python with_openai.py MODEL "TASK", in the project's directory."""

import json
import sys

from openai import OpenAI

from cortex import CortexError, Session, tool_schema


def run(session: Session, sent: str) -> str:
    try:
        arguments = dict(json.loads(sent))
    except (TypeError, ValueError) as error:
        return f"The arguments must be a JSON object: {error}"
    options = {name: arguments.get(name) for name in ("timeout", "atomic", "inputs")}
    try:
        return session.run(arguments.get("code"), **options).text
    except CortexError as error:  # the model sent bad arguments, and can correct them
        return str(error)


def solve(session: Session, model: str, task: str, max_steps: int = 50) -> str:
    client = OpenAI()
    messages = [{"role": "user", "content": task}]
    for _ in range(max_steps):
        reply = client.chat.completions.create(model=model, tools=[tool_schema("openai")], messages=messages)
        said = reply.choices[0].message
        if not said.tool_calls:
            return said.content or ""
        messages.append(said)
        for call in said.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": run(session, call.function.arguments)})
    raise RuntimeError(f"no answer after {max_steps} steps")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Session(".") as session:
        print(solve(session, *sys.argv[1:]))
