"""The list of turns, over HTTP: its rows, filters and pages."""

import contextlib
import html
import json
import re

import pytest

from cortex import Session
from cortex.store.database import Database
from cortex.store.journal import Entry, Journal, TurnEnd
from cortex.util.masking import MASK
from cortex.web.state import key_of
from hook_payloads import Harness
from support import cortex, make_files

CHECK = "if test -e fixed; then echo '2 passed in 0.1s'; else echo '1 failed, 1 passed in 0.1s'; exit 1; fi"


@pytest.fixture
def ask(server, repo):
    """The list of a fresh project, which the server knows as a saved agent's directory."""
    server.save("resident", cwd=str(repo))

    def get(address="", **query):
        answer = server.user.get(
            address or "/turns", params=None if address else {"project": key_of(str(repo)), **query}
        )
        assert answer.status_code == 200, answer.text
        return answer.text

    return get


def listed(page):
    return list(map(int, re.findall(r'id="turn-(\d+)"', page)))


def cells(page, name):
    """The text of one cell of each row, by turn."""
    found = re.findall(rf'(?s)<tr id="row-(\d+)".*?<td class="turn-{name}">(.*?)</td>', page)
    return {int(turn): " ".join(html.unescape(re.sub("<[^>]*>", " ", cell)).split()) for turn, cell in found}


def link(page, id):
    found = re.search(rf'id="{id}"[^>]* href="([^"#]*)', page)
    return found and html.unescape(found[1])


def test_a_row_names_files_commits_rules_and_its_session(ask, repo):
    with Session(repo, id="a b&c") as session:
        session.run("for name in 'abcde': write(name, '')")
        session.run("sh('git add -A && git commit -qm Five')")
        session.run("sh('git push --force')")
    work = cells(page := ask(), "work")
    assert work[1].endswith("a b c and 2 more") and work[2].endswith("git: the index, branch main")
    assert "no-force-push" in work[3]
    assert link(page, "session-of-1") == f"/session?project={key_of(str(repo))}&id=a+b%26c"


def test_filters_work_alone_and_together_as_those_of_log_do(ask, repo):
    with Session(repo, id="one") as one, Session(repo, id="two") as two:
        one.run("write('src/' + 'Éa.py', '100%')")
        two.run("write('src2/b.md', \"it's\"); sh('echo ' + 'hid' + 'den_x')")
        one.run("write('src2/c.py', '日本'); sh('git push --force')")
        two.run("sh('git add -A && git commit -qm Three')")
        one.run("1 / 0")
    texts = {"%": [1], "_": [2], "0%": [1], "éA.PY": [1], "日本": [3], "it's": [2], '"': [2], "echo hidden": [2]}
    texts |= {"w_ite": [], "write NOT x": [], "*": [], "\0": [], "\\": [], " 1 / 0 ": [5], "write": [3, 2, 1]}
    assert {text: listed(ask(q=text)) for text in texts} == texts
    for query, turns in (
        ({"file": "src"}, [1]),
        ({"file": "./src2/"}, [3, 2]),
        ({"file": "*.py"}, [3, 1]),
        ({"file": "**/[bc].*"}, [3, 2]),
        ({"file": str(repo / "src2/b.md")}, [2]),
        ({"file": ".git"}, [4]),
        ({"file": "."}, [4, 3, 2, 1]),
        ({"status": "error"}, [5]),
        ({"rule": "no-force-push"}, [3]),
        ({"rule": "no-rm-rf"}, []),
        ({"session": "two"}, [4, 2]),
        ({"session": "one", "file": "*.py", "status": "ok"}, [1]),
    ):
        flags = [part for name, value in query.items() for part in (f"--{name.replace('file', 'path')}", value)]
        in_log = [turn["turn"] for turn in json.loads(cortex(repo, "log", "--json", *flags).stdout)]
        assert listed(ask(**query)) == in_log == turns, query
    assert "No turns match" in (page := ask(q="write", status="error")) and "clear the filters" in page


def test_a_bad_filter_is_explained_beside_the_form(ask, session):
    session.run("1")
    page = html.unescape(ask(file="../x", status="failed", rule="no-force-pus"))
    form = page.partition("<form")[2].partition("</form>")[0]
    for words in ("'../x' is not a path in the project", "no status 'failed'", "the nearest is 'no-force-push'"):
        assert words in form
    assert listed(page) == [] and "is not a path" in ask(file="/a\0/b")


