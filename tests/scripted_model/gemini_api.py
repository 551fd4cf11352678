"""Gemini's generateContent API, for the scripted model."""

from scripted_model.script import Call, text_of

NAME, PATH = "gemini", r":(streamG|g)enerateContent$"


def tools(body):
    functions = [function for tool in body.get("tools", []) for function in tool.get("functionDeclarations", [])]
    return {function["name"]: function.get("description", "") for function in functions}


def results(body):
    parts = [part for content in body["contents"] for part in content["parts"]]
    answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
    return {answer.get("id", number): text_of(answer["response"]) for number, answer in enumerate(answers)}


def whole(step, call_id, model):
    is_call = isinstance(step, Call)
    part = {"functionCall": {"id": call_id, "name": step.name, "args": step.arguments}} if is_call else {"text": step}
    return {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
        "modelVersion": model,
    }


def stream(step, call_id, model):
    return [("", whole(step, call_id, model))]
