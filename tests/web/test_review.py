"""The pages of a turn and of a session, their diffs, and the previews of an undo."""

import html
import os
import random
import re

import pytest

from cortex import Session
from cortex.history.review import review
from cortex.session.services import open_history
from cortex.store.database import Database
from cortex.store.journal import Journal
from cortex.util.masking import MASK
from support import make_files
from web_server import MARKUP

TOKEN = "ghp_" + "a1B2" * 9


def attribute(page, name):
    return list(map(html.unescape, re.findall(rf'{name}="([^"]*)"', page)))


def lines(page, kind):
    return list(map(html.unescape, re.findall(rf'<span class="{kind}">(.*?)</span>', page)))


def keys(page):
    """The value of each file's box, by the file's name."""
    return {html.unescape(name): key for key, name in re.findall(r'value="([^"]*)" aria-label="Choose ([^"]*)"', page)}


@pytest.fixture
def confirm(server):
    """Press the last button of a preview."""
    return lambda dialog: server.user.post(attribute(dialog, "data-send")[0].removeprefix("POST "))


@pytest.fixture
def follow(server):
    """Press the button of a preview that opens another."""

    def followed(dialog, label):
        return server.user.get(html.unescape(re.search(rf'data-dialog="([^"]*)">{label}', dialog)[1])).text

    return followed


def test_a_session_shows_its_net_change_and_nobody_elses(ask, repo, session):
    make_files(repo, {"a.txt": "one\ntwo\nthree\n"})
    session.run("edit('a.txt', 'two', 'draft'); write('scratch', 'x')")
    with Session(repo, id="other") as other:
        other.run("write('theirs.txt', 'theirs')")
        session.run("edit('a.txt', 'draft', 'final'); fs.remove('scratch')")
        other.run("write('theirs.txt', 'again')")
    page = ask("/session", id=session.id).text
    assert (lines(page, "removed"), lines(page, "added"), list(keys(page))) == (["-two"], ["+final"], ["a.txt"])
    assert "Review together" in page
    assert list(keys(ask("/session", id=[session.id, "other"]).text)) == ["a.txt", "theirs.txt"]
    session.undo()
    assert lines(ask("/session", id=session.id).text, "added") == ["+draft", "+x"]
    assert ask("/session", id="missing").status_code == 404 and ask("/session").status_code == 400


def test_sessions_are_listed_by_their_last_turn_a_page_at_a_time(ask, repo):
    database = Database(str(repo))
    for name in [*range(60), *[3] * 700, 5]:
        Journal(database).begin(f"s{name}", "")
    database.close()
    first = ask("/sessions").text
    second = ask("/sessions", before=re.search(r"before=(\d+)", first)[1]).text
    expected = [5, 3, *(name for name in range(59, -1, -1) if name not in (3, 5))]
    assert list(map(int, re.findall(r">s(\d+)</a>", first + second))) == expected


def test_every_file_of_a_huge_change_is_listed_and_can_be_loaded_whole(ask, server, session):
    program = "write('big.txt', ''.join(f'line {n} ' + 'x' * 30 + '\\n' for n in range(12_000)))\n"
    program += "for n in range(520): write(f'many/{n:03}.txt', f'file {n}\\n')"
    turn = session.run(program).turn
    names = ["big.txt", *(f"many/{n:03}.txt" for n in range(520))]
    for page in (ask(f"/turns/{turn}").text, ask("/session", id=session.id).text):
        assert list(keys(page)) == names[:500]
        assert "+file 0" in page and "+line 0" not in page and "+12,000" in page
        assert "21 more files" in page and "\n".join(names[500:]) in page
        (more,) = re.findall(r'href="([^"]*)#changes">Next diffs', page)
        assert lines(server.user.get(html.unescape(more)).text, "added") == [f"+file {n}" for n in range(499, 520)]
    big, *_, last = attribute(page, "data-load")
    assert lines(server.user.get(last).text, "added") == ["+file 498"]
    loaded, pending = [], [big]
    while pending:
        part = server.user.get(pending.pop()).text
        loaded, pending = loaded + lines(part, "added"), attribute(part, "data-load")
    assert loaded == [f"+line {n} " + "x" * 30 for n in range(12_000)]
    assert "\n12000\n</pre>" in part
    assert ask("/ui/diff", key="nonsense").status_code == 400


