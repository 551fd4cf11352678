"""A coding agent on the Anthropic SDK: python with_anthropic.py MODEL "TASK", in the project's directory."""

import sys

from anthropic import Anthropic

from cortex import CortexError, Session, tool_schema


def run(session: Session, arguments: dict) -> dict:
    options = {name: arguments.get(name) for name in ("timeout", "atomic", "inputs")}
    try:
        result = session.run(arguments.get("code"), **options)
    except CortexError as error:  # the model sent bad arguments, and can correct them
        return {"content": str(error), "is_error": True}
    return {"content": result.text, "is_error": not result.ok}


def solve(session: Session, model: str, task: str, max_steps: int = 50) -> str:
    client = Anthropic()
    messages = [{"role": "user", "content": task}]
    for _ in range(max_steps):
        reply = client.messages.create(
            model=model, max_tokens=8192, tools=[tool_schema("anthropic")], messages=messages
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in reply.content if block.type == "text")
        results = [{"type": "tool_result", "tool_use_id": call.id, **run(session, call.input)} for call in calls]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    raise RuntimeError(f"no answer after {max_steps} steps")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Session(".") as session:
        print(solve(session, *sys.argv[1:]))
