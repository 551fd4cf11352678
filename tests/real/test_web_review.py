"""Reviewing a session and taking it back, in a browser."""

import time

from playwright.sync_api import expect

from real.browser import check_page, press, tab_to
from support import make_files


def test_a_session_is_reviewed_and_rewound_by_file_and_by_turn(page, repo, session):
    make_files(repo, dict.fromkeys("abc", "old\n"))
    session.run("write('a', 'one\\n'); write('b', 'one\\n')")
    second = session.run("write('c', 'two\\n'); write('big', ''.join(f'row {n}\\n' for n in range(6000)))").turn
    page.goto("/sessions")
    page.get_by_role("link", name=session.id).click()
    expect(page.locator("#changes header")).to_contain_text("4 files")
    check_page(page)
    page.get_by_text("Load diff").click()
    page.get_by_text("1,001 more lines").click()
    expect(page.locator(".more .added").last).to_have_text("+row 5999")

    page.reload()
    tab_to(page, "[aria-label='Choose b']", "Space")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog").locator(".added")).to_have_text(["+old"])
    check_page(page)
    tab_to(page, "#confirm")
    expect(page.locator("#restored li")).to_have_text(["b"])
    assert [(repo / name).read_text() for name in "abc"] == ["one\n", "old\n", "two\n"]

    page.go_back()
    expect(page.locator("#changes header")).to_contain_text("3 files")
    last = session.run("write('d', 'three')").turn
    expect(page.get_by_text("This page is out of date")).to_be_visible()
    expect(page.locator(f"#rewind-{last}")).to_be_disabled()
    press(page, "Reload")
    page.locator(f"#rewind-{second}").click()
    press(page, "Rewind")
    expect(page.locator("#restored li")).to_have_text(["b", "big", "c", "d"])


def test_no_stray_click_overwrites_later_work(page, repo, session):
    turn = session.run("write('a', 'agent\\n')").turn
    (repo / "a").write_text("agent\nmine\n")
    page.clock.set_fixed_time(time.time())  # first, since an open page can take the change for a long sleep
    page.goto(f"/turns/{turn}")
    page.locator("#undo").click()
    expect(page.locator(".conflict .added")).to_have_text("+mine")
    page.locator("#confirm").click(force=True)  # as soon as it has appeared
    page.clock.set_system_time(time.time() + 1)
    expect(page.locator("#confirm")).to_be_enabled()
    box = page.locator("#confirm").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down(click_count=2)  # the second half of a double click
    page.mouse.up(click_count=2)
    check_page(page)
    expect(page.get_by_role("dialog")).to_be_visible()
    assert (repo / "a").read_text() == "agent\nmine\n"

    (repo / "a").write_text("agent\nmine\nand more\n")
    press(page, "Overwrite it")
    expect(page.get_by_role("dialog")).to_contain_text("Nothing was done")
    expect(page.locator(".conflict .added")).to_have_text(["+mine", "+and more"])
    other_tab = page.context.new_page()
    other_tab.goto(f"/turns/{turn}")
    expect(other_tab.locator("#undo")).to_be_enabled()
    press(page, "Overwrite it")
    expect(other_tab.get_by_text("This page is out of date")).to_be_visible()
    expect(other_tab.locator("#undo")).to_be_disabled()
    assert not (repo / "a").exists()
