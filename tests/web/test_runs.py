"""A run's page over HTTP: its path, the runs that it started, its size, and "Run again"."""

import html
import re
import shutil
import threading

import pytest
from msgspec.structs import replace

from cortex.agents import repository
from cortex.agents.engine import events, records
from cortex.agents.engine.engine import Engine
from scripted_model import Call, ScriptedModel
from support import eventually
from web_server import SECRET, shell

TOKEN = "ghp_" + "a1B2" * 9
WAIT = "until test -e go; do sleep 0.05; done"
FORK = shell("fork", "echo {{input}}", route=[{"when": f"fork.stdout == {word}", "next": "last"} for word in "ab"])


def page(server, run_id):
    answer = server.user.get(f"/runs/{run_id}")
    assert answer.status_code == 200, answer.text
    return answer.text


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", markup)).split())


def taken(markup):
    return re.findall(r'class="edge[^"]* taken"[^>]*><title>(.*?)</title>', html.unescape(markup))


def again(server, run_id):
    return html.unescape(re.search(r'id="again" data-send="POST ([^"]+)', page(server, run_id))[1])


def repeated(server, address):
    run = "/api" + server.user.post(address).json()["location"]
    return eventually(lambda: (found := server.user.get(run).json())["finishedAt"] and found, 60)


def as_of_an_earlier_release(run):
    shutil.rmtree(records.details_directory(run["id"]))


def test_the_very_route_is_marked_and_explained_whatever_is_edited_later(server):
    server.save("next")
    chain = [{"agentId": "next"}, {"agentId": "absent"}]
    server.save("job", FORK, shell("skipped", "true"), shell("last", "true"), chain=chain)
    run = server.run("job", "b")
    path = [
        "Taken: manual to fork",
        "Taken: fork to last (fork.stdout == b)",
        "Taken: last to end",
        "Taken: end to next (chain)",
    ]
    assert taken(shown := page(server, run["id"])) == path
    assert 'Took route 2 to last, because fork.stdout == b held (fork.stdout was "b\\n").' in words(shown)
    assert "fork.stdout == a did not hold" in words(shown) and words(shown).count("absent was not started") == 1
    assert "Went on to skipped, because no route applied." in words(page(server, server.run("job", "c")["id"]))
    server.save("job", shell("last", "true"), FORK | {"route": []})
    assert taken(shown := page(server, run["id"])) == path and "edited since" in shown


def test_a_loop_is_counted_and_the_trigger_that_fired_is_told_from_its_twin(server, root):
    count = shell("count", "echo >> n; wc -l < n", route=[{"when": "count.stdout < 3", "next": "count"}])
    hooks = [{"type": "webhook", "secret": secret} for secret in (SECRET + "-other", SECRET)]
    hook = server.save("job", count, shell("fail", "false"), cwd=str(root), triggers=hooks)
    shown = page(server, server.finished(server.stranger.post(hook))["id"])
    assert taken(shown)[1:] == ["Taken 2 times: count to count (count.stdout < 3)", "Taken: count to fail (otherwise)"]
    assert re.findall(r"<title>([\w ]+): webhook to count", shown) == ["Not taken", "Taken"]
    assert re.findall(r'class="fold"( open)?', shown) == ["", "", "", " open"]


def test_a_run_of_an_earlier_release_shows_only_what_is_known(server):
    server.save("job", FORK, shell("middle", "echo kept"), shell("last", "true"))
    plain, in_doubt = server.run("job", "c"), server.run("job", "b")
    for run in (plain, in_doubt):
        as_of_an_earlier_release(run)
    assert "Taken: fork to middle (otherwise)" in taken(shown := page(server, plain["id"])) and "kept" in shown
    assert taken(page(server, in_doubt["id"])) == ["Taken: manual to fork", "Taken: fork to last", "Taken: last to end"]
    server.save(
        "job",
        FORK | {"route": [{"when": "fork.ok", "next": "middle"}], "next": "end"},
        shell("middle", "true"),
        shell("last", "true"),
    )
    assert "Taken: fork to middle" in taken(shown := page(server, plain["id"])) and "may have changed" in shown


def test_the_page_is_live_until_the_deepest_run_has_ended(server, root):
    server.save("inner", shell("wait", f"{WAIT}; echo broken; exit 3"), cwd=str(root))
    server.save("middle", {"id": "call", "type": "call", "agentId": "inner"})
    server.save("off", enabled=False)
    server.save("job", chain=[{"agentId": "middle"}, {"agentId": "off"}])
    run = server.run("job")
    eventually(lambda: "running inner called by middle" in words(page(server, run["id"])))
    assert 'class="run" data-live' in page(server, run["id"])
    (root / "go").touch()
    eventually(lambda: 'class="run" data-live' not in page(server, run["id"]))
    shown = words(page(server, run["id"]))
    assert "failed inner called by middle wait: exit code 3 broken" in shown and "skipped off is disabled" in shown
    (inner,) = server.runs("inner")
    server.user.delete("/api/agents/middle")
    assert "deleted middle" in words(page(server, run["id"]))
    assert "from a deleted run of middle" in page(server, inner["id"])
    (repository.directory("job") / repository.FILE).unlink()
    assert "the agent has been deleted" in page(server, run["id"])
    shutil.rmtree(repository.directory("job"))


@pytest.mark.parametrize("input", [" a\r\n\0é\n", f"use {TOKEN}", "long " * 30_000], ids=["odd", "masked", "long"])
def test_run_again_has_the_exact_input_and_starts_one_run(server, root, input):
    server.save("job", shell("keep", "cat >> kept", stdin="{{input}}"), cwd=str(root))
    address = again(server, (run := server.run("job", input))["id"])
    assert repeated(server, address)["id"] == repeated(server, address)["id"] != run["id"]
    assert (root / "kept").read_bytes() == input.encode() * 2
    assert again(server, run["id"]) != address and TOKEN not in page(server, run["id"])


