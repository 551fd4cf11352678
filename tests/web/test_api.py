import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from cortex.agents import repository
from cortex.web.security import RateLimit
from support import eventually
from web_server import SECRET, shell

STEPS = [{"id": "done", "type": "end", "output": "got {{input}}"}]
JSON = "application/json"


def test_a_posted_agent_gets_an_id_and_a_webhook_that_survives_posting_again(server):
    sent = {"name": "Nightly Café report!", "steps": STEPS, "triggers": [{"type": "webhook", "secret": "<generated>"}]}
    first = server.user.post("/api/agents", json=sent)
    assert (first.status_code, first.json()["id"]) == (201, "nightly-cafe-report")
    again = server.user.post("/api/agents", json=sent | {"description": "new"})
    assert (again.status_code, again.json()["webhooks"]) == (200, first.json()["webhooks"])
    assert repository.load("nightly-cafe-report").description == "new"
    assert server.finished(server.stranger.post(first.json()["webhooks"][0], content="it"))["output"] == "got it"


def test_another_name_with_the_same_slug_replaces_nothing(server):
    statuses = [
        server.user.post("/api/agents", json={"name": name, "steps": STEPS}).status_code
        for name in ("C++ build", "C build", "夜間", "週末")
    ]
    assert statuses == [201, 409, 201, 201]
    assert repository.load("c-build").name == "C++ build"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "line 1"),
        (b"[]", "one JSON object"),
        (b"\xff\xfd", "UTF-8"),
        (b"{}", "name"),
        (b'{"name": "a", "prompt": "p", "trigers": []}', "trigers"),
        (b'{"name": "a", "prompt": "p", "computer": true}', "computer"),
        (b'{"name": "\\ud800", "prompt": "p"}', "surrogate"),
        (b'{"id": "../out", "prompt": "p"}', "slug"),
    ],
)
def test_a_bad_definition_is_explained_and_not_saved(server, body, cause):
    answer = server.user.post("/api/agents", content=body)
    assert answer.status_code == 400 and cause in answer.json()["error"]
    assert repository.ids() == []


def test_an_agent_is_listed_switched_drawn_and_deleted(server):
    hook = server.save("job")
    assert [agent["id"] for agent in server.user.get("/api/agents").json()] == ["job"]
    assert server.user.get("/api/agents/job/diagram").text.startswith("flowchart")
    server.user.post("/api/agents/job/disable")
    assert server.stranger.post(hook).status_code == server.user.post("/api/agents/job/run").status_code == 409
    server.user.post("/api/agents/job/enable")
    run = server.run("job", "hello")
    assert (run["status"], run["output"], run["trigger"]) == ("succeeded", "hello", "manual")
    events = server.user.get(f"/api/runs/{run['id']}/events").json()
    assert server.user.get(f"/api/runs/{run['id']}/events?after={events[0]['seq']}").json() == events[1:] != []
    server.user.delete("/api/agents/job")
    for path in ("/api/agents/job", "/api/agents/job/runs", f"/api/runs/{run['id']}", "/agents/job"):
        assert server.user.get(path).status_code == 404


def test_a_run_is_cancelled(server):
    started = server.stranger.post(server.save("slow", shell("wait", "touch begun; sleep 600")))
    eventually((server.root / "begun").exists)
    assert server.user.post(f"/api/runs/{started.json()['runId']}/cancel").json() == {"cancelled": True}
    assert server.finished(started)["status"] == "cancelled"


@pytest.mark.parametrize(
    ("kind", "body", "input"),
    [
        (JSON, b'{"input": "caf\\u00e9"}', "café"),
        (JSON, b'\xef\xbb\xbf{"input": "marked"}', "marked"),
        (JSON, b'{"ref": "main"}', '{"ref": "main"}'),
        (JSON, b'{"input": [1]}', '{"input": [1]}'),
        (JSON, b"{broken", "{broken"),
        (JSON, b"[" * 5000, "[" * 5000),
        ("application/x-www-form-urlencoded", b'{"input": "from curl"}', "from curl"),
        ("text/plain", b'{"input": "x"}', '{"input": "x"}'),
        ("text/plain; charset=latin-1", b"caf\xe9", "café"),
        ("", b"", ""),
    ],
    ids=range(10),
)
def test_a_webhook_passes_its_body_as_text(server, kind, body, input):
    run = server.finished(server.stranger.post(server.save("echo"), content=body, headers={"content-type": kind}))
    assert (run["output"], run["trigger"]) == (input, "webhook")


