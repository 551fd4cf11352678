"""OpenAI's Responses API, for the scripted model."""

from scripted_model.script import Call, text_of

NAME, PATH = "responses", r"/responses$"


def tools(body):
    offered = [*body.get("tools", []), *(tool for item in _items(body) for tool in item.get("tools", []))]
    members = [member for tool in offered for member in tool.get("tools", [tool])]  # a namespace holds tools
    return {tool.get("name", tool["type"]): tool.get("description", "") for tool in members}


def results(body):
    outputs = [item for item in _items(body) if item.get("type", "").endswith("_call_output")]
    return {item["call_id"]: text_of(item["output"]) for item in outputs}


def whole(step, call_id, model):
    return {
        "id": f"resp_{call_id}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [{"id": f"item_{call_id}", "status": "completed", **_item(step, call_id)}],
        "parallel_tool_calls": False,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 10,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 5,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 15,
        },
    }


def stream(step, call_id, model):
    response = whole(step, call_id, model)
    (item,) = response["output"]
    place = {"output_index": 0, "item_id": item["id"]}
    if item["type"] == "message":
        empty = {"content": []}
        deltas = {
            "content_part.added": {**place, "content_index": 0, "part": {**item["content"][0], "text": ""}},
            "output_text.delta": {**place, "content_index": 0, "delta": step, "logprobs": []},
        }
    else:
        key = "arguments" if "arguments" in item else "input"
        empty, deltas = {key: ""}, {f"{item['type']}_{key}.delta": {**place, "delta": item[key]}}
    events = {
        "created": {"response": {**response, "status": "in_progress", "output": [], "usage": None}},
        "output_item.added": {"output_index": 0, "item": {**item, **empty, "status": "in_progress"}},
        **deltas,
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": response},
    }
    return [
        (f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **data})
        for number, (name, data) in enumerate(events.items())
    ]


def _items(body):
    return body["input"] if isinstance(body["input"], list) else []


def _item(step, call_id):
    if not isinstance(step, Call):
        part = {"type": "output_text", "text": step, "annotations": []}
        return {"type": "message", "role": "assistant", "content": [part]}
    call = {"call_id": call_id, "name": step.name, **({"namespace": step.namespace} if step.namespace else {})}
    if isinstance(step.arguments, str):
        return {"type": "custom_tool_call", **call, "input": step.arguments}
    return {"type": "function_call", **call, "arguments": step.as_json}
