"""The providers' own SDKs, against scripted servers on loopback."""

import contextlib
import threading

import pytest

from agents.services import code, noul, typesafe
from agents.stepping import isolated, load, walk  # noqa: F401
from cortex.agents.steps import retries
from scripted_model import Call, Rubbish, ScriptedModel, Status
from support import free_port

MODELS = {
    "anthropic": "anthropic/claude-sonnet-4-6",
    "openai": "openai/gpt-6.1-sol",
    "openrouter": "openrouter/anthropic/claude-sonnet-4.6",
    "local": "qwen3:8b",
}
DECIDE = {"id": "v", "type": "decide", "state": "log", "questions": {"bad": {"type": "noul", "instructions": "Bad?"}}}
LLM = {"id": "ask", "type": "llm", "prompt": "Multiply."}
RUBBISH = [
    Rubbish(),
    Rubbish(b"{}"),
    Rubbish(b"[]"),
    Rubbish(b'{"choices": [], "content": 5}'),
    Rubbish(b"hi", "text/html"),
]


@pytest.fixture(params=MODELS)
def provider(request):
    return request.param


@pytest.fixture
def serve(provider, root, monkeypatch):
    @contextlib.contextmanager
    def served(step, script, then="Done."):
        with ScriptedModel(script, then=then) as model:
            url = model.url if provider == "anthropic" else f"{model.url}/v1"
            for name in ("anthropic", "openai", "openrouter"):
                monkeypatch.setenv(f"{name.upper()}_API_KEY", f"key-of-{name}")
                monkeypatch.setenv(f"{name.upper()}_BASE_URL", url if name == provider else f"{model.url}/wrong")
            yield load(step, cwd=root, model=MODELS[provider], baseUrl=url if provider == "local" else None), model

    return served


def test_a_loop_goes_on_after_429_and_5xx(provider, serve):
    with serve(LLM, [Status(429), Status(500), code("6 * 7"), Status(503), "It is 42."]) as (agent, model):
        result = walk(agent)
    assert (result.error, result.output, result.tool_calls, model.results[0][:2]) == ("", "It is 42.", 1, "42")
    sent = model.requests[0]
    assert sent.body["model"] == MODELS[provider].removeprefix(f"{provider}/")
    key = sent.headers.get("x-api-key") or sent.headers["authorization"].removeprefix("Bearer ")
    assert sent.api == {"anthropic": "anthropic", "openai": "responses"}.get(provider, "chat")
    assert key == ("none" if provider == "local" else f"key-of-{provider}")


@pytest.mark.parametrize("status", [429, 500, 401])
def test_a_lasting_error_is_named(serve, status):
    with serve(LLM, [], Status(status, {"retry-after": "3600"})) as (agent, model):
        result = walk(agent)
    assert (result.ok, f"HTTP {status}" in result.error, len(model.requests)) == (False, True, 1)


@pytest.mark.parametrize("step", [LLM, DECIDE], ids=["llm", "decide"])
def test_a_malformed_answer_fails_the_step(provider, serve, step):
    for answer in [*RUBBISH, Call("code_mode", "{not json") if provider != "anthropic" else Call("nope", {}), ""]:
        with serve(step, [], answer) as (agent, _):
            result = walk(agent)
        assert (result.ok, MODELS[provider] in result.error) == (False, True), answer


def test_structured_output(serve):
    with serve(
        DECIDE, [Status(429), "Probably.", Call("final_result", {"bad": 7}), Call("final_result", {"bad": 0.7})]
    ) as (agent, _):
        assert walk(agent).value == {"bad": noul(0.7)}


def test_cancelling_does_not_wait_for_the_model(serve):
    released = threading.Event()
    with serve(LLM, [lambda _: released.wait() and "Late."]) as (agent, model):
        result = walk(agent, is_cancelled=lambda: bool(model.requests))
        released.set()
    assert result.error == "cancelled"


def test_a_server_that_is_down(root, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    result = walk(load(LLM, cwd=root, model="local", baseUrl=f"http://127.0.0.1:{free_port()}/v1"))
    assert result.error.startswith("the model local failed: Connection error")


def test_typesafe_goes_on_after_429_and_5xx(root, monkeypatch):
    with typesafe(monkeypatch, Status(429), Status(503), {"bad": noul(0.7)}):
        assert walk(load(DECIDE, cwd=root)).value == {"bad": noul(0.7)}


@pytest.mark.parametrize(
    "answer",
    [
        *(Status(status, {"retry-after": "3600"}) for status in (401, 429, 500)),
        *RUBBISH,
        {},
        {"bad": noul(1.5)},
        {"bad": noul("yes")},
        {"bad": {"type": "new"}},
    ],
)
def test_typesafes_failures_are_never_answers(root, monkeypatch, answer):
    with typesafe(monkeypatch, answer):
        result = walk(load(DECIDE, cwd=root))
    assert (result.ok, result.value, result.error[:8]) == (False, {}, "TypeSafe")
