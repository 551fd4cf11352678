"""Which API a step's requests go to, how they are retried, and what they ask to be cached. The SDKs are real."""

import contextlib
import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from agents.services import code, noul, typesafe
from agents.stepping import isolated, load, walk  # noqa: F401
from cortex.agents.engine import records, workflow
from cortex.agents.engine.engine import Engine
from cortex.agents.steps import basic, models, retries
from cortex.cli.decide import decide
from sample_images import png
from saved_agents import save
from scripted_model import Call, Dropped, Rubbish, ScriptedModel, Status, anthropic_api, chat_api, responses_api
from support import cortex, eventually

CLAUDE, CHAT, CODEX = "anthropic/claude-sonnet-4-6", "openai/gpt-4.1", "openai/gpt-5.1-codex"
ROUTED = "openrouter/anthropic/claude-sonnet-4.6"
LLM = {"id": "ask", "type": "llm", "prompt": "Work."}
DECIDE = {
    "id": "v",
    "type": "decide",
    "state": "{{input}}",
    "questions": {"bad": {"type": "noul", "instructions": "?"}},
}
ANSWER = Call("final_result", {"bad": 0.7})

pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.001)
    monkeypatch.setattr(retries, "LONGEST_WAIT", 0.02)


@pytest.fixture
def serve(monkeypatch):
    @contextlib.contextmanager
    def served(script=(), **options):
        with ScriptedModel(script, **options) as model:
            monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url)
            for name in ("OPENAI", "OPENROUTER"):
                monkeypatch.setenv(f"{name}_BASE_URL", f"{model.url}/v1")
            yield model

    return served


def refusal(status, message, headers=None, **fields):
    return Status(status, headers or {}, {"message": message, **fields})


def body(data):
    return Rubbish(json.dumps(data).encode())


def stream(events):
    text = "".join(f"event: {name}\ndata: {json.dumps(data)}\n\n" for name, data in events)
    return Rubbish(text.encode(), "text/event-stream")


def events(result, kind):
    return [event for event in result.events if event["type"] == kind]


def apis(model):
    return [request.api for request in model.requests]


def test_a_models_name_chooses_the_api(root, serve):
    responses = "gpt-5-codex gpt-5.1-codex-mini codex-mini-latest gpt-5.2-pro-2025-12-11 o3-pro o4-mini-deep-research"
    responses += " computer-use-preview gpt-daybreak-red-latest gpt-6.1-sol gpt-9-codex gpt-9.1-pro"
    chat = "gpt-4o gpt-5 o3 ft:gpt-4.1:acme:my-pro:1 gemini-2.5-pro deepseek-v4-pro gpt-oss-120b my-codex"
    expected = dict.fromkeys(responses.split(), "responses") | dict.fromkeys(chat.split(), "chat")
    with serve(then=ANSWER) as model:
        for name in expected:
            assert walk(load(DECIDE, cwd=root, model=f"openai/{name}")).value == {"bad": noul(0.7)}
    assert {request.body["model"]: request.api for request in model.requests} == expected
    assert [request.body["model"] for request in model.requests if request.body.get("truncation") == "auto"] == [
        "computer-use-preview"
    ]


def test_at_openai_itself_a_new_name_goes_to_responses_and_chat_gets_a_cache_key(root, serve, monkeypatch):
    with serve() as model:
        monkeypatch.setitem(models.URLS, "openai", f"{model.url}/v1")
        for name in ("nova-1", "gpt-4.1", "gpt-6.1-sol"):
            assert walk(load(LLM, cwd=root, model=f"openai/{name}")).ok
    assert apis(model) == ["responses", "chat", "responses"]
    assert all(request.body["prompt_cache_key"] for request in model.requests)
    assert ["prompt_cache_breakpoint" in json.dumps(request.body) for request in model.requests] == [False, False, True]


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        (
            "nova",
            refusal(404, "This model is only supported in v1/responses and not in v1/chat/completions."),
            "responses",
        ),
        ("nova", refusal(404, "This is not a chat model and thus not supported in this endpoint."), "responses"),
        ("nova", refusal(400, "Not accessible via this endpoint", code="unsupported_api_for_model"), "responses"),
        ("gpt-5-codex", Status(404), "chat"),
        ("gpt-5-codex", Status(501), "chat"),
        ("gpt-5-pro", body({"error": "Unexpected endpoint or method. (POST /v1/responses)"}), "chat"),
        ("gpt-6.1-sol", Status(405), "chat"),
    ],
)
def test_a_server_that_turns_one_api_down_gets_the_other(root, serve, name, first, second):
    with serve([first, Status(429), code("6 * 7")]) as model:
        result = walk(load(LLM, cwd=root, model=f"openai/{name}"))
    assert (result.error, model.results[0][:2], apis(model)[1:]) == ("", "42", [second] * 3)
    assert apis(model)[0] != second
    assert second != "chat" or model.requests[-1].body.keys() <= {"model", "messages", "tools", "tool_choice", "stream"}


