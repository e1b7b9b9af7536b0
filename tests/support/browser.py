"""Headless Chromium."""

import shutil
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from support.requirements import missing

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@contextmanager
def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        missing("Chromium")
    expect.set_options(timeout=30_000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=_QUIET)) as browser,
    ):
        yield browser


@contextmanager
def watched_page(browser):
    """A page whose test fails if it logs an error or asks another host for anything."""
    faults = []

    def note_foreign(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            faults.append(request.url)

    with closing(browser.new_context()) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", note_foreign)
        page.faults = faults  # A test that expects one takes it out.
        yield page
    assert faults == []
