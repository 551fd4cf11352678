"""Saving from the editor and the API, and the buttons of an agent's page."""

import html
import json
import re

import pytest

from cortex.agents import repository
from web_server import SECRET, shell

STEPS = [shell("one", "true")]
HOOK, CRON = {"type": "webhook"}, {"type": "cron", "schedule": "@daily"}


def request_in(answer, start):
    """The URL that a button in some HTML sends to."""
    return html.unescape(re.search(rf'data-send="POST ({start}[^"]*)"', answer.text)[1])


def edit(server, id, **keys):
    address = request_in(server.user.get(f"/agents/{id}/edit"), "/ui/save")
    assert server.user.post(address, json={"steps": STEPS, **keys}).status_code == 200


def secrets(id):
    return [one.secret for one in repository.load(id).triggers if one.type == "webhook"]


def conflict(server, id, base, mine):
    return server.user.post(f"/ui/conflict?id={id}", json={"base": base, "text": json.dumps(mine)})


def test_no_edit_changes_the_address_of_a_webhook(server):
    server.save("job", triggers=[HOOK, HOOK])
    first, second = secrets("job")
    for triggers in ([HOOK, HOOK], [CRON, HOOK | {"secret": ""}, HOOK | {"secret": "<generated>"}]):
        edit(server, "job", name="Renamed", triggers=triggers)
        assert secrets("job") == [first, second]
    edit(server, "job", triggers=[HOOK | {"secret": second}, HOOK, HOOK])
    assert secrets("job")[:2] == [second, first] and len(set(secrets("job"))) == 3
    assert "keeps its address" in server.user.post("/ui/preview?id=job", json={"prompt": "p", "triggers": [HOOK]}).text
    assert "stops working" in server.user.post("/ui/preview?id=job", json={"prompt": "p"}).text


@pytest.mark.parametrize("damage", [(b'"steps"', b'"stepz"'), (b'"steps"', b"steps")])
def test_fixing_a_broken_file_keeps_the_address(server, damage):
    server.save("job")
    (repository.directory("job") / "agent.json").write_bytes(repository.source("job").replace(*damage))
    edit(server, "job", triggers=[HOOK])
    assert secrets("job") == [SECRET]


def test_a_new_agent_that_is_saved_twice_keeps_its_address(server):
    mine = {"name": "Twice", "steps": STEPS, "triggers": [HOOK]}
    server.user.post("/ui/save", json=mine)
    before = secrets("twice")
    assert server.user.post("/ui/save", json=mine).status_code == 409
    assert server.user.post(request_in(conflict(server, "", "", mine), "/ui/save"), json=mine).status_code == 200
    assert secrets("twice") == before


def test_replacing_needs_the_version_that_the_diff_showed(server):
    server.save("job")
    base, mine = repository.source("job").decode(), {"steps": STEPS}
    server.user.post("/api/agents/job/disable")
    dialog = conflict(server, "job", base, mine)
    assert re.findall(r'class="added">\+\s*([^<]*)', html.unescape(dialog.text))[-1] == '"enabled": false'
    assert dialog.text.count('class="removed"') == 1  # the file's new layout is no change
    server.save("job", name="Later still")
    assert server.user.post(request_in(dialog, "/ui/save"), json=mine).status_code == 412
    assert repository.load("job").name == "Later still"


NAMES = [
    "日報 1",
    "Отчёт 1",
    "1",
    "日報",
    "C++",
    "C#",
    "Go 🚀",
    "Go 🔥",
    "Go",
    "x" * 64 + "a",
    "x" * 64 + "b",
    "x" * 64,
]


def test_different_names_get_different_ids_and_the_same_name_the_same(server):
    first, again = (
        [server.user.post("/api/agents", json={"name": name, "steps": STEPS}) for name in NAMES] for _ in range(2)
    )
    assert {answer.status_code for answer in first} == {201} and {answer.status_code for answer in again} == {200}
    assert [repository.load(answer.json()["id"]).name for answer in again] == NAMES
    assert len(repository.ids()) == len(NAMES)


def test_the_editor_never_replaces_an_agent_with_another_name(server):
    names = [*NAMES, "C", "go", "Go!", "Gö"]
    for name in names:
        assert server.user.post("/ui/save", json={"name": name, "steps": STEPS}).status_code == 200
    assert sorted(repository.load(id).name for id in repository.ids()) == sorted(names)
    mine = {"id": "c", "name": "Mine", "steps": STEPS}
    assert "belongs to another agent, C++" in server.user.post("/ui/preview", json=mine).text
    answers = server.user.post("/ui/save?force=true", json=mine), conflict(server, "", "", mine)
    assert [answer.status_code for answer in answers] == [400, 400] and repository.load("c").name == "C++"


