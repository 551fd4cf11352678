import json
import re
from pathlib import Path

import pytest

from cortex import Session
from cortex.agents import repository
from cortex.agents.engine import records
from cortex.fabric import project_fabric
from cortex.util.masking import MASK
from cortex.web.state import key_of
from scripted_model import Call, ScriptedModel
from support import make_files
from web_server import MARKUP, shell


def test_only_known_projects_can_be_chosen(server, repo):
    for project in (key_of(str(repo)), str(repo), ".."):
        assert server.user.get("/turns", params={"project": project}).status_code == 404


def test_a_turn_shows_its_verdicts_and_diff_but_no_secret_file(ask, repo):
    make_files(repo, {"a b.sql": "-- old remark\n", ".env": "NAME=hidden-value\n"})
    with Session(repo, approve=lambda _: True) as session:
        turn = session.run("write('a b.sql', '++ new\\n'); sh('echo B=1 >> .env'); sh('git push --force origin main')")
    page = ask(f"/turns/{turn.turn}").text
    assert '<span class="removed">--- old remark</span><span class="added">+++ new</span>' in page
    assert '">a b.sql</code>' in page and "force-push" in page
    assert "A secret file" in page and "hidden-value" not in page


def test_a_turn_counts_pythons_own_reads_and_names_a_moved_file(ask, repo, session):
    make_files(repo, {"old": "text"})
    turn = session.run("import zipapp; fs.move('old', 'new name')").turn
    page = ask(f"/turns/{turn}").text
    assert "Reads not listed" in page and "zipapp.cpython" not in page
    assert '">new name</code>' in page and '">old</code> → ' in page


def test_undo_spares_later_work_unless_forced(ask, repo, session):
    turn = session.run("write('a.txt', 'one')").turn
    (repo / "a.txt").write_text("mine")
    refused = ask(f"/ui/turns/{turn}/undo", "POST")
    assert refused.status_code == 409 and "a.txt" in refused.json()["error"]
    assert (repo / "a.txt").read_text() == "mine"
    assert ask(f"/ui/turns/{turn}/undo", "POST", force=True).json()["changed"] == ["a.txt"]
    assert not (repo / "a.txt").exists() and "Undone by turn" in ask(f"/turns/{turn}").text


def test_an_undo_and_its_refusal_mask_secrets(ask, repo, session):
    token = "ghp_" + "a1B2" * 9
    make_files(repo, {"save.sh": f"echo one > {token}.txt"})
    turn = session.run("sh('sh save.sh')").turn
    (repo / f"{token}.txt").write_text("mine")
    refusal = ask(f"/ui/turns/{turn}/undo", "POST").json()["error"]
    summary = ask(f"/ui/turns/{turn}/undo", "POST", force=True).json()["text"]
    for text in (refusal, summary):
        assert MASK in text and token not in text


def test_an_approval_lets_one_retry_pass_unless_it_is_withdrawn(ask, session):
    program = "sh('true', unconfined=True).ok"
    for methods, status in ((["POST", "DELETE"], "denied"), (["POST"], "ok")):
        assert session.run(program).status == "denied"
        (permit,) = re.findall(r'id="allow-(\w+)"', ask("/turns").text)
        assert all(ask(f"/ui/permits/{permit}", method).is_success for method in methods)
        assert session.run(program).status == status
    assert "Waiting for approval" not in ask("/turns").text


def test_older_turns_are_a_page_away(ask, session):
    turns = [session.run("1").turn for _ in range(52)]
    pages = [re.findall(r'id="turn-(\d+)"', ask("/turns", skip=skip).text) for skip in (0, 50)]
    assert list(map(int, pages[0] + pages[1])) == turns[::-1]
    assert ask(f"/turns/{1 << 70}").status_code == 404 and ask("/turns", skip="x").status_code == 400


def test_reflexes_show_rules_the_monitor_and_the_fabric(ask, repo):
    make_files(repo, {"cortex.toml": '[reflexes]\ndeny = ["make deploy*"]\n'})
    with Session(repo) as session:
        for program in ["sh('git push --force origin main')", *["sh('ls missing')"] * 5]:
            session.run(program)
    with project_fabric(repo) as fabric:
        for _ in range(9):
            fabric.observe("R", {"lang": "en"}, "coder")
    page = ask("/reflexes").text
    for expected in ("make deploy*", "1 hit<", ">nudge<", "lang: en", "0.90</td>", ">hardened<"):
        assert expected in page


