"""The approvals and the Reflexes page, over HTTP."""

import contextlib
import html
import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from cortex import Session
from cortex.store.database import Database
from cortex.store.permits import Permits
from support import cortex, make_files
from web_server import shell

RULE = "def on_tool_call(ctx):\n    if {test}:\n        return {answer!r}\n"
ASKING = RULE.format(test="ctx.tool not in ('Read', 'Bash')", answer={"action": "ask", "reason": "Sure?"})


@pytest.fixture
def get(ask):
    """A page's text."""

    def get(path, **query):
        answer = ask(path, **query)
        assert answer.status_code == 200, answer.text
        return html.unescape(answer.text)

    return get


def requests(page, method):
    return re.findall(rf'data-send="{method} (/ui/permits[^"]+)"', page)


def counts(page):
    fired = page.partition('id="fired"')[2].partition("</section>")[0]
    links = re.findall(r'href="(/turns\?[^"]+)"[^>]*>(\d+) hit', fired)
    return {parse_qs(urlsplit(url).query)["rule"][0]: int(count) for url, count in links}


def test_rows_keep_their_order_and_the_place_of_one_that_has_gone(server, get, session):
    for name in "abca":
        session.run(f"sh('echo {name}', unconfined=True)")
    page = get("/turns")
    assert re.findall(r"<code>run echo (\w)", page) == ["a", "b", "c"] and ">Turn 4<" in page
    first = re.findall(r'<li id="permit-(\w+)"', page)
    assert server.user.delete(requests(page, "DELETE")[0]).is_success
    session.run("sh('echo a', unconfined=True)")
    page = server.user.get(html.unescape(re.search(r'data-live="(/ui/permits[^"]+)', page)[1])).text
    assert re.findall(r'<li id="permit-(\w+)"', page)[:3] == first and f'id="gone-{first[0]}"' in page
    assert re.findall(r"<code>run echo (\w)", page) == ["b", "c", "a"]


def test_acting_on_what_has_gone_or_changed_does_nothing(server, get, repo):
    make_files(repo, {".reflex/ask.py": ASKING, "a": "one\n"})
    with Session(repo) as session:
        session.run("write('a', 'new')")
        (allow,) = requests(get("/turns"), "POST")
        (repo / "a").write_text("somebody's work\n")
        assert "A file has changed since" in get("/turns")
        assert server.user.post(allow).status_code == 412
        assert session.run("write('a', 'new')").status == "denied"
        page = get("/turns")
        assert "somebody's work" in page and "A file has changed since" not in page
        assert server.user.post(allow).status_code == 412
        (allow,) = requests(page, "POST")
        assert session.run("write('a', 'new')").status == "denied"  # one more refusal changes nothing
        assert server.user.post(allow).is_success
        for again in (server.user.post(allow), server.user.delete(allow)):
            assert again.status_code == 412 and "has been allowed since" in again.text
        assert session.run("write('a', 'new')").ok
    for again in (server.user.post(allow), server.user.delete(allow), server.user.get(allow)):
        assert again.status_code == 412 and "has been used or dismissed" in again.text


def test_approvals_of_every_origin_show(server, get, repo):
    make_files(repo, {".reflex/ask.py": ASKING, "cortex.toml": '[reflexes]\nask = ["touch"]\n'})
    with Session(repo, id="a&b c") as session:
        session.run("write('.env', 'A=mauve')")
        pruned = session.run(f"sh('touch {'x' * 9000} end')").turn
    server.save("job", shell("step", "touch by-agent"), cwd=str(repo))
    server.run("job")
    call = {"tool_name": "mcp__db__drop", "tool_input": {"table": "users"}}
    for event in ("PreToolUse", "PostToolUse"):
        payload = call | {"hook_event_name": event, "session_id": "s", "cwd": str(repo)}
        cortex(repo, "hook", "--agent", "claude", stdin=json.dumps(payload))
    with contextlib.closing(Database(str(repo))) as database:
        database.execute("DELETE FROM turns WHERE id = ?", (pruned,))
        Permits(database).offer("old", "run make old (for session earlier)")
    page = get("/ui/permits")
    expected = ["id=a%26b+c", "has been pruned", "more characters not shown", 'href="/agents/job"', "any run of this"]
    expected += ['"table": "users"', "hook of claude", "run make old", "id=earlier", "ask:touch", "Sure?"]
    expected += ["approved in the harness, and has run"]
    assert [text for text in expected if text not in page] == []
    assert "mauve" not in page and "x end" not in page
    assert "x end" in server.user.get(re.search(r'data-dialog="([^"]+)', page)[1]).text


def test_every_rule_that_fired_is_counted(get, repo):
    change = {"action": "modify", "args": {"command": "touch changed"}}
    files = {
        "cortex.toml": '[reflexes]\nask = ["touch", "re:^echo a{1,2}$", "echo x,y"]\n',
        ".reflex/abide.yaml": "rules:\n  - {id: no-date, action: deny, command: date}\n",
        ".reflex/changer.py": RULE.format(test="ctx.command == 'uname'", answer=change),
        ".reflex/denier.py": RULE.format(test="ctx.command == 'touch denied'", answer={"action": "deny"}),
    }
    make_files(repo, files)
    with Session(repo) as session:
        for command in ("uname", "touch denied", "echo aa", "echo x,y", "date", "git push --force origin main"):
            assert session.run(f"sh({command!r})").status == "denied"
    expected = {"changer": 1, "denier": 1, "ask-pattern": 4, "ask:touch": 2, "ask:re:^echo a{1,2}$": 1}
    expected |= {"ask:echo x,y": 1, "abide": 1, "no-date": 1, "no-force-push": 1}
    assert counts(get("/reflexes")).items() >= expected.items()
    assert {name: get("/turns", rule=name).count('id="turn-') for name in expected} == expected

    for name in files:
        (repo / name).unlink()
    del expected["ask:echo x,y"]  # nothing tells now that this is one name
    page = get("/ui/reflexes")
    assert counts(page).items() >= expected.items() and page.count("removed or renamed") >= 3


def test_a_rule_that_only_observes_counts_beside_a_limit_that_holds(get, repo):
    make_files(repo, {"cortex.toml": 'mode = "observe"\n[reflexes]\ndeny = ["touch"]\n'})
    cortex(repo, "trust", "--yes")
    with Session(repo) as session:
        session.run("sh('touch a', unconfined=True)")
        session.run("write('/sys/outside-of-all', '')")
    assert counts(get("/reflexes")).keys() >= {"deny:touch", "unconfined", "confinement", "write-outside"}
