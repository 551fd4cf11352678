"""The list of turns in headless Chromium."""

from playwright.sync_api import expect

from cortex import Session
from real.browser import check_page, tab_to


def test_turns_are_read_filtered_and_followed(page, repo):
    (repo / "check.sh").write_text("echo '1 failed, 1 passed in 0.1s'; exit 1")
    with Session(repo, id="a-session-with-a-name-that-is-too-long-for-its-column") as session:
        session.run("for name in 'abcde': write(f'src/{name * 60}.py', '')")
        session.run("sh('git add -A && git commit -qm Five')")
        session.undo(session.run("write('notes.md', 'x'); sh('sh check.sh | tail')").turn)
        session.run("sh('git push --force')")
        page.goto("/turns")
        rows = page.locator("#turns tbody tr")
        expect(page.locator("#row-3")).to_contain_text("tests failed")
        check_page(page)
        page.set_viewport_size({"width": 375, "height": 800})
        page.get_by_text("and 2 more").scroll_into_view_if_needed()
        expect(page.get_by_text("and 2 more")).to_be_in_viewport()

        page.get_by_label("Search").fill("write(")
        page.get_by_label("File").fill("*.md")
        page.keyboard.press("Enter")
        expect(rows).to_have_count(1)
        assert "q=write%28&file=*.md" in page.url
        page.keyboard.type("x")
        expect(page.get_by_label("File")).to_have_value("*.mdx")
        page.get_by_label("Session").press_sequentially("half")
        session.run("write('new.md', '')")
        session.run("write('new.txt', '')")
        expect(rows).to_have_count(2)
        page.keyboard.type(" typed")
        expect(page.get_by_label("Session")).to_have_value("half typed")

    page.keyboard.press("Enter")
    expect(page.get_by_text("No turns match")).to_be_visible()
    page.get_by_label("Rule").fill("no-force-pus")
    page.keyboard.press("Enter")
    expect(page.locator("#filters [role=alert]")).to_contain_text("the nearest is 'no-force-push'")
    check_page(page)
    page.get_by_role("link", name="clear the filters").click()
    expect(rows).to_have_count(7)
    page.get_by_label("Status").select_option(label="undone")
    tab_to(page, "#filter")
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="undone by #4").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Turn 4")
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("undone")