def test_a_called_run_gets_its_own_input_again(server, root):
    (root / "notes").write_text(TOKEN)
    server.save("inner", shell("keep", "cat >> kept", stdin="{{input}}"), cwd=str(root))
    call = {"id": "call", "type": "call", "agentId": "inner", "input": "{{read.stdout}}"}
    server.save("job", shell("read", "cat notes"), call, cwd=str(root))
    server.run("job")
    repeated(server, again(server, server.runs("inner")[0]["id"]))
    assert (root / "kept").read_text() == TOKEN * 2


def test_a_damaged_input_is_never_used(server):
    server.save("job")
    masked, long, old_long, old = (server.run("job", text) for text in (TOKEN, *["long " * 30_000] * 2, "short"))
    address = again(server, masked["id"])
    with Engine() as engine:
        eventually(lambda: not engine._store.workflows(status="PENDING"))
        engine._client.delete_workflows([run["id"] for run in (masked, long, old_long, old)])
    for run in (old_long, old):
        as_of_an_earlier_release(run)
    assert server.user.post(address).status_code == 410
    offered = ['id="again"' in page(server, run["id"]) for run in (masked, long, old_long, old)]
    assert offered == [False, True, False, True] and "cannot be repeated exactly" in page(server, masked["id"])


def test_run_again_asks_about_a_disabled_agent_and_refuses_an_unseen_edit(server):
    server.save("job")
    address = again(server, (run := server.run("job", "x"))["id"])
    server.user.post("/api/agents/job/disable")
    asked = server.user.post(address)
    assert (asked.status_code, asked.json()) == (409, server.user.post("/ui/run?id=job").json())
    assert "has changed" not in page(server, run["id"])
    server.save("job", shell("other", "echo new"), enabled=False)
    assert server.user.post(address + "&force=true").status_code == 412 and len(server.runs("job")) == 1
    assert "The definition has changed since this run" in page(server, run["id"])
    assert repeated(server, again(server, run["id"]) + "&force=true")["output"] == "new\n"


def test_a_run_links_to_its_review_only_if_it_has_turns(server):
    server.save("job")
    assert "/session?" not in page(server, server.run("job")["id"])
    server.save("job", shell("say", "true"))
    run_id = server.run("job")["id"]
    assert re.search(rf'href="/session\?project=[\w-]+&amp;id={run_id}"', page(server, run_id))


def test_a_model_step_shows_how_far_it_has_got(server):
    seen = threading.Event()
    with ScriptedModel(
        [Call("code_mode", {"code": "print('half' + 'way')"}), lambda _: seen.wait(60) and "Done."]
    ) as model:
        server.save("job", {"id": "think", "type": "llm", "prompt": "Go"}, model="local/x", baseUrl=f"{model.url}/v1")
        started = server.user.post("/api/agents/job/run")
        waiting = "halfway Waiting for the model's answer"
        eventually(lambda: waiting in words(page(server, started.json()["runId"])), 60)
        seen.set()
        assert "Waiting for the model" not in page(server, server.finished(started)["id"])


def test_a_long_run_makes_a_short_page_and_the_rest_can_be_fetched(server):
    server.save("job")
    run = records.read(server.run("job")["id"])
    for number in range(200):
        seq = events.append(run.id, {"type": "step_started", "step": f"s{number}", "kind": "llm"})
        for count in range(300 if number == 199 else 1):
            events.append(run.id, {"type": "message", "text": f"said {number}/{count} " + "x" * 10_000})
        events.append(run.id, {"type": "step_finished", "step": f"s{number}", "ok": True})
    shown = page(server, run.id)
    assert len(shown) < 1_000_000 and "said 199/299" in shown and "events left out" in shown and "said 0/0" not in shown
    assert "said 0/0" in server.user.get(re.findall(r'data-load="([^"]+)', shown)[1]).text
    assert "said 199/150" in server.user.get(f"/runs/{run.id}?full={seq}").text


def test_the_list_of_runs_is_read_again_only_when_it_changes(server, monkeypatch):
    server.save("job")
    run = records.read(server.run("job")["id"])
    listings, real = [], records._list
    monkeypatch.setattr(records, "_list", lambda directory: listings.append(directory) or real(directory))
    eventually(lambda: (count := len(listings)) >= 0 and records.ids("job") and len(listings) == count)
    records.write(newer := replace(run, id=records.new_id("job"), created_at=run.created_at + 1))
    assert records.ids("job") == [newer.id, run.id]


def test_a_chain_that_runs_or_has_failed_is_named_beside_the_status(server, root):
    def statuses(agent, run):
        heading = re.search("<h1>Run [0-9a-f]+(.*?)</h1>", page(server, run["id"]))[1]
        listed = re.search(f'id="run-{run["id"]}"[^>]*>(.*?)</a>', server.user.get(f"/agents/{agent}").text)[1]
        return {words(heading), words(listed)}

    server.save("last", shell("wait", f"{WAIT}; exit 3"), cwd=str(root))
    server.save("next", chain=[{"agentId": "last"}])
    server.save("job", chain=[{"agentId": "next"}])
    run = server.run("job")
    assert statuses("job", run) == {"succeeded chain running"}
    (root / "go").touch()
    eventually(lambda: statuses("job", run) == {"succeeded chain failed"}, 60)
    assert "chain failed" in server.user.get("/agents").text
    server.save("last", enabled=False)
    assert statuses("next", server.run("next")) == {"succeeded"}
    server.save("next", chain=[{"agentId": "absent"}])
    assert statuses("next", server.run("next")) == {"succeeded chain failed"}
