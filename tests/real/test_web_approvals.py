"""The approvals and the Reflexes page, in a browser."""

import contextlib
import re

from playwright.sync_api import expect

from cortex import Session
from cortex.fabric import project_fabric
from cortex.store.database import Database
from cortex.store.permits import Permits
from real.browser import check_page
from support import make_files

ASKING = """
def on_tool_call(ctx):
    if ctx.tool in ("Write", "Edit"):
        return {"action": "ask", "reason": "Changes to `app.py` need a review."}
"""
PLACES = (
    "Object.fromEntries([...document.querySelectorAll('[id^=allow-]')].map((b) => [b.id, b.getBoundingClientRect().y]))"
)


def test_no_update_moves_an_approval(page, repo):
    make_files(repo, {".reflex/ask.py": ASKING, "app.py": "def main():\n    return 1\n"})
    programs = ["write('app.py', 'def main():\\n    return 2\\n')"]
    programs += [f"sh('echo {number}', input='yes', env={{'A': 'b'}}, unconfined=True)" for number in range(40)]
    with Session(repo, id="main") as session, contextlib.closing(Database(str(repo))) as database:
        for program in programs[:5]:
            session.run(program)
        permits = Permits(database)
        ids = permits.waiting()
        page.goto("/turns")
        expect(page.locator(f"#permit-{ids[0]}")).to_contain_text("return 2")
        page.locator(f"#allow-{ids[3]}").hover()
        page.locator(f"#allow-{ids[3]}").focus()
        before = page.evaluate(PLACES)

        # Above the pointer, a diff grows, one is used and one expires. Others arrive.
        (repo / "app.py").write_text("line\n" * 2000)
        session.run(programs[0])
        permits.grant(ids[1])
        assert session.run(programs[1]).ok
        database.execute("UPDATE permits SET expires = 1 WHERE id = ?", (ids[2],))
        for program in programs[5:]:
            session.run(program)
        expect(page.locator(".permit")).to_have_count(39)
        after = page.evaluate(PLACES)
        assert [after.get(f"allow-{id}") for id in ids] == [
            None if id in ids[1:3] else before[f"allow-{id}"] for id in ids
        ]
        expect(page.locator(f"#allow-{ids[3]}")).to_be_focused()
        check_page(page)

        page.locator(f"#allow-{ids[3]}").dblclick(delay=150)
        expect(page.locator(f"#permit-{ids[3]} .badge")).to_have_text("allowed once")
        expect(page.locator(f"#waiting-{ids[3]}")).to_be_focused()
        page.locator(f"#dismiss-{ids[4]}").dblclick(delay=150)
        expect(page.locator(f"#gone-{ids[4]}")).to_be_visible()
        expect(page.locator(f"#permit-{ids[4]}")).to_be_focused()
        assert [id for id in permits.waiting() if permits.find(id).granted] == [ids[3]]
        assert len(permits.waiting()) == 38

        page.locator(f"#whole-{ids[0]}").click()
        expect(page.locator("#details")).to_contain_text("return 2")
        check_page(page)
        permits.withdraw(ids[0])
        expect(page.locator(f"#gone-{ids[0]}")).to_be_attached()
        page.locator(f"#dialog-allow-{ids[0]}").click()
        expect(page.locator("#toast")).to_contain_text("Nothing was done")
        expect(page.locator(f"#permit-{ids[0]}")).to_be_focused()
        page.get_by_role("link", name="Clear finished").click()
        expect(page.locator(".gone")).to_have_count(0)


def test_the_reflexes_page_is_live(page, repo):
    make_files(repo, {"check.sh": "test -e built || { echo 'ImportError: No module named yaml' >&2; exit 1; }"})
    page.goto("/reflexes")
    expect(page.get_by_text("No events yet")).to_be_visible()
    with Session(repo, id="first & only") as first, Session(repo, id="second") as second:
        for command in ("sh check.sh", "touch built", "sh check.sh", "git push --force origin main"):
            first.run(f"sh({command!r})")
        with project_fabric(repo) as fabric:
            fabric.observe("C", {"program": "todos"}, "for hit in grep('TODO'):\n    print(hit)\n" + "x" * 200)
        expect(page.locator("#count-deny")).to_have_text("1")
        expect(page.locator("#fabric")).to_contain_text("When sh check.sh fails with ImportError: No module named yaml")
        expect(page.locator("#fabric")).to_contain_text("todos")
        expect(page.locator("#session-link")).to_have_attribute("href", re.compile(r"id=first\+%26\+only$"))

        page.locator("#events-summary").click()
        cell = page.locator("#events td", has_text="touch built").first
        cell.select_text()
        page.locator("#session").focus()
        page.evaluate("scrollTo(0, 150)")
        selected = page.evaluate("getSelection().toString()")
        for _ in range(5):
            first.run("sh('ls missing')")
            second.run("sh('ls missing')")
        expect(page.locator("#session option")).to_have_text(["first & only", "second"])
        expect(page.locator("#interventions")).to_contain_text("nudge")
    expect(page.locator("#session")).to_have_value("first & only")
    expect(page.locator("#session")).to_be_focused()
    expect(cell).to_be_visible()
    assert "touch built" in selected and page.evaluate("[getSelection().toString(), scrollY]") == [selected, 150]

    page.locator("#rules summary", has_text="no-force-push").click()
    check_page(page)
    page.set_viewport_size({"width": 375, "height": 800})
    assert page.evaluate(
        "[...document.querySelectorAll('#fabric, .words')].every((e) => e.scrollWidth <= e.clientWidth)"
    )
    page.locator("#fired a.hits").first.click()
    expect(page).to_have_url(re.compile(r"/turns\?project=.*&rule=no-force-push$"))
