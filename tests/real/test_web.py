"""The pages in headless Chromium, against a real `cortex web`."""

import json
import re
from urllib.parse import quote

from playwright.sync_api import expect

from cortex import Session
from cortex.agents import repository
from real.browser import check_page, press, tab_to
from web_server import MARKUP, SECRET, TOKEN, serving, shell


def test_signing_in_and_out_and_a_restart_under_an_open_page(page, server, session, repo):
    assert TOKEN not in page.url + json.dumps(page.context.storage_state()) and page.context.cookies() == []
    key, other_tab = page.evaluate("localStorage.getItem('cortex-key')"), page.context.new_page()
    other_tab.goto("/turns")
    expect(other_tab.get_by_text("No turns yet")).to_be_visible()
    press(page, "Sign out")
    for tab in (page, other_tab):
        expect(tab.get_by_label("Token")).to_be_visible()
    other_tab.close()
    assert server.stranger.get("/api/agents", headers={"x-reflex-token": key}).status_code == 401

    page.goto(f"/turns/{session.run('write(repr(1), repr(1))').turn}#token=from-an-earlier-start")
    expect(page.get_by_text("That link has expired")).to_be_visible()
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("That token is not right")).to_be_visible()
    check_page(page)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#undo")).to_be_enabled()

    check_page(page)
    press(page, "Undo")
    expect(page.locator("#confirm")).to_be_enabled()
    server.process.terminate()
    expect(page.get_by_text("No connection")).to_be_visible()
    expect(page.locator("#details > .actions")).to_have_attribute("data-stale", re.compile("No connection"))
    expect(page.locator("#confirm")).to_be_disabled()
    page.keyboard.press("Escape")
    expect(page.locator("#undo")).to_be_disabled()
    check_page(page)
    server.process.wait()
    with serving(repo, "--port", server.url.rpartition(":")[2]):
        expect(page.get_by_text("Cortex has been restarted, so this page is out of date")).to_be_visible()
        expect(page.locator("#undo")).to_be_disabled()
        press(page, "Sign in again")
        expect(page.get_by_text("Your sign-in has expired")).to_be_visible()


def test_an_agent_is_written_enabled_run_watched_cancelled_and_deleted(page, server, repo):
    page.get_by_role("link", name="New agent").click()
    wait = shell("wait", "until test -e {{input}}; do sleep 0.1; done; echo released", next="nowhere")
    definition = {"name": "Patient", "cwd": str(repo), "enabled": False, "steps": [wait]}
    definition["triggers"] = [{"type": "webhook", "secret": SECRET}]
    page.get_by_label("agent.json").fill(json.dumps(definition))
    expect(page.locator("#verdict")).to_contain_text("steps[0].next")
    page.get_by_role("link", name="Turns").click()
    expect(page.get_by_role("dialog")).to_contain_text("not saved")
    page.keyboard.press("Escape")
    del wait["next"]
    page.get_by_label("agent.json").fill(json.dumps(definition))
    expect(page.locator(".diagram .kind-shell .title")).to_have_text("wait")
    page.keyboard.press("Control+s")

    page.get_by_label("Input for the run").fill("go")
    press(page, "Run now")
    press(page, "Run it once")
    expect(page.locator(".diagram .mark.busy")).to_be_visible()
    (repo / "go").touch()
    expect(page.locator("#output")).to_contain_text("released")
    expect(page.locator(".fold")).to_have_attribute("open", "")

    page.go_back()
    page.get_by_role("switch").click()
    expect(page.get_by_role("switch")).to_be_checked()
    press(page, "Copy URL")
    expect(page.get_by_text("Copied.")).to_be_visible()
    server.stranger.post(page.evaluate("navigator.clipboard.readText()"), content="never")
    page.get_by_role("link", name="running").click()
    press(page, "Cancel run")
    expect(page.locator("h1")).to_contain_text("cancelled")

    page.get_by_role("link", name="Patient").click()
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_be_visible()
    press(page, "Delete")
    expect(page.get_by_text("No agents yet")).to_be_visible()
    assert repository.ids() == []


def test_approving_and_undoing_by_keyboard(page, repo, session):
    program = "sh('echo made > made.txt', unconfined=True)"
    tab_to(page, "nav a[href='/turns']")
    assert session.run(program).status == "denied"
    tab_to(page, "[id^=allow-]")
    expect(page.locator(".permit .badge")).to_have_text("allowed once")
    tab_to(page, f"#turn-{session.run(program).turn}")
    expect(page.locator(".diff .added")).to_have_text("+made")
    tab_to(page, "#undo")
    tab_to(page, "#confirm")
    expect(page.locator("#restored")).to_contain_text("made.txt")
    assert not (repo / "made.txt").exists()


def test_every_page_fits_a_phone_in_both_themes_and_shows_markup_as_text(page, server, repo):
    words = MARKUP + "w" * 200
    server.save("marked", shell("say", "echo {{input}}"), name=words, description=words)
    run = server.run("marked", words)
    with Session(repo, id=words) as session:
        turn = session.run(f"m = {words!r}; write(m, m); sh(['echo', m], unconfined=True)").turn
    page.set_viewport_size({"width": 340, "height": 700})
    agents = ("/agents", "/agents/marked", "/agents/marked/edit", f"/runs/{run['id']}")
    for path in (*agents, "/turns", f"/turns/{turn}", "/sessions", f"/session?id={quote(words)}", "/reflexes"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, path
        check_page(page)

    page.goto("/turns/999")
    expect(page.get_by_role("heading", name="Not Found")).to_be_visible()
    check_page(page)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    press(page, "Switch between light and dark")
    page.reload()
    assert background() == light
