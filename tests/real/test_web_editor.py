"""The editor of agent.json and the agents' pages, in headless Chromium."""

import json

from playwright.sync_api import expect

from cortex.agents import repository
from cortex.util.masking import MASK
from real.browser import check_page, press, tab_to
from web_server import MARKUP, SECRET, TOKEN, serving, shell

STORED_DRAFTS = "Object.keys(localStorage).filter((key) => key.startsWith('cortex-draft:'))"


def written(page):
    """The edited text, from its draft: the page holds only the lines that are in view."""
    return json.loads(page.evaluate(f"JSON.parse(localStorage[{STORED_DRAFTS}[0]]).text"))


def choose(page, label):
    page.locator(".cm-completionLabel").get_by_text(label, exact=True).click()


def fill(page, marked):
    """Replace the text, and put the cursor where `|` is."""
    before, after = marked.split("|")
    page.get_by_label("agent.json").fill(before + after)
    page.keyboard.press("Control+End")
    for _ in after:
        page.keyboard.press("ArrowLeft")


def test_a_workflow_is_built_from_templates_completion_and_help(page, server):
    assert not page.evaluate("performance.getEntriesByType('resource').some(({name}) => name.includes('codemirror'))")
    server.save("notify", name=MARKUP)
    page.get_by_role("link", name="New agent").click()
    editor, verdict = page.get_by_label("agent.json"), page.locator("#verdict")
    editor.get_by_text('"schedule"', exact=True).hover()  # until the text is coloured, a looser match is the whole line
    expect(page.locator(".cm-tooltip .help")).to_contain_text("Five fields")

    for kind in ("shell", "shell", "program", "decide", "llm", "call", "end"):
        press(page, f"Add {kind} step")
    for name in ("manual trigger", "cron trigger", "webhook trigger", "file trigger", "route", "chain"):
        press(page, f"Add {name}")
    expect(editor).to_contain_text('"chain"')
    choose(page, "notify")
    expect(verdict).to_contain_text("has 10 steps")
    found = written(page)
    ids = [
        "status",
        "command",
        "command_2",
        "compute",
        "verdict",
        "task",
        "helper",
        "report",
        "finish",
        "helper_failed",
    ]
    assert [step["id"] for step in found["steps"]] == ids and len(found["triggers"]) == 5
    assert found["chain"][0]["agentId"] == "notify" and len(found["steps"][6]["route"]) == 1

    # A step's first route is a whole branch for its failure, whatever the step has already.
    for keys in ("", ', "allowFailure": false', ', "route": []'):
        fill(page, '{"name": "Built", "steps": [{"id": "t", |"type": "shell", "run": "ls"' + keys + "}]}")
        expect(verdict).to_contain_text("has 1 step")
        press(page, "Add route")
        expect(verdict).to_contain_text("has 3 steps")
        expect(verdict.get_by_role("button")).to_have_count(0)
        route = [{"when": "t.ok == false", "next": "t_failed"}]
        assert written(page)["steps"][0] == shell("t", "ls", allowFailure=True, route=route)
    page.keyboard.type("passed")
    assert written(page)["steps"][0]["route"][0]["next"] == "passed"

    # Completion alone: a key, a template, a condition, a step's id and a placeholder.
    fill(page, '{"name": "Built", |\n"steps": [{"id": "last", "type": "end"}]}')
    page.keyboard.type('"trig')
    choose(page, "triggers")
    choose(page, "webhook")
    assert written(page)["triggers"] == [{"type": "webhook"}]
    fill(page, '{"name": "Built", "steps": [|{"id": "z", "type": "shell", "run": "ls"}]}')
    page.keyboard.press("Control+Space")
    choose(page, "shell")
    page.keyboard.type("echo {{inp")
    choose(page, "input")
    page.keyboard.press("End")
    page.keyboard.press("Enter")
    page.keyboard.type("rou")
    choose(page, "route")
    choose(page, "route")
    page.keyboard.press("ArrowRight")
    for _ in "command.stdout == text":
        page.keyboard.press("Backspace")
    page.keyboard.type("command.o")
    choose(page, "command.ok == false")
    editor.get_by_text('"end"', exact=True).first.dblclick()
    page.keyboard.type("z")
    choose(page, "z")
    route = [{"next": "z", "when": "command.ok == false"}]
    assert written(page)["steps"][0] == shell("command", "echo {{input}}", route=route)

    expect(verdict.get_by_role("button")).to_contain_text("Line 7 steps[0].route[0].when this route is never taken")
    expect(page.locator(".cm-lintRange-warning").first).to_contain_text('"when"')
    expect(page.locator(".cm-lint-marker-warning")).to_have_count(1)
    tab_to(page, "#verdict button")
    expect(page.locator(".cm-activeLine")).to_contain_text("command.ok == false")
    page.keyboard.press("F1")
    expect(page.locator(".cm-tooltip .help")).to_contain_text("needs allowFailure")
    expect(page.locator("#help")).to_contain_text("needs allowFailure")
    page.locator("#reference summary").first.click()
    check_page(page)

    editor.fill('{\n"name": "😀", "prompt": oops\n}')
    expect(verdict).to_contain_text("Line 2 not JSON")
    expect(page.locator(".cm-lintRange-error")).to_have_text("oops")
    press(page, "Add shell step")
    expect(page.locator("#toast")).to_contain_text("not a JSON object")

    # A text that is longer than what is drawn is replaced whole.
    editor.fill(json.dumps({"name": "Long", "steps": [shell(f"s{at}", "true") for at in range(150)]}, indent=2))
    page.keyboard.press("Control+Home")
    expect(verdict).to_contain_text("has 150 steps")
    editor.fill(json.dumps({"name": "日報 1", "steps": [shell("only", "true")]}))
    assert written(page)["name"] == "日報 1"
    page.keyboard.press("Control+s")
    expect(page.locator("h1")).to_have_text("日報 1")
    assert page.evaluate(STORED_DRAFTS) == []


