import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from ipuc.report.html import render


@pytest.fixture(scope="module")
def browser():
    names = filter(None, [os.environ.get("IPUC_BROWSER")])
    names = list(names) or ["chromium", "chromium-browser", "google-chrome"]
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        give_up = pytest.fail if os.environ.get("IPUC_BROWSER") else pytest.skip
        give_up(f"found none of {names}: install Chromium, or name it in IPUC_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens the page of a report. An error in its script fails the test."""
    page, errors = browser.new_page(has_touch=True), []
    page.on("pageerror", lambda error: errors.append(error))

    def open_page(report, title="", width=1400):
        (tmp_path / "report.html").write_text(render(report, title))
        page.set_viewport_size({"width": width, "height": 700})
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_page
    page.close()
    assert errors == []
