"""Headless Chromium against a real `cortex web`: the fixtures, and the checks that every page must pass."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from real.clients import BIN
from web_server import TOKEN, serving

AXE = BIN.parent / "axe-core" / "axe.min.js"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def server(repo):
    with serving(repo) as started:
        yield started


@pytest.fixture
def page(browser, server):
    """Signed in. A script's error, a breach of the content policy or a request to another host fails the test."""
    faults = []
    with browser.new_context(base_url=server.url, permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(server.url) or faults.append(request.url))
        page.goto(f"/#token={TOKEN}")
        expect(page.get_by_text("No agents yet")).to_be_visible()
        yield page
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def tab_to(page, selector, key="Enter"):
    """Reach an element with the Tab key alone, and press `key` on it."""
    page.wait_for_selector(selector)
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return page.keyboard.press(key)
    return pytest.fail(f"Tab never reaches {selector}")


def check_page(page):
    """The page as it is now passes all of axe-core's default rules, wide and light, and at 375 px and dark."""
    page.evaluate(f"window.axe || (() => {{ {AXE.read_text()} }})()")
    size = page.viewport_size
    for width, scheme in ((375, "dark"), (size["width"], "light")):
        page.set_viewport_size(size | {"width": width})
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        violations = page.evaluate("axe.run({preload: false}).then((found) => found.violations)")
        found = [(one["id"], node["html"][:200], node["failureSummary"]) for one in violations for node in one["nodes"]]
        assert not found, (page.url, width, found)
