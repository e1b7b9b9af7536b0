"""Headless Chromium."""

import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect, sync_playwright

from support.requirements import missing

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@contextmanager
def chromium():
    # The shell has no window of its own to draw for each page, and so costs far less.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        missing("Chromium")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=_QUIET)) as browser,
    ):
        yield browser


@contextmanager
def watched_page(browser, **device):
    """A page whose test fails if it logs an error or asks another host for anything."""
    faults = []

    def note_foreign(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            faults.append(request.url)

    with closing(browser.new_context(**device)) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", note_foreign)
        page.faults = faults  # A test that expects one takes it out.
        yield page
    assert faults == [], faults


def log_in(page, url, token, next="/"):
    page.goto(f"{url}/login?{urlencode({'next': next})}")
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def refusal(page, status):
    """The words with which a form was just refused."""
    text = page.get_by_role("alert").inner_text()
    assert page.faults and all(str(status) in fault for fault in page.faults)
    page.faults.clear()
    return text


def centre_of(element):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def swipe(page, start, end):
    """Moves a finger across the screen. Playwright itself can only tap."""
    device = page.context.new_cdp_session(page)
    for step in range(6):
        x, y = (a + (b - a) * step / 5 for a, b in zip(start, end, strict=True))
        kind = "touchMove" if step else "touchStart"
        device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
