"""Anthropic's Messages API, for the scripted model."""

from scripted_model.script import Call, text_of

NAME, PATH = "anthropic", r"/messages$"


def tools(body):
    return {
        tool["name"]: tool.get("description", "") for tool in body.get("tools", []) if not tool.get("defer_loading")
    }


def results(body):
    blocks = [
        block for message in body["messages"] if isinstance(message["content"], list) for block in message["content"]
    ]
    return {
        block["tool_use_id"]: text_of(block.get("content", "")) for block in blocks if block["type"] == "tool_result"
    }


def whole(step, call_id, model):
    if isinstance(step, Call):
        block, stop = {"type": "tool_use", "id": call_id, "name": step.name, "input": step.arguments}, "tool_use"
    else:
        block, stop = {"type": "text", "text": step}, "end_turn"
    return {
        "id": f"msg_{call_id}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": stop,
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


def stream(step, call_id, model):
    message = whole(step, call_id, model)
    (block,) = message["content"]
    if isinstance(step, Call):
        empty, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": step.as_json}
    else:
        empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": step}
    events = {
        "message_start": {"message": {**message, "content": [], "stop_reason": None}},
        "content_block_start": {"index": 0, "content_block": empty},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]},
        "message_stop": {},
    }
    return [(name, {"type": name, **data}) for name, data in events.items()]