def test_a_renamed_agent_is_not_replaced_by_one_with_its_old_name(server):
    sent = {"name": "日報 1", "steps": STEPS}
    old = server.user.post("/api/agents", json=sent).json()["id"]
    edit(server, old, name="Renamed")
    assert [server.user.post("/api/agents", json=sent).status_code for _ in range(2)] == [201, 200]
    assert repository.load(old).name == "Renamed"


@pytest.mark.parametrize(("name", "id"), [("日報 1", "1"), ("C#", "c"), ("Go 🚀", "go"), ("x" * 70, "x" * 64)])
def test_an_agent_under_the_id_of_an_earlier_release_is_still_replaced(server, name, id):
    server.save(id, name=name)
    answer = server.user.post("/api/agents", json={"name": name, "steps": STEPS, "triggers": [HOOK]})
    assert (answer.status_code, repository.ids(), secrets(id)) == (200, [id], [SECRET])


def test_deleting_names_the_agents_that_call_it_or_chain_to_it(server):
    call, chain = {"id": "c", "type": "call", "agentId": "job"}, [{"agentId": "job"}]
    server.save("job", chain=chain)
    assert "other agent" not in server.user.get("/ui/delete?id=job").text
    server.save("caller", call, name="The caller")
    server.save("both", call, chain=chain)
    server.save("unrelated", chain=[{"agentId": "both"}])
    server.save("broken")
    (repository.directory("broken") / "agent.json").write_text(json.dumps({"chain": chain, "steps": 1}))
    assert re.findall(r'href="/agents/(\w+)">(.*)</a>\s*(.*)</li>', server.user.get("/ui/delete?id=job").text) == [
        ("both", "both", "calls it and chains to it"),
        ("broken", "broken", "chains to it"),
        ("caller", "The caller", "calls it"),
    ]


def test_deleting_needs_the_list_of_agents_that_the_dialog_showed(server):
    server.save("job")
    dialog = server.user.get("/ui/delete?id=job")
    server.save("late", chain=[{"agentId": "job"}])
    assert server.user.post(request_in(dialog, "/ui/delete")).status_code == 412 and repository.has("job")
    again = server.user.get(html.unescape(re.search(r'data-retry="([^"]*)"', dialog.text)[1]))
    assert "Nothing was deleted" in again.text and 'href="/agents/late"' in again.text
    assert server.user.post(request_in(again, "/ui/delete")).status_code == 200 and not repository.has("job")


def test_equal_names_are_noted_in_the_editor_and_told_apart_in_the_list(server):
    for id, name in (("first", "Report"), ("second", "report "), ("third", "Other")):
        server.save(id, name=name)
    assert re.findall(r'namesake">(\w+)', server.user.get("/agents").text) == ["first", "second"]
    renamed, kept = (
        server.user.post("/ui/preview?id=third", json={"name": name, "steps": STEPS}) for name in ("Report", "Other")
    )
    assert "another agent (first, second) has this name too" in renamed.text and "this name" not in kept.text


def test_only_the_editor_warns_of_a_missing_directory(server):
    server.save("job", cwd=str(server.root / "gone"))
    assert 'data-place="cwd"' in server.user.get("/agents/job/edit").text
    assert server.user.get("/api/agents/job").json()["warnings"] == []
    (server.root / "gone").mkdir()
    assert 'data-place="cwd"' not in server.user.get("/agents/job/edit").text


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("hidden", ["\u202e\u200b\u00a0\u3164\U000e0041\x7f\n", "\ud83d"])
def test_the_editor_shows_escaped_letters_but_not_hidden_characters(server, indent, hidden):
    sent = {"name": "日報 1 🚀", "description": f'{hidden} \\u65e5 "', "steps": STEPS}
    server.save("job")
    (repository.directory("job") / "agent.json").write_text(json.dumps(sent, indent=indent))
    page = server.user.get("/agents/job/edit").text
    text = html.unescape(re.search(r'id="saved-text" hidden>(.*?)</textarea>', page, re.DOTALL)[1])
    assert '"日報 1 🚀"' in text and json.dumps(sent["description"]) in text and json.loads(text) == sent


def test_no_button_acts_on_a_definition_that_its_page_did_not_show(server):
    server.save("job", enabled=False)
    shown = server.user.get("/agents/job")
    dialog = server.user.get(html.unescape(re.search(r'data-dialog="([^"]*)"', shown.text)[1]))
    addresses = [request_in(page, "/ui/enable") for page in (shown, server.user.get("/agents"))]
    addresses += [run := request_in(shown, "/ui/run"), f"{run}&force=true", request_in(dialog, "/ui/delete")]
    server.save("job", shell("other", "true"), enabled=False)
    assert {server.user.post(address).status_code for address in addresses} == {412}
    assert not repository.load("job").enabled and server.runs("job") == []


def test_a_request_for_suggestions_that_is_malformed_is_refused(server):
    for body in (b"", b"[]", b'{"document": 1, "path": [null]}'):
        assert server.user.post("/ui/suggest", content=body).status_code == 400