def test_secrets_stay_out_of_every_diff(ask, server, repo, session):
    filler = "".join(f"line {n} of the filler\n" for n in range(4000))
    secret = "PASSWORD=a-value-that-is-hidden\n"
    make_files(repo, {"run.sh": f"echo {TOKEN} > {TOKEN}.txt; echo {TOKEN} >> big.txt", "seed": filler})
    first = session.run("write('first.txt', 'one')").turn
    ask(f"/turns/{first}")  # the server now knows the history up to here
    with Session(repo, id=session.id, approve=lambda _: True) as trusted:
        make_files(repo, {".env": secret})
        trusted.run("sh('mv .env moved.txt')")
        turn = trusted.run("sh('cp seed big.txt; cp moved.txt copy.txt; sh run.sh')").turn
    (repo / "copy.txt").write_text(secret + "more\n")
    pages = [ask(f"/turns/{turn}").text, ask("/session", id=session.id).text, ask("/ui/undo", number=turn).text]
    pages += [server.user.get(url).text for page in pages for url in attribute(page, "data-load")]
    assert len(pages) == 6 and all(MASK in page for page in pages)
    assert not any(TOKEN in page or "is-hidden" in page for page in pages)


def test_an_undo_lists_what_it_restored_and_a_commit_shows(ask, confirm, follow, repo, session):
    turn = session.run("write('a.txt', 'one'); sh('git add a.txt && git commit -m Adding && git branch side')").turn
    assert "Changed in git" in ask(f"/turns/{turn}").text
    dialog = ask("/ui/undo", number=turn).text
    assert "New commits stay" in dialog and "--commits" not in dialog and (repo / "a.txt").exists()
    dialog = follow(dialog, "Take back the commits too")
    assert re.findall(r"left in the reflog: \w+ (.*?)</li>", dialog.partition("would change")[0]) == ["Adding"] * 2
    answer = confirm(dialog).json()
    assert answer["message"] == "Restored a.txt." and "Adding" not in session.run("sh('git log').stdout").value
    page = ask(f"/turns/{answer['turn']}").text
    assert "<li><code>a.txt</code></li>" in page and "touched no file" not in page
    assert "taken back already" in ask("/ui/undo", number=turn).text


def test_chosen_files_are_exactly_those_whatever_their_names(ask, confirm, repo, session):
    names = ["[id].tsx", "i.tsx", "*", "日報 &=+.md", os.fsdecode(b"caf\xe9"), MARKUP]
    make_files(repo, dict.fromkeys(names, "old") | {"from.txt": "a\nb\nc\nd\n"})
    first = session.run(f"for name in {names!a}: fs.remove(name)").turn
    session.run("fs.move('from.txt', 'to.txt'); edit('to.txt', 'd', 'e')")
    found = keys(ask("/session", id=session.id).text)
    only = [key for name, key in found.items() if name != "i.tsx"]
    dialog = ask("/ui/undo", number=first, rewind=True, session=session.id, only=only).text
    assert len(found) == 7 and "6 files would change" in dialog and confirm(dialog).is_success
    assert [name for name in (*names, "from.txt", "to.txt") if not (repo / name).exists()] == ["i.tsx", "to.txt"]
    assert "No file is chosen" in ask("/ui/undo", number=first, chosen=True).text
    later = session.run("write('new', '')").turn
    assert "None of the chosen" in ask("/ui/undo", number=later, rewind=True, only=found["i.tsx"]).text


def test_a_conflict_shows_the_other_change_and_each_way_out_works(ask, confirm, follow, repo, session):
    turn = session.run("for name in 'abc': write(name, 'agent\\n')").turn
    with Session(repo, id="other") as other:
        theirs = other.run("write('b', 'agent\\nby the other\\n')").turn
    (repo / "a").write_text("agent\nby hand\n")
    dialog = ask("/ui/undo", number=turn).text
    by_hand, by_turn, restored = dialog.split("<section")[1:]
    assert "you or another program" in by_hand and lines(by_hand, "added") == ["+by hand"]
    assert f"turn {theirs}</a>" in by_turn and lines(by_turn, "added") == ["+by the other"]
    assert "3 files would change" in restored and "--" not in dialog
    assert "by the other" not in "".join(lines(follow(dialog, "Take back the later turns"), "added"))
    assert f"<strong>{session.id}, other</strong>" in follow(dialog, "Take back the later turns")
    assert confirm(follow(dialog, "Keep the later work")).json()["changed"] == ["c"]
    assert "every file has later work" in ask("/ui/undo", number=turn, spare=True).text
    assert confirm(ask("/ui/undo", number=turn).text).json()["changed"] == ["a", "b"]