def test_pages_keep_their_filters_and_do_not_shift(ask, repo):
    with contextlib.closing(Database(str(repo))) as database:
        journal = Journal(database)

        def add(count):
            for number in range(count):
                turn = journal.begin("s", "a & b" if number % 2 else "other")
                journal.record(turn, [Entry(0, "shell", "rm x", "deny", "delete-outside")])
                journal.finish(turn, TurnEnd("ok", 0, ""))

        add(120)
        first = ask(q="a & b", rule="no-rm-rf")  # the group of the rule
        add(10)
        second = ask(link(first, "older"))
        assert listed(first) + listed(second) == list(range(120, 0, -2)) and not link(second, "older")
        assert listed(ask(link(second, "newest")))[:2] == listed(ask(q="a & b"))[:2] == [130, 128]
        assert listed(ask(q="a & b", skip=63)) == [4, 2] and listed(ask(skip=128)) == [2, 1]
        database.execute("DELETE FROM turns WHERE id = 50")
        assert listed(ask(skip=127)) == [2, 1] and "No older turns" in ask(skip=500)


def test_failed_tests_are_not_green(ask, repo, session):
    make_files(repo, {"check.sh": CHECK})
    session.run("sh('sh check.sh')")
    session.run("sh('sh check.sh | tail -1')")
    session.run("sh('grep nothing check.sh')")
    claude = Harness("claude", repo)
    claude.send(call := claude.shell("pytest | tail"))
    assert listed(ask(status="tests-failed")) == [2, 1]
    session.run("sh('sh check.sh'); write('fixed', ''); sh('sh check.sh')")
    assert listed(ask(status="tests-failed")) == [2, 1]
    claude.send(claude.ended(call, {"stdout": "1 failed, 1 passed in 0.1s", "stderr": ""}))
    session.run("sh('make build')")
    red = "tests failed"
    assert cells(ask(), "status") == {1: red, 2: red, 3: "ok", 4: red, 5: "ok", 6: "build failed"}
    assert listed(ask(status="tests failed")) == [4, 2, 1] and listed(ask(status="checks-failed")) == [6, 4, 2, 1]


def test_undone_turns_are_told_apart(ask, repo, session):
    def marks():
        found = {turn: text for turn, text in cells(ask(), "status").items() if " by #" in text}
        for how in ("undone", "rolled back"):
            assert listed(ask(status=how)) == [turn for turn, text in found.items() if how in text]
        return found

    for name in "abc":
        session.run(f"write('{name}1', ''); write('{name}2', '')")
    assert marks() == {}
    session.undo(1)
    assert marks() == {1: "undone by #4"} and link(ask(), "taken-back-1").startswith("/turns/4?")
    session.undo(4)
    assert marks() == {4: "undone by #5"}
    session.undo(to=2, only=["c1"])
    assert marks() == {4: "undone by #5", 3: "partly undone by #6"}
    session.undo(3, only=["c2"])
    session.undo(2, only=["b1"])
    assert marks() == {4: "undone by #5", 3: "undone by #7", 2: "partly undone by #8"}
    session.run("write('d', ''); 1 / 0", atomic=True)
    session.run("write('e', '')\ntry:\n with transaction(): write('f', ''); 1 / 0\nexcept ArithmeticError: pass")
    assert list(marks().items())[:2] == [(11, "partly rolled back by #12"), (9, "error rolled back by #10")]
    undo = session.undo(to=1).turn
    assert [marks()[turn] for turn in (1, 2, 3, 11)] == [f"undone by #{undo}"] * 4


def test_secrets_stay_masked_even_with_broken_settings(ask, repo):
    secret = "k8Zq3vLp9XwT2mRd7HsB"
    with Session(repo, id=f"for-{secret}") as session:
        session.run(f"write('{secret}.txt', '')")
    (repo / ".env").write_text(f"API_KEY={secret}\n")
    for settings in ("", "mode = ["):
        (repo / "cortex.toml").write_text(settings)
        page = ask()
        assert secret not in page and cells(page, "work")[1].count(MASK) == 2
