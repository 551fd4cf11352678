"""A run's page in headless Chromium, while its steps print."""

from playwright.sync_api import expect

from real.browser import check_page, press, tab_to
from web_server import MARKUP, shell

# Prints the numbered lines that the file `more` asks for, until that says `stop`.
PRINTER = """n=1; while :; do until test -s more; do sleep 0.05; done; m=$(cat more); rm more
test $m = stop && exit 1; seq -f 'line %.0f' $n $m; n=$((m + 1)); done"""
COLOURS = r"""for b in 49 40 41 42 43 44 45 46 47 '48;5;208' '48;5;118' 7; do
for f in 39 2 30 31 32 33 34 35 36 37 '38;5;208' '38;5;118' '38;5;48' '38;5;33' '38;5;93' '38;2;255;0;128'; do
printf '\033[%sm\033[%smab\033[0m ' $b $f; done; echo; done; printf '1%%\r50%%\r100%%\n'; echo {{input}} >&2"""
SELECT = """(box, line) => {
  const node = [...box.children].map((block) => block.firstChild).find((text) => text.data.includes(line + "\\n"));
  const at = node.data.indexOf(line + "\\n");
  getSelection().setBaseAndExtent(node, at, node, at + line.length);
  box.scrollTop += getSelection().getRangeAt(0).getBoundingClientRect().top - box.getBoundingClientRect().top - 100;
}"""
VIEW = """(box) => [getSelection().toString(), box.scrollTop, scrollY,
  getSelection().getRangeAt(0).getBoundingClientRect().top - box.getBoundingClientRect().top]"""
AT_END = "(box) => box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 4"


def test_updates_keep_the_selection_and_the_scroll_positions_past_the_size_limit(page, server, repo):
    server.save("job", shell("print", PRINTER))
    page.goto("/agents/job")
    press(page, "Run now")
    log = page.locator(".log")

    def print_up_to(number):
        (repo / "more").write_text(str(number))
        expect(log).to_contain_text(f"line {number}\n")

    print_up_to(100)
    print_up_to(3000)
    assert log.evaluate(AT_END)
    page.evaluate("scrollTo(0, 60)")
    log.evaluate(SELECT, "line 2990")
    view = log.evaluate(VIEW)
    assert view[0] == "line 2990" and view[2] == 60
    for number in (3010, 8300, 12_000, 900_000):
        print_up_to(number)
        assert log.evaluate(VIEW) == view
        assert "line 2989\nline 2990\nline 2991\n" in log.text_content()
    assert "left out" in log.text_content() and len(log.text_content()) < 250_000

    log.evaluate("(box) => { getSelection().removeAllRanges(); box.scrollTop = box.scrollHeight; }")
    print_up_to(900_100)
    assert log.evaluate(AT_END) and "line 2990\n" not in log.text_content()

    log.evaluate(SELECT, "line 899000")
    selected, top, _, place = log.evaluate(VIEW)
    page.evaluate("scrollTo(0, 0)")
    on_screen = log.bounding_box()
    (repo / "more").write_text("stop")
    expect(page.locator("h1")).to_contain_text("failed")
    after = log.evaluate(VIEW)
    assert (after[0], after[1], after[3]) == (selected, top, place) and selected == "line 899000"
    assert log.bounding_box() == on_screen
    check_page(page)


def test_colours_the_path_a_chain_and_running_again(page, server, repo):
    server.save("later", shell("wait", "until test -e go; do sleep 0.05; done; echo broken; exit 3"))
    routes = [{"when": "count.stdout < 3", "next": "count"}, {"when": "count.ok", "next": "paint"}]
    steps = shell("count", "echo >> n; wc -l < n", route=routes), shell("skipped", "true"), shell("paint", COLOURS)
    server.save("job", *steps, chain=[{"agentId": "later"}])
    page.goto(f"/runs/{(run := server.run('job', MARKUP))['id']}")
    tab_to(page, ".attempt:last-child summary")
    log = page.locator(".attempt:last-child .log")
    expect(log).to_contain_text(MARKUP)
    assert "100%\n" in log.text_content() and "50%" not in log.text_content()
    inks = log.locator("span span").evaluate_all("(all) => all.map((one) => getComputedStyle(one).color)")
    assert len(set(inks)) == 14
    widths = "(all) => [...new Set(all.map((one) => getComputedStyle(one).strokeWidth))]"
    assert page.locator(".edge.taken").evaluate_all(widths) != page.locator(".edge:not(.taken)").evaluate_all(widths)
    expect(page.locator("#family")).to_contain_text("running")
    (repo / "go").touch()
    expect(page.locator("#family")).to_contain_text("broken")
    expect(page.locator("h1")).to_contain_text("succeeded chain failed")
    log.scroll_into_view_if_needed()
    check_page(page)

    page.get_by_role("button", name="Run again").dblclick()
    expect(page.locator("h1")).not_to_contain_text(run["id"][-16:-8])
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert [one["input"] for one in server.runs("job")] == [MARKUP] * 2
    server.save("job", shell("wait", "echo so far; sleep 600"), enabled=False)
    expect(page.locator("#again-warning")).to_be_visible()
    press(page, "Run again")
    expect(page.get_by_role("dialog")).to_contain_text("has changed")
    press(page, "Run again")
    press(page, "Run it once")
    expect(page.get_by_text("so far", exact=True)).to_be_visible()
    page.set_viewport_size({"width": 375, "height": 600})  # the heading grows when the run ends
    page.locator("#cancel").focus()
    on_screen = page.locator(".log").bounding_box()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("cancelled")
    expect(page.get_by_text("so far", exact=True)).to_be_visible()
    assert abs(page.locator(".log").bounding_box()["y"] - on_screen["y"]) < 1
    expect(page.locator("#run-actions")).to_be_focused()
    server.save("job", shell("other", "true"), enabled=False)
    expect(page.locator("#again-warning")).to_be_visible()
    expect(page.locator("#run-actions")).to_be_focused()


def test_a_step_that_is_fetched_when_opened_stays_through_updates(page, server, repo):
    bulky = [shell(f"bulky{number}", f"seq -f '{number}: %.0f' 9000") for number in range(5)]
    server.save("job", *bulky, shell("print", PRINTER))
    page.goto("/agents/job")
    press(page, "Run now")
    expect(page.locator(".attempt")).to_have_count(6)
    page.reload()
    expect(page.locator(".attempt:first-of-type .fold[data-load]")).to_be_visible()
    tab_to(page, ".attempt:first-of-type summary")
    first = page.locator(".attempt:first-of-type .log")
    expect(first).to_contain_text("0: 9000")
    first.evaluate(SELECT, "0: 500")
    view = first.evaluate(VIEW)
    (repo / "more").write_text("5")
    expect(page.locator(".attempt:last-child .log")).to_contain_text("line 5")
    assert first.evaluate(VIEW) == view and view[0] == "0: 500"
    expect(page.locator(".attempt:first-of-type summary")).to_be_focused()