def test_an_edit_between_two_turns_is_the_conflict_of_a_rewind(ask, repo, session):
    first = session.run("write('a', 'one\\n')").turn
    (repo / "a").write_text("one\nmine\n")
    session.run("write('a', read('a') + 'two\\n')")
    conflict = ask("/ui/undo", number=first, rewind=True).text.split("<section")[1]
    assert lines(conflict, "added") == ["+mine"]


@pytest.mark.parametrize("change", ["edit", "second edit", "turn", "undo"])
def test_a_preview_that_no_longer_holds_does_nothing(ask, confirm, repo, session, change):
    turn = session.run("write('a', 'agent')").turn
    if change == "second edit":
        (repo / "a").write_text("seen in the preview")
    dialog = ask("/ui/undo", number=turn, rewind=True, session=session.id).text
    if change == "turn":
        session.run("write('b', 'not in the preview')")
    elif change == "undo":
        session.undo()
    else:
        (repo / "a").write_text("not in the preview")
    before = {path: path.read_text() for path in repo.glob("[ab]")}
    assert confirm(dialog).status_code == 412
    assert {path: path.read_text() for path in repo.glob("[ab]")} == before


def test_a_session_is_out_of_date_only_when_its_files_change(ask, server, repo, session):
    turn = session.run("write('a', 'one')").turn
    (url,) = attribute(ask("/session", id=session.id).text, "data-watch")
    with Session(repo, id="other") as other:
        other.run("write('b', 'one')")
        other.undo()
        session.run("sh('ls')")
        assert server.user.get(url).text == "current"
        other.undo(turn)
    assert server.user.get(url).text == "changed"


def test_a_sessions_change_is_the_same_without_the_turns_that_are_skipped(repo, monkeypatch):
    chance, names = random.Random(7), ["one", "two", "three"]
    with Session(repo, id="one") as one, Session(repo, id="two") as two, Session(repo, id="three") as three:
        turns = []
        for step in range(40):
            session = chance.choice([one, two, three])
            if turns and chance.random() < 0.3:
                turns.append(session.undo(to=chance.choice(turns[-4:]), force=True).turn)
            else:
                turns.append(session.run(f"write({chance.choice('abcdef')!r}, '{step}')").turn)
    with open_history(str(repo)) as (history, mask):
        found = [history.review(mask, [name], since, ()) for name in names for since in (None, turns[20])]
        monkeypatch.setattr(review, "_turns_that_count", lambda index, _, first: index.changing_turns(first))
        assert found == [history.review(mask, [name], since, ()) for name in names for since in (None, turns[20])]
    assert any(one.files for one in found)


def test_broken_settings_hide_no_turn(ask, repo, session):
    turn = session.run("write('a', 'the program')").turn
    make_files(repo, {"cortex.toml": "mdoe = 1"})
    page = ask(f"/turns/{turn}").text
    assert "the program" in page and "mdoe" in page


def test_what_lines_cannot_show_is_said(ask, repo, session):
    make_files(repo, {"dos.txt": "one\n", "private/kept": ""})
    command = "mkdir empty full; touch full/run; chmod 755 full/run; chmod 700 private; ln -s dos.txt link"
    turn = session.run(f"sh({command!r}); write('dos.txt', b'one\\r\\n')").turn
    page, dialog = ask(f"/turns/{turn}").text, ask("/ui/undo", number=turn).text
    assert all(words in page for words in ("now end in CRLF", "It is executable", "A symbolic link"))
    found = [re.findall(r'<code>(\w+/)</code> <span class="chip">(.*?)<', one) for one in (page, dialog)]
    assert found == [
        [("empty/", "added"), ("private/", "mode 755 to 700")],
        [("empty/", "deleted"), ("private/", "mode 700 to 755")],
    ]


def test_a_secret_in_a_sessions_name_is_on_no_page(ask, server, repo):
    with Session(repo, id=TOKEN) as session:
        turn = session.run("write('a', 'one'); sh('true', unconfined=True)").turn
    pages = [ask(path).text for path in ("/turns", f"/turns/{turn}", "/sessions", "/reflexes")]
    pages.append(ask("/ui/undo", number=turn, rewind=True).text)
    pages.append(server.user.get(next(url for url in attribute(pages[3], "data-live") if "monitor" in url)).text)
    assert all(MASK in page and TOKEN not in page for page in pages) and "as a table" in pages[-1]