def test_a_webhook_refuses_what_it_must_and_starts_nothing(server):
    hook, post = server.save("strict"), server.stranger.post
    for wrong in (hook + "x", hook[:-1], "/hooks/strict/", "/hooks/strict/ü", f"/hooks/Nobody/{SECRET}"):
        assert post(wrong).status_code == 404
    assert post(hook, content=b"x" * 8193).status_code == 413
    assert post(hook, content=iter([b"x" * 5000] * 2)).status_code == 413
    assert post(hook, content=b"\xff").status_code == 400
    assert post(hook, headers={"origin": "https://other.example"}).status_code == 403
    assert post(hook, headers={"host": "other.example"}).status_code == 403
    assert server.stranger.get(hook).status_code == 405
    assert server.runs("strict") == []
    assert server.finished(post(hook, content=b"x" * 8192, headers={"host": "tunnel.example"}))["output"] == "x" * 8192


def test_the_placeholder_is_no_secret(server):
    server.save("bare")
    definition = {"steps": STEPS, "triggers": [{"type": "webhook", "secret": "<generated>"}]}
    (repository.directory("bare") / "agent.json").write_text(json.dumps(definition))
    assert server.stranger.post("/hooks/bare/<generated>").status_code == 404


def test_a_repeated_key_runs_once_even_at_the_same_moment(server):
    hook = server.save("once", shell("count", "echo ran >> once.log"))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: server.stranger.post(hook, headers={"Idempotency-Key": "k"}), range(8)))
    assert len({server.finished(answer)["id"] for answer in answers}) == 1
    assert (server.root / "once.log").read_text() == "ran\n"


def test_the_rate_is_for_each_agent_and_wrong_secrets_use_none_of_it(server):
    hook = server.save("flooded")
    assert {server.stranger.post(hook + "x").status_code for _ in range(25)} == {404}
    answers = [server.stranger.post(hook) for _ in range(50)]
    assert {answer.status_code for answer in answers[:20]} == {202}
    assert int(next(answer for answer in answers if answer.status_code == 429).headers["retry-after"]) > 0
    accepted = [server.finished(answer) for answer in answers if answer.status_code != 429]
    assert len(server.runs("flooded")) == len(accepted)
    assert server.finished(server.stranger.post(server.save("calm")))["status"] == "succeeded"


def test_the_rate_refills_up_to_a_minute_of_calls():
    now = 0
    rate = RateLimit(2, lambda: now)
    assert [rate.wait("a") for _ in range(3)] == [0, 0, 30]
    now = 30
    assert [rate.wait("a") for _ in range(2)] == [0, 30]
    now = 9999
    assert [rate.wait("a") for _ in range(3)] == [0, 0, 30]
    assert not any(map(RateLimit(0).wait, "a" * 1000))


def test_the_answer_of_a_get_can_be_put_back(server):
    server.save("job")
    got = server.user.get("/api/agents/job").json()
    assert server.user.put("/api/agents/job", json=got).json() == got
    beside = server.user.put("/api/agents/job", json=got | {"enabled": False})
    assert beside.status_code == 400 and "definition.enabled" in beside.json()["error"]
    got["definition"] |= {"name": "Renamed", "enabled": False}
    saved = server.user.put("/api/agents/job", json=got).json()
    assert (saved["name"], saved["enabled"], saved["webhooks"]) == ("Renamed", False, got["webhooks"])


def test_warnings_and_misnamed_directories_show_in_the_api_and_on_the_pages(server):
    server.save("job", chain=[{"agentId": "gone"}])
    shutil.copytree(repository.directory("job"), stray := repository.root() / "<Bad Id>")
    try:
        job, bad = server.user.get("/api/agents").json()
        assert "agents/&lt;Bad Id&gt;" in server.user.get("/agents").text
    finally:
        shutil.rmtree(stray)
    assert job["warnings"] == [{"place": "chain[0].agentId", "message": "there is no agent gone"}]
    assert (bad["id"], bad["problems"][0]["place"]) == ("<Bad Id>", "id")
    pages = [server.user.get(path) for path in ("/agents", "/agents/job", "/agents/job/edit")]
    pages.append(server.user.post("/ui/preview?id=job", content=repository.source("job")))
    assert all("there is no agent gone" in page.text for page in pages)