def test_a_draft_outlasts_a_restart_and_overwrites_nothing_unseen(page, server, repo):
    server.save("job", name=f"Job ghp_{'a1' * 18}")
    page.goto("/agents/job/edit")
    editor, restored = page.get_by_label("agent.json"), page.locator("#restored")
    mine = json.loads(repository.source("job")) | {"description": "my edit"}
    editor.fill(json.dumps(mine))
    server.process.terminate()
    server.process.wait(30)
    expect(page.get_by_text("No connection")).to_be_visible()

    with serving(repo, "--port", server.url.rpartition(":")[2]) as again:
        again.save("job", name="Job", description="their edit", triggers=[{"type": "webhook", "secret": "rotated"}])
        press(page, "Sign in again")
        expect(page.get_by_label("Token")).to_be_visible()
        page.goto(f"/#token={TOKEN}")
        expect(page.locator("#drafts")).to_be_visible()
        check_page(page)
        page.get_by_role("link", name=f"Continue editing Job {MASK}").click()
        expect(restored).to_be_visible()
        expect(editor).to_contain_text("my edit")
        expect(page.locator("#elsewhere")).to_contain_text("changed elsewhere")
        check_page(page)
        page.keyboard.press("Control+s")
        expect(page.locator("dialog .added").first).to_be_visible()
        expect(page.get_by_role("dialog")).to_contain_text('+  "description": "their edit"')
        check_page(page)
        assert repository.load("job").description == "their edit"
        press(page, "Replace it")
        expect(page.locator("#about")).to_contain_text("my edit")
        assert repository.load("job").triggers[0].secret == "rotated" != SECRET
        assert page.evaluate(STORED_DRAFTS) == []

        # The agent is deleted under its editor, and the draft still comes back after a reload.
        page.get_by_role("link", name="Edit").click()
        editor.fill(json.dumps(mine))
        again.user.delete("/api/agents/job")
        expect(page.locator("#elsewhere")).to_contain_text("deleted elsewhere")
        page.on("dialog", lambda leaving: leaving.accept())
        held = []
        page.route("**/editor-view.js", lambda route: held.append(route), times=1)
        with page.expect_request("**/editor-view.js"):
            page.reload()
        press(page, "Save")  # before the editor has loaded
        held[0].continue_()
        press(page, "Create it again")
        expect(page.locator("#about")).to_contain_text("my edit")

        for way_out in ("Discard draft", "Discard them", "Sign out"):
            page.goto("/new")
            editor.fill("{half")
            page.reload()
            expect(editor).to_have_text("{half")
            if way_out == "Discard them":
                page.get_by_role("link", name="Turns").click()
            elif way_out == "Sign out":
                page.goto("/agents")
            press(page, way_out)
            expect(page.locator("#restored:visible, #drafts:visible")).to_have_count(0)
            assert page.evaluate(STORED_DRAFTS) == []
        expect(page.get_by_label("Token")).to_be_visible()


def test_an_agents_page_acts_only_on_what_it_shows(page, server):
    server.save("job", name="Job", enabled=False)
    page.goto("/agents/job")
    page.get_by_role("switch").dblclick(delay=100)
    expect(page.get_by_role("switch")).to_be_checked()
    expect(page.get_by_role("switch")).to_be_enabled()
    assert repository.load("job").enabled and page.locator("#changed").inner_text() == ""

    server.save("caller", name=MARKUP, chain=[{"agentId": "job"}])
    press(page, "Delete")
    expect(page.get_by_role("dialog").get_by_role("link", name=MARKUP)).to_have_attribute("href", "/agents/caller")
    expect(page.get_by_role("dialog").get_by_role("button", name="Delete")).to_be_enabled()
    server.save("late", chain=[{"agentId": "job"}])
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was deleted")
    expect(page.get_by_role("dialog").get_by_role("link", name="late")).to_be_visible()
    expect(page.get_by_role("dialog").get_by_role("button", name="Delete")).to_be_enabled()
    check_page(page)
    server.save("job", shell("other", "echo new"), name="Job")
    press(page, "Delete")
    expect(page.locator("#toast")).to_contain_text("Nothing was done")
    expect(page.locator("#changed")).to_contain_text("changed elsewhere")
    assert repository.has("job")
    press(page, "Run now")
    expect(page.locator("#output")).to_contain_text("new")