def test_a_run_shows_what_the_model_did_and_links_what_it_called(server):
    server.save("helper")
    with ScriptedModel([Call("code_mode", {"code": "6 * 7"}), "It is forty-two."]) as model:
        steps = {"id": "think", "type": "llm", "prompt": "Go"}, {"id": "tell", "type": "call", "agentId": "helper"}
        server.save("thinker", *steps, model="local/scripted", baseUrl=f"{model.url}/v1")
        run = server.run("thinker")
    assert run["status"] == "succeeded", run["error"]
    page = server.user.get(f"/runs/{run['id']}").text
    assert "It is forty-two." in page and '<span class="mi">6</span>' in page
    for link in (r"/runs/helper-\w+", r"/turns/\d+\?project=[\w-]+"):
        assert server.user.get(re.search(link, page)[0]).status_code == 200


def test_an_event_of_an_unknown_type_is_passed_on_with_its_keys(server):
    server.save("job")
    run_id = server.run("job")["id"]
    log = Path(records.path(run_id, ".events.jsonl"))
    stored = [json.loads(line) for line in log.read_text().splitlines()]
    stored.insert(2, {"type": "from_elsewhere", "colour": "mauve", "time": 1.5})
    log.write_text("".join(json.dumps(event) + "\n" for event in stored))
    answered = server.user.get(f"/api/runs/{run_id}/events").json()
    assert [event | {"seq": 0} for event in stored] == [event | {"seq": 0} for event in answered]
    assert "colour: mauve" in server.user.get(f"/runs/{run_id}").text


def test_broken_settings_are_named(ask, repo):
    make_files(repo, {"cortex.toml": "mdoe = 1"})
    assert "mdoe" in ask("/reflexes").text


def test_text_stays_text_on_every_page(server, tmp_path):
    (root := tmp_path / MARKUP).mkdir()
    route = [{"when": "say.stdout contains '<img id=planted>'", "next": "end"}]
    step = shell("say", "echo {{input}}", description="<img id=planted>", route=route)
    server.save("marked", step, name=MARKUP, description=MARKUP, cwd=str(root))
    run = server.run("marked", MARKUP)
    with Session(root, id=MARKUP) as session:
        turn = session.run(f"m = {MARKUP!r}; write(m, m); print(m); sh(['echo', m, '\u202e'], unconfined=True)").turn
    with project_fabric(root) as fabric:
        fabric.observe("R", {MARKUP: MARKUP}, MARKUP)
    of_project = [f"{path}?project={key_of(str(root))}" for path in ("/turns", f"/turns/{turn}", "/reflexes")]
    for path in ("/", "/agents/marked", "/agents/marked/edit", f"/runs/{run['id']}", f"/agents/{MARKUP}", *of_project):
        page = server.user.get(path).text
        assert "&lt;img" in page and "<img id" not in page and "\u202e" not in page, path


@pytest.mark.parametrize("content", [b"", b"{", b"\xff\xfe\xfd", b'{"steps": [{"id": "\\ud800"}]}'])
def test_a_broken_definition_hides_no_other_and_can_be_edited(server, content):
    server.save("sound")
    make_files(repository.directory("broken"), {"agent.json": content})
    for path in ("/agents", "/agents/broken", "/agents/broken/edit", "/turns", "/api/agents"):
        assert server.user.get(path).status_code == 200
    assert [bool(agent["problems"]) for agent in server.user.get("/api/agents").json()] == [True, False]


def test_the_editor_overwrites_no_change_that_it_has_not_seen(server):
    server.save("edited")
    version = re.search(r"version=(\w+)", server.user.get("/agents/edited/edit").text)[1]
    server.save("edited", name="From elsewhere")
    mine, address = {"name": "Mine", "prompt": "p"}, f"/ui/save?id=edited&version={version}"
    assert server.user.post(address, json=mine).status_code == 409
    assert server.user.post("/ui/save", json=mine | {"name": "Edited"}).json()["location"] != "/agents/edited"
    assert repository.load("edited").name == "From elsewhere"
    server.user.post(f"{address}&force=true", json=mine)
    assert repository.load("edited").name == "Mine"
