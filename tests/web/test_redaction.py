"""Secrets in a definition show on no page, but in the editor's own text."""

import json
import re

import pytest

from cortex.agents import repository
from cortex.util.masking import MASK
from web_server import SECRET, shell

KEY, OTHER_KEY = "ghp_" + "a1B2" * 9, "ghp_" + "c3D4" * 9
STEPS = [shell("one", "true")]


def assert_masked(answer, *secrets):
    text = re.sub(r'id="saved-text".*?</textarea>', "", answer.text, flags=re.DOTALL)
    assert MASK in text and not [one for one in secrets if one[:12].lower() in text.lower()], answer.url


@pytest.mark.parametrize("secret", [KEY, "w8Kq2mZx7Lp4Rt9v"])
def test_no_page_shows_a_secret_in_a_definition(server, repo, secret):
    (repo / ".env").write_text("DB_PASSWORD=w8Kq2mZx7Lp4Rt9v\n")
    words = f"{'x' * 44} {secret}"  # the diagram cuts it short within the secret
    route = [{"when": f"one.stdout == {secret}", "next": "end"}]
    steps = [shell("one", "true", description=words, route=route), {"id": secret, "type": "end", "output": words}]
    keys = {"name": words, "description": words, "cwd": str(repo), "triggers": [{"type": "file", "paths": [words]}]}
    server.save("job", *steps, **keys)
    server.save("caller", chain=[{"agentId": "job"}], **keys)
    for path in ("/agents", "/agents/job", "/agents/job/edit", "/ui/delete?id=job"):
        assert_masked(server.user.get(path), secret)
    assert_masked(server.user.post("/ui/preview?id=job", content=repository.source("job")), secret)
    assert_masked(server.user.post("/ui/suggest", json={"document": {}, "path": ["chain", 0, "agentId"]}), secret)
    assert_masked(server.user.post("/ui/save", json={"id": "job", "name": "Mine", "steps": STEPS}), secret)
    assert server.user.get("/api/agents/job").json()["name"] == words
    server.save("job", **keys)
    assert_masked(server.user.get(f"/runs/{server.run('job')['id']}"), secret)

    broken = json.dumps({"cwd": str(repo), "steps": [shell("one", "true", next=secret)]})
    (repository.directory("job") / "agent.json").write_text(broken)
    for path in ("/agents", "/agents/job", "/agents/job/edit"):
        assert_masked(server.user.get(path), secret)
    for path in ("/ui/save?id=job", "/ui/enable?id=job", "/ui/run?id=job"):
        assert_masked(server.user.post(path, content=broken), secret)


def test_a_list_of_many_projects_is_masked_by_each_ones_secrets(server, tmp_path):
    values = [f"w8Kq{number}mZx7Lp4Rt9v" for number in range(20)]
    for number, value in enumerate(values):
        (project := tmp_path / f"project{number}").mkdir()
        (project / ".env").write_text(f"DB_PASSWORD={value}\n")
        server.save(f"job{number}", name=f"Job {value}", cwd=str(project))
    assert_masked(server.user.get("/agents"), *values)
    server.save("job0", name="Renamed")
    assert_masked(again := server.user.get("/agents"), *values)
    assert "Renamed" in again.text


@pytest.mark.parametrize("id", ["job", ""])
@pytest.mark.parametrize("damage", [b"", b","])
def test_a_conflict_shows_that_secrets_differ_but_not_the_secrets(server, id, damage):
    server.save("job", shell("one", f'deploy "{KEY}"'), name="job")
    server.user.post("/api/agents/job/disable")
    base = repository.source("job").decode()
    theirs = base.replace(SECRET, "rotated").replace("deploy", "curl /hooks/other/its-own-secret")
    (repository.directory("job") / "agent.json").write_bytes(theirs.encode() + damage)
    if damage and not id:
        base = base.replace('"name": "job"', '"id": "job"')  # a broken agent has no name to find it by
    edit = {"base": base if id else "", "text": base.replace(KEY, OTHER_KEY)}
    dialog = server.user.post(f"/ui/conflict?id={id}", json=edit)
    assert_masked(dialog, KEY, OTHER_KEY, SECRET, "rotated", "its-own-secret")
    assert re.findall(r"\+\s*&#34;(\w+)&#34;.*?← a different secret", dialog.text) == ["secret"]


@pytest.mark.parametrize("route", ["/api/agents", "/ui/save"])
def test_a_secret_in_a_name_stays_out_of_a_new_id(server, route):
    names = [f"Deploy {KEY}", f"Deploy {OTHER_KEY}", KEY]
    for name in names:
        assert server.user.post(route, json={"name": name, "steps": STEPS}).is_success
    ids = [server.user.post("/api/agents", json={"name": name, "steps": STEPS}).json()["id"] for name in names]
    assert sorted(ids) == repository.ids() and ids[1] == f"{ids[0]}-2"
    assert all(re.fullmatch(r"(deploy|agent)-[0-9a-f]{8}(-2)?", id) for id in ids)
