import os
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from tests.support.browser import Page, serve_page


@pytest.fixture(scope="package")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    executable = (
        shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not installed")
    )
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, env=dict(os.environ))


@pytest.fixture
def visit(request, home):
    """Yield a function that opens a view. A script error, a blocked resource or an external request fails the test."""
    errors = []
    with ExitStack() as stack:

        def open_view(view="overview", locale="en-GB", **variables):
            # Not an argument, so that no browser starts in the parent of an `isolated` test.
            chromium = request.getfixturevalue("chromium")
            url, server = stack.enter_context(serve_page(home, **variables))
            context = stack.enter_context(chromium.new_context(locale=locale, viewport={"width": 1100, "height": 700}))
            context.on("weberror", lambda error: errors.append(error.error))
            context.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
            context.on(
                "request", lambda request: urlsplit(request.url)[1] == urlsplit(url)[1] or errors.append(request.url)
            )
            page = Page(context.new_page(), server)
            page.goto(f"{url}#{view}")
            page.locator("main h1").wait_for()
            return page

        yield open_view
    assert errors == []
