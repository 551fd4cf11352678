"""OpenAI's Chat Completions API, for the scripted model."""

from scripted_model.script import Call, text_of

NAME, PATH = "chat", r"/chat/completions$"


def tools(body):
    functions = [tool[tool["type"]] for tool in body.get("tools", [])]
    return {function["name"]: function.get("description", "") for function in functions}


def results(body):
    return {said["tool_call_id"]: text_of(said["content"]) for said in body["messages"] if said["role"] == "tool"}


def whole(step, call_id, model):
    if isinstance(step, Call):
        call = {"id": call_id, "type": "function", "function": {"name": step.name, "arguments": step.as_json}}
        said, finish = {"content": None, "tool_calls": [call]}, "tool_calls"
    else:
        said, finish = {"content": step}, "stop"
    return {
        "id": f"chatcmpl_{call_id}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": {"role": "assistant", **said}, "finish_reason": finish}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
    }


def stream(step, call_id, model):
    chunk = {**whole(step, call_id, model), "object": "chat.completion.chunk"}
    (choice,), usage = chunk.pop("choices"), chunk.pop("usage")
    for call in choice["message"].get("tool_calls", []):
        call["index"] = 0
    first = {"index": 0, "delta": choice["message"], "finish_reason": None}
    last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    return [("", {**chunk, "choices": [first]}), ("", {**chunk, "choices": [last], "usage": usage}), ("", "[DONE]")]
