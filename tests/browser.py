"""Headless Chromium, which can reach only this machine. Tests that use it are marked `slow`."""

import contextlib
import shutil
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
]


@contextlib.contextmanager
def chromium():
    """A Playwright browser. While it is open, this thread has a running event loop, so `asyncio.run` fails."""
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "The browser tests need Chromium on the PATH, as from `apt-get install chromium`."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser


@contextlib.contextmanager
def watched_page(browser, **options):
    """A page in a new profile. Leaving it fails if a script threw, or if it asked another host for anything."""
    errors, urls = [], []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(str(error)))
        context.on("request", lambda request: urls.append(request.url))
        yield page
    assert not [url for url in urls if urlsplit(url).hostname not in (None, LOOPBACK)]
    assert not errors
