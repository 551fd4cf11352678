"""The scripted model is worth only as much as the providers' own SDKs accept it. Gemini CLI checks the fourth API."""

import json

import anthropic
import httpx2
import openai
import pytest

from scripted_model import Call, Rubbish, ScriptedModel, Status

ASKED = [{"role": "user", "content": "Go."}]


def ask_anthropic(url, streamed):
    messages = anthropic.Anthropic(base_url=url, api_key="dummy", max_retries=0).messages
    reply = _ask(messages, streamed, "get_final_message", messages=ASKED, max_tokens=9)
    return reply.content[0].input if reply.stop_reason == "tool_use" else reply.content[0].text


def ask_chat(url, streamed):
    said = _ask(_openai(url).chat.completions, streamed, "get_final_completion", messages=ASKED).choices[0].message
    return said.content or json.loads(said.tool_calls[0].function.arguments)


def ask_responses(url, streamed):
    reply = _ask(_openai(url).responses, streamed, "get_final_response", input="Go.")
    return reply.output_text or json.loads(reply.output[0].arguments)


def ask_gemini(url, streamed):
    method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    reply = httpx2.post(f"{url}/v1beta/models/scripted:{method}", json={"contents": [{"parts": [{"text": "Go."}]}]})
    (part,) = json.loads(reply.raise_for_status().text.removeprefix("data: "))["candidates"][0]["content"]["parts"]
    return part.get("text") or part["functionCall"]["args"]


def _openai(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="dummy", max_retries=0)


def _ask(resource, streamed, final, **request):
    if not streamed:
        return resource.create(model="scripted", **request)
    with resource.stream(model="scripted", **request) as stream:
        return getattr(stream, final)()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("ask", [ask_anthropic, ask_chat, ask_responses, ask_gemini])
def test_each_api_plays_every_kind_of_step(ask, streamed):
    steps = [Call("add", {"a": "ø\n"}), Status(429), Status(503), Rubbish(), lambda request: request.api]
    with ScriptedModel(steps, then="Over.") as model:
        assert ask(model.url, streamed) == {"a": "ø\n"}
        for code in ("429", "503"):
            with pytest.raises((anthropic.APIStatusError, openai.APIStatusError, httpx2.HTTPStatusError), match=code):
                ask(model.url, streamed)
        with pytest.raises((ValueError, AssertionError, RuntimeError)):
            ask(model.url, streamed)
        assert [ask(model.url, streamed) for _ in range(2)] == [ask.__name__.removeprefix("ask_"), "Over."]
    assert ["Go." in json.dumps(request.body) for request in model.requests] == [True] * 6
