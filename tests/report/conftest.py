"""A real Chromium for the page tests."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from auditor.report import html

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# Chromium's own calls home would only slow the tests down.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chosen = os.environ.get("AUDIT_CHROMIUM")
    names = [chosen] if chosen else BROWSERS
    executable = next(filter(None, map(shutil.which, names)), None)
    if executable is None:
        reason = f"no browser (looked for {', '.join(names)}): install Chromium, or name one in AUDIT_CHROMIUM"
        if os.environ.get("CI"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens an audit from disk, offline. Any other request, dialog or console error fails the test."""
    contexts, disturbances = [], []

    def open_page(audit, *, width=1100, script=True, **options):
        file = tmp_path / f"audit-{len(contexts)}.html"
        file.write_text(html.render(audit), encoding="utf-8")
        viewport = {"width": width, "height": 800}
        contexts.append(browser.new_context(offline=True, java_script_enabled=script, viewport=viewport, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url == file.as_uri() or disturbances.append(request.url))
        page.on("console", lambda message: disturbances.append(message.text))
        page.on("pageerror", lambda error: disturbances.append(error.message))
        page.on("dialog", lambda dialog: (disturbances.append(dialog.message), dialog.dismiss()))
        page.goto(file.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert disturbances == []