@pytest.mark.parametrize("name", [CODEX, "openai/gpt-9-codex", "openai/gpt-6.1-sol"])
def test_reasoning_and_images_go_back_through_responses(root, serve, name):
    (root / "a.png").write_bytes(png())
    reply = responses_api.whole(code("view('a.png')"), "call_1", "m")
    reply["output"].insert(0, {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"})
    with serve([body(reply)]) as model:
        assert walk(load(LLM, cwd=root, model=name)).ok
    sent = model.requests[1].body
    assert [item.get("type") for item in sent["input"][1:4]] == ["reasoning", "function_call", "function_call_output"]
    assert (sent["store"], sent["input"][-1]["content"][-1]["type"]) == (False, "input_image")
    assert (sent["include"], sent["input"][1]["encrypted_content"]) == (["reasoning.encrypted_content"], "sealed")


HALF = anthropic_api.stream(code("sh('echo x >> log')"), "call_0", "m")[:4]
BROKEN_CHOICE = chat_api.whole("Half an ans", "0", "m")
BROKEN_CHOICE["choices"][0] |= {"finish_reason": "error", "error": {"code": 502, "message": "Provider disconnected"}}
FAILED = responses_api.whole("", "0", "m") | {"status": "failed", "output": []}
PASSING = {
    CLAUDE: [stream([*HALF, ("error", {"type": "error", "error": {"type": "overloaded_error"}})]), stream(HALF)],
    CHAT: [body({"error": {"type": "server_error", "message": "Try again"}}), body(BROKEN_CHOICE)],
    CODEX: [
        body(FAILED | {"error": {"code": one, "message": "No"}}) for one in ("server_error", "rate_limit_exceeded")
    ],
    ROUTED: [body({"error": {"code": 429, "message": "Rate-limited upstream"}}), body(BROKEN_CHOICE)],
}


@pytest.mark.parametrize("name", PASSING)
def test_a_step_outlasts_failures_that_pass_and_repeats_no_program(root, serve, name):
    failures = [*(Status(status, {}) for status in (429, 500, 502, 503, 504, 529, 408)), Dropped(), *PASSING[name]]
    with serve([code("sh('echo x >> log')"), *failures]) as model:
        result = walk(load(LLM, cwd=root, model=name, maxTurns=2))
    assert (result.error, result.output, (root / "log").read_text()) == ("", "Done.", "x\n")
    assert all(request.body == model.requests[1].body for request in model.requests[2:])
    waits = events(result, "retry")
    assert [wait["attempt"] for wait in waits] == list(range(1, len(failures) + 1))
    assert f"{name} answered HTTP 429" in waits[0]["text"]


def test_decisions_outlast_them_too(root, serve, monkeypatch):
    with serve([Status(529)] * 8, then=ANSWER):
        by_model = walk(load(DECIDE, cwd=root, model=CLAUDE))
    with typesafe(monkeypatch, *[Status(429), Status(503, {})] * 4, {"bad": noul(0.7)}):
        by_service = walk(load(DECIDE, cwd=root))
    for result in (by_model, by_service):
        assert (result.value, len(events(result, "retry"))) == ({"bad": noul(0.7)}, 8)


@pytest.mark.parametrize(
    ("name", "answer", "words"),
    [
        (CHAT, refusal(401, "Incorrect API key", code="invalid_api_key"), "Incorrect API key"),
        (CHAT, refusal(429, "You exceeded your quota", code="insufficient_quota"), "insufficient_quota"),
        (
            CHAT,
            refusal(429, "Request too large for gpt-4.1 on tokens per min", code="rate_limit_exceeded"),
            "too large",
        ),
        (CHAT, refusal(500, "Broken for good", {"x-should-retry": "false"}), "for good"),
        (CHAT, body({"error": {"code": "insufficient_quota", "message": "Pay up"}}), "Pay up"),
        (CODEX, refusal(404, "The model does not exist", code="model_not_found"), "does not exist"),
        (CODEX, refusal(400, "Input is too long", code="context_length_exceeded"), "too long"),
        (
            CLAUDE,
            refusal(429, "Cap", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
            "Cap",
        ),
        (ROUTED, body({"error": {"code": 402, "message": "Insufficient credits"}}), "credits"),
    ],
)
def test_a_permanent_error_fails_at_once_with_its_cause(root, serve, name, answer, words):
    with serve([answer], then=ANSWER) as model:
        result = walk(load(DECIDE, cwd=root, model=name))
    assert (words in result.error, len(model.requests)) == (True, 1), result.error


def planned_wait(root, step, **keys):
    """The first wait of a step that is cancelled as soon as it announces one."""
    seen = []
    result = walk(load(step, cwd=root, **keys), seconds=7200, events=seen, is_cancelled=lambda: bool(seen))
    assert result.error == "cancelled"
    return seen[0]["seconds"]


def test_a_wait_is_as_long_as_the_service_asks_and_cancelling_ends_it(root, serve, monkeypatch):
    for headers in ({"retry-after": "900"}, {"retry-after": "900.5"}, {"retry-after-ms": "900000", "retry-after": "1"}):
        with serve(then=Status(429, headers)):
            assert 900 <= planned_wait(root, DECIDE, model=CHAT) <= 902
    with serve(then=Status(529, {"retry-after": formatdate(time.time() + 900, usegmt=True)})):
        assert 700 <= planned_wait(root, DECIDE, model=CLAUDE) <= 902
    with typesafe(monkeypatch, Status(503, {"retry-after": "900"})):
        assert 900 <= planned_wait(root, DECIDE) <= 902


def test_a_wait_that_is_longer_than_the_step_has_is_not_begun(root, serve):
    with serve(then=Status(429, {"retry-after": "3600"})) as model:
        result = walk(load(DECIDE, cwd=root, model=CHAT))
    assert ("HTTP 429" in result.error, "a wait of 3600 s" in result.error, len(model.requests)) == (True, True, 1)


def test_when_time_runs_out_the_error_names_the_last_status(root, serve, monkeypatch):
    seen = []
    # The time runs out once two waits are logged, however slow the machine is.
    monkeypatch.setattr(retries.Context, "seconds_left", property(lambda _: 60 if len(seen) < 2 else 0))
    with serve([Status(429)], then=Status(503)):
        result = walk(load(DECIDE, cwd=root, model=CHAT), events=seen)
    assert result.error.startswith(f"timed out while retrying: the model {CHAT} answered HTTP 503")


def test_a_run_that_times_out_keeps_that_cause(root, serve, monkeypatch):
    with serve(then=Status(503)) as model:
        # The engine's clock jumps an hour once the model has failed twice.
        clock = SimpleNamespace(time=lambda: time.time() + 3600 * (len(model.requests) > 1))
        for module in (basic, workflow):
            monkeypatch.setattr(module, "time", clock)
        save(root, "job", DECIDE, model=CHAT)
        with Engine() as engine, engine.serve():
            run_id = engine.start("job")
            eventually(lambda: records.read(run_id).status == "timeout", 120)
    assert f"timed out after 1800 s while retrying: the model {CHAT} answered HTTP 503" in records.read(run_id).error
    assert "v is waiting 0.0 s to retry, because" in cortex(root, "agent", "runs", "job", run_id).stdout


def test_cortex_decide_says_why_it_waits(root, serve, monkeypatch):
    monkeypatch.chdir(root)
    with serve([Status(429), ANSWER]):
        done = CliRunner().invoke(decide, ["--state", "s", "--noul", "bad: Is it?", "--model", CHAT])
    assert f"to retry, because the model {CHAT} answered HTTP 429" in done.stderr
    assert done.stdout.startswith("bad")


def test_an_outage_does_not_cost_the_images_but_a_server_that_fails_on_them_does(root, serve):
    (root / "a.png").write_bytes(png())

    def text_only(request):
        return Status(500) if "image_url" in json.dumps(request.body) else "Done."

    for script, then, is_kept in (([Status(500)] * 6, "Done.", True), ([], text_only, False)):
        with serve([code("view('a.png')"), *script], then=then) as model:
            assert walk(load(LLM, cwd=root, model="openai/llama")).ok
        assert ("image_url" in json.dumps(model.requests[-1].body)) == is_kept


def marked(data):
    """The blocks that hold a cache breakpoint."""
    inner = data.values() if isinstance(data, dict) else data if isinstance(data, list) else []
    own = [data] if isinstance(data, dict) and "cache_control" in data else []
    return own + [block for value in inner for block in marked(value)]


def unmarked(data):
    if isinstance(data, dict):
        return {key: unmarked(value) for key, value in data.items() if key != "cache_control"}
    return [*map(unmarked, data)] if isinstance(data, list) else data


@pytest.mark.parametrize("name", [CLAUDE, ROUTED])
def test_claude_caches_the_tool_the_shared_instructions_and_the_conversation(root, serve, name):
    agent = load(LLM, cwd=root, model=name, instructions="Long rules.\n\nRun {{run}}.", verify="test -n {{input}}")
    with serve([code("1"), code("2"), code("'last'")]) as model:
        assert walk(agent, "a", run="one").ok and walk(agent, "b", run="two").ok
    bodies = [request.body for request in model.requests]
    for sent in bodies:
        assert marked(sent["tools"]) and marked(sent["messages"][-1]) and len(marked(sent)) <= 4
    shared = [marked(sent.get("system", sent["messages"]))[0] for sent in bodies]
    assert shared[0]["text"].endswith("Long rules.") and all(block == shared[0] for block in shared)
    assert all(sent["tools"] == bodies[0]["tools"] for sent in bodies)
    assert all(words in json.dumps(bodies[-1]) for words in ("Run two.", "test -n b"))
    if name == CLAUDE:
        before, after = (json.dumps(unmarked(sent["messages"])) for sent in bodies[2:4])
        assert after.startswith(before[:-1])


@pytest.mark.parametrize("name", [CLAUDE, ROUTED, "openrouter/google/gemini-2.5-pro"])
def test_a_decision_caches_its_questions_and_not_its_state(root, serve, name):
    with serve(then=ANSWER) as model:
        assert walk(load(DECIDE, cwd=root, model=name), "a build log").ok
    cached = json.dumps(marked(model.requests[0].body))
    assert ("The questions:" in cached, "a build log" in cached) == (True, False)


def test_cache_fields_go_only_where_they_are_taken(root, serve):
    with serve() as model:
        for name in (CODEX, CODEX, CHAT, "openrouter/qwen/qwen3"):
            assert walk(load(LLM, cwd=root, model=name), run=str(len(model.requests))).ok
    first, again, *others = (request.body for request in model.requests)
    assert (first == again, len(first["prompt_cache_key"]) <= 64) == (True, True)
    assert not any("cache_control" in sent or "prompt_cache" in sent for sent in map(json.dumps, others))
    with serve([refusal(400, "system.0.cache_control: Extra inputs are not permitted")], then=ANSWER) as model:
        assert walk(load(DECIDE, cwd=root, model=CLAUDE)).ok
    assert [bool(marked(request.body)) for request in model.requests] == [True, False]


def cached_answer(name):
    """An answer of 5 tokens to a prompt of 1,000, of which 900 were read from the cache, as each API reports that."""
    if name == CLAUDE:
        sent = anthropic_api.stream("Done.", "1", "claude-sonnet-4-6")
        sent[0][1]["message"]["usage"] |= {"cache_read_input_tokens": 900, "cache_creation_input_tokens": 90}
        return stream(sent)
    api, sent = (responses_api, "input") if name == CODEX else (chat_api, "prompt")
    reply = api.whole("Done.", "1", name.partition("/")[2])
    reply["usage"] |= {f"{sent}_tokens": 1000, f"{sent}_tokens_details": {"cached_tokens": 900}, "total_tokens": 1005}
    return body(reply)


@pytest.mark.parametrize("name", [CLAUDE, CHAT, CODEX, ROUTED])
def test_cached_tokens_count_once(root, serve, name):
    with serve(then=cached_answer(name)):
        within, over = (walk(load(LLM, cwd=root, model=name, maxTokens=most)) for most in (1005, 1004))
    (usage,) = events(within, "usage")
    assert (usage["tokens"], usage["cacheReadTokens"], usage["cacheWriteTokens"]) == (1005, 900, 90 * (name == CLAUDE))
    assert (within.error, "maxTokens" in over.error) == ("", True)
